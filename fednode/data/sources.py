"""Opens whatever `data.source` and `data.test` name."""

from fednode.data.named import open_named
from fednode.data.raw import Source
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.data import NAMED_SOURCES
from fednode.supplied import Supplied


def open_source(config: Config, supplied: Supplied) -> Source:
    if config.data.source not in NAMED_SOURCES:
        raise UsageError(f"data.source: choose from {', '.join(NAMED_SOURCES)}")
    return open_named(config)
