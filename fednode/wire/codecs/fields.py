"""The fields that blobs are made of: a tag byte, a 32-bit length, and that many bytes."""

import struct
from enum import IntEnum

import numpy as np
import zstandard

from fednode.wire.layout import Array
from fednode.wire.letters import Refusal

_HEADER = struct.Struct("<BI")
_SAMPLE = 4096
_WORTH_PACKING = 0.94
# Weights repeat no long strings, so the search for matches is cut to the least and Huffman coding does the work.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    window_log=17, hash_log=6, chain_log=6, search_log=1, min_match=7, target_length=0, strategy=zstandard.STRATEGY_FAST
)


class Tag(IntEnum):
    RAW = 0
    ZSTD = 1
    PLANES = 2
    DIFFERENCE = 3
    HALF = 4
    GRID = 5
    SPARSE = 6


def corrupt(detail: str) -> Refusal:
    return Refusal("corrupt", detail)


class Writer:
    def __init__(self) -> None:
        self._pieces: list[Array] = []
        self._compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)

    def field(self, tag: Tag, data: bytes | Array = b"") -> None:
        piece = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data.view(np.uint8)
        self._pieces += (np.frombuffer(_HEADER.pack(tag, len(piece)), np.uint8), piece)

    def shrinks(self, data: Array) -> bool:
        """Judged on a sample from all over the bytes."""
        sample = np.ascontiguousarray(data[:: len(data) // _SAMPLE | 1])
        return len(self._compressor.compress(sample.data)) < _WORTH_PACKING * len(sample)

    def packed(self, data: Array) -> None:
        """Bytes, compressed if that makes them fewer."""
        data = np.ascontiguousarray(data)
        compressed = self._compressor.compress(data.data)
        if len(compressed) < len(data):
            self.field(Tag.ZSTD, compressed)
        else:
            self.field(Tag.RAW, data)

    def finish(self) -> memoryview:
        # NumPy asks for huge pages, which makes a large blob several times cheaper to fill than bytes would be.
        return np.concatenate([np.empty(0, np.uint8), *self._pieces]).data


class Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self._at = memoryview(data), 0
        self._decompressor = zstandard.ZstdDecompressor()

    @property
    def exhausted(self) -> bool:
        return self._at == len(self._data)

    def field(self) -> tuple[int, memoryview]:
        start = self._at + _HEADER.size
        if start <= len(self._data):
            tag, length = _HEADER.unpack_from(self._data, self._at)
            if start + length <= len(self._data):
                self._at = start + length
                return tag, self._data[start : self._at]
        raise Refusal("truncated", "the blob ends before the model does")

    def unpacked(self, size: int) -> Array:
        """The next field as exactly `size` bytes. Nothing larger is ever decompressed."""
        tag, view = self.field()
        data: bytes | memoryview = view
        if tag == Tag.ZSTD:
            try:
                if (claimed := zstandard.frame_content_size(view)) != size:
                    raise Refusal(
                        "oversized" if claimed > size else "corrupt",
                        f"a field expands to {claimed:,} bytes, not {size:,}",
                    )
                data = self._decompressor.decompress(view, allow_extra_data=False)
            except zstandard.ZstdError as error:
                raise corrupt(str(error)) from None
        if tag not in (Tag.RAW, Tag.ZSTD) or len(data) != size:
            raise corrupt("the blob does not fit the model's shapes")
        return np.frombuffer(data, np.uint8)
