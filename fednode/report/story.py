"""All that the figures need to know of one run, gathered record by record."""

import math
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any

from fednode.algorithms.topology import Graph, graph_of
from fednode.errors import UsageError
from fednode.report.attendance import MARK_NAMES, MOST_NODES, Attendance, Mark, short
from fednode.report.node_values import NodeValues
from fednode.report.rounds import MOST_ROUNDS, Rounds, Values
from fednode.runs.tally import VIRTUAL
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import (
    Began,
    CaughtUp,
    Chosen,
    Dropped,
    NodeTrained,
    Notice,
    Overview,
    Record,
    Rejected,
    Retried,
    RoundEnded,
)
from fednode.schemas.sharing import flatten, nest

MOST_CLASSES = 1000
MOST_DRAWN_NODES = 3000
_SHAPING = ("mode", "nodes", "seed", "topology", "algorithm.kind", "baseline")


class Story:
    def __init__(self, name: str) -> None:
        self.name = short(name, 120)
        self.status = "waiting"
        """Or `running`, `offline`, or how the run ended."""
        self.error = ""
        self.remarks: dict[str, str] = {}
        """What limits this view of the run, by subject."""
        self.settings: dict[str, Any] = {}
        """Those that the nodes went by, by dotted key."""
        self.asked: dict[str, Any] = {}
        """Those of its `config.yaml`, which also names files and simulated hardware."""
        self.classes: list[str] = []
        self.labels: dict[str, list[int]] = {}
        self.absent: set[str] = set()
        """The nodes that a broker says are offline."""
        self.awaited: tuple[list[str], int] | None = None
        """Some of those that a broker says the round waits for, and their count."""
        self.attendance, self.rounds = Attendance(), Rounds()
        self.accuracies, self.train_losses, self.train_seconds = (NodeValues("f", math.nan) for _ in range(3))
        self.update_bytes: Counter[int] = Counter()
        self.updates: Counter[int] = Counter()
        self.last_answers: dict[int, float] = {}
        self.combining: dict[int, float] = {}
        """By round, the seconds from its last answer to its end."""
        self._described_at = -math.inf
        self._shape: Config | None = None

    @property
    def decentralized(self) -> bool:
        return self.settings.get("mode") == "decentralized"

    @property
    def baseline(self) -> bool:
        """It stands for training without a federation, so its topology and traffic mean nothing."""
        return bool(self.settings.get("baseline"))

    @property
    def mark_names(self) -> tuple[str, ...]:
        """Nobody chooses peers."""
        return ("no news", *MARK_NAMES[1:]) if self.decentralized else MARK_NAMES

    def rows(self) -> list[Values]:
        return self.rounds.rows(running=self.status == "running")

    def clock(self) -> str:
        """The column that holds a round's duration."""
        return VIRTUAL if VIRTUAL in self.rounds.columns and any(row.get(VIRTUAL) for row in self.rows()) else "seconds"

    @cached_property
    def graph(self) -> Graph | None:
        """None where it is too large to draw."""
        shape = self._shape
        if shape and self.decentralized and 0 < (size := len(shape.node_ids)) <= MOST_DRAWN_NODES:
            full = shape.topology.kind == "full" or shape.algorithm.kind == "allreduce"
            if size * (size if full else shape.topology.degree) <= 4 * MOST_DRAWN_NODES:
                with suppress(UsageError):
                    return graph_of(shape)
        return None

    def anew(self) -> "Story":
        """The story of another run that has the same overview."""
        story = Story(self.name)
        story._describe(Overview(by="", round=0, settings=self.settings, classes=self.classes))
        story.labels = {node: counts for node, counts in self.labels.items() if node in story.attendance.nodes}
        return story

    def states(self) -> list[Mark]:
        """Each node's state now. One that is at work, or was lost, stays so until it is heard of again."""
        attendance = self.attendance
        states = []
        for node, place in attendance.nodes.items():
            round_, mark = attendance.latest.get(place, (0, Mark.IDLE))
            lasting = self.decentralized or mark == Mark.CHOSEN or attendance.lost.get(node) == round_
            passed_over = round_ < attendance.round and not lasting
            states.append(Mark.DROPPED if node in self.absent else Mark.IDLE if passed_over else mark)
        return states

    def add(self, record: Record) -> None:
        round_, attendance = record.round, self.attendance
        if not 0 <= round_ <= MOST_ROUNDS:
            self.remarks["rounds"] = f"Only the first {MOST_ROUNDS:,} rounds are shown."
            return
        # Comparing types is several times quicker than `isinstance` on pydantic's classes, and these two are the bulk.
        if type(record) is NodeTrained:
            self._trained(record)
            return
        if type(record) is RoundEnded:
            self._ended(record)
            return
        match record:
            case Dropped():
                attendance.drop(record)
                self._answered(record)
            case Chosen():
                for node in record.nodes:
                    attendance.mark(round_, node, Mark.CHOSEN)
            case Overview():
                self._describe(record)
            case Began():
                self.rounds.begin(record)
            case Rejected(reason="late"):
                attendance.note(round_, record.sender, "was heard too late", record.detail, Mark.LATE)
            case Rejected() if record.reason not in ("duplicate", "diverged"):
                text = f"had a message thrown away ({record.reason})"
                attendance.note(round_, record.sender, text, record.detail, Mark.REFUSED)
            case Retried():
                attendance.note(round_, self._peer(record), "tried the round again", record.detail)
            case CaughtUp():
                attendance.note(round_, record.by, f"caught up, from peer {record.source}")
            case Notice():
                attendance.note(round_, self._peer(record), record.text)

    def _peer(self, record: Record) -> str:
        return "" if record.by == COORDINATOR else record.by

    def _answered(self, record: Record) -> None:
        if record.by == COORDINATOR:
            self.last_answers[record.round] = _moment(record)

    def _trained(self, record: NodeTrained) -> None:
        round_, attendance = record.round, self.attendance
        if (place := attendance.place(record.node)) is None:
            return
        # A node's own word that it trained does not undo another's that the update never counted.
        if record.by == COORDINATOR or not attendance.in_trouble(round_, place):
            attendance.mark(round_, record.node, Mark.FINISHED)
        self._answered(record)
        self.train_losses.put(round_, place, record.metrics.get("loss", math.nan))
        self.train_seconds.put(round_, place, record.seconds)
        if 0 < record.bytes < 2**63:
            self.update_bytes[round_] += record.bytes
            self.updates[round_] += 1

    def _ended(self, record: RoundEnded) -> None:
        if not record.round:
            return
        if record.by == COORDINATOR:
            self.combining[record.round] = _moment(record) - self.last_answers.pop(record.round, _moment(record))
        elif (place := self.attendance.place(record.by)) is None:
            return
        elif "accuracy" in record.metrics:
            self.accuracies.put(record.round, place, record.metrics["accuracy"])
        self.rounds.add(record)

    def _describe(self, overview: Overview) -> None:
        if overview.time >= self._described_at:
            self._described_at = overview.time
            self.classes = [short(name, 40) for name in overview.classes[:MOST_CLASSES]] or self.classes
            if (settings := dict(flatten(overview.settings))) != self.settings:
                self._adopt(settings)
        for node, counts in overview.labels.items():
            if self.attendance.place(node) is not None:
                self.labels[node] = [min(max(count, 0), 10**12) for count in counts[:MOST_CLASSES]]

    def _adopt(self, settings: dict[str, Any]) -> None:
        self.settings, self._shape = settings, None
        self.__dict__.pop("graph", None)
        with suppress(ValueError, TypeError, AttributeError):
            self._shape = Config.model_validate(nest({k: v for k, v in settings.items() if k.startswith(_SHAPING)}))
        nodes = self._shape.node_ids if self._shape else ()
        self.rounds.peers = len(nodes)
        for node in nodes[:MOST_NODES]:
            self.attendance.place(node)
        if len(nodes) > MOST_NODES:
            self.remarks["nodes"] = f"Only the first {MOST_NODES:,} nodes are shown one by one."


def _moment(record: Record) -> float:
    return record.time if record.virtual_time is None else record.virtual_time
