"""`events.jsonl`: appended to in whole lines, by one process or several."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fednode.errors import UsageError
from fednode.runs.files import replacing, writing
from fednode.schemas.records import Event, Record
from fednode.wire.letters import dump


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def parse_record(line: bytes) -> Record:
    return _adapter().validate_json(line)


def read_records(path: Path) -> Iterator[Record]:
    if not path.exists():
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield parse_record(line)
            except ValidationError:
                if line.endswith(b"\n"):  # Without one, it is a last line that a crash cut short.
                    raise UsageError(
                        f"line {number} of {path} is damaged; restore the file, or remove that line"
                    ) from None


def filter_records(path: Path, keep: Callable[[Record], bool]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(dump(record) + b"\n" for record in read_records(path) if keep(record))


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unwritten: list[Record] = []
        self.append = self._unwritten.append
        with writing(path):
            self._file = path.open("ab", buffering=0)

    def flush(self) -> None:
        if not self._unwritten:
            return
        lines = b"\n".join(map(dump, self._unwritten)) + b"\n"
        self._unwritten.clear()
        with writing(self._path):
            if (written := self._file.write(lines)) < len(lines):
                self._file.truncate(self._file.tell() - written)  # Half a line would spoil the next one too.
                raise OSError(0, "the disk is full")

    def sync(self) -> None:
        """May be called from any thread."""
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
