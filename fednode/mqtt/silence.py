"""Notices subscriptions on which nothing arrives, as a broker grants one that its rules deny, and stays silent."""

import re
from collections.abc import Sequence

from fednode.mqtt.refusals import rule_for
from fednode.schemas.base import COORDINATOR

ECHO_SECONDS = 3.0
OTHERS_SECONDS = 30.0
"""Others may simply not have started."""
_PROMPT = re.compile(rf"fednode/[^/]+/([^/+]+/status|{COORDINATOR}/[^/]+/\+/\+/\+)")
"""Filters on which something arrives as soon as the sender is up: a status, or the plan."""


class Silence:
    """Speaks at most once."""

    def __init__(self, *, logged_in: bool) -> None:
        """Without a login, rules are too unlikely a reason for the silence of others."""
        self._logged_in = logged_in
        self._due: dict[str, float] = {}
        self._heard: set[str] = set()
        self._spoken = False

    def on_subscribe(self, filters: Sequence[str], now: float) -> None:
        for pattern in filters:
            if self._spoken or pattern in self._heard:
                continue
            if pattern.endswith("/probe"):
                self._due.setdefault(pattern, now + ECHO_SECONDS)
            elif self._logged_in and _PROMPT.fullmatch(pattern):
                self._due.setdefault(pattern, now + OTHERS_SECONDS)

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
        lead = "The" if overdue.endswith("/probe") else f"If '{sender}' is running on this broker, the"
        return f"Nothing arrives on {overdue}. {lead} access rules likely lack: {rule_for('read', overdue)}"
