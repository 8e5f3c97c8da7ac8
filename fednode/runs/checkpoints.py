"""Checkpoints as safetensors files. One tensor holds JSON, which refers to the others by number."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fednode.errors import RunError, UsageError, check_format
from fednode.roles.host import Checkpoint
from fednode.runs.files import replacing
from fednode.schemas.records import FORMAT
from fednode.wire.layout import Array, dtype_named

_ARRAY = "$array"


def save_checkpoints(path: Path, checkpoints: Mapping[str, Checkpoint]) -> None:
    tensors: dict[str, Array] = {}
    names: dict[int, str] = {}

    def refer(array: Array) -> dict[str, Any]:
        if not isinstance(array, np.ndarray | np.generic) or array.dtype.hasobject:
            raise RunError(f"an algorithm's state holds a {type(array).__name__}; keep to arrays and JSON values")
        name = names.setdefault(id(array), str(len(names)))
        tensors[name] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return {_ARRAY: name, "dtype": array.dtype.name, "shape": array.shape}

    owners = {owner: {"round": saved.round, "tree": saved.tree} for owner, saved in checkpoints.items()}
    index = json.dumps({"format": FORMAT, "owners": owners}, default=refer)
    tensors["index"] = np.frombuffer(index.encode(), np.uint8)
    with replacing(path) as draft:
        save_file({**tensors, "crc32": _checksum(tensors)}, draft)


def _checksum(tensors: Mapping[str, Array]) -> Array:
    """An SD card can change bits without an error."""
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].data, zlib.crc32(name.encode(), total))
    return np.array([total], np.uint32)


def load_checkpoints(folder: Path) -> dict[str, Checkpoint]:
    checkpoints: dict[str, Checkpoint] = {}
    for path in sorted(folder.glob("[!.]*.safetensors")):
        try:
            checkpoints |= _load(path)
        except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"the checkpoint {path} is damaged ({error}); restore it, or start anew with another --out"
            ) from None
    return checkpoints


def _load(path: Path) -> dict[str, Checkpoint]:
    tensors = load_file(path)

    def resolve(entry: dict[str, Any]) -> Any:
        if _ARRAY not in entry:
            return entry
        return tensors[entry[_ARRAY]].view(dtype_named(entry["dtype"])).reshape(entry["shape"])

    text = tensors["index"].tobytes()
    check_format(path, json.loads(text)["format"], FORMAT)
    if not np.array_equal(tensors.pop("crc32"), _checksum(tensors)):
        raise ValueError("its checksum is wrong")
    index = json.loads(text, object_hook=resolve)
    return {owner: Checkpoint(int(saved["round"]), dict(saved["tree"])) for owner, saved in index["owners"].items()}
