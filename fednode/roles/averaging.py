"""Neighbour averaging: each round a peer shares its weights, and mixes them with its neighbours' of the same round.

A peer waits only for neighbours in its own round or an earlier one, so waits cannot form a cycle.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fednode.algorithms.aggregation import Aggregate, Aggregation
from fednode.algorithms.gossip import exponential_targets, random_pairs
from fednode.algorithms.mixing import consensus_step, mixing_weights
from fednode.roles.clock import Alarm
from fednode.roles.neighbours import Absence, Contribution, Neighbours
from fednode.roles.node import ALGORITHM, Work, with_part
from fednode.roles.offerings import Excuse, Offerings
from fednode.roles.peer import Peer
from fednode.schemas.messages import Progress, Resync, Share, Skip
from fednode.schemas.records import Dropped, Retried
from fednode.wire.letters import Letter

Shares = dict[str, Contribution]


class AveragingPeer(Peer):
    takes = (Share, Skip, Resync)

    def start(self) -> None:
        self._deadlines: dict[str, Alarm] = {}
        super().start()

    async def prepare(self, stored: Any) -> None:
        self.neighbours = Neighbours(self)
        self.offerings = await self.host.compute(lambda: Offerings(self, self.recipe.coder, self.others, stored))
        self._in_step: Sequence[str] = ()
        """Those that it heard from last."""
        pairs = self.recipe.algorithm.exchange == "pairs"
        self._pairing = (
            random_pairs if pairs else exponential_targets if self.config.topology.kind == "exponential" else None
        )

    def stored(self) -> Any:
        return self.offerings.stored()

    async def play(self) -> None:
        while True:
            await self.catch_up()
            self.neighbours.forget_before(self.round)
            work = await self.work(self.tell)
            # A peer that sits out listens all the same, so that it does not run ahead.
            shares = await self._hear_from_neighbours()
            if not self.leader():
                break
        await self.mix(work, await self.enough(shares) if work else None)

    async def tell(self, news: Work | Excuse) -> int:
        if not isinstance(news, Work):
            return await self.offerings.skip(self.round, news)
        target = self._pairing and self._pairing(self.config, self.round).get(self.node, "")
        return await self.offerings.share(self.round, news.sent, news.trained.examples, target)

    async def mix(self, work: Work | None, shares: Shares | None) -> None:
        if work is None or shares is None:
            await self.conclude(work, [])
            return
        after, distance = await self.host.compute(partial(self._mixed, work, shares))
        self.keeper.weights, self.keeper.state = after.weights, with_part(work.state, ALGORITHM, after.state)
        await self.conclude(work, [self.node, *shares], distance)

    def weights_for(self, examples: dict[str, int]) -> dict[str, float]:
        if self._pairing:
            return dict.fromkeys(examples, 1 / len(examples))
        return mixing_weights(self.config, self.graph, self.node, examples)

    def _mixed(self, work: Work, shares: Shares) -> tuple[Aggregate, float | None]:
        recipe, space, trained = self.recipe, self.recipe.space, work.trained
        before = Aggregate(self.keeper.weights, work.state.get(ALGORITHM, {}), None)
        aggregation = Aggregation(recipe.algorithm, space, before, self.round)
        weights = self.weights_for(
            {self.node: trained.examples} | {node: share.examples for node, share in shares.items()}
        )
        aggregation.add(self.node, trained.weights, weights.pop(self.node), trained.steps)
        own, shown, distance = (
            space.vector(trained.weights),
            space.vector(work.sent if recipe.coder.exact else self.offerings.shown),
            0.0,
        )
        for node, weight in weights.items():
            theirs = shares[node].weights
            gap = space.vector(theirs) - shown
            distance += float(np.sqrt(np.einsum("i,i->", gap, gap.conj()).real))
            if not recipe.coder.exact:
                # CHOCO-SGD (Koloskova, Stich and Jaggi, arXiv 1902.00340): only the gap between copies is acted on.
                theirs = space.weights(own + consensus_step(self.config.codec) * gap, theirs)
            aggregation.add(node, theirs, weight)
        return aggregation.finish(len(self.graph)), distance / len(weights) if weights and distance < np.inf else None

    def leader(self) -> tuple[int, str, Contribution] | None:
        """Whom to catch up with. A peer that is in step with some neighbour goes on at its own pace instead."""
        leader = self.neighbours.leader(self.round)
        if leader is None or leader[0] > self.config.rounds:
            return None
        each, gone = self.neighbours.each, self.roster.gone
        return None if any(node not in gone and each[node].first <= self.round for node in self._in_step) else leader

    async def catch_up(self) -> None:
        if leader := self.leader():
            await self.jump(leader[0], leader[1], leader[2].weights)

    async def _hear_from_neighbours(self) -> Shares:
        neighbours, round_ = self.neighbours, self.round
        await self._wait_on("to share", lambda node: neighbours.outcome(node, round_) is None, unless=self.leader)
        shares = {}
        for node in self.others:
            outcome = self.heard(node)
            if isinstance(outcome, Contribution):
                shares[node] = outcome
            elif outcome and outcome[0] != "dropout" and outcome[0] != "unpaired":
                self.host.report(Dropped(by=self.node, round=round_, node=node, reason=outcome[0], detail=outcome[1]))
        self._in_step = [node for node in self.others if round_ in neighbours.each[node].shares] or self._in_step
        return shares

    def heard(self, node: str) -> Contribution | Absence | None:
        return self.neighbours.outcome(node, self.round)

    async def enough(self, shares: Shares) -> Shares | None:
        """Tries a thin round again while a missing neighbour could still come. None if it stays thin."""
        least = self.limits.min_nodes
        while len(shares) + 1 < least:
            shortfall = self.shortfall(len(shares) + 1)
            self.set_back(shortfall, self.limits.retries)
            self.host.report(Retried(by=self.node, round=self.round, attempt=self.setbacks - 1, detail=shortfall))
            missing = [node for node in self.others if self.heard(node) in (("offline", ""), ("deadline", ""))]
            if not missing:
                return None
            for node in missing:
                self.neighbours.each[node].late_in = 0
                if node not in self.roster.online:
                    self.roster.expect(node, self.limits.grace)
            shares = await self._hear_from_neighbours()
        return shares

    async def serve(self) -> None:
        def may_still_ask(node: str) -> bool:
            neighbour = self.neighbours.each[node]
            return not (self.has_left(node) or neighbour.first > self.config.rounds or neighbour.late_in == self.round)

        await self._wait_on("to finish", may_still_ask)

    async def _wait_on(
        self, purpose: str, is_awaited: Callable[[str], bool], unless: Callable[[], object] = bool
    ) -> None:
        awaited = list(filter(is_awaited, self.others))

        def over() -> object:
            while awaited and not is_awaited(awaited[-1]):
                awaited.pop()
            if not awaited:  # One that was gone may have returned meanwhile.
                awaited.extend(filter(is_awaited, self.others))
            for node in awaited[-1:]:
                if node not in self._deadlines:
                    self._set_deadline(node)
            return not awaited or unless()

        if awaited:
            for node in awaited:
                self._set_deadline(node)
            with self.waiting(purpose, lambda: list(filter(is_awaited, self.others))):
                await self.until(over)
            while self._deadlines:
                self._deadlines.popitem()[1].cancel()

    def _set_deadline(self, node: str) -> None:
        def expire() -> None:
            self.neighbours.each[node].late_in = self.round
            self.wake()

        if node in self._deadlines:
            self._deadlines[node].cancel()
        self._deadlines[node] = self.clock.after(self.limits.deadline, expire)

    def on_progress(self, node: str, progress: Progress) -> None:
        # A neighbour that is held up by others is not the one who is late.
        held_up = progress.round < self.round or (progress.round == self.round and not progress.waiting_count)
        if held_up and node in self._deadlines:
            self._set_deadline(node)

    def on_returned(self, node: str) -> None:
        self.spawn(self.offerings.repeat(node))

    def on_exchange(self, letter: Letter) -> None:
        if isinstance(letter.body, Resync):
            self.spawn(self.offerings.repeat(letter.sender, letter.round, letter.body.held))
        else:
            self.neighbours.receive(letter)
