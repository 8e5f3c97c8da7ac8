"""Reads a configuration from a file and from overrides."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fednode.errors import UsageError, one_line
from fednode.schemas.base import OWN, Section, explain, is_code, suggestion
from fednode.schemas.config import Config
from fednode.schemas.sharing import Tree, flatten, is_local

EXAMPLES = Path(__file__).parent.parent / "examples"
MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_VALUES = 2_000_000
MAX_DEPTH = 12
_RIVALS = {"epochs": "steps", "steps": "epochs"}


def _unique(pairs: Iterable[tuple[Any, Any]]) -> Tree:
    tree: Tree = {}
    for key, value in pairs:
        if key in tree:
            raise ValueError(f"the key {key!r} is given twice")
        tree[key] = value
    return tree


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<")
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 would read 010 as eight, and the node 007 as "7".
        return node.value if re.fullmatch(r"0\d+", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES.glob("*.yaml"))


def read_layer(source: str | Path) -> Tree:
    """The keys of a file, or of the bundled example of that name."""
    path = Path(source).expanduser()
    if not path.is_file():
        if str(source) not in example_names():
            if path.is_dir():
                inside = next(path.glob("*.yaml"), path / "federation.yaml")
                raise UsageError(f"{source} is a folder; name the configuration in it, such as {inside}")
            hint = "" if path.suffix else f", and no example of that name; {suggestion(str(source), example_names())}"
            raise UsageError(f"there is no file {source}{hint}")
        path = EXAMPLES / f"{source}.yaml"
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        raw = path.read_bytes()
        match path.suffix.lower():
            case ".json":
                tree = json.loads(raw, object_pairs_hook=_unique)
            case ".toml":
                tree = tomllib.loads(raw.decode("utf-8-sig"))
            case _:
                tree = yaml.load(raw, _Loader)
        if not isinstance(tree, dict | None):
            raise ValueError("it must hold keys and their values, such as `rounds: 20`")
        _check_size(tree)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read {source}: {one_line(error)}") from None
    return as_layer(tree or {}, path.parent)


def _check_size(tree: Any) -> None:
    level, values = [tree], 0
    for _ in range(MAX_DEPTH):
        branches = [
            branch.values() if isinstance(branch, dict) else branch
            for branch in level
            if isinstance(branch, dict | list)
        ]
        if (values := values + sum(map(len, branches))) > MAX_VALUES:
            break
        if not (level := [value for branch in branches for value in branch]):
            return
    raise ValueError(f"it holds more than {MAX_VALUES:,} values, or more than {MAX_DEPTH} levels")


def parse_override(text: str) -> Tree:
    """One `--set key.path=YAML`."""
    key, found, value = text.partition("=")
    if not found or not key.strip():
        raise UsageError(f"--set {text}: give it as key=value, such as --set train.lr=0.1")
    try:
        tree = yaml.load(value, _Loader)
        _check_size(tree)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"--set {key}: the value is not YAML: {one_line(error)}") from None
    for name in reversed(key.strip().split(".")):
        tree = {name: tree}
    return as_layer(tree, Path.cwd())


def as_layer(tree: Mapping[str, Any], folder: Path, section: type[Section] | None = Config, prefix: str = "") -> Tree:
    """The tree with its short forms written out, and its paths made absolute from `folder`."""
    layer: Tree = {}
    for key, value in tree.items():
        field = section.model_fields.get(key) if section else None
        inner = field.annotation if field and isinstance(field.annotation, type) else None
        inner = inner if inner and issubclass(inner, Section) else None
        value = str(value) if isinstance(value, Path) else value
        if inner and inner.short_for and value is not None and not isinstance(value, Mapping):
            value = {inner.short_for: value}
        if isinstance(value, Mapping):
            value = as_layer(value, folder, inner, f"{prefix}{key}.")
        elif value != OWN and is_local(f"{prefix}{key}", value):
            file, colon, name = value.rpartition(":") if is_code(value) else (value, "", "")
            value = f"{(folder / Path(file).expanduser()).resolve()}{colon}{name}"
        layer[key] = value
    return layer


def merge(under: Tree, over: Tree) -> Tree:
    if "kind" in over and over["kind"] != under.get("kind", over["kind"]):
        return over
    merged = {key: value for key, value in under.items() if over.get(_RIVALS.get(key, "")) is None}
    if over.get("optimizer", "sgd") != "sgd":
        merged.pop("momentum", None)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def build_config(layers: Sequence[Tree]) -> Config:
    """Later layers override earlier ones."""
    tree: Tree = {}
    for layer in layers:
        tree = merge(tree, layer)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise UsageError(explain(error)) from None


def relative_to(folder: Path, value: str) -> str:
    """A path, or a `file.py:function`, as a file in `folder` would name it."""
    relative = os.path.relpath(value, folder.resolve())
    return relative if os.sep in relative else f".{os.sep}{relative}"  # Or `digits` would name the data set.


def dump_yaml(tree: Tree) -> str:
    return yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True)


def as_yaml(config: Config, folder: Path) -> str:
    """Within the working directory paths are relative, so that a copy of a project uses its own files."""
    project, tree = Path.cwd().resolve(), config.model_dump(mode="json")
    for key, value in list(flatten(tree)) if folder.resolve().is_relative_to(project) else ():
        if is_local(key, value) and Path(value).is_relative_to(project):
            *sections, last = key.split(".")
            reduce(dict.__getitem__, sections, tree)[last] = relative_to(folder, value)
    return dump_yaml(tree)
