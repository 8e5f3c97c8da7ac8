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


def name_some(names: Sequence[str], count: int | None = None) -> str:
    """A few of `count` names, for a message."""
    count = len(names) if count is None else count
    return ", ".join(names[:8]) + (f" and {count - 8:,} more" if count > 8 else "")
