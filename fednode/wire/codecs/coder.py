"""Codes whole weights, block by block, under the configured codec."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

import numpy as np

from fednode.schemas.config import Codec
from fednode.wire.codecs import exact
from fednode.wire.codecs.fields import Reader, Tag, Writer, corrupt
from fednode.wire.layout import Part, Weights
from fednode.wire.letters import Blob

BLOCK = 65_536
"""Values in a block: few enough that all passes over it stay in the cache."""
MOST_STEPS = 64


class Coder:
    def __init__(self, codec: Codec, parts: Sequence[Part]) -> None:
        self._codec, self.parts = codec, parts
        self.exact = True
        self.uses_base = codec.kind != "none"
        self.raw_size = sum(part.size * part.dtype.itemsize for part in parts)
        self.largest_blob = self.raw_size + self.raw_size // 64 + 256 * (len(parts) + 1)

    def name(self, weights: Weights) -> str:
        """What a difference calls its base."""
        if not self.uses_base:
            return "0"
        digest = sha256()
        for part in weights:
            digest.update(part.view(np.uint8).data)
        return digest.hexdigest()[:16]

    def encode(self, weights: Weights, base: Weights | None = None) -> Blob:
        writer = Writer()
        for index, block in self._blocks():
            if self._codec.kind == "none":
                exact.write_raw(writer, weights[index][block])
            else:
                exact.write_lossless(writer, weights[index][block], base[index][block] if base else None)
        return Blob.of(writer.finish())

    def decode(self, blob: Blob, base: Weights | None = None) -> Weights:
        """The blob may hold several steps, each a difference from the one before."""
        reader = Reader(blob.data)
        for _ in range(MOST_STEPS):
            base = self._decode_step(reader, base)
            if reader.exhausted:
                return base
        raise corrupt("the blob goes on after the model")

    def _decode_step(self, reader: Reader, base: Weights | None) -> Weights:
        weights = tuple(np.empty(part.size, part.dtype) for part in self.parts)
        for index, block in self._blocks():
            tag, header = reader.field()
            out = weights[index][block]
            if tag == Tag.RAW:
                exact.read_raw(header, out)
            elif tag == Tag.PLANES:
                exact.read_planes(reader, header, out, None)
            elif tag == Tag.DIFFERENCE and base:
                exact.read_planes(reader, header, out, base[index][block])
            else:
                raise corrupt(f"a block has the unexpected tag {tag}")
        return weights

    def _blocks(self) -> Iterator[tuple[int, slice]]:
        for index, part in enumerate(self.parts):
            for start in range(0, part.size, BLOCK):
                yield index, slice(start, start + BLOCK)


class Passthrough(Coder):
    """Stands in for an exact codec where nothing is sent: a blob holds the weights themselves, at their raw size."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(Codec(kind="none"), parts)

    def encode(self, weights: Weights, base: Weights | None = None) -> Blob:
        return Blob(weights, self.raw_size)

    def decode(self, blob: Blob, base: Weights | None = None) -> Weights:
        weights: Weights = blob.data
        return weights
