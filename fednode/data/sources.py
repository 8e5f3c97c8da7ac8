"""Opens whatever `data.source` and `data.test` name."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fednode.data.files import node_paths
from fednode.data.named import open_named
from fednode.data.objects import by_node, is_one_data_set, is_path, read_object
from fednode.data.raw import Raw, ReadRequest, Source
from fednode.data.rosters import listed_groups, site_groups, with_ids
from fednode.data.words import listed
from fednode.errors import UsageError
from fednode.reseeding import seeded_globals
from fednode.schemas.base import OWN, is_code, suggestion
from fednode.schemas.config import Config
from fednode.schemas.data import NAMED_SOURCES, ON_NODES
from fednode.schemas.dataset import DataDescription
from fednode.seeds import derive
from fednode.supplied import Supplied
from fednode.usercode import blamed_on, load_function, not_supplied


def request_of(config: Config, agreed: DataDescription | None) -> ReadRequest:
    if agreed:
        return ReadRequest.under(agreed)
    return ReadRequest(config.data.reading, classifying=config.task == "classification" or bool(config.data.classes))


def open_source(config: Config, supplied: Supplied, agreed: DataDescription | None = None) -> Source:
    """A data set for each node is not read yet. Under `source: nodes`, see `device_source`."""
    data, request = config.data, request_of(config, agreed)
    if data.source in NAMED_SOURCES:
        source = open_named(config)
    elif data.source == OWN:
        if supplied.data is None:
            raise not_supplied("data.source")
        source = _open(config, "data", supplied.data, request)
    elif is_code(data.source):
        train, test = _call_users_function(config)
        source = _open(config, "train", train, request)
        if test is not None:
            source = replace(source, test=read_test("test", test, request))
    else:
        path = Path(data.source)
        if not path.exists() and not path.suffix:
            raise UsageError(
                f"data.source: {path.name!r} is not a known data set, and there is no folder {path}; "
                + suggestion(path.name, (*NAMED_SOURCES, ON_NODES))
            )
        source = _open(config, "data", path, request)

    if source.whole and data.partition.name:
        return replace(source, groups=site_groups(source.whole, data.partition.name))
    if source.whole and data.partition.path:
        if data.partition.path == OWN:
            raise not_supplied("data.partition.path")
        return replace(source, groups=listed_groups(source.whole, Path(data.partition.path)))
    return source


def device_source(config: Config, supplied: Supplied, nodes: list[str], agreed: DataDescription | None) -> Source:
    """A process that hosts several nodes needs a folder or a dict with a data set for each."""
    if not nodes:
        return Source()
    if supplied.device_data is None:
        raise UsageError(
            "data.source is 'nodes', so each device brings its own data: start it with join --data PATH. "
            "To run on one machine, set data.source to a folder with a file for each node"
        )
    parts = _parts(config, supplied.device_data) or ({nodes[0]: supplied.device_data} if len(nodes) == 1 else {})
    if absent := [node for node in nodes if node not in parts]:
        holds = f"data for {listed(parts)}" if parts else f"one data set for {len(nodes):,} nodes"
        raise UsageError(
            f"--data holds {holds}, but none for node '{absent[0]}'; give one node its own file, "
            "or a folder with a file named after each node"
        )
    request = request_of(config, agreed)
    return Source(by_node={node: partial(_read_own, node, parts[node], request) for node in nodes})


def given_test(config: Config, supplied: Supplied) -> Any:
    """What `data.test` names, if this process has it."""
    return supplied.test if config.data.test in (None, OWN) else Path(str(config.data.test))


def read_test(name: str, thing: Any, request: ReadRequest) -> Raw:
    whole, test = read_object(name, thing, request)
    return test or whole


def _open(config: Config, name: str, thing: Any, request: ReadRequest) -> Source:
    if parts := _parts(config, thing):
        return Source(by_node={node: partial(_read_own, node, part, request) for node, part in parts.items()})
    whole, test = read_object(name, thing, request)
    return Source(whole, test=test)


def _parts(config: Config, thing: Any) -> dict[str, Any]:
    if not is_path(thing):
        return with_ids("data", by_node(thing))
    test = Path(config.data.test) if config.data.test else None
    return with_ids(str(thing), node_paths(Path(thing), test)) if Path(thing).is_dir() else {}


def _read_own(node: str, thing: Any, request: ReadRequest) -> Raw:
    raw, test = read_object(f"the data of node '{node}'", thing, request)
    if test:
        raise UsageError(f"{thing} has a test part, but a node holds out its own rows; give it the training part alone")
    return raw


def _call_users_function(config: Config) -> tuple[Any, Any]:
    seed, name = derive(config.seed, "data.source"), Path(config.data.source).name
    with seeded_globals(seed):
        function = load_function("data.source", config.data.source)
    # Seeded anew, since the file may have imported torch, and does not run again if it has run before.
    with seeded_globals(seed), blamed_on(f"data.source: {name}"):
        result = function()
    if is_one_data_set(result) or isinstance(result, dict):
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise UsageError(f"data.source: {name} must return (train, test), but returned {result!r:.60}")
    return result[0], result[1]
