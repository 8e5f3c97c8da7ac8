"""A node in decentralized mode: finds its neighbours, trains and records its rounds. Subclasses exchange weights."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from fednode.algorithms.soundness import find_flaw
from fednode.algorithms.topology import Graph
from fednode.errors import RunError, UsageError, name_some
from fednode.jobs import Failure
from fednode.roles.accord import Accord
from fednode.roles.faults import FaultPlan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.keeper import Keeper
from fednode.roles.node import Node, Work
from fednode.roles.offerings import Excuse
from fednode.roles.role import sendable
from fednode.roles.roster import Roster
from fednode.roles.scoring import is_scored
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.messages import MAX_DOCUMENT_BYTES, Status, Summary
from fednode.schemas.records import Began, CaughtUp, Dropped, NodeTrained, RoundEnded
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Post, Refusal, check_size
from fednode.wording import counted


class Peer(Node):
    takes: tuple[type, ...]
    """The kinds of letter that its exchange uses."""

    def __init__(
        self,
        node: str,
        host: Host,
        post: Post,
        status: Status,
        config: Config,
        graph: Graph,
        faults: FaultPlan,
        restored: Checkpoint | None,
    ) -> None:
        status = status.model_copy(update={"run": restored.tree["run"] if restored else status.instance})
        super().__init__(node, host, post, status, config.round)
        self.config, self.faults, self.graph, self.others = config, faults, graph, graph[node]
        self.keeper = keeper = Keeper(self, config, restored)
        self.round = keeper.completed
        self.roster = Roster(self.clock, config.round.grace, lambda _node: self.wake())
        self.statuses: dict[str, Status] = {}
        """Of the neighbours that have been seen online, and that match."""
        self._claims: dict[str, Status] = {}
        """Each neighbour's last online status, even if it was refused."""
        self._accord = Accord(self, config, keeper, self.others)
        self._prepared = False
        self.setbacks: int = keeper.restored.get("setbacks", 0)
        """Tries in a row in which its training failed, or too few took part."""

    @abstractmethod
    async def prepare(self, stored: Any) -> None:
        """Readies the exchange, from what `stored` returned before a restart."""

    @abstractmethod
    def stored(self) -> Any: ...

    @abstractmethod
    async def play(self) -> None:
        """Takes the model through one round, and calls `conclude`."""

    @abstractmethod
    async def serve(self) -> None:
        """Stays after the last round for as long as a neighbour may need it."""

    @abstractmethod
    def on_returned(self, node: str) -> None:
        """A process of this neighbour's has become ready, and knows nothing of what was sent before."""

    @abstractmethod
    def on_exchange(self, letter: Letter) -> None: ...

    def follows(self) -> Sequence[str]:
        return self.others

    async def run(self) -> None:
        await self._set_up()
        self.host.report(Began(by=self.node, round=self.round))
        self._traffic = replace(self.post.traffic)
        while self.round < self.config.rounds:
            self.enter(self.round + 1)
            await self.play()
        await self.keeper.hand_over()
        self.announce(completed=True)
        self.round += 1
        await self.serve()

    async def _set_up(self) -> None:
        keeper, roster = self.keeper, self.roster
        self.host.configure(self.config)
        if self.config.data.source == ON_NODES:
            await self._accord.agree_on_data()
        self.recipe = await keeper.open(self.node)
        if keeper.engine.examples(self.node) == 0:
            raise UsageError(f"peer {self.node} has no examples, and every peer must train; change the partition")
        await self.prepare(keeper.restored.get("exchange"))
        self._prepared = True
        self.announce(layout=keeper.engine.layout.fingerprint)
        for node in self.others:
            if node in roster.online and node in self._claims:
                self.statuses.pop(node, None)
                self.on_status(node, self._claims[node])  # Now there is a layout to compare with.
        if keeper.restored:
            for node in self.others:
                if node not in roster.online and node not in roster.gone:
                    roster.expect(node, 0 if node in keeper.restored["gone"] else self.limits.rejoin)
            return

        def absent() -> list[str]:
            return [node for node in self.others if not (node in self.statuses and self.statuses[node].layout)]

        spare = max(0, len(self.others) - (self.limits.wait_for or len(self.graph)) + 1)
        with self.waiting("to join", absent):
            if not await self.until(lambda: len(absent()) <= spare and not self.clock.paused, self.limits.patience):
                raise RunError(
                    f"after {self.limits.patience:g} s (round.patience), peer {name_some(absent())} has not come"
                )
        roster.gone.update(node for node in absent() if node not in roster.online)
        self._accord.settled = True
        await self.save()

    async def work(self, tell: Callable[[Work | Excuse], Awaitable[int]]) -> Work | None:
        """Trains, and has `tell` pass on what came of it and return the bytes. A failure leaves the weights be."""
        keeper, began, node = self.keeper, self.host.now(), self.node
        self.show_progress()
        work = await self.train(keeper.weights, None, keeper.state, 0)
        excuse: Excuse
        if work is None:
            excuse = ("dropout", "")
        elif isinstance(work, Failure):
            excuse = ("error", work.error)
        elif work.trained.examples == 0:
            raise UsageError(f"peer {node} trained on no examples, and every peer must train")
        elif flaw := await self.host.compute(lambda: find_flaw(keeper.engine.layout, work.sent, keeper.weights)):
            excuse = ("invalid", f"training diverged: {flaw}")
        else:
            trained, seconds, size = work.trained, self.host.now() - began, await tell(work)
            self.host.report(
                NodeTrained(
                    by=node,
                    round=self.round,
                    node=node,
                    examples=trained.examples,
                    seconds=seconds,
                    metrics=sendable(trained.metrics),
                    bytes=size,
                )
            )
            return work
        self.host.report(Dropped(by=node, round=self.round, node=node, reason=excuse[0], detail=excuse[1]))
        await tell(excuse)
        if work is not None:
            self.set_back(excuse[1], min(self.limits.retries, self.config.rounds - 1))
        return None

    def set_back(self, reason: str, allowed: int) -> None:
        self.setbacks += 1
        if self.setbacks > allowed:
            raise RunError(
                f"peer {self.node} failed {counted(self.setbacks, 'time')} in a row, "
                f"last in round {self.round}: {reason}"
            )

    async def jump(self, round_: int, source: str, weights: Weights) -> None:
        self.keeper.weights, self.keeper.completed = weights, round_ - 1
        self.enter(round_)
        self.host.report(CaughtUp(by=self.node, round=round_ - 1, source=source))
        await self.save()  # What it is about to share must follow from its checkpoint.

    async def conclude(self, work: Work | None, mixed: list[str], distance: float | None = None) -> None:
        keeper, score, unmixed = self.keeper, None, None
        if self.node in mixed:
            self.setbacks = 0
        if is_scored(self.config, self.round):
            alone = (
                [(work.trained.weights, work.state)] if work and self.others and self.config.evaluate.unmixed else []
            )
            score, *others = await keeper.score(self.node, (keeper.weights, keeper.state), *alone)
            unmixed = next((other.metrics for other in others if other), None)
        if score:
            keeper.best.consider(self.round, score.metrics, keeper.weights, keeper.state)
        before, self._traffic = self._traffic, replace(self.post.traffic)
        self.host.report(
            RoundEnded(
                by=self.node,
                round=self.round,
                selected=1,
                aggregated=mixed,
                examples=work.trained.examples if work else 0,
                train_metrics=sendable(work.trained.metrics) if work else {},
                scored_on=score.examples if score else 0,
                metrics=score.metrics if score else {},
                unmixed_metrics=unmixed,
                distance=distance,
                raw_bytes=self.recipe.coder.raw_size,
                bytes_up=self._traffic.published - before.published,
                bytes_down=self._traffic.received - before.received,
                rejected=self.rejected,
            )
        )
        self.rejected, keeper.completed = 0, self.round
        await self.save()

    async def save(self) -> None:
        await self.host.save(
            self.keeper.checkpoint(exchange=self.stored(), gone=sorted(self.roster.gone), setbacks=self.setbacks)
        )

    def has_left(self, node: str) -> bool:
        """Whether the neighbour needs nothing more, and will send nothing more."""
        return node in self.roster.gone or (node in self.statuses and self.statuses[node].completed)

    def on_status(self, node: str, status: Status) -> None:
        roster, known = self.roster, self.statuses.get(node)
        same = known is not None and known.instance == status.instance
        if status.state == "online":
            self._claims[node] = status
            if not self._accord.accepts(node, status, new=not same):
                self.statuses.pop(node, None)
                if self._accord.settled and node not in roster.gone:
                    roster.expect(node, 0)
                return
            self.statuses[node] = status
            if self._prepared and status.layout and not (known and same and known.layout):
                self.on_returned(node)
        elif same:
            self.statuses[node] = status
            if status.state == "failed" and not self._accord.settled and not status.layout:
                self.fail(RunError(f"peer {node} failed: {status.error}"))
        elif status.state == "finished" and status.rounds >= self.config.rounds and self.keeper.restored:
            roster.expect(node, 0)
            roster.gone.add(node)
        roster.update(node, status)
        self.wake()

    def on_disconnected(self) -> None:
        super().on_disconnected()
        self.roster.on_link_down()

    def on_reconnected(self, outage: float) -> None:
        self.roster.on_link_up(outage)

    def admit(self, letter: Letter, size: int) -> bool:
        body = letter.body
        if isinstance(body, Summary):
            status, limit = self._claims.get(letter.sender), MAX_DOCUMENT_BYTES
        elif not isinstance(body, self.takes):
            raise Refusal("unexpected", f"this peer takes no '{body.kind}'")
        elif not self._prepared:
            return False
        else:
            status, limit = self.statuses.get(letter.sender), self.recipe.coder.largest_blob
        if status is None or status.state != "online" or letter.run != status.run:
            self.post.check_on([letter.sender])
        if status is None or (letter.run != status.run and status.state != "online"):
            return False
        if letter.run != status.run:
            raise Refusal("other_run", f"a '{body.kind}' of run {letter.run}")
        check_size(size, limit)
        if letter.round > status.rounds:
            raise Refusal("malformed", f"a '{body.kind}' for round {letter.round}")
        return True

    def on_letter(self, letter: Letter) -> None:
        if isinstance(letter.body, Summary):
            self._accord.on_letter(letter, self._claims[letter.sender])
        else:
            self.on_exchange(letter)
