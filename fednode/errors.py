"""The errors that users see as one message, with no traceback."""


class FednodeError(Exception):
    """Its text names the cause and, where there is one, the fix."""

    exit_status = 1


class UsageError(FednodeError):
    """A mistake in the command, the configuration or the data."""

    exit_status = 2


class RunError(FednodeError):
    """A run that could not go on."""
