"""The data sets that have a name."""

import gzip
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fednode.data.arrays import ArrayInputs, indexed
from fednode.data.blocks import on_threads
from fednode.data.named_files import read_cifar, read_idx
from fednode.data.raw import Raw, Source
from fednode.errors import UsageError, one_line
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
        *train, (test_x, test_y) = (read_cifar(file, name) for file in _locate(name, config.data.path))
        x, y = map(np.concatenate, zip(*train, strict=True))
    else:
        x, y, test_x, test_y = on_threads(read_idx, _locate(name, config.data.path))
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
        reason = one_line(error)[:200]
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
