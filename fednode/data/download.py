"""Fetches a named data set through torchvision, which would wait for ever on a silent network."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

FIRST_BYTE_SECONDS = 4.0
"""With the imports, this keeps the message within 10 s of the start."""
STALL_SECONDS = 30.0

_CLASSES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}


def download(name: str, folder: Path, needed: Callable[[], bool]) -> None:
    """Raises OSError. Only whole files reach `folder`, and processes that start together download once."""
    folder.mkdir(parents=True, exist_ok=True)
    from torchvision import datasets

    with FileLock(folder / f".{name}.lock"), TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        if not needed():
            return
        _while_it_grows(Path(scratch), lambda: getattr(datasets, _CLASSES[name])(scratch, download=True))
        for file in [file for file in Path(scratch).rglob("*") if file.is_file() and file.suffix != ".gz"]:
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def _while_it_grows(folder: Path, fetch: Callable[[], object]) -> None:
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            fetch()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, name="download", daemon=True)
    thread.start()
    size, patience, changed = 0, FIRST_BYTE_SECONDS, time.monotonic()
    while thread.is_alive():
        thread.join(0.1)
        with suppress(FileNotFoundError):
            if size != (size := sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())):
                patience, changed = STALL_SECONDS, time.monotonic()
        if time.monotonic() - changed > patience:
            raise TimeoutError(f"nothing came for {patience:g} s")
    if errors:
        raise OSError(errors[0])
