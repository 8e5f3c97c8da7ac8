"""Shows a run's progress on stderr: its plan, a live bar, a line a round, and where the results are."""

import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from threading import RLock
from typing import TYPE_CHECKING, Self

from fednode.errors import name_some
from fednode.runs.recorder import Ending, Watcher
from fednode.runs.tally import VIRTUAL, Row
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import CaughtUp, Dropped, NodeTrained, Notice, Record, Rejected, Retried, Waiting
from fednode.wording import REASONS, counted, printable, scores_text, size_text, time_text

if TYPE_CHECKING:
    from rich.progress import Progress

MOST_LINES_A_ROUND = 20
ROUTINE_WAIT, UNUSUAL_WAIT = 10.0, 1.0
"""Seconds. Shorter waits show in the bar only."""


class Display(Watcher):
    def __init__(self) -> None:
        self._lock = RLock()
        self._bar: Progress | None = None
        self._rounds, self._coordinated, self._federated = 0, True, True
        self._drops: defaultdict[tuple[int, str, str], dict[str, None]] = defaultdict(dict)
        self._lines = 0
        self._said_waiting: tuple[str, float] = ("", 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def on_plan(self, config: Config, lines: Mapping[str, str], first_round: int) -> None:
        self.__exit__()
        self._rounds, self._coordinated, self._federated = config.rounds, config.coordinated, not config.baseline
        self._say("\n".join(f"{key:<10}  {line}" for key, line in lines.items()))
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
            note = progress.TextColumn("{task.description}", markup=False)
            self._bar = progress.Progress(
                *columns, note, console=Console(stderr=True), transient=True, refresh_per_second=5
            )
            self._task = self._bar.add_task("", total=config.rounds, completed=first_round)
            self._bar.start()

    def on_notice(self, text: str) -> None:
        self._lines += 1
        if self._lines <= MOST_LINES_A_ROUND:
            self._say(text + ("\n(More is in events.jsonl.)" if self._lines == MOST_LINES_A_ROUND else ""))

    def on_record(self, record: Record) -> None:
        match record:
            case NodeTrained():
                if self._coordinated and record.by != COORDINATOR:
                    self._say(
                        f"round {record.round}  node {record.node} trained on {record.examples:,} examples in "
                        f"{time_text(record.seconds)}  {scores_text(record.metrics)}"
                    )
                    self._advance(record.round)
            case Dropped():
                self._drops[record.round, record.reason, record.detail][record.node] = None
                if self._coordinated and record.by != COORDINATOR:
                    self._say_drops()
            case Retried():
                self._say_drops()
                self.on_notice(
                    f"round {record.round}: {record.detail}; the model stays as it is, and the round is tried again"
                )
            case Rejected() if record.reason not in ("duplicate", "late", "diverged"):
                self.on_notice(f"Threw away a message from {record.sender}: {record.reason}: {record.detail}")
            case CaughtUp():
                self.on_notice(f"Peer {record.by} caught up to round {record.round + 1}, from peer {record.source}")
            case Notice():
                self.on_notice(record.text)
            case Waiting() if record.virtual_time is None:
                self._on_waiting(record)

    def on_row(self, row: Row) -> None:
        self._say_drops()
        self._lines = 0
        round_ = int(row["round"] or 0)
        scores = {name: row[name] for name in ("accuracy", "loss", "r2") if row.get(name) is not None}
        parts = [
            f"round {round_:>{len(str(self._rounds))}}/{self._rounds}",
            scores_text(scores or {"train loss": row["train_loss"]}, row["accuracy_std"]),
            f"epsilon {row['epsilon']:.3g}" if row.get("epsilon") else "",
            f"{row['aggregated']}/{row['selected']} nodes",
            f"{size_text(row['bytes_up'] or 0)} up, {size_text(row['bytes_down'] or 0)} down" * self._federated,
            time_text(row["seconds"] or 0) + (f" ({time_text(row[VIRTUAL] or 0)} virtual)" if VIRTUAL in row else ""),
        ]
        self._say("  ".join(filter(None, parts)))
        self._advance(round_)

    def on_ending(self, ending: Ending) -> None:
        self._say_drops()
        self.__exit__()
        summary = ending.summary
        if summary.status == "interrupted":
            self._say(f"Interrupted after round {summary.rounds}. Go on with: --resume --out {ending.path}")
        elif summary.status == "finished":
            took = f" in {time_text(summary.seconds)}" if ending.history else ""
            virtual = f" ({time_text(summary.virtual_seconds)} virtual)" if summary.virtual_seconds else ""
            scores = f": {scores_text(summary.metrics, summary.accuracy_std)}" if summary.metrics else ""
            self._say(
                f"Finished {counted(summary.rounds, 'round')}{took}{virtual}{scores}\nResults are in {ending.path}"
            )

    def _on_waiting(self, record: Waiting) -> None:
        named = name_some(record.nodes, record.count)
        who = "the coordinator" if record.nodes == [COORDINATOR] else f"node{'s' * (record.count > 1)} {named}"
        if record.nodes and record.nodes[0] == "new node":
            who = counted(record.count, "more node")
        text = f"Waiting for {who + ' ' if record.count else ''}{record.purpose}"
        if self._bar:
            self._bar.update(self._task, description=printable(text))
        last, said_at = self._said_waiting
        routine = record.purpose.startswith(("to send a task", "to train", "to share", "to score"))
        long_enough = not self._bar and record.seconds >= ROUTINE_WAIT if routine else record.seconds >= UNUSUAL_WAIT
        if long_enough and text != last and time.monotonic() - said_at > UNUSUAL_WAIT:
            self._said_waiting = (text, time.monotonic())
            self._say(text)

    def _say_drops(self) -> None:
        drops, self._drops = self._drops, defaultdict(dict)
        for (round_, reason, detail), nodes in drops.items():
            if reason != "surplus":
                self.on_notice(
                    f"round {round_}: node{'s' * (len(nodes) > 1)} "
                    f"{name_some(sorted(nodes, key=lambda node: (len(node), node)))} "
                    f"{REASONS[reason]}{f': {detail}' if detail else ''}"
                )

    def _advance(self, round_: int) -> None:
        if self._bar:
            self._bar.update(self._task, completed=round_, description="")

    def _say(self, text: str) -> None:
        with self._lock:
            if self._bar:
                self._bar.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                print(printable(text), file=sys.stderr, flush=True)
