"""Splits a configuration's data without training, and prepares that split for real devices."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from fednode.data.export import Split
from fednode.errors import UsageError
from fednode.launch.request import Request, settle
from fednode.runs.files import write_text
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.sharing import Tree


def split_data(source: str | None, overrides: Sequence[Tree]) -> tuple[Config, Split]:
    request = Request(source, overrides)
    config = request.resolve(example=True)[0]
    if config.learner or config.data.source == ON_NODES:
        raise UsageError("there is no data here to split: it lies with the learner, or on the devices")
    config = settle(config, request.supplied, simulated=True)
    return config, Split(config, request.supplied)


def write_for_devices(config: Config, split: Split, folder: Path) -> tuple[Path, str, Path]:
    """Returns the devices' configuration file, and the first node with its data file."""
    written = split.write(folder)
    tree = config.model_dump(mode="json", exclude_unset=True) | written.settings
    if written.test:
        tree["data"]["test"] = written.test.name
    write_text(
        folder / "federation.yaml", yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, allow_unicode=True)
    )
    return folder / "federation.yaml", *next(iter(written.nodes.items()))
