"""Coroutines without an event loop, so that protocol code reads in order and still does no input or output.

A `Flow` runs until it awaits a `Pending` that is not settled, and goes on inside the call that settles it.
"""

from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, Protocol, TypeVar

from fednode.errors import FednodeError

T = TypeVar("T")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Pending(Generic[T]):
    """A result to come. One flow may await it."""

    __slots__ = ("_error", "_value", "flow", "settled")
    _value: T

    def __init__(self) -> None:
        self.settled = False
        self.flow: Flow | None = None
        self._error: FednodeError | None = None

    @property
    def abandoned(self) -> bool:
        return self.flow is not None and self.flow.over

    def resolve(self, value: T) -> None:
        if not self.settled:
            self._value, self.settled = value, True
            if self.flow is not None:
                self.flow.step()

    def reject(self, error: FednodeError) -> None:
        if not self.settled:
            self._error, self.settled = error, True
            if self.flow is not None:
                self.flow.step()

    def settle(self, work: Callable[[], T]) -> "Pending[T]":
        """Settles with what `work` returns or raises."""
        try:
            value = work()
        except FednodeError as error:
            self.reject(error)
        else:
            self.resolve(value)
        return self

    def __await__(self) -> Generator["Pending[T]", None, T]:
        if not self.settled:
            yield self
        if self._error is not None:
            raise self._error
        return self._value


def at_once(work: Callable[[], T]) -> Pending[T]:
    pending: Pending[T] = Pending()
    return pending.settle(work)


class Flow:
    __slots__ = ("_coroutine", "_on_error", "over")

    def __init__(self, coroutine: Coroutine[Any, None, None], on_error: Callable[[FednodeError], None]) -> None:
        self._coroutine: Coroutine[Any, None, None] | None = coroutine
        self._on_error = on_error
        self.over = False

    def step(self) -> None:
        if self._coroutine is None:
            return
        try:
            self._coroutine.send(None).flow = self
        except StopIteration:
            self.cancel()
        except FednodeError as error:
            self.cancel()
            self._on_error(error)

    def cancel(self) -> None:
        self._coroutine, self.over = None, True


class Scheduler(Protocol):
    """What protocol code needs of a driver. No method calls back before it returns."""

    def now(self) -> float: ...

    def after(self, seconds: float, callback: Callable[[], None]) -> Timer: ...

    def compute(self, work: Callable[[], T]) -> Pending[T]:
        """Runs `work` off the network thread, after the work given before it."""
