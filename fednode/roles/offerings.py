"""A peer's last two shares, which it keeps for neighbours that are a round behind or have restarted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from fednode.roles.role import Role
from fednode.schemas.messages import MAX_TEXT, Share, Skip
from fednode.wire.codecs.coder import Coder
from fednode.wire.editions import Published
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Sent

Excuse = tuple[Literal["dropout", "error", "invalid"], str]


@dataclass(slots=True)
class Offering:
    round: int
    first: int
    content: Published | Excuse
    examples: int = 0
    target: str | None = None
    """The round's one partner, where there is no more than one. The others are told that they are not it."""
    sent: list[Sent] = field(default_factory=list)


class Offerings:
    def __init__(self, role: Role, coder: Coder, neighbours: Sequence[str], stored: dict[str, Any] | None) -> None:
        self._role, self._coder, self._neighbours = role, coder, neighbours
        self.tells_others = True
        self._kept: list[Offering] = []
        self._newest: Published | None = None
        if stored:
            self._newest = stored["weights"] and Published(coder, tuple(stored["weights"]))
            content = tuple(stored["excuse"]) if stored["excuse"] else self._newest
            self._kept.append(Offering(stored["round"], stored["round"], content, stored["examples"], stored["target"]))

    @property
    def shown(self) -> Weights:
        """The newest share, as the neighbours hold it."""
        assert self._newest
        return self._newest.weights

    def stored(self) -> dict[str, Any] | None:
        """The older share is not needed after a restart: to get this far, the peer has given up whoever lacked it."""
        if not self._kept:
            return None
        last = self._kept[-1]
        excuse = None if isinstance(last.content, Published) else last.content
        weights = self._newest and self._newest.weights
        return {
            "round": last.round,
            "examples": last.examples,
            "target": last.target,
            "weights": weights,
            "excuse": excuse,
        }

    async def share(self, round_: int, weights: Weights, examples: int, target: str | None) -> int:
        """Returns the blob's size."""
        previous = self._newest if target is None else None
        self._newest = published = await self._role.host.compute(
            lambda: previous.next(weights) if previous else Published(self._coder, weights)
        )
        return await self._offer(round_, published, examples, target, previous.name if previous else None)

    async def skip(self, round_: int, excuse: Excuse) -> int:
        return await self._offer(round_, (excuse[0], excuse[1][:MAX_TEXT]), 0, None, None)

    async def _offer(
        self, round_: int, content: Published | Excuse, examples: int, target: str | None, held: str | None
    ) -> int:
        while self._kept and self._kept[0].round < round_ - 1:
            for sent in self._kept.pop(0).sent:
                sent.withdraw()
        offering = Offering(round_, self._kept[0].round if self._kept else round_, content, examples, target)
        self._kept.append(offering)
        return await self._send(offering, self._neighbours, held, broadcast=target is None)

    async def repeat(self, node: str, round_: int | None = None, held: str | None = None) -> None:
        """Sends one round's share again, or all that are kept, to a neighbour that has lost track."""
        for offering in list(self._kept):
            if round_ in (None, offering.round):
                for sent in offering.sent:
                    sent.withdraw(node)
                await self._send(offering, (node,), held, broadcast=False)

    async def _send(self, offering: Offering, to: Sequence[str], held: str | None, *, broadcast: bool) -> int:
        role, content, size = self._role, offering.content, 0
        run = role.status.run
        assert run
        letters = []
        if isinstance(content, Published):
            if partners := [node for node in to if offering.target in (None, node)]:
                edition, blob = await role.host.compute(partial(content.blob_for, held))
                share, size = Share(first=offering.first, examples=offering.examples, edition=edition), blob.size
                letters.append((Letter(role.node, run, offering.round, share, blob), partners))
            to = () if offering.target is None else [node for node in to if node != offering.target]
        if to and self.tells_others:
            skip = (
                Skip(first=offering.first, reason="unpaired")
                if isinstance(content, Published)
                else Skip(first=offering.first, reason=content[0], detail=content[1])
            )
            letters.append((Letter(role.node, run, offering.round, skip), list(to)))
        if any(offering is kept for kept in self._kept):
            offering.sent += [
                role.post.send(letter, nodes, shared=True, broadcast=broadcast) for letter, nodes in letters
            ]
        return size
