"""Writes files so that a crash or a full disk leaves the old content whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from fednode.errors import RunError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise RunError(
            f"cannot write {path}: {reason}. Earlier checkpoints are unharmed: mend this, then --resume"
        ) from None


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Gives a draft to write, which then takes the place of `path`."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.touch()
            usual = draft.stat().st_mode
            yield draft
            draft.chmod(usual)  # safetensors makes its files private.
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
