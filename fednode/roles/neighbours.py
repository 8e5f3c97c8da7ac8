"""A peer's view of its neighbours: their shares, and why one is not coming."""

from dataclasses import dataclass, field
from typing import Literal

from fednode.algorithms.soundness import find_flaw
from fednode.roles.peer import Peer
from fednode.schemas.messages import Resync, Share, Skip
from fednode.schemas.records import DropReason
from fednode.wire.editions import Replica
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Refusal, Sent, intact

Absence = tuple[DropReason | Literal["unpaired"], str]
MOST_SHARES_HELD = 4


@dataclass(slots=True)
class Contribution:
    weights: Weights
    examples: int


@dataclass(slots=True)
class Neighbour:
    shares: dict[int, Contribution | Absence] = field(default_factory=dict)
    first: int = 0
    """It will send nothing for rounds before this one."""
    replica: Replica = field(default_factory=Replica)
    arrivals: list[Letter] = field(default_factory=list)
    resyncs: dict[int, Sent] = field(default_factory=dict)
    late_in: int = 0
    """The last round in which its deadline passed."""


class Neighbours:
    def __init__(self, peer: Peer) -> None:
        self._role, self._keeper, self.coder = peer, peer.keeper, peer.recipe.coder
        self.each = {node: Neighbour() for node in peer.others}
        self.keeps_late = False

    def outcome(self, node: str, round_: int) -> Contribution | Absence | None:
        """A neighbour's part in a round, or None while it may still come."""
        neighbour = self.each[node]
        if share := neighbour.shares.get(round_):
            return share
        if neighbour.arrivals:
            return None
        if neighbour.first > round_:
            return ("out_of_step", "")
        if node in self._role.statuses and self._role.statuses[node].rounds < round_:
            return ("finished", "")
        if node in self._role.roster.gone:
            return ("offline", "")
        return ("deadline", "") if neighbour.late_in == round_ else None

    def leader(self, round_: int) -> tuple[int, str, Contribution] | None:
        """Of the neighbours that have left this round behind, the least far ahead, with its newest share."""
        ahead = []
        for node, neighbour in self.each.items():
            if neighbour.first > round_ and round_ not in neighbour.shares:
                usable = [
                    (at, node, share) for at, share in neighbour.shares.items() if isinstance(share, Contribution)
                ]
                ahead += sorted(usable, key=lambda entry: entry[0])[-1:]
        return min(ahead, key=lambda entry: entry[0], default=None)

    def take_newest(self) -> dict[str, Contribution]:
        """Each neighbour's newest share that has not been taken before, whatever its round."""
        newest = {
            node: neighbour.shares[max(neighbour.shares)] for node, neighbour in self.each.items() if neighbour.shares
        }
        for node in newest:
            self.each[node].shares = {}
        return {node: share for node, share in newest.items() if isinstance(share, Contribution)}

    def forget_before(self, round_: int) -> None:
        for neighbour in self.each.values():
            if neighbour.shares:
                neighbour.shares = {at: share for at, share in neighbour.shares.items() if at >= round_}
            for at in [at for at in neighbour.resyncs if at < round_]:
                neighbour.resyncs.pop(at).withdraw()

    def receive(self, letter: Letter) -> None:
        neighbour = self.each[letter.sender]
        neighbour.arrivals.append(letter)
        if len(neighbour.arrivals) == 1:
            self._role.spawn(self._take_in(neighbour))

    async def _take_in(self, neighbour: Neighbour) -> None:
        # One at a time, as each may be a difference from the one before.
        while neighbour.arrivals:
            letter = neighbour.arrivals[0]
            body, role = letter.body, self._role
            assert isinstance(body, Share | Skip)
            share = await self._read(neighbour, letter, body) if isinstance(body, Share) else (body.reason, body.detail)
            del neighbour.arrivals[0]
            if share:
                neighbour.first = max(neighbour.first, min(body.first, letter.round))
                if letter.round >= role.round or self.keeps_late:
                    neighbour.shares.setdefault(letter.round, share)
                if len(neighbour.shares) > MOST_SHARES_HELD:
                    del neighbour.shares[sorted(neighbour.shares)[1]]
        self._role.wake()

    async def _read(self, neighbour: Neighbour, letter: Letter, share: Share) -> Contribution | Absence | None:
        role, replica, blob = self._role, neighbour.replica, letter.blob
        if not replica.can_read(share.edition):
            if letter.round >= role.round:
                # What it held when it last asked may have changed, so a second request is for whole weights.
                held = None if self.coder.exact or letter.round in neighbour.resyncs else replica.name
                assert role.status.run
                request = Letter(role.node, role.status.run, letter.round, Resync(held=held))
                neighbour.resyncs[letter.round] = role.post.send(request, (letter.sender,))
            return None

        def decode() -> Weights:
            if share.examples > role.limits.max_examples or share.examples == 0:
                raise Refusal("absurd", f"it claims {share.examples:,} examples")
            weights = replica.read(self.coder, share.edition, intact(blob))
            if flaw := find_flaw(self._keeper.engine.layout, weights, self._keeper.weights):
                raise Refusal("diverged", flaw)
            return weights

        try:
            weights = await role.host.compute(decode)
        except Refusal as refusal:
            role.reject(letter.sender, refusal)
            return ("invalid", str(refusal))
        if self.coder.uses_base:
            neighbour.replica = Replica(share.edition.name, weights)
        return Contribution(weights, share.examples)
