"""Numbers as they are written in tables: with a decimal point or a decimal comma, and perhaps thousands marks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fednode.wire.layout import Array

SAMPLE = 1_000
"""How many cells show what a column is like."""

_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\u00a0\u202f\u2009"
_NUMBER = {
    mark: rf"^[-+−]?((\d+|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"  # noqa: RUF001
    for mark, other in _OTHER.items()
}


def matches(cells: Any, pattern: str) -> Array:
    found: Array = pc.fill_null(pc.match_substring_regex(cells, pattern), False).to_numpy(zero_copy_only=False)
    return found


@dataclass(frozen=True)
class Readings:
    """Which cells are numbers with a decimal point, and which with a decimal comma."""

    fits: dict[str, Array]
    ambiguous: Array
    """Such as 1,234: a number either way, but not the same one."""

    @classmethod
    def of(cls, cells: Any) -> "Readings":
        fits = {mark: matches(cells, pattern) for mark, pattern in _NUMBER.items()}
        return cls(fits, fits["."] & fits[","] & matches(cells, "[.,]"))

    @property
    def numbers(self) -> Array:
        return self.fits["."] | self.fits[","]

    def votes(self) -> dict[str, int]:
        """For each mark that some cells need, how many do."""
        counts = {mark: int((self.fits[mark] & ~self.fits[other]).sum()) for mark, other in _OTHER.items()}
        return {mark: count for mark, count in counts.items() if count}


def plain_numbers(cells: Any, mark: str) -> Array | None:
    """The quick way, for a column of nothing but numbers without thousands marks."""
    try:
        for part in (cells[:SAMPLE], cells):
            if mark == ",":
                if pc.any(pc.match_substring(part, ".")).as_py():
                    return None
                part = pc.replace_substring(part, ",", ".")
            values = pc.cast(part, pa.float64())
    except pa.ArrowInvalid:
        return None
    return np.asarray(values.to_numpy(zero_copy_only=False))


def written_numbers(cells: Any, mark: str) -> Array:
    """Each cell fits `mark`, or is null."""
    cells = pc.replace_substring_regex(cells, f"[+{_OTHER[mark]}{_SPACES}]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, "\u2212", "-"), ",", ".")
    return np.asarray(pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False))
