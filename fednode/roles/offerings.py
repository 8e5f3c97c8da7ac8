"""A peer's last two shares, which it keeps for neighbours that are a round behind or have restarted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    sent: list[Sent] = field(default_factory=list)


class Offerings:
    def __init__(self, role: Role, coder: Coder, neighbours: Sequence[str], stored: dict[str, Any] | None) -> None:
        self._role, self._coder, self._neighbours = role, coder, neighbours
        self._kept: list[Offering] = []
        self._newest: Published | None = None
        if stored:
            excuse = stored["excuse"]
            content = (excuse[0], excuse[1]) if excuse else Published(coder, tuple(stored["weights"]))
            self._kept.append(Offering(stored["round"], stored["round"], content, stored["examples"]))

    def stored(self) -> dict[str, Any] | None:
        """The older share is not needed after a restart: to get this far, the peer has given up whoever lacked it."""
        if not self._kept:
            return None
        last = self._kept[-1]
        weights, excuse = (last.content.weights, None) if isinstance(last.content, Published) else (None, last.content)
        return {"round": last.round, "examples": last.examples, "weights": weights, "excuse": excuse}

    async def share(self, round_: int, weights: Weights, examples: int) -> int:
        """Returns the blob's size."""
        previous = self._newest
        published = await self._role.host.compute(lambda: Published(self._coder, weights, previous))
        self._newest = published
        held = previous.name if previous else None
        await self._offer(round_, published, examples, held)
        return published.blob_for(held)[1].size

    async def skip(self, round_: int, excuse: Excuse) -> None:
        await self._offer(round_, (excuse[0], excuse[1][:MAX_TEXT]), 0, None)

    async def _offer(self, round_: int, content: Published | Excuse, examples: int, held: str | None) -> None:
        while self._kept and self._kept[0].round < round_ - 1:
            for sent in self._kept.pop(0).sent:
                sent.withdraw()
        offering = Offering(round_, self._kept[0].round if self._kept else round_, content, examples)
        self._kept.append(offering)
        await self._send(offering, self._neighbours, held, broadcast=True)

    async def repeat(self, node: str, round_: int | None = None) -> None:
        """Sends one round's share whole, or all that are kept, to a neighbour that has lost track."""
        for offering in list(self._kept):
            if round_ in (None, offering.round):
                for sent in offering.sent:
                    sent.withdraw(node)
                await self._send(offering, (node,), None, broadcast=False)

    async def _send(self, offering: Offering, to: Sequence[str], held: str | None, *, broadcast: bool) -> None:
        role, content = self._role, offering.content
        assert role.status.run
        if isinstance(content, Published):
            edition, blob = await role.host.compute(lambda: content.blob_for(held))
            share = Share(first=offering.first, examples=offering.examples, edition=edition)
            letter = Letter(role.node, role.status.run, offering.round, share, blob)
        else:
            letter = Letter(
                role.node,
                role.status.run,
                offering.round,
                Skip(first=offering.first, reason=content[0], detail=content[1]),
            )
        if any(offering is kept for kept in self._kept):
            offering.sent.append(role.post.send(letter, to, shared=True, broadcast=broadcast))
