"""Worker processes: how many the machine has room for, and how to fork one safely."""

import multiprocessing
import os
import stat
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

TRIAL_SECONDS = 30
_OPEN_FILES = Path("/proc/self/fd")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_fork() -> bool:
    """Forking is safe only on Linux, and multiprocessing forbids it in a daemon."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def fork(target: Callable[..., object], *arguments: Any, daemon: bool = False) -> BaseProcess:
    """A fork shares each open file's position with its parent, so a Dataset would misread. This one does not."""
    positions = _read_positions()

    def begin() -> None:
        for descriptor, position in positions.items():
            with suppress(OSError), (_OPEN_FILES / str(descriptor)).open("rb", 0) as own:
                own.seek(position)
                os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))
        target(*arguments)

    process = multiprocessing.get_context("fork").Process(target=begin, daemon=daemon)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # That there are threads.
        process.start()
    return process


def _read_positions() -> dict[int, int]:
    import fcntl

    positions = {}
    for descriptor in (int(path.name) for path in _OPEN_FILES.iterdir()):
        with suppress(OSError):
            read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if read_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def autograd_works() -> bool:
    """On a machine with a GPU, it does not in the fork of a process that has used it."""
    import torch

    try:
        with torch.inference_mode(False), torch.enable_grad():
            torch.zeros((), requires_grad=True).neg().backward()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return False
    return True


def forks_can_train() -> bool:
    torch = sys.modules.get("torch")
    if torch is None or torch.accelerator.current_accelerator() is None:
        return True
    trial = fork(lambda: os._exit(not autograd_works()))
    trial.join(TRIAL_SECONDS)
    trial.kill()
    return trial.exitcode == 0
