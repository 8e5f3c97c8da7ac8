"""Which broker to try next, and when."""

import random
from collections.abc import Callable, Sequence

from fednode.mqtt.address import Broker
from fednode.mqtt.dialling import Problem
from fednode.wire.link import LONGEST_RECONNECT_SECONDS, Onlooker

FIRST_RECONNECT_SECONDS = 0.05


class Route:
    """Every pass goes through the brokers in the order given."""

    def __init__(self, brokers: Sequence[Broker]) -> None:
        self._brokers = brokers
        self._problems: list[Problem] = []
        self._pause = FIRST_RECONNECT_SECONDS

    @property
    def broker(self) -> Broker:
        return self._brokers[len(self._problems)]

    @property
    def preferred(self) -> Sequence[Broker]:
        """Those that were passed over."""
        return self._brokers[: len(self._problems)]

    def advance(self, problem: Problem) -> list[tuple[Broker, Problem]]:
        """Moves on. After the last broker it starts again, and returns what was wrong with each."""
        self._problems.append(problem)
        if len(self._problems) < len(self._brokers):
            return []
        problems, self._problems = self._problems, []
        return list(zip(self._brokers, problems, strict=True))

    def rewind(self) -> None:
        self._problems = []

    def succeeded(self) -> None:
        self._pause = FIRST_RECONNECT_SECONDS

    def pause(self) -> float:
        """Grows with each pass. Its jitter keeps a fleet from returning all at once."""
        longest, self._pause = self._pause, min(self._pause * 1.5, LONGEST_RECONNECT_SECONDS)
        return longest * random.SystemRandom().uniform(0.5, 1)


class Scout(Onlooker):
    """A listener that only wants to know that a broker takes a login."""

    def __init__(self, on_found: Callable[[], None]) -> None:
        self._on_found = on_found

    def on_connect(self) -> None:
        self._on_found()
