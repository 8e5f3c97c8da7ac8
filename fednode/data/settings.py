"""Refuses the `data.*` keys that would have no effect on the data at hand."""

from fednode.data.raw import Source
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.data import DOWNLOADED_SOURCES, NAMED_SOURCES, ON_NODES, Data
from fednode.schemas.dataset import DataDescription
from fednode.supplied import Supplied

_TABLE_KEYS = ("label", "ignore", "categorical", "numeric", "missing", "decimal", "encoding", "sheet")


def _refuse_changed(config: Config, keys: tuple[str, ...], reason: str) -> None:
    usual = Data()
    for key in keys:
        if getattr(config.data, key) != getattr(usual, key):
            raise UsageError(f"data.{key} has no effect, as {reason}; remove it")


def check_before_reading(config: Config, supplied: Supplied) -> None:
    source = config.data.source
    if source not in DOWNLOADED_SOURCES:
        _refuse_changed(config, ("path",), f"it is for {', '.join(DOWNLOADED_SOURCES)} (your own file is data.source)")
    if source in NAMED_SOURCES:
        _refuse_changed(config, (*_TABLE_KEYS, "window", "image_size"), f"{source} is not a file of yours")
    if config.task == "regression":
        _refuse_changed(config, ("classes",), "the task is regression")
    if source == ON_NODES:
        _refuse_changed(config, ("partition",), "each device brings its own data")
    elif supplied.device_data is not None:
        raise UsageError("--data is for runs with data.source: nodes, and this run has its own source; leave it out")
    elif config.nodes == "open":
        raise UsageError("nodes: open needs data.source: nodes, as other data is split over a known list of nodes")


def check_source(config: Config, source: Source, has_test: bool) -> None:
    if source.by_node:
        _refuse_changed(config, ("partition",), "there is a data set for each node already")
    is_dealt = source.whole is not None and source.groups is None
    if has_test and (is_dealt or not config.model.local):
        _refuse_changed(config, ("holdout",), "there is a test set")


def check_description(config: Config, description: DataDescription) -> None:
    if description.form != "table":
        _refuse_changed(config, _TABLE_KEYS, "the data is not a table")
    if description.form != "images":
        _refuse_changed(config, ("augment", "image_size"), "the data is not images")
    elif config.data.image_size != description.input_shape[1:]:
        _refuse_changed(config, ("image_size",), "only image files are resized")
