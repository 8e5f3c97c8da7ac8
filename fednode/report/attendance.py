"""What became of each node in each round, and why."""

import re
from enum import IntEnum
from typing import NamedTuple

from fednode.report.node_values import NodeValues
from fednode.schemas.base import COORDINATOR, NAME_PATTERN
from fednode.schemas.records import Dropped
from fednode.wording import REASONS, printable

MOST_NODES = 100_000
MOST_INCIDENTS = 100_000
LONGEST_TEXT = 300


class Mark(IntEnum):
    IDLE = 0
    CHOSEN = 1
    FINISHED = 2
    LATE = 3
    DROPPED = 4
    REFUSED = 5


MARK_NAMES = ("not chosen", "chosen", "finished", "late", "dropped", "refused")
MARK_COLOURS = ("#e3e7ec", "#8fbcf0", "#62b6a0", "#f0ab1e", "#d62f27", "#7537b0")
_DROP_MARKS = dict.fromkeys(("deadline", "surplus", "stale", "out_of_step"), Mark.LATE) | {"invalid": Mark.REFUSED}


class Incident(NamedTuple):
    round: int
    node: str
    """Empty where it concerns the whole round."""
    mark: Mark
    text: str


def short(text: str, length: int = LONGEST_TEXT) -> str:
    """Others' text, on one line and with no control characters, which SVG cannot hold."""
    text = printable(text[: length + 1].replace("\n", " "))
    return text if len(text) <= length else text[: length - 1] + "…"


class Attendance:
    def __init__(self) -> None:
        self.nodes: dict[str, int] = {}
        """Each node's place in the sheets."""
        self.marks = NodeValues("B", Mark.IDLE)
        self.latest: dict[int, tuple[int, Mark]] = {}
        self.incidents: dict[Incident, None] = {}
        """An ordered set, since each of a peer's neighbours reports the same loss."""
        self.lost: dict[str, int] = {}
        """The last round in which each node went offline."""
        self.round = 0

    def place(self, node: str) -> int | None:
        place = self.nodes.get(node)
        if place is None and len(self.nodes) < MOST_NODES and node != COORDINATOR and re.fullmatch(NAME_PATTERN, node):
            place = self.nodes[node] = len(self.nodes)
        return place

    def mark(self, round_: int, node: str, mark: Mark) -> None:
        if (place := self.place(node)) is not None:
            self.marks.put(round_, place, mark)
            if round_ >= self.latest.get(place, (0,))[0]:
                self.latest[place] = (round_, mark)
            if round_ > self.round:
                self.round = round_

    def in_trouble(self, round_: int, place: int) -> bool:
        return bool(self.marks.get(round_, place) > Mark.FINISHED)

    def drop(self, record: Dropped) -> None:
        if record.reason != "finished":
            mark, text = _DROP_MARKS.get(record.reason, Mark.DROPPED), REASONS[record.reason]
            self.mark(record.round, record.node, mark)
            self.note(record.round, record.node, text, record.detail, mark)
            if record.reason == "offline" and record.node in self.nodes:
                self.lost[record.node] = record.round

    def note(self, round_: int, node: str, text: str, detail: str = "", mark: Mark = Mark.IDLE) -> None:
        self.incidents[Incident(round_, short(node, 64), mark, short(f"{text}: {detail}" if detail else text))] = None
        if len(self.incidents) > MOST_INCIDENTS:
            self.incidents = dict.fromkeys(list(self.incidents)[MOST_INCIDENTS // 10 :])
