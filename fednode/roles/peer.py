"""A node in decentralized mode: trains, shares its weights, and averages them with its neighbours'.

A peer waits only for neighbours in its own round or an earlier one, so waits cannot form a cycle.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fednode.algorithms.mean import WeightedMean
from fednode.algorithms.mixing import mixing_weights
from fednode.algorithms.soundness import find_flaw
from fednode.algorithms.topology import Graph
from fednode.errors import RunError, UsageError, name_some
from fednode.jobs import Failure, Trained
from fednode.roles.accord import Accord
from fednode.roles.clock import Alarm
from fednode.roles.faults import FaultPlan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.keeper import Keeper
from fednode.roles.neighbours import Absence, Contribution, Neighbours
from fednode.roles.node import Node
from fednode.roles.offerings import Excuse, Offerings
from fednode.roles.role import sendable
from fednode.roles.scoring import is_scored
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.messages import MAX_DOCUMENT_BYTES, Progress, Resync, Share, Skip, Status, Summary
from fednode.schemas.records import Began, CaughtUp, Dropped, NodeTrained, Retried, RoundEnded
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Post, Refusal


class Peer(Node):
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
        self.config, self.faults, self._graph = config, faults, graph
        self._others = graph[node]
        self.keeper = keeper = Keeper(self, config, restored)
        self.round = keeper.completed
        self.neighbours = Neighbours(self, keeper, self._others)
        self._accord = Accord(self, config, keeper, self._others)
        self._offerings: Offerings | None = None
        self._in_step: Sequence[str] = ()
        """Those that it mixed with last."""
        self._setbacks: int = keeper.restored.get("setbacks", 0)
        """Rounds in a row in which its training failed, or too few took part."""
        self._deadlines: dict[str, Alarm] = {}
        self._claims: dict[str, Status] = {}
        """Each neighbour's last online status, even if it was refused."""

    def follows(self) -> Sequence[str]:
        return self._others

    async def run(self) -> None:
        await self._set_up()
        self.host.report(Began(by=self.node, round=self.round))
        self._traffic = replace(self.post.traffic)
        while self.round < self.config.rounds:
            self.enter(self.round + 1)
            await self._play()
        await self.keeper.hand_over()
        self.announce(completed=True)
        self.round += 1
        await self._wait_on("to finish", lambda: [node for node in self._others if self._may_still_ask(node)])

    async def _set_up(self) -> None:
        keeper, roster = self.keeper, self.neighbours.roster
        self.host.configure(self.config)
        if self.config.data.source == ON_NODES:
            await self._accord.agree_on_data()
        self.engine = await keeper.open(self.node)
        if self.engine.examples(self.node) == 0:
            raise UsageError(f"peer {self.node} has no examples, and every peer must train; change the partition")
        self.neighbours.coder = coder = self.host.coder(self.config, self.engine)
        stored = keeper.restored.get("offering")
        self._offerings = offerings = await self.host.compute(lambda: Offerings(self, coder, self._others, stored))
        self.announce(layout=self.engine.layout.fingerprint)
        for node in self._others:
            if node in roster.online and node in self._claims:
                self.on_status(node, self._claims[node])  # Now there is a layout to compare with.
            self.spawn(offerings.repeat(node))
        if keeper.restored:
            for node in self._others:
                if node not in roster.online and node not in roster.gone:
                    roster.expect(node, 0 if node in keeper.restored["gone"] else self.limits.rejoin)
            return

        def absent() -> list[str]:
            return [node for node, other in self.neighbours.each.items() if not (other.status and other.status.layout)]

        spare = max(0, len(self._others) - (self.limits.wait_for or len(self._graph)) + 1)
        with self.waiting("to join", absent):
            if not await self.until(lambda: len(absent()) <= spare and not self.clock.paused, self.limits.patience):
                raise RunError(
                    f"after {self.limits.patience:g} s (round.patience), peer {name_some(absent())} has not come"
                )
        roster.gone.update(node for node in absent() if node not in roster.online)
        self._accord.settled = True
        await self._save()

    async def _play(self) -> None:
        keeper = self.keeper
        while True:
            await self.catch_up()
            self.neighbours.forget_before(self.round)
            self.show_progress()
            trained = await self._train()
            # A peer that sits out listens all the same, so that it does not run ahead.
            shares = await self._hear_from_neighbours()
            if not self.leader():
                break
        mixed: list[str] = []
        if trained and (enough := await self.enough(shares)) is not None:
            shares = {self.node: Contribution(trained.weights, trained.examples), **enough}
            keeper.weights, keeper.state = await self.host.compute(partial(self._mix, shares)), trained.state
            mixed, self._setbacks = list(shares), 0
            self._in_step = mixed[1:]
        score = await keeper.score(self.node) if is_scored(self.config, self.round) else None
        if score:
            keeper.best.consider(self.round, score.metrics, keeper.weights, keeper.state)
        before, self._traffic = self._traffic, replace(self.post.traffic)
        self.host.report(
            RoundEnded(
                by=self.node,
                round=self.round,
                selected=1,
                aggregated=mixed,
                examples=trained.examples if trained else 0,
                train_metrics=sendable(trained.metrics) if trained else {},
                scored_on=score.examples if score else 0,
                metrics=score.metrics if score else {},
                bytes_up=self._traffic.published - before.published,
                bytes_down=self._traffic.received - before.received,
                rejected=self.rejected,
            )
        )
        self.rejected, keeper.completed = 0, self.round
        await self._save()

    def leader(self) -> tuple[int, str, Contribution] | None:
        """Whom to catch up with. A peer that is in step with some neighbour goes on at its own pace instead."""
        leader = self.neighbours.leader(self.round)
        if leader is None or leader[0] > self.config.rounds:
            return None
        each, gone = self.neighbours.each, self.neighbours.roster.gone
        return None if any(node not in gone and each[node].first <= self.round for node in self._in_step) else leader

    async def catch_up(self) -> None:
        if leader := self.leader():
            await self.jump(*leader)

    async def jump(self, round_: int, source: str, share: Contribution) -> None:
        self.keeper.weights, self.keeper.completed = share.weights, round_ - 1
        self.enter(round_)
        self.host.report(CaughtUp(by=self.node, round=round_ - 1, source=source))
        await self._save()  # What it is about to share must follow from its checkpoint.

    async def _train(self) -> Trained | None:
        """Trains, and tells the neighbours what came of it. A failed round leaves the weights as they were."""
        keeper, began, offerings = self.keeper, self.host.now(), self._offerings
        assert offerings
        result = await self.train(keeper.weights, keeper.state, 0)
        excuse: Excuse
        if result is None:
            excuse = ("dropout", "")
        elif isinstance(result, Failure):
            excuse = ("error", result.error)
        elif result.examples == 0:
            raise UsageError(f"peer {self.node} trained on no examples, and every peer must train")
        elif flaw := await self.host.compute(lambda: find_flaw(self.engine.layout, result.weights, keeper.weights)):
            excuse = ("invalid", f"training diverged: {flaw}")
        else:
            node, seconds, metrics = self.node, self.host.now() - began, sendable(result.metrics)
            size = await offerings.share(self.round, result.weights, result.examples)
            self.host.report(
                NodeTrained(
                    by=node,
                    round=self.round,
                    node=node,
                    examples=result.examples,
                    seconds=seconds,
                    metrics=metrics,
                    bytes=size,
                )
            )
            return result
        self.host.report(Dropped(by=self.node, round=self.round, node=self.node, reason=excuse[0], detail=excuse[1]))
        await offerings.skip(self.round, excuse)
        if result is not None:
            self._set_back(excuse[1], min(self.limits.retries, self.config.rounds - 1))
        return None

    def _set_back(self, reason: str, allowed: int) -> None:
        self._setbacks += 1
        if self._setbacks > allowed:
            raise RunError(
                f"peer {self.node} failed {self._setbacks} time(s) in a row, last in round {self.round}: {reason}"
            )

    async def _hear_from_neighbours(self) -> dict[str, Contribution]:
        neighbours, round_ = self.neighbours, self.round
        awaited = list(self._others)

        def still_awaited() -> list[str]:
            while awaited and neighbours.outcome(awaited[-1], round_) is not None:
                awaited.pop()
            if not awaited:  # One that was gone may have returned meanwhile.
                awaited.extend(node for node in self._others if neighbours.outcome(node, round_) is None)
            return awaited

        await self._wait_on("to share", still_awaited, unless=self.leader)
        shares = {}
        for node in self._others:
            outcome = self.heard(node)
            if isinstance(outcome, Contribution):
                shares[node] = outcome
            elif outcome and outcome[0] != "dropout":
                self.host.report(Dropped(by=self.node, round=round_, node=node, reason=outcome[0], detail=outcome[1]))
        return shares

    def heard(self, node: str) -> Contribution | Absence | None:
        return self.neighbours.outcome(node, self.round)

    async def enough(self, shares: dict[str, Contribution]) -> dict[str, Contribution] | None:
        """Tries a thin round again while a missing neighbour could still come. None if it stays thin."""
        neighbours, least = self.neighbours, self.limits.min_nodes
        while len(shares) + 1 < least:
            shortfall = f"{len(shares) + 1} usable update(s), where round.min_nodes is {least}"
            self._set_back(shortfall, self.limits.retries)
            self.host.report(Retried(by=self.node, round=self.round, attempt=self._setbacks - 1, detail=shortfall))
            missing = [node for node in self._others if self.heard(node) in (("offline", ""), ("deadline", ""))]
            if not missing:
                return None
            for node in missing:
                neighbours.each[node].late_in = 0
                if node not in neighbours.roster.online:
                    neighbours.roster.expect(node, self.limits.grace)
            shares = await self._hear_from_neighbours()
        return shares

    def _mix(self, shares: dict[str, Contribution]) -> Weights:
        examples = {node: share.examples for node, share in shares.items()}
        mean = WeightedMean()
        for node, weight in mixing_weights(self.config, self._graph, self.node, examples).items():
            mean.add(shares[node].weights, weight)
        return mean.finish()

    async def _wait_on(
        self, purpose: str, awaited: Callable[[], list[str]], unless: Callable[[], object] = bool
    ) -> None:
        if awaited():
            for node in self._others:
                self._set_deadline(node)
            with self.waiting(
                purpose, lambda: [node for node in awaited() if purpose != "to share" or not self.heard(node)]
            ):
                await self.until(lambda: not awaited() or unless())
            while self._deadlines:
                self._deadlines.popitem()[1].cancel()

    def _set_deadline(self, node: str) -> None:
        def expire() -> None:
            self.neighbours.each[node].late_in = self.round
            self.wake()

        if node in self._deadlines:
            self._deadlines[node].cancel()
        self._deadlines[node] = self.clock.after(self.limits.deadline, expire)

    def _may_still_ask(self, node: str) -> bool:
        neighbour = self.neighbours.each[node]
        done = neighbour.first > self.config.rounds or (neighbour.status and neighbour.status.completed)
        return not (done or node in self.neighbours.roster.gone or neighbour.late_in == self.round)

    async def _save(self) -> None:
        assert self._offerings
        gone = sorted(self.neighbours.roster.gone)
        await self.host.save(
            self.keeper.checkpoint(offering=self._offerings.stored(), gone=gone, setbacks=self._setbacks)
        )

    def on_status(self, node: str, status: Status) -> None:
        neighbour, roster = self.neighbours.each[node], self.neighbours.roster
        known = neighbour.status
        new = known is None or known.instance != status.instance
        if status.state == "online":
            self._claims[node] = status
            if not self._accord.accepts(node, status, new=new):
                neighbour.status = None
                if self._accord.settled and node not in roster.gone:
                    roster.expect(node, 0)
                return
            neighbour.status = status
            if status.layout and not (known and known.layout and not new):
                self.neighbours.restarted(node)
                if self._offerings:
                    self.spawn(self._offerings.repeat(node))
        elif not new:
            neighbour.status = status
            if status.state == "failed" and not self._accord.settled and not status.layout:
                self.fail(RunError(f"peer {node} failed: {status.error}"))
        elif status.state == "finished" and status.rounds >= self.config.rounds and self.keeper.completed:
            roster.expect(node, 0)
            roster.gone.add(node)
        roster.update(node, status)
        self.wake()

    def on_progress(self, node: str, progress: Progress) -> None:
        # A neighbour that is held up by others is not the one who is late.
        if (
            node in self._deadlines
            and (progress.round < self.round or not progress.waiting_count)
            and progress.round <= self.round
        ):
            self._set_deadline(node)

    def on_disconnected(self) -> None:
        super().on_disconnected()
        self.neighbours.roster.on_link_down()

    def on_reconnected(self, outage: float) -> None:
        self.neighbours.roster.on_link_up(outage)

    def admit(self, letter: Letter, size: int) -> bool:
        body, status = letter.body, self.neighbours.each[letter.sender].status
        if isinstance(body, Summary):
            status, limit = self._claims.get(letter.sender), MAX_DOCUMENT_BYTES
        elif not isinstance(body, Share | Skip | Resync):
            raise Refusal("unexpected", f"a peer takes no '{body.kind}'")
        elif self._offerings is None:
            return False
        else:
            limit = self.neighbours.coder.largest_blob
        if status is None or status.state != "online":
            self.post.check_on([letter.sender])
            if status is None or letter.run != status.run:
                return False
        if letter.run != status.run:
            self.post.check_on([letter.sender])
            raise Refusal("other_run", f"a '{body.kind}' of run {letter.run}")
        if size > limit:
            raise Refusal("oversized", f"a blob of {size:,} bytes, where the limit is {limit:,}")
        if isinstance(body, Share | Skip) and not body.first <= letter.round <= status.rounds:
            raise Refusal("malformed", f"a share for round {letter.round}")
        return True

    def on_letter(self, letter: Letter) -> None:
        if isinstance(letter.body, Summary):
            self._accord.on_letter(letter, self._claims[letter.sender])
        elif not isinstance(letter.body, Resync):
            self.neighbours.receive(letter)
        elif self._offerings:
            self.spawn(self._offerings.repeat(letter.sender, letter.round))
