"""Weights that one node publishes round after round, and the copy that each receiver keeps of them.

Under a lossy codec the published weights only track the true ones. Each step codes the gap between the two, so what one
step loses the next makes up, and publisher and receivers hold the very same bits.
"""

from fednode.schemas.messages import Edition
from fednode.wire.codecs.coder import MOST_STEPS, Coder
from fednode.wire.codecs.fields import corrupt
from fednode.wire.layout import Weights
from fednode.wire.letters import Blob

CHAIN_SHARE = 0.8
"""Past this share of the raw size, a chain of differences is no cheaper than the weights themselves."""


class Published:
    """One round's weights, exactly as every receiver will hold them."""

    def __init__(self, coder: Coder, weights: Weights) -> None:
        self._coder, self.weights = coder, weights
        self.name = coder.name(weights)
        self.reusable = coder.uses_base
        """Whether it is worth knowing who holds these weights."""
        self._previous: tuple[str, Weights] | None = None
        self._chain: list[tuple[str, bytes]] = []
        """Lossy steps, oldest first, each under the name of its base."""
        self._blobs: dict[str | None, Blob] = {}

    def next(self, target: Weights) -> "Published":
        coder = self._coder
        if coder.exact:
            following = Published(coder, target)
            following._previous = (self.name, self.weights) if self.reusable else None
            return following
        step = coder.encode(target, self.weights)
        following = Published(coder, coder.decode(step, self.weights))
        chain = following._chain = [*self._chain[1 - MOST_STEPS :], (self.name, step.data)]
        while chain and sum(len(data) for _, data in chain) > CHAIN_SHARE * coder.raw_size:
            del chain[0]
        return following

    def blob_for(self, held: str | None) -> tuple[Edition, Blob]:
        """The cheapest way to bring a receiver that holds `held` up to these weights."""
        if held not in self._blobs:
            if (blob := self._difference_from(held) if held else self._coder.encode(self.weights)) is None:
                return self.blob_for(None)
            blob.decoded, self._blobs[held] = self.weights, blob
        return Edition(name=self.name, base=held), self._blobs[held]

    def _difference_from(self, held: str) -> Blob | None:
        if held == self.name and self.reusable:
            return Blob.of(b"")
        if self._previous and held == self._previous[0]:
            (_, base), self._previous = self._previous, None
            return self._coder.encode(self.weights, base)
        for start in reversed(range(len(self._chain))):
            if self._chain[start][0] == held:
                return Blob.of(b"".join(data for _, data in self._chain[start:]))
        return None


class Replica:
    """The newest weights that a receiver has from one publisher."""

    __slots__ = ("name", "weights")

    def __init__(self, name: str | None = None, weights: Weights | None = None) -> None:
        self.name, self.weights = name, weights

    def can_read(self, edition: Edition) -> bool:
        return edition.base is None or edition.base == self.name

    def read(self, coder: Coder, edition: Edition, blob: Blob) -> Weights:
        known: Weights | None = self.weights if edition.base == edition.name else blob.decoded
        if known:
            return known
        weights = coder.decode(blob, self.weights if edition.base else None, steps=1 if coder.exact else MOST_STEPS)
        if edition.base and not coder.exact and coder.name(weights) != edition.name:
            raise corrupt("the differences do not lead to the weights that they name")
        return weights
