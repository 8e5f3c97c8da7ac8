"""Codes whole weights, block by block, under the configured codec."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

import numpy as np

from fednode.schemas.config import Codec
from fednode.wire.codecs import exact, lossy
from fednode.wire.codecs.fields import Reader, Writer, corrupt
from fednode.wire.layout import Array, Part, Weights
from fednode.wire.letters import Blob

BLOCK = 65_536
"""Values in a block: few enough that all passes over it stay in the cache."""
MOST_STEPS = 64
FEWEST_LOSSY = 256


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, size, BLOCK))


class Coder:
    def __init__(self, codec: Codec, parts: Sequence[Part]) -> None:
        self.codec, self.parts = codec, parts
        self.exact = codec.exact
        self.uses_base = codec.kind != "none"
        self.raw_size = sum(part.size * part.dtype.itemsize for part in parts)
        largest = self.raw_size if self.exact else sum(part.size * max(4, part.dtype.itemsize) for part in parts)
        self.largest_blob = largest + largest // 64 + 256 * (len(parts) + 1)

    def like(self, weights: Weights) -> "Coder":
        """For a slice of the weights."""
        return Coder(
            self.codec,
            [Part(part.dtype, part.trainable, len(values)) for part, values in zip(self.parts, weights, strict=True)],
        )

    def name(self, weights: Weights) -> str:
        """What a difference calls its base."""
        if not self.uses_base:
            return "0"
        digest = sha256()
        for part in weights:
            digest.update(part.view(np.uint8).data)
        return digest.hexdigest()[:16]

    def encode(self, weights: Weights, base: Weights | None = None, seed: int | None = None) -> Blob:
        """Without a base every codec is exact. A seed makes rounding stochastic, for updates that will be averaged."""
        writer = Writer()
        random = None if seed is None or self.exact else np.random.default_rng(seed)
        for index, (part, values) in enumerate(zip(self.parts, weights, strict=True)):
            reference = base[index] if base else None
            if reference is not None and self.is_lossy(part):
                if self._write_lossy(writer, values, reference, random):
                    continue
                reference = None
            for block in _blocks(part.size):
                if self.uses_base:
                    exact.write_lossless(writer, values[block], None if reference is None else reference[block])
                else:
                    exact.write_raw(writer, values[block])
        return Blob.of(writer.finish())

    def is_lossy(self, part: Part) -> bool:
        return not self.exact and part.trainable and part.size >= FEWEST_LOSSY and part.dtype.kind != "c"

    def _write_lossy(self, writer: Writer, values: Array, base: Array, random: np.random.Generator | None) -> bool:
        """Declines values that are not finite, which then travel exactly, for the receiver to judge."""
        with np.errstate(all="ignore"):
            difference = np.subtract(values, base, dtype=np.result_type(np.float32, values.dtype)).astype(
                np.float32, copy=False
            )
            unit, threshold = lossy.scale_of(self.codec, difference, tracking=random is None)
        if np.isnan(unit):
            return False
        for block in _blocks(len(values)):
            lossy.write_block(writer, self.codec, difference[block], unit, threshold, random)
        return True

    def decode(self, blob: Blob, base: Weights | None = None, *, steps: int = 1) -> Weights:
        """The blob may hold up to `steps` differences, each from the result of the one before."""
        reader = Reader(blob.data)
        for _ in range(steps):
            base = self._decode_step(reader, base)
            if reader.exhausted:
                return base
        raise corrupt("the blob goes on after the model")

    def _decode_step(self, reader: Reader, base: Weights | None) -> Weights:
        weights = tuple(np.empty(part.size, part.dtype) for part in self.parts)
        for index, part in enumerate(self.parts):
            for block in _blocks(part.size):
                tag, header = reader.field()
                if tag in lossy.TAGS and base and self.is_lossy(part):
                    lossy.read_block(reader, tag, header, weights[index][block], base[index][block])
                else:
                    exact.read_block(reader, tag, header, weights[index][block], base[index][block] if base else None)
        return weights


class Passthrough(Coder):
    """Stands in for an exact codec where nothing is sent: a blob holds the weights themselves, at their raw size."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(Codec(kind="none"), parts)

    def like(self, weights: Weights) -> Coder:
        return Passthrough(super().like(weights).parts)

    def encode(self, weights: Weights, base: Weights | None = None, seed: int | None = None) -> Blob:
        return Blob(weights, self.raw_size)

    def decode(self, blob: Blob, base: Weights | None = None, *, steps: int = 1) -> Weights:
        weights: Weights = blob.data
        return weights
