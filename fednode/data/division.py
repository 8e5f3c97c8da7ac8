"""Which rows each node trains on, which it scores on, and which form the common test set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from fednode.data.agreement import agree, describe, summary_of
from fednode.data.encoding import targets_of
from fednode.data.holdout import examples_in, hold_out, share_like
from fednode.data.partition import deal
from fednode.data.raw import Raw, Source
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.data import Holdout, Window
from fednode.schemas.dataset import DataDescription
from fednode.seeds import generator
from fednode.usercode import not_supplied
from fednode.wire.layout import Array

FEWEST_SCORED = 50
"""A node's share of the test set is no smaller than this, where there is enough."""


@dataclass(frozen=True)
class Shares:
    """Nodes' examples in one data set. A window is given by its last row."""

    raw: Raw
    rows: Mapping[str, Array]


@dataclass(frozen=True)
class Division:
    description: DataDescription
    train: list[Shares]
    held_out: list[Shares] = field(default_factory=list)
    test: tuple[Raw, Array] | None = None


def divide(
    config: Config,
    source: Source,
    hosted: Sequence[str],
    agreed: DataDescription | None,
    has_test: bool,
    test_set: Callable[[DataDescription], Raw | None],
) -> Division:
    """`has_test` holds in every process of a run, also in those where `test_set` gives None."""
    if source.whole is None:
        division = _each_its_own(config, source, hosted, has_test, agreed)
    elif source.groups is not None:
        division = _grouped(config, source.whole, source.groups, has_test, agreed)
    else:
        division = _dealt(config, source.whole, has_test, agreed)
    if test := test_set(division.description):
        division = replace(division, test=(test, all_examples(test, config.data.window)))
    if config.model.local and hosted and source.whole and not division.held_out:
        if division.test is None and has_test:
            raise not_supplied("data.test")
        division = replace(division, held_out=_shares_of_test(config, division, hosted))
    return division


def examples_of(config: Config, name: str, rows: Array) -> Array:
    examples = examples_in(rows, config.data.window)
    if len(rows) and not len(examples):
        raise UsageError(
            f"{name}: {len(rows):,} rows hold no whole window; shorten data.window, or change data.holdout"
        )
    return examples


def all_examples(raw: Raw, window: Window | None) -> Array:
    """Those of a file that is not split. No window spans two sites."""
    if window is None:
        return raw.rows
    examples = np.concatenate([examples_in(rows, window) for rows in raw.sites.values() or [raw.rows]])
    if not len(examples):
        raise UsageError(f"{raw.name}: {len(raw.rows):,} rows hold no whole window of {window.length:,} rows")
    return examples


def own_rows(config: Config, node: str, rows: Array, has_test: bool) -> tuple[Array, Array]:
    """The training rows and held-out rows of a node whose data is its own."""
    holdout = Holdout(fraction=0) if has_test and not config.model.local else config.data.holdout
    return hold_out(rows, holdout, config.data.window, generator(config.seed, "holdout", node))


def own_examples(config: Config, node: str, training: Array, held: Array) -> tuple[Array, Array]:
    examples = examples_of(config, f"node '{node}'", training)
    if (most := config.data.samples_per_node) and most < len(examples):
        examples = np.sort(generator(config.seed, "samples", node).choice(examples, most, replace=False))
    return examples, examples_of(config, f"the held-out part of node '{node}'", held)


def _each_its_own(
    config: Config, source: Source, hosted: Sequence[str], has_test: bool, agreed: DataDescription | None
) -> Division:
    summaries, train, held_out, wanted = {}, [], [], set(hosted)
    for node in hosted if agreed else source.by_node:
        raw = source.by_node[node]()
        training, held = own_rows(config, node, raw.rows, has_test)
        if agreed is None:
            summaries[node] = summary_of(config, raw, training)
        if node in wanted:
            training, held = own_examples(config, node, training, held)
            train.append(Shares(raw, {node: training}))
            held_out.append(Shares(raw, {node: held}))
    holds_out = config.data.holdout.fraction and (config.model.local or not has_test)
    return Division(agreed or agree(config, summaries), train, held_out if holds_out else [])


