"""Lossy coding of the difference between trainable weights and their base.

The grid follows Mitchell et al., "Optimizing the Communication-Accuracy Trade-off in Federated Learning with
Rate-Distortion Theory", arXiv 2201.02664: one step for all values, run lengths of zeros, and an entropy coder.
"""

import struct

import numpy as np

from fednode.schemas.config import Codec
from fednode.wire.codecs import exact
from fednode.wire.codecs.fields import Reader, Tag, Writer, corrupt
from fednode.wire.layout import Array

TAGS = (Tag.HALF, Tag.GRID, Tag.SPARSE)
_HEADER = struct.Struct("<fI")
"""A block's scale, and how many values follow."""
_LARGEST_LEVEL = 32_000


def scale_of(codec: Codec, difference: Array, *, tracking: bool) -> tuple[float, float]:
    """The unit of the coded values, and for top-k the size below which none is sent. NaN if any is not finite."""
    largest = float(np.maximum(difference.max(), -difference.min()))
    if not largest < 1e30:
        return np.nan, 0
    if codec.kind == "quantized":
        rms = float(np.sqrt(np.square(difference, dtype=np.float64).mean()))
        unit = max(rms * (codec.tracking_step if tracking else codec.step), largest / _LARGEST_LEVEL)
    else:
        unit = largest / 1024
    rank = min(int(len(difference) * (1 - codec.fraction)), len(difference) - 1)
    threshold = float(np.partition(np.abs(difference), rank)[rank]) if codec.kind == "topk" else 0
    return float(np.float32(max(unit, 1e-30))), threshold


def write_block(
    writer: Writer, codec: Codec, difference: Array, unit: float, threshold: float, random: np.random.Generator | None
) -> None:
    """With `random` the grid rounds without bias; without it to the nearest, so that an error never grows."""
    scaled = difference / np.float32(unit)
    if codec.kind == "float16":
        writer.field(Tag.HALF, _HEADER.pack(unit, len(scaled)))
        exact.write_lossless(writer, scaled.astype(np.float16), None)
        return
    values: Array
    if codec.kind == "topk":
        places = np.flatnonzero(np.abs(difference) >= max(threshold, 1e-38))
        tag, values = Tag.SPARSE, scaled[places].astype(np.float16)
    else:
        scaled += random.random(len(scaled), np.float32) if random else np.float32(0.5)
        levels = np.floor(scaled, out=scaled).astype(np.int16)
        places = np.flatnonzero(levels != 0)
        levels = levels[places]
        tag, values = Tag.GRID, (levels << 1) ^ (levels >> 15)
    writer.field(tag, _HEADER.pack(unit, len(places)))
    if len(places):
        exact.write_lossless(writer, (np.diff(places, prepend=-1) - 1).astype(np.uint16), None)
        exact.write_lossless(writer, values, None)


def read_block(reader: Reader, tag: int, header: memoryview, out: Array, base: Array) -> None:
    if (
        len(header) != _HEADER.size
        or (count := _HEADER.unpack(header)[1]) > len(out)
        or (tag == Tag.HALF and count < len(out))
    ):
        raise corrupt("a block's header is wrong")
    out[:] = base
    if not count:
        return
    places: Array | slice = slice(None)
    if tag != Tag.HALF:
        places = np.cumsum(_read_words(reader, count).astype(np.intp) + 1) - 1
        if places[-1] >= len(out):
            raise corrupt("a value lies outside its block")
    words = _read_words(reader, count)
    values = ((words >> 1) ^ -(words & 1)).view(np.int16) if tag == Tag.GRID else words.view(np.float16)
    with np.errstate(all="ignore"):
        out[places] = base[places] + values.astype(np.float32) * np.float32(_HEADER.unpack(header)[0])


def _read_words(reader: Reader, count: int) -> Array:
    words = np.empty(count, np.uint16)
    exact.read_block(reader, *reader.field(), words, None)
    return words
