"""Embeddings and their gradients, as blobs."""

import numpy as np

from fednode.algorithms.soundness import LARGEST_WEIGHT
from fednode.wire.layout import Array
from fednode.wire.letters import Blob, Refusal


def as_blob(values: Array) -> Blob:
    return Blob.of(values.astype("<f4").tobytes())


def as_rows(blob: Blob | None, rows: int, width: int) -> Array:
    """Embeddings or their gradients, checked."""
    if blob is None or blob.size != 4 * rows * width:
        raise Refusal("corrupt", f"it is not {rows} rows of {width} values")
    values = np.frombuffer(blob.data, "<f4").reshape(rows, width).copy()
    if not np.all(np.abs(values) < LARGEST_WEIGHT):
        raise Refusal("diverged", "its values have diverged")
    return values
