"""Notices subscriptions on which nothing arrives, as a broker grants one that its rules deny, and stays silent."""

from collections.abc import Sequence

from fednode.mqtt.refusals import rule_for
from fednode.schemas.base import COORDINATOR

ECHO_SECONDS = 3.0
OTHERS_SECONDS = 30.0
"""Others may simply not have started."""


class Silence:
    """Speaks at most once."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heard: set[str] = set()
        self._spoken = False

    def on_subscribe(self, filters: Sequence[str], now: float) -> None:
        for pattern in filters:
            expected = pattern.endswith(("/probe", "/status")) or _is_coordinators_mail(pattern)
            if expected and not self._spoken and "/+/status" not in pattern and pattern not in self._heard:
                self._due.setdefault(pattern, now + (ECHO_SECONDS if pattern.endswith("/probe") else OTHERS_SECONDS))

    def on_message(self, topic: str) -> None:
        if self._due:
            pattern = topic if topic.count("/") < 6 else f"{topic.rsplit('/', 3)[0]}/+/+/+"
            if self._due.pop(pattern, None):
                self._heard.add(pattern)

    def on_disconnect(self) -> None:
        self._due.clear()

    def complaint(self, now: float) -> str | None:
        overdue = next((pattern for pattern, due in self._due.items() if due < now), None)
        if overdue is None:
            return None
        self._spoken, self._due = True, {}
        sender = overdue.split("/")[2]
        unless = "" if overdue.endswith("/probe") else f"If '{sender}' is running on this broker, "
        rule = rule_for("read", overdue)
        return f"Nothing arrives on {overdue}. {unless}{'t' if unless else 'T'}he access rules likely lack: {rule}"


def _is_coordinators_mail(pattern: str) -> bool:
    return pattern.endswith("/+/+/+") and pattern.split("/")[2] == COORDINATOR
