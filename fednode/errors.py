"""The errors that users see as one message, with no traceback."""

from collections.abc import Sequence


class FednodeError(Exception):
    """Its text names the cause and, where there is one, the fix."""

    exit_status = 1


class UsageError(FednodeError):
    """A mistake in the command, the configuration or the data."""

    exit_status = 2


class RunError(FednodeError):
    """A run that could not go on."""


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def check_format(file: object, stored: int, newest: int) -> None:
    if stored > newest:
        raise UsageError(f"{file} has format {stored}, and this fednode reads up to {newest}; upgrade fednode")


def name_some(names: Sequence[str], count: int | None = None, most: int = 8) -> str:
    """A few of `count` names, for a message."""
    count = len(names) if count is None else count
    return ", ".join(names[:most]) + (f" and {count - most:,} more" if count > most else "")
