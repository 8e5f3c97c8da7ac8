"""Time that passes only while a node is connected: nobody is late for what the node could not have heard."""

from collections.abc import Callable

from fednode.flow import Scheduler, Timer


class Alarm:
    __slots__ = ("callback", "due", "timer")

    def __init__(self, due: float, callback: Callable[[], None]) -> None:
        self.due = due
        self.callback: Callable[[], None] | None = callback
        self.timer: Timer | None = None

    def cancel(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.callback = self.timer = None


class ConnectedClock:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._paused_at: float | None = scheduler.now()
        self._paused_for = 0.0
        self._parked: list[Alarm] = []

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    def now(self) -> float:
        return (self._scheduler.now() if self._paused_at is None else self._paused_at) - self._paused_for

    def after(self, seconds: float, callback: Callable[[], None]) -> Alarm:
        alarm = Alarm(self.now() + seconds, callback)
        alarm.timer = self._scheduler.after(seconds, lambda: self._ring(alarm))
        return alarm

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = self._scheduler.now()

    def resume(self) -> float:
        """Returns how long the pause was."""
        pause = 0.0 if self._paused_at is None else self._scheduler.now() - self._paused_at
        self._paused_at = None
        self._paused_for += pause
        parked, self._parked = self._parked, []
        for alarm in parked:
            self._wind(alarm)
        return pause

    def _wind(self, alarm: Alarm) -> None:
        if alarm.callback:
            alarm.timer = self._scheduler.after(max(0, alarm.due - self.now()), lambda: self._ring(alarm))

    def _ring(self, alarm: Alarm) -> None:
        if self.paused:
            self._parked.append(alarm)
        elif alarm.due - self.now() > 1e-3:
            self._wind(alarm)
        elif callback := alarm.callback:
            alarm.cancel()
            callback()
