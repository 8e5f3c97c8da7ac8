"""Names as people type them: stray spaces and letter case make no difference."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fednode.errors import name_some
from fednode.wire.layout import Array

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))


def tidy(word: str) -> str:
    return " ".join(unicodedata.normalize("NFC", word).translate(_INVISIBLE).split())


def key_of(word: str) -> str:
    """What all spellings of a word share."""
    word = tidy(unicodedata.normalize("NFKC", word)).casefold()
    word = re.sub(r"(?<=\w)\.$", "", word)
    return re.sub(r"^(-?)0*(\d+)([.,]0{1,2})?$", r"\1\2", word)


def number_as_word(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(float(value))


def natural_order(word: str) -> tuple[float, list[str | int], str]:
    """Sorts numbers by value, and 'site2' before 'site10'."""
    value = float(word) if re.fullmatch(r"-?\d+(\.\d+)?", word) else np.inf
    parts = re.split(r"(\d{1,30})", key_of(word))
    return value, [int(part) if index % 2 else part for index, part in enumerate(parts)], word


def merge_spellings(words: Iterable[str]) -> tuple[str, ...]:
    """The first spelling of each word, in natural order."""
    spellings: dict[str, str] = {}
    for word in words:
        spellings.setdefault(key_of(word), word)
    return tuple(sorted(spellings.values(), key=natural_order))


def listed(words: Iterable[str], most: int = 8) -> str:
    words = list(words)
    return name_some([f"{word!r:.60}" for word in words[:most]], len(words), most)


@dataclass(frozen=True)
class Text:
    """A word for each row, as an index into `words`. An empty cell is -1."""

    codes: Array
    words: tuple[str, ...]

    @classmethod
    def of(cls, values: Array) -> Self:
        words = np.unique(values)
        spell = tidy if values.dtype.kind == "U" else number_as_word
        return cls(np.searchsorted(words, values), tuple(map(spell, words.tolist())))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array) -> "Text":
        return Text(self.codes[rows], self.words)

    def distinct(self) -> tuple[str, ...]:
        """The words in use, each in its commonest spelling."""
        counts = np.bincount(self.codes.ravel() + 1, minlength=len(self.words) + 1)[1:]
        ranked = sorted((-count, word) for count, word in zip(counts.tolist(), self.words, strict=True) if count)
        return merge_spellings(word for _, word in ranked)

    def positions_in(self, known: tuple[str, ...]) -> Array:
        """Each row's index in `known`, or -1. An exact spelling wins, so 'a' and 'A' can be told apart."""
        exact = {word: index for index, word in enumerate(known)}
        loose = {key_of(word): index for word, index in exact.items()}
        found = [exact.get(word, loose.get(key_of(word), -1)) for word in self.words]
        positions: Array = np.array([*found, -1], np.int64)[self.codes]
        return positions

    def groups(self, values: Array) -> dict[str, Array]:
        """`values` by the word of their row. No cell is empty."""
        words = self.distinct()
        positions = self.positions_in(words)
        ends = np.cumsum(np.bincount(positions))[:-1]
        return dict(zip(words, np.split(values[np.argsort(positions, kind="stable")], ends), strict=True))
