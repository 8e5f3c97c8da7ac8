"""The data sets that have a name."""

import gzip
import pickle
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fednode.data.arrays import ArrayInputs, indexed
from fednode.data.blocks import on_threads
from fednode.data.raw import Raw, Source
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.wire.layout import Array

SYNTHETIC_ROWS_PER_NODE = 500
SYNTHETIC_TEST_ROWS = 2_000
MAX_SYNTHETIC_ROWS = 20_000_000
SYSTEM_FOLDER = Path("/usr/share/datasets")

_DIGITS = tuple("0123456789")
_CLASSES = {
    "digits": _DIGITS,
    "synthetic": _DIGITS[:3],
    "mnist": _DIGITS,
    "fashion-mnist": (
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ),
    "cifar10": ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    "cifar100": tuple(map(str, range(100))),
}  # fmt: skip
_SUBFOLDERS = {
    "mnist": ("MNIST/raw", "raw", "mnist"),
    "fashion-mnist": ("FashionMNIST/raw", "raw", "fashion-mnist"),
    "cifar10": ("cifar-10-batches-py", "cifar-10-batches-bin"),
    "cifar100": ("cifar-100-python", "cifar-100-binary"),
}
_IDX_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_FILES = {
    "mnist": _IDX_FILES,
    "fashion-mnist": _IDX_FILES,
    "cifar10": [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"],
    "cifar100": ["train", "test"],
}
_CIFAR_SHAPE = (3, 32, 32)


def open_named(config: Config) -> Source:
    name = config.data.source

    def raw(x: Array, y: Array) -> Raw:
        if len(x) != len(y):
            raise UsageError(f"{name}: the files hold {len(x):,} images but {len(y):,} labels; fetch them again")
        return indexed(name, ArrayInputs(name, x), y.astype(np.int64, copy=False), len(y), _CLASSES[name])

    if name == "digits":
        return Source(raw(*_digits()))
    if name == "synthetic":
        x, y, test_x, test_y = _synthetic(len(config.node_ids), config.data.samples_per_node)
    elif name.startswith("cifar"):
        *train, (test_x, test_y) = (_cifar_batch(file, name) for file in _locate(name, config.data.path))
        x, y = map(np.concatenate, zip(*train, strict=True))
    else:
        x, y, test_x, test_y = on_threads(_idx, _locate(name, config.data.path))
    return Source(raw(x, y), test=raw(test_x, test_y))


def _digits() -> tuple[Array, Array]:
    # Importing scikit-learn would take longer than the whole run.
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise UsageError("digits comes with scikit-learn, which is missing: pip install scikit-learn")
    with gzip.open(Path(package.origin).parent / "datasets/data/digits.csv.gz", "rt") as file:
        table = np.loadtxt(file, np.float32, delimiter=",")
    return table[:, :-1].reshape(-1, 1, 8, 8) / 16, table[:, -1]


def _synthetic(nodes: int, per_node: int | None) -> tuple[Array, Array, Array, Array]:
    count = nodes * (per_node or SYNTHETIC_ROWS_PER_NODE)
    if count > MAX_SYNTHETIC_ROWS:
        raise UsageError(
            f"synthetic makes at most {MAX_SYNTHETIC_ROWS:,} rows, and {nodes:,} nodes would need {count:,}; "
            "lower data.samples_per_node"
        )
    from sklearn.datasets import make_classification

    # Its own last step, shuffling rows and then features, is done here in float32, at half the peak memory.
    rng = np.random.RandomState(42)
    x, y = make_classification(
        count + SYNTHETIC_TEST_ROWS, 16, n_informative=12, n_classes=3, shuffle=False, random_state=rng
    )
    x, rows = x.astype(np.float32), rng.permutation(len(y))
    x, y = x.take(rows, axis=0).take(rng.permutation(16), axis=1), y[rows]
    return x[:count], y[:count], x[count:], y[count:]


def _locate(name: str, path: str | None) -> list[Path]:
    if path is None:
        from platformdirs import user_cache_path

        folder = user_cache_path("fednode") / "data"
    elif (folder := Path(path)).is_file():
        raise UsageError(f"data.path: {path} is a file; give the folder that holds the unpacked files of {name}")

    def find() -> list[Path] | None:
        return _find(name, folder) or (None if path else _find(name, SYSTEM_FOLDER / name))

    return find() or _download(name, folder, find)


def _download(name: str, folder: Path, find: Callable[[], list[Path] | None]) -> list[Path]:
    from fednode.data.download import download

    try:
        download(name, folder, needed=lambda: find() is None)
        if files := find():
            return files
        reason = "its files were not in what came"
    except OSError as error:
        reason = " ".join(str(error).split())[:200]
    raise UsageError(
        f"{name} is not in {folder}, and could not be downloaded ({reason}). Check the network, or set data.path "
        f"to a folder that holds {', '.join(_FILES[name])}"
    )


def _find(name: str, root: Path) -> list[Path] | None:
    for subfolder in (*_SUBFOLDERS[name], "."):
        files = []
        for stem in _FILES[name]:
            forms = (stem, f"{stem}.gz", f"{stem}.bin", stem.replace("-idx", ".idx"))
            files += [file for form in forms if (file := root / subfolder / form).is_file()][:1]
        if len(files) == len(_FILES[name]):
            return files
    return None


@contextmanager
def _intact(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Unpickling a damaged file can raise nearly anything.
        raise UsageError(f"{file} cannot be read ({error}); delete it and fetch the data set again") from None


def _idx(file: Path) -> Array:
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


def _cifar_batch(file: Path, name: str) -> tuple[Array, Array]:
    with _intact(file):
        if file.suffix == ".bin":
            labels = 1 if name == "cifar10" else 2
            records = np.fromfile(file, np.uint8).reshape(-1, labels + int(np.prod(_CIFAR_SHAPE)))
            return records[:, labels:].reshape(-1, *_CIFAR_SHAPE), records[:, labels - 1]
        with file.open("rb") as stream:
            batch = _ArraysOnly(stream, encoding="latin-1").load()
        x = np.asarray(batch["data"], np.uint8).reshape(-1, *_CIFAR_SHAPE)
        return x, np.array(batch["labels" if name == "cifar10" else "fine_labels"])
