"""What a path holds: a table, arrays, images, or a file or folder for each node."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fednode.data.arrays import from_arrays
from fednode.data.raw import Raw, ReadRequest
from fednode.data.words import listed, natural_order
from fednode.errors import UsageError
from fednode.schemas.base import suggestion
from fednode.wire.layout import Array

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".parquet", ".pq")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_TEST_NAMES = ("test", "val", "valid", "validation")
_INPUT_NAMES = ("x", "data", "features", "inputs", "images", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "arr_1")


def check_exists(path: Path) -> None:
    if not path.exists():
        siblings = [entry.name for entry in _entries(path.parent)] if path.parent.is_dir() else []
        hint = suggestion(path.name, siblings) if siblings else ""
        raise UsageError(f"there is no file or folder {path}" + (f"; {hint}" if hint.endswith("?") else ""))


@contextmanager
def readable(path: Path) -> Iterator[None]:
    check_exists(path)
    try:
        yield
    except OSError as error:
        raise UsageError(f"{error.filename or path} cannot be read: {error.strerror or error}") from None


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) or name.lower() in ("thumbs.db", "desktop.ini")


def _entries(folder: Path) -> list[Path]:
    entries = [entry for entry in folder.iterdir() if not _is_litter(entry.name)]
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_path(path: Path, request: ReadRequest) -> tuple[Raw, Raw | None]:
    """One data set, and the test set that comes with it."""
    suffix = path.suffix.lower()
    with readable(path):
        if path.is_dir():
            parts = {entry.name.lower(): entry for entry in _entries(path) if entry.is_dir()}
            if "train" in parts and (test := next((parts[name] for name in _TEST_NAMES if name in parts), None)):
                return _image_folder(parts["train"], request), _image_folder(test, request)
            return _image_folder(path, request), None
        if suffix in IMAGE_SUFFIXES:
            from fednode.data.images import read_images

            return read_images(path.parent, [path], request), None
        if suffix == ".npz":
            return _npz(path, request)
        if suffix in TABLE_SUFFIXES:
            from fednode.data.table import expected_headers, from_sheet
            from fednode.data.table_files import read_sheet

            return from_sheet(read_sheet(path, request.reading, expected_headers(request)), request), None
    raise UsageError(f"{path} is not a kind of file that can be read; save it as .csv, .tsv, .xlsx, .parquet or .npz")


def node_paths(folder: Path, test: Path | None) -> list[tuple[str, Path]]:
    """Each node's name and data, if the folder is arranged by node."""
    with readable(folder):
        entries = [entry for entry in _entries(folder) if test is None or entry.resolve() != test.resolve()]
        folders = [entry for entry in entries if entry.is_dir()]
        if any(_is_image(inner) for entry in folders for inner in entry.iterdir()):
            return []
        data = [entry for entry in entries if entry.suffix.lower() in (*TABLE_SUFFIXES, ".npz", ".xls", ".ods", ".gz")]
        # Beside other data, a .txt file is a note.
        data = [entry for entry in data if entry.suffix.lower() != ".txt"] or ([] if folders else data)
        names = {entry.name.lower() for entry in folders}
        if not data and "train" in names and names & set(_TEST_NAMES):
            return []
    found = [(entry.stem, entry) for entry in data] or [(entry.name, entry) for entry in folders]
    for name, path in found:
        if name.lower() == "test":
            raise UsageError(f"{path} would become a node; name it in data.test, or move or rename it")
    return found


def _image_folder(folder: Path, request: ReadRequest) -> Raw:
    from fednode.data.images import read_images

    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not _is_litter(name))
        files += [Path(parent, name) for name in sorted(names) if not _is_litter(name)]
    if not (images := list(filter(_is_image, files))):
        held = f"it holds {listed((file.name for file in files), 3)}" if files else "it is empty"
        raise UsageError(f"{folder} has no images ({held}); give one data file, or a folder of class folders")
    return read_images(folder, images, request, skipped=len(files) - len(images))


def read_npz(path: Path) -> dict[str, Array]:
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is not a zip archive")
        with np.load(path, allow_pickle=False) as archive:
            return {name: archive[name] for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} cannot be read ({error}); save numbers or strings with numpy.savez") from None


def _npz(path: Path, request: ReadRequest) -> tuple[Raw, Raw | None]:
    arrays = {name.lower(): array for name, array in read_npz(path).items()}
    classes = tuple(map(str, arrays["classes"].ravel().tolist())) if "classes" in arrays else ()

    def pick(names: tuple[str, ...], part: str) -> Array | None:
        forms = (form for name in names for form in ((f"{name}_{part}", f"{part}_{name}") if part else (name,)))
        return next((arrays[form] for form in forms if form in arrays), None)

    def read(part: str) -> Raw | None:
        x, y = pick(_INPUT_NAMES, part), pick(_LABEL_NAMES, part)
        if x is None or (y is None and request.labelled):
            return None
        raw = from_arrays(f"{path} ({part})" if part else str(path), x, y if request.labelled else None, classes)
        if classes and y is not None and not (y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < len(classes)):
            raise UsageError(f"{path}: 'classes' has {len(classes)} names, so y must be integers below that")
        return raw

    test = read("test")
    if train := read("") or read("train"):
        return train, test
    if test:
        return test, None
    raise UsageError(f"{path} holds {listed(arrays)}; save it with numpy.savez(file, x=inputs, y=labels)")
