"""Keeps a device up from one run to the next, with a numbered folder for each."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from fednode.errors import UsageError
from fednode.runs.folder import SUMMARY, read_summary
from fednode.runs.recorder import Ending

PAUSE_SECONDS = 2.0
"""After a run that failed."""


def stay(attend: Callable[[Path], Ending], folder: Path, notify: Callable[[str], None]) -> NoReturn:
    """`attend` takes part in one run, or goes on with the one in its folder. Only a mistake or Ctrl-C ends this."""
    if (folder / SUMMARY).exists():
        raise UsageError(f"{folder} holds one run, and --stay keeps a folder of runs; choose another --out")
    while True:
        runs = [int(path.name) for path in folder.glob("*") if path.name.isdecimal() and (path / SUMMARY).exists()]
        last = max(runs, default=0)
        unfinished = last > 0 and read_summary(folder / str(last)).status != "finished"
        ending = attend(folder / str(last if unfinished else last + 1))
        if unfinished and isinstance(ending.error, UsageError):  # What it holds may be of another run than this.
            ending = attend(folder / str(last + 1))
        if isinstance(ending.error, UsageError):
            raise ending.error
        if ending.summary.status == "interrupted":
            raise KeyboardInterrupt
        notify(f"{f'The run failed: {ending.error}. ' if ending.error else ''}Staying for the next run")
        if ending.error:
            time.sleep(PAUSE_SECONDS)
