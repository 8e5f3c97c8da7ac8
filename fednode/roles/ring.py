"""Ring all-reduce among whoever is there.

A round's ring only ever shrinks. Each slice names the members that its sender believes in; a peer keeps those that both
believe in, and starts again if that is fewer. A peer that has the round's result sends it whole to one that still asks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fednode.algorithms.allreduce import cut
from fednode.algorithms.mean import WeightedMean
from fednode.algorithms.soundness import find_flaw
from fednode.roles.node import Work
from fednode.roles.offerings import Excuse
from fednode.roles.peer import Peer
from fednode.schemas.messages import Slice, Total
from fednode.schemas.records import Dropped, DropReason, Retried
from fednode.wire.layout import Weights
from fednode.wire.letters import Blob, Letter, Refusal, Sent, intact


@dataclass
class Result:
    round: int
    members: int
    weights: Weights
    source: str


class RingPeer(Peer):
    takes = (Slice, Total)

    async def prepare(self, stored: Any) -> None:
        self._bit = {node: 1 << index for index, node in enumerate(self.config.node_ids)}
        self._members: dict[int, int] = {}
        """By round, as a bit for each node."""
        self._last_members = int(stored or "0", 16)
        self._slices: dict[tuple[int, int, int], Letter] = {}
        """By round, members and step."""
        self._passed: list[tuple[Letter, str, Sent]] = []
        self._told: dict[tuple[str, str], tuple[int, Sent]] = {}
        self._result: Result | None = None
        self._polls = 0

    def stored(self) -> str:
        return f"{self._last_members:x}"

    def _named(self, members: int) -> list[str]:
        return [node for node, bit in self._bit.items() if members & bit]

    def _ring(self) -> int:
        """This round's members, less any that have just gone."""
        members = self._members.setdefault(self.round, sum(self._bit.values()))
        for node in self.others:
            finished = node in self.statuses and self.statuses[node].rounds < self.round
            if members & self._bit[node] and (finished or node in self.roster.gone):
                self._exclude(node, "finished" if finished else "offline")
        return self._members[self.round]

    def _exclude(self, node: str, reason: DropReason, detail: str = "") -> None:
        self._members[self.round] &= ~self._bit[node]
        self.host.report(Dropped(by=self.node, round=self.round, node=node, reason=reason, detail=detail))

    async def play(self) -> None:
        work, result = await self.work(self._tell), None
        with self.waiting("to share", self._awaited):
            while result is None:
                result = self._result or await self._try(work, self._ring())
        self._result = None
        if result.round > self.round:
            await self.jump(result.round, result.source, result.weights)
            work = None
        members = self._named(result.members)
        thin = len(members) < self.limits.min_nodes
        if not thin:
            self.keeper.weights, self._last_members = result.weights, result.members
            if work and self.node in members:
                self.keeper.state = work.state
        else:
            shortfall = self.shortfall(len(members))
            self.set_back(shortfall, self.limits.retries)
            self.host.report(Retried(by=self.node, round=self.round, attempt=self.setbacks - 1, detail=shortfall))
            self._last_members = 0
        self.keeper.completed = self.round
        self._forget(lambda round_: round_ <= self.round)
        for node in self.others:
            if not result.members & self._bit[node] and self._before(node, result.members) == self.node:
                self._send_total(node)
        await self.conclude(work, [] if thin else members)

    def _forget(self, outdated: Callable[[int], bool]) -> None:
        self._members = {round_: ring for round_, ring in self._members.items() if not outdated(round_)}
        self._slices = {key: letter for key, letter in self._slices.items() if not outdated(key[0])}

    async def _tell(self, news: Work | Excuse) -> int:
        if isinstance(news, Work):
            return self.recipe.coder.raw_size
        self._members[self.round] = self._ring() & ~self._bit[self.node]
        for node in self.others:
            self._send_roll(node)
        return 0

    def _before(self, node: str, members: int) -> str | None:
        """The member that passes to this node, or would if it were one."""
        others = members & ~self._bit[node]
        return self.config.node_ids[(others & (self._bit[node] - 1) or others).bit_length() - 1] if others else None

    def _awaited(self) -> list[str]:
        return list(filter(None, [self._before(self.node, self._members.get(self.round, 0))]))

    async def _try(self, work: Work | None, members: int) -> Result | None:
        """One pass round the ring. None if the ring changes meanwhile."""

        def changed() -> object:
            return self._result or self._ring() != members

        def has_news(key: tuple[int, int, int]) -> object:
            return key in self._slices or changed()

        if work is None or not members & self._bit[self.node]:
            if members and await self.until(changed, 3 * self.limits.deadline):
                return None
            return Result(self.round, 0, self.keeper.weights, self.node)
        ring = self._named(members)
        count, place = len(ring), ring.index(self.node)
        previous, following = ring[place - 1], ring[(place + 1) % count]
        own_weight = weight = work.trained.examples if self.config.weighting == "examples" else 1
        slices = [cut(work.sent, index, count) for index in range(count)]
        self._withdraw_slices(lambda letter: letter.round != self.round - 1)
        for step in range(2 * count - 2):
            passing, index, key = (
                slices[(place - step) % count],
                (place - step - 1) % count,
                (self.round, members, step),
            )
            blob = await self.host.compute(partial(self.recipe.coder.like(passing).encode, passing))
            letter = self._letter(self.round, Slice(members=f"{members:x}", step=step, weight=weight), blob)
            self._passed.append((letter, following, self.post.send(letter, (following,))))
            # Only the first slice depends on nothing but its sender.
            if not await self.until(partial(has_news, key), self.limits.deadline * (2 if step else 1)):
                self._exclude(previous, "deadline")
            if changed():
                return None
            arrived = self._slices.pop(key)
            assert isinstance(arrived.body, Slice)
            reducing, weight = step < count - 1, arrived.body.weight
            try:
                slices[index] = await self.host.compute(
                    partial(self._merge, arrived.blob, weight, slices[index], own_weight * reducing)
                )
            except Refusal as refusal:
                self.reject(previous, refusal)
                self._exclude(previous, "invalid", str(refusal))
                return None
            weight += own_weight * reducing
        return Result(self.round, members, tuple(map(np.concatenate, zip(*slices, strict=True))), self.node)

    def _merge(self, blob: Blob | None, weight: int, own: Weights, own_weight: int) -> Weights:
        if not 0 < weight <= self.limits.max_examples * len(self._bit):
            raise Refusal("absurd", f"it claims a weight of {weight:,}")
        theirs = self._decode(blob, own, whole=False)
        if not own_weight:
            return theirs
        mean = WeightedMean()
        mean.add(theirs, weight)
        mean.add(own, own_weight)
        return mean.finish()

    def _decode(self, blob: Blob | None, like: Weights, *, whole: bool) -> Weights:
        weights = self.recipe.coder.like(like).decode(intact(blob))
        if flaw := find_flaw(self.keeper.engine.layout, weights, like, whole=whole):
            raise Refusal("diverged", flaw)
        return weights

    def on_exchange(self, letter: Letter) -> None:
        body = letter.body
        assert isinstance(body, Slice | Total)
        members, completed = int(body.members, 16) & sum(self._bit.values()), self.keeper.completed
        if isinstance(body, Total):
            if completed < letter.round <= self.config.rounds:
                self.spawn(self._take_total(letter, members))
        elif letter.round <= completed:
            if body.step is None or members != self._last_members or letter.round < completed:
                self._send_total(letter.sender)
        else:
            if letter.round > completed + 2:
                self._send_roll(letter.sender)  # It is far ahead, and will answer with its result.
                self._forget(lambda round_: completed + 2 < round_ < letter.round)
            self._members[letter.round] = members & self._members.get(letter.round, members)
            if body.step is not None and body.step < 2 * len(self._bit) and members == self._members[letter.round]:
                self._slices[letter.round, members, body.step] = letter
            self.wake()

    async def _take_total(self, letter: Letter, members: int) -> None:
        try:
            weights = await self.host.compute(partial(self._decode, letter.blob, self.keeper.weights, whole=True))
        except Refusal as refusal:
            self.reject(letter.sender, refusal)
            return
        if letter.round > max(self.keeper.completed, self._result.round if self._result else 0):
            self._result = Result(letter.round, members, weights, letter.sender)
            self.wake()

    def on_waiting(self, nodes: Sequence[str], purpose: str, seconds: float) -> None:
        super().on_waiting(nodes, purpose, seconds)
        self.post.check_on(self.others)
        if purpose == "to share" and (online := [node for node in self.others if node in self.roster.online]):
            self._polls += 1
            self._send_roll(online[self._polls % len(online)])

    def on_returned(self, node: str) -> None:
        self._told.pop(("total", node), None)
        for index, (letter, to, sent) in enumerate(self._passed):
            if to == node and letter.round > self.keeper.completed:
                sent.withdraw()
                self._passed[index] = (letter, to, self.post.send(letter, (to,)))

    async def serve(self) -> None:
        def staying() -> list[str]:
            return [
                node
                for node in self.others
                if not self.has_left(node) and self.statuses.get(node, self.status).rounds <= self.config.rounds
            ]

        with self.waiting("to finish", staying):
            await self.until(lambda: not staying(), self.limits.deadline)

    def _withdraw_slices(self, outdated: Callable[[Letter], bool]) -> None:
        for letter, _, sent in self._passed:
            if outdated(letter):
                sent.withdraw()
        self._passed = [entry for entry in self._passed if not outdated(entry[0])]

    def _send_roll(self, node: str) -> None:
        round_ = min(self.keeper.completed + 1, self.config.rounds)
        self._send(node, self._letter(round_, Slice(members=f"{self._members.get(round_, sum(self._bit.values())):x}")))

    def _send_total(self, node: str) -> None:
        round_, members, weights = self.keeper.completed, self._last_members, self.keeper.weights

        async def send() -> None:
            blob = await self.host.compute(lambda: self.recipe.coder.encode(weights))
            self._send(node, self._letter(round_, Total(members=f"{members:x}"), blob))

        if round_ > self._told.get(("total", node), (0,))[0]:
            self.spawn(send())

    def _send(self, node: str, letter: Letter) -> None:
        if earlier := self._told.get((letter.body.kind, node)):
            earlier[1].withdraw()
        self._told[letter.body.kind, node] = (letter.round, self.post.send(letter, (node,)))

    def _letter(self, round_: int, body: Slice | Total, blob: Blob | None = None) -> Letter:
        assert self.status.run
        return Letter(self.node, self.status.run, round_, body, blob)
