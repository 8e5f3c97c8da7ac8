"""Where a dashboard's stories come from."""

from collections.abc import Callable

from fednode.errors import FednodeError
from fednode.report.story import Story


class Feed:
    def __init__(self, empty: str) -> None:
        self.empty = empty
        """What the page says while there is no story."""
        self.stories: list[Story] = []
        self.problem = ""
        """Why no news is coming."""
        self.version = 0
        """Rises with every change."""

    def open(self, on_failure: Callable[[FednodeError], None]) -> None:
        """Called on the server's event loop, as are the other methods."""

    def poll(self) -> None:
        """Called while a page is open, before the stories are looked at."""

    def close(self) -> None: ...
