"""Reads runs' folders into stories: once for a report, or as they grow for the dashboard."""

import gc
import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fednode.errors import UsageError
from fednode.report.attendance import short
from fednode.report.feed import Feed
from fednode.report.story import Story
from fednode.runs.config_file import read_layer
from fednode.runs.folder import CONFIG, EVENTS, SUMMARY, read_summary
from fednode.runs.journal import parse_record, read_records
from fednode.schemas.base import EVERYONE
from fednode.schemas.records import Record, RunSummary
from fednode.schemas.sharing import ADJUSTABLE_KEYS, MACHINE_KEYS, flatten, is_local
from fednode.wording import counted

_WORST_FIRST = ("running", "interrupted", "finished", "failed")
"""Of a federation's folders, the first of these that any has is its status: it outlives a failed peer."""


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """A folder of runs, such as a sweep's, stands for all that it holds."""
    runs: dict[Path, Path] = {}
    for path in paths:
        inside = [] if (path / SUMMARY).exists() else sorted(file.parent for file in path.glob(f"*/{SUMMARY}"))
        runs |= {run.resolve(): run for run in inside or [path]}
    if not runs:
        raise UsageError("give at least one run's folder")
    return list(runs.values())


@dataclass
class _Federation:
    """The folders of one run. There are several where nodes joined one by one."""

    shared: dict[str, Any]
    settings: dict[str, Any]
    summaries: dict[Path, RunSummary] = field(default_factory=dict)
    hosts: set[str] = field(default_factory=set)


def read_stories(paths: Sequence[Path]) -> list[Story]:
    federations: list[_Federation] = []
    for path in find_runs(paths):
        summary = read_summary(path)
        settings = dict(flatten(read_layer(path / CONFIG))) if (path / CONFIG).exists() else {}
        shared = {
            key: value
            for key, value in settings.items()
            if not (key in MACHINE_KEYS or key.startswith(ADJUSTABLE_KEYS) or is_local(key, value))
        }
        hosts = set(summary.hosts.split(","))
        joined = (one for one in federations if one.shared == shared and one.hosts.isdisjoint({EVERYONE, *hosts}))
        if EVERYONE in hosts or not (federation := next(joined, None)):
            federations.append(federation := _Federation(shared, settings))
        federation.summaries[path] = summary
        federation.hosts |= hosts
    collecting = gc.isenabled()
    gc.disable()  # Records hold no cycles, and looking for some takes a third of the time.
    try:
        return [_read(federation) for federation in federations]
    finally:
        if collecting:
            gc.enable()


def _read(federation: _Federation) -> Story:
    first, *others = federation.summaries
    story = Story(first.resolve().name + (f" and {counted(len(others), 'more folder')}" if others else ""))
    journals = [read_records(path / EVENTS) for path in federation.summaries]
    for record in heapq.merge(*journals, key=lambda record: record.round):
        story.add(record)
    summary = min(federation.summaries.values(), key=lambda summary: _WORST_FIRST.index(summary.status))
    _sum_up(story, summary)
    story.asked = (federation.settings or story.settings) | {"transport": summary.transport}
    if story.status == "running":
        story.status = "unfinished"
    return story


def _sum_up(story: Story, summary: RunSummary) -> None:
    story.status, story.error = summary.status, short(summary.error or "", 2000)
    if not summary.bytes_measured:
        story.remarks["bytes"] = "Simulated with no links, so bytes are the sizes of blobs, and were not measured."


class FolderFeed(Feed):
    def __init__(self, path: Path) -> None:
        super().__init__(f"Waiting for a run to start in {path}")
        self._path = path
        self._start_over()

    def _start_over(self) -> None:
        self._story, self._offset, self._last_line = Story(self._path.resolve().name), 0, b""
        self._summary: RunSummary | None = None
        self.version += 1

    def poll(self) -> None:
        summary = None
        # The summary is read first, so that a run shown as finished has all its records.
        with suppress(UsageError):
            summary = read_summary(self._path)
        with suppress(OSError):
            for record in self._new_records():
                self._story.add(record)
                self.version += 1
        if summary and summary != self._summary:
            self._summary, self.stories = summary, [self._story]
            _sum_up(self._story, summary)
            self.version += 1
        elif not summary and self._summary and self._story.status == "running":
            self._story.status, self._story.error = "failed", "The run's folder is gone. See the run's own output."
            self.version += 1

    def _new_records(self) -> Iterator[Record]:
        with (self._path / EVENTS).open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # A resumed run has shortened the file.
                self._start_over()
                file.seek(0)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset, self._last_line = self._offset + len(line), line
                try:
                    yield parse_record(line)
                except ValidationError:
                    self._story.remarks["damage"] = f"Some lines of {EVENTS} are damaged, and were passed over."
