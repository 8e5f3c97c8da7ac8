"""Threads that take slow work off the network loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from fednode.errors import FednodeError
from fednode.flow import Pending

T = TypeVar("T")


class Worker:
    """Does one job at a time, in order. A daemon, as a user's training may never return."""

    def __init__(self, name: str, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Pending[Any]] | None] = SimpleQueue()
        self._stopped = False
        self.thread = Thread(target=self._serve, name=f"fednode {name}", daemon=True)

    def submit(self, work: Callable[[], T]) -> Pending[T]:
        if self.thread.ident is None:
            self.thread.start()
        pending: Pending[T] = Pending()
        self._jobs.put((work, pending))
        return pending

    def stop(self, seconds: float | None) -> None:
        """Drops the jobs that have not begun, and waits this long for the one that has."""
        self._stopped = True
        self._jobs.put(None)
        if self.thread.ident is not None:
            self.thread.join(seconds)

    def _serve(self) -> None:
        while (job := self._jobs.get()) and not self._stopped:
            if not job[1].abandoned:
                self._do(*job)
            del job

    def _do(self, work: Callable[[], T], pending: Pending[T]) -> None:
        settle: tuple[Callable[[Any], None], Any]
        try:
            settle = (pending.resolve, work())
        except FednodeError as error:
            settle = (pending.reject, error)
        except BaseException as error:
            settle = (_raise, error)
        with suppress(RuntimeError):  # The loop has closed meanwhile.
            self._loop.call_soon_threadsafe(*settle)


def _raise(error: BaseException) -> None:
    raise error
