"""What the rest of fednode asks of the data layer."""

from collections.abc import Sequence

import numpy as np

from fednode.data.agreement import agree
from fednode.data.division import Division, Shares, cut, divide
from fednode.data.encoding import encode, join
from fednode.data.examples import Examples, FederatedData
from fednode.data.sources import open_source
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.supplied import Supplied
from fednode.wire.layout import Array

__all__ = ["agree", "load_data", "roster_of"]


def roster_of(config: Config, supplied: Supplied) -> tuple[str, ...] | None:
    """The node ids, where the data decides them."""
    return None


def load_data(
    config: Config, supplied: Supplied, hosted: Sequence[str] | None = None, agreed: DataDescription | None = None
) -> FederatedData:
    """The data of the `hosted` nodes (None: all of them), and the test set."""
    hosted = config.node_ids if hosted is None else hosted
    division = divide(config, open_source(config, supplied), hosted, agreed)
    description = division.description
    train, rows = _encode_shares(description, division.train, hosted)
    held_out, held_out_rows = _encode_shares(description, division.held_out, hosted)
    test = encode(description, *division.test) if division.test else None
    summary = f"{config.data.source}, {config.data.partition.kind}"
    return FederatedData(description, summary, train, rows, test, held_out if held_out_rows else None, held_out_rows)


def _encode_shares(
    description: DataDescription, all_shares: Sequence[Shares], hosted: Sequence[str]
) -> tuple[Examples, dict[str, Array]]:
    """The hosted nodes' examples, node after node."""
    wanted = set(hosted)
    parts, sizes = [], {}
    for shares in all_shares:
        if own := {node: rows for node, rows in shares.rows.items() if node in wanted}:
            parts.append(encode(description, shares.raw, np.concatenate(list(own.values()))))
            sizes.update({node: len(rows) for node, rows in own.items()})
    return join(description, parts), cut(np.arange(sum(sizes.values())), list(sizes), list(sizes.values()))