def _grouped(
    config: Config, raw: Raw, groups: Mapping[str, Array], has_test: bool, agreed: DataDescription | None
) -> Division:
    splits = {node: own_rows(config, node, rows, has_test) for node, rows in groups.items()}
    training = np.concatenate([rows for rows, _ in splits.values()])
    description = agreed or describe(config, {raw.name: summary_of(config, raw, training)})
    examples = {node: own_examples(config, node, *split) for node, split in splits.items()}
    held = {node: rows for node, (_, rows) in examples.items()}
    all_held = np.concatenate(list(held.values()))
    return Division(
        description,
        [Shares(raw, {node: rows for node, (rows, _) in examples.items()})],
        [Shares(raw, held)] if config.model.local and len(all_held) else [],
        (raw, all_held) if len(all_held) and not has_test else None,
    )


def _dealt(config: Config, raw: Raw, has_test: bool, agreed: DataDescription | None) -> Division:
    data, nodes = config.data, config.node_ids
    training, held = raw.rows, raw.rows[:0]
    if not has_test:
        training, held = hold_out(raw.rows, data.holdout, data.window, generator(config.seed, "holdout"))
    description = agreed or describe(config, {raw.name: summary_of(config, raw, training)})

    rng = generator(config.seed, "partition")
    examples = rng.permutation(examples_of(config, raw.name, training))
    if data.samples_per_node:
        if (needed := data.samples_per_node * len(nodes)) > len(examples):
            raise UsageError(
                f"data.samples_per_node: {len(nodes):,} nodes with {data.samples_per_node:,} each need {needed:,} "
                f"training examples, but {raw.name} has {len(examples):,}; lower it or use fewer nodes"
            )
        examples = examples[:needed]
    order, sizes = deal(data.partition, _labels_to_deal_by(config, description, raw, examples), len(nodes), rng)
    test = (raw, examples_of(config, f"the held-out part of {raw.name}", held)) if len(held) else None
    return Division(description, [Shares(raw, cut(examples[order], nodes, sizes.tolist()))], test=test)


def cut(rows: Array, nodes: Sequence[str], sizes: Sequence[int]) -> dict[str, Array]:
    bounds = pairwise([0, *np.cumsum(sizes).tolist()])
    return {node: rows[start:stop] for node, (start, stop) in zip(nodes, bounds, strict=True)}


def _labels_to_deal_by(config: Config, description: DataDescription, raw: Raw, examples: Array) -> Array:
    kind = config.data.partition.kind
    if kind in ("iid", "quantity"):  # These look at no label.
        return examples
    if description.target_shape not in ((), (1,)):
        raise UsageError(f"data.partition: {kind} needs one label for each example; use iid or quantity")
    if description.task == "regression" and kind in ("dirichlet", "labels"):
        raise UsageError(f"data.partition: {kind} needs classes; for regression use iid, sorted, shards or quantity")
    return targets_of(description, raw, examples).ravel()


def _shares_of_test(config: Config, division: Division, hosted: Sequence[str]) -> list[Shares]:
    """Personal tensors are scored on examples like the node's own."""
    if division.test is None:
        return []
    description, (train,), (test, examples) = division.description, division.train, division.test
    has_classes = description.task == "classification" and not description.target_shape

    def classes(raw: Raw, rows: Array) -> Array:
        return targets_of(description, raw, rows) if has_classes else np.zeros(len(rows), np.int64)

    test_classes = classes(test, examples)
    by_class = [examples[test_classes == label] for label in range(description.outputs if has_classes else 1)]
    sizes = [len(train.rows[node]) for node in hosted]
    own = cut(classes(train.raw, np.concatenate([train.rows[node] for node in hosted])), hosted, sizes)
    per_example = len(examples) / sum(map(len, train.rows.values()))
    shares = {}
    for node, labels in own.items():
        size = max(min(FEWEST_SCORED, len(labels)), round(len(labels) * per_example))
        shares[node] = share_like(labels, by_class, size, generator(config.seed, "test share", node))
    return [Shares(test, shares)]
