"""Splits a configuration's data without training, and prepares that split for real devices."""

import re
from collections.abc import Sequence
from pathlib import Path

from fednode.data.export import Split
from fednode.errors import UsageError
from fednode.launch.request import Request, settle
from fednode.runs.config_file import dump_yaml, relative_to
from fednode.runs.files import write_text
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.sharing import Tree, flatten, is_local, nest


def split_data(source: str | None, overrides: Sequence[Tree]) -> tuple[Config, Split]:
    request = Request(source, overrides)
    config = request.resolve(example=True)[0]
    if config.learner or config.data.source == ON_NODES:
        raise UsageError("there is no data here to split: it lies with the learner, or on the devices")
    config = settle(config, request.supplied, simulated=True)
    return config, Split(config, request.supplied)


def write_for_devices(config: Config, split: Split, folder: Path) -> tuple[Path, str, Path, list[str]]:
    """Returns the devices' configuration file, the first node with its data file, and the other files that it names."""
    written = split.write(folder)
    tree = config.model_dump(mode="json", exclude_unset=True) | written.settings
    # Relative paths still hold once the project is copied to a device.
    settings = dict(flatten(tree))
    local = {
        key: relative_to(folder, value)
        for key, value in settings.items()
        if is_local(key, value) and key != "data.test"
    }
    needed = sorted({re.sub(r":\w+$", "", value) for value in local.values()})
    tree = nest(settings | local | ({"data.test": written.test.name} if written.test else {}))
    write_text(folder / "federation.yaml", dump_yaml(tree))
    return folder / "federation.yaml", *next(iter(written.nodes.items())), needed
