"""What the coordinator, clients and peers have in common: a life cycle, waiting, and counting what they throw away."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fednode.errors import FednodeError, RunError
from fednode.flow import Flow, Pending, Timer
from fednode.roles.clock import ConnectedClock
from fednode.roles.host import Host, Outcome
from fednode.schemas.config import Round
from fednode.schemas.messages import MAX_METRICS, MAX_NAMED, MAX_TEXT, Progress, Status
from fednode.schemas.records import Notice, Rejected, Waiting
from fednode.wire.letters import Letter, Post, Refusal
from fednode.wording import counted

MOST_REJECTIONS_RECORDED = 100
"""In one round. The rest are only counted."""
LONGEST_SILENCE = 15.0


def sendable(metrics: Mapping[str, float]) -> dict[str, float]:
    """The metrics that a message can carry. One that is not finite counts as unknown."""
    finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
    return finite if len(finite) <= MAX_METRICS else dict(list(finite.items())[:MAX_METRICS])


class Role(ABC):
    def __init__(self, node: str, host: Host, post: Post, status: Status, limits: Round) -> None:
        self.node, self.host, self.post, self.status, self.limits = node, host, post, status, limits
        self.clock = ConnectedClock(host)
        self.round = 0
        """The round in progress."""
        self.rejected = 0
        """Messages thrown away since the last round ended."""
        self.outcome = Outcome("finished")
        self.ended = False
        self._flows: list[Flow] = []
        self._waiter: tuple[Callable[[], object], Pending[bool]] | None = None
        self._narration: Timer | None = None
        self._outage: Timer | None = None

    @abstractmethod
    def follows(self) -> Sequence[str] | None:
        """Whose statuses and letters to take. None: everyone's."""

    @abstractmethod
    async def run(self) -> None: ...

    @abstractmethod
    def on_status(self, node: str, status: Status) -> None: ...

    @abstractmethod
    def admit(self, letter: Letter, size: int) -> bool: ...

    @abstractmethod
    def on_letter(self, letter: Letter) -> None: ...

    def on_progress(self, node: str, progress: Progress) -> None:  # noqa: B027
        """Only peers follow each other's progress."""

    def start(self) -> None:
        self.post.open(self, self.status, self.follows())
        self.spawn(self._live())

    async def _live(self) -> None:
        await self.until(lambda: not self.clock.paused)
        await self.run()
        self._end("finished")

    def fail(self, error: FednodeError) -> None:
        if not self.ended:
            self.outcome = Outcome("failed", error)
            self._end("failed", error=str(error)[:MAX_TEXT])

    def interrupt(self) -> None:
        """Leaves as a node that may return."""
        if not self.ended:
            self.outcome = Outcome("interrupted")
            self._end("offline")

    def _end(self, state: str, **changes: Any) -> None:
        self.ended, self._waiter = True, None
        for running in (*self._flows, self._narration, self._outage):
            if running:
                running.cancel()
        self.clock.pause()
        self.announce(state=state, **changes)
        Flow(self._close(), self.fail).step()

    async def _close(self) -> None:
        await self.post.close()
        self.host.finish(self.outcome)

    def spawn(self, coroutine: Coroutine[Any, None, None]) -> Flow:
        flow = Flow(coroutine, self.fail)
        if len(self._flows) > 3:
            self._flows = [running for running in self._flows if not running.over]
        self._flows.append(flow)
        flow.step()
        return flow

    def beside(self, coroutine: Coroutine[Any, None, None]) -> Pending[None]:
        """Starts a flow whose end can be awaited."""
        ended: Pending[None] = Pending()

        async def run() -> None:
            await coroutine
            ended.resolve(None)

        self.spawn(run())
        return ended

    def announce(self, **changes: Any) -> None:
        self.status = self.status.model_copy(update=changes)
        self.post.announce(self.status)

    def on_link(self, up: bool) -> None:
        if self._outage:
            self._outage.cancel()
        if up:
            self.on_reconnected(self.clock.resume())
            self.wake()
        else:
            self.clock.pause()
            self.on_disconnected()

    def on_reconnected(self, outage: float) -> None:  # noqa: B027
        """For roles that keep a roster."""

    def on_disconnected(self) -> None:
        patience = self.limits.patience
        error = RunError(f"the broker has been out of reach for {patience:g} s (round.patience); go on with --resume")
        self._outage = self.host.after(patience, lambda: self.fail(error))

    def reject(self, sender: str, refusal: Refusal) -> None:
        self.rejected += 1
        if self.rejected <= MOST_REJECTIONS_RECORDED and not self.ended:
            detail = str(refusal)[:MAX_TEXT]
            self.host.report(
                Rejected(by=self.node, round=self.round, sender=sender, reason=refusal.reason, detail=detail)
            )

    def shortfall(self, useful: int) -> str:
        return f"{counted(useful, 'usable update')}, where round.min_nodes is {self.limits.min_nodes}"

    def notice(self, text: str) -> None:
        self.host.report(Notice(by=self.node, round=self.round, text=text))

    def wake(self) -> None:
        """Called after anything changes that the main flow may be waiting for."""
        if self._waiter and self._waiter[0]():
            (_, pending), self._waiter = self._waiter, None
            pending.resolve(True)

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Whether the condition came true within that much connected time. For the main flow only."""
        if condition():
            return True
        pending: Pending[bool] = Pending()
        self._waiter = (condition, pending)
        alarm = None if seconds is None else self.clock.after(seconds, lambda: pending.resolve(False))
        met = await pending
        self._waiter = None
        if alarm:
            alarm.cancel()
        return met

    def sleep(self, seconds: float) -> Pending[None]:
        pending: Pending[None] = Pending()
        self.host.after(seconds, lambda: pending.resolve(None))
        return pending

    def show_progress(self, waiting_for: Sequence[str] = ()) -> None:
        named, count = tuple(waiting_for[:MAX_NAMED]), len(waiting_for)
        self.post.show(
            Progress(v=1, instance=self.status.instance, round=self.round, waiting_for=named, waiting_count=count)
        )

    @contextmanager
    def waiting(self, purpose: str, who: Callable[[], Sequence[str]]) -> Iterator[None]:
        """While this lasts, says now and then whom the role waits for, and checks that their statuses were not lost."""
        began, longest = self.host.now(), min(LONGEST_SILENCE, self.limits.deadline / 2)

        def narrate() -> None:
            waited, nodes = self.host.now() - began, who()
            self._narration = self.host.after(min(max(0.5, waited / 3), longest), narrate)
            if self.clock.paused:
                self.on_waiting([], "a connection to the broker", waited)
            else:
                self.post.check_on(nodes)
                self.on_waiting(nodes, purpose, waited)

        self._narration = self.host.after(min(0.5, longest), narrate)
        try:
            yield
        finally:
            self._narration.cancel()

    def on_waiting(self, nodes: Sequence[str], purpose: str, seconds: float) -> None:
        self.show_progress(nodes)
        self.report_waiting(nodes, purpose, seconds)

    def report_waiting(self, nodes: Sequence[str], purpose: str, seconds: float) -> None:
        named = list(nodes[:MAX_NAMED])
        self.host.report(
            Waiting(by=self.node, round=self.round, nodes=named, count=len(nodes), purpose=purpose, seconds=seconds)
        )
