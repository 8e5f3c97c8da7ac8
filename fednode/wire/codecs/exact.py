"""Bit-exact coding of a block of values.

Values are read as integers. Against a base, their difference is folded so that small changes of either sign have empty
high bytes. The high bytes are compressed, plane by plane; the low ones are noise, and are copied.
"""

import numpy as np

from fednode.wire.codecs.fields import Reader, Tag, Writer, corrupt
from fednode.wire.layout import Array


def _as_integers(values: Array) -> Array:
    return values.view(f"<u{values.itemsize}")


def write_raw(writer: Writer, values: Array) -> None:
    writer.field(Tag.RAW, values)


def write_lossless(writer: Writer, values: Array, base: Array | None) -> None:
    width, words = values.itemsize, _as_integers(values)
    if base is not None:
        signed = (words - _as_integers(base)).view(f"<i{width}")
        signs = signed >> (8 * width - 1)
        signed <<= 1
        signed ^= signs
        words = signed.view(words.dtype)
    planes = words.view(np.uint8).reshape(-1, width)
    copied = 0
    while copied < width and not writer.shrinks(planes[:, copied]):
        copied += 1
    if copied == width:
        write_raw(writer, values)
        return
    writer.field(Tag.PLANES if base is None else Tag.DIFFERENCE, bytes([copied]))
    for first, size in _groups(copied, width):
        narrow = (words >> (8 * first) if first else words).astype(f"<u{size}")
        if first < copied:
            writer.field(Tag.RAW, narrow)
        else:
            writer.packed(narrow)


def _groups(copied: int, width: int) -> list[tuple[int, int]]:
    """The first byte and the size of each field: copied bytes go in pairs, which halves the passes over them."""
    pairs = copied // 2
    return [(2 * pair, 2) for pair in range(pairs)] + [(first, 1) for first in range(2 * pairs, width)]


def read_block(reader: Reader, tag: int, header: memoryview, out: Array, base: Array | None) -> None:
    if tag == Tag.RAW:
        _read_raw(header, out)
    elif tag == Tag.PLANES or (tag == Tag.DIFFERENCE and base is not None):
        _read_planes(reader, header, out, base if tag == Tag.DIFFERENCE else None)
    else:
        raise corrupt(f"a block has the unexpected tag {tag}")


def _read_raw(header: memoryview, out: Array) -> None:
    if len(header) != out.nbytes:
        raise corrupt("the blob does not fit the model's shapes")
    out.view(np.uint8)[:] = np.frombuffer(header, np.uint8)


def _read_planes(reader: Reader, header: memoryview, out: Array, base: Array | None) -> None:
    width, words = out.itemsize, _as_integers(out)
    if len(header) != 1 or header[0] >= width:
        raise corrupt("a block's header is wrong")
    for first, size in _groups(header[0], width):
        narrow = reader.unpacked(size * len(out)).view(f"<u{size}")
        if first:
            wide = narrow.astype(words.dtype)
            wide <<= 8 * first
            words |= wide
        else:
            words[:] = narrow
    if base is not None:
        signs = words & 1
        np.negative(signs, out=signs)
        words >>= 1
        words ^= signs
        words += _as_integers(base)
