"""Weights that one node publishes round after round, and the copy that each receiver keeps of them."""

from fednode.schemas.messages import Edition
from fednode.wire.codecs.coder import Coder
from fednode.wire.layout import Weights
from fednode.wire.letters import Blob


class Published:
    """One round's weights, exactly as every receiver will hold them."""

    def __init__(self, coder: Coder, weights: Weights, previous: "Published | None" = None) -> None:
        self._coder, self.weights = coder, weights
        self.name = coder.name(weights)
        self.reusable = coder.uses_base
        """Whether it is worth knowing who holds these weights."""
        self._base = (previous.name, previous.weights) if previous and coder.uses_base else None
        self._blobs: dict[str | None, Blob] = {}

    def next(self, weights: Weights) -> "Published":
        return Published(self._coder, weights, self)

    def blob_for(self, held: str | None) -> tuple[Edition, Blob]:
        """The cheapest way to bring a receiver that holds `held` up to these weights."""
        if held not in self._blobs:
            if self._base and held == self._base[0]:
                self._blobs[held] = self._coder.encode(self.weights, self._base[1])
                self._base = None
            elif held == self.name and self._coder.uses_base:
                self._blobs[held] = Blob.of(b"")
            elif held is None:
                self._blobs[held] = self._coder.encode(self.weights)
            else:
                return self.blob_for(None)
        return Edition(name=self.name, base=held), self._blobs[held]


class Replica:
    """The newest weights that a receiver has from one publisher."""

    __slots__ = ("name", "weights")

    def __init__(self, name: str | None = None, weights: Weights | None = None) -> None:
        self.name, self.weights = name, weights

    def can_read(self, edition: Edition) -> bool:
        return edition.base is None or edition.base == self.name

    def read(self, coder: Coder, edition: Edition, blob: Blob) -> Weights:
        if edition.base == edition.name and self.weights:
            return self.weights
        return coder.decode(blob, self.weights if edition.base else None)
