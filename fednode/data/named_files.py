"""The file formats of MNIST and CIFAR."""

import pickle
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fednode.errors import UsageError
from fednode.wire.layout import Array

_CIFAR_SHAPE = (3, 32, 32)


@contextmanager
def _intact(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Unpickling a damaged file can raise nearly anything.
        raise UsageError(f"{file} cannot be read ({error}); delete it and fetch the data set again") from None


def read_idx(file: Path) -> Array:
    with _intact(file):
        content = file.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            size = min(int.from_bytes(content[-4:], "little"), 4 * len(content) + 2**26)
            content = zlib.decompress(content, wbits=31, bufsize=size + 1)
        if content[:4] != (b"\0\0\x08\x03" if "images" in file.name else b"\0\0\x08\x01"):
            raise ValueError("it is not the idx file that its name says")
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    return values[:, None] if values.ndim == 3 else values


class _ArraysOnly(pickle.Unpickler):
    """CIFAR's Python batches are pickles. This one can build arrays, and call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        allowed = ("numpy._core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype", "_codecs.encode")
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which no CIFAR batch does")
        return super().find_class(module, name)


def read_cifar(file: Path, name: str) -> tuple[Array, Array]:
    with _intact(file):
        if file.suffix == ".bin":
            labels = 1 if name == "cifar10" else 2
            records = np.fromfile(file, np.uint8).reshape(-1, labels + int(np.prod(_CIFAR_SHAPE)))
            return records[:, labels:].reshape(-1, *_CIFAR_SHAPE), records[:, labels - 1]
        with file.open("rb") as stream:
            batch = _ArraysOnly(stream, encoding="latin-1").load()
        x = np.asarray(batch["data"], np.uint8).reshape(-1, *_CIFAR_SHAPE)
        return x, np.array(batch["labels" if name == "cifar10" else "fine_labels"])
