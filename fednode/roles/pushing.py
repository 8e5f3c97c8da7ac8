"""Asynchronous gossip: a peer pushes its weights to one neighbour, and averages in whatever has reached it."""

from typing import Any

from fednode.algorithms.gossip import random_neighbour
from fednode.roles.averaging import AveragingPeer
from fednode.roles.node import Work
from fednode.roles.offerings import Excuse


class PushingPeer(AveragingPeer):
    async def prepare(self, stored: Any) -> None:
        await super().prepare(None)
        self.neighbours.keeps_late = True
        self.offerings.tells_others = False

    def stored(self) -> None:
        return None

    async def play(self) -> None:
        work = await self.work(self.tell)
        await self.mix(work, self.neighbours.take_newest() if work else None)

    async def tell(self, news: Work | Excuse) -> int:
        present = [node for node in self.others if not self.has_left(node)]
        if not isinstance(news, Work) or not present:
            return 0
        target = random_neighbour(self.config, self.node, self.round, present)
        return await self.offerings.share(self.round, news.sent, news.trained.examples, target)

    def weights_for(self, examples: dict[str, int]) -> dict[str, float]:
        return dict.fromkeys(examples, 1 / len(examples))

    async def serve(self) -> None:
        """Nobody waits for anybody."""

    def on_returned(self, node: str) -> None:
        """The next push will do."""
