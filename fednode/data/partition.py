"""Seeded ways to deal examples out to nodes. No example goes to two nodes, and no node is left empty."""

import numpy as np

from fednode.errors import UsageError
from fednode.schemas.data import Partition
from fednode.wire.layout import Array

FEWEST_ROWS = 10
"""What NIID-Bench (Li et al., 2022) gives every node under a Dirichlet draw."""
_DRAW_BUDGET = 100_000
"""Redrawing stops after about this many numbers, or 100 draws."""


def deal(partition: Partition, labels: Array, nodes: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Positions in `labels`, node after node, and how many each node has. `labels` is in random order."""
    count = len(labels)
    if count < nodes:
        raise UsageError(f"{count:,} training examples cannot be split over {nodes:,} nodes; use fewer nodes")
    match partition.kind:
        case "iid":
            return np.arange(count), _equal_sizes(count, nodes)
        case "sorted":
            return np.argsort(labels, kind="stable"), _equal_sizes(count, nodes)
        case "quantity":
            least = min(FEWEST_ROWS, max(1, count // nodes // 2))
            shares = rng.dirichlet(np.full(nodes, partition.alpha))
            return np.arange(count), least + _sizes_in_proportion(count - least * nodes, shares)
        case "shards":
            owners = _shards(labels, nodes, partition.per_node, rng)
        case "labels":
            owners = _few_labels(labels, nodes, partition.per_node, rng)
        case _:
            owners = _dirichlet(labels, nodes, partition.alpha, rng)
    return np.argsort(owners, kind="stable"), np.bincount(owners, minlength=nodes)


def _equal_sizes(count: int, parts: int) -> Array:
    sizes: Array = np.full(parts, count // parts)
    sizes[: count % parts] += 1
    return sizes


def _sizes_in_proportion(count: int, shares: Array) -> Array:
    sizes: Array = np.diff(np.rint(np.cumsum(shares) / shares.sum() * count).astype(np.int64), prepend=0)
    return sizes


def _by_class(labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _shards(labels: Array, nodes: int, per_node: int, rng: np.random.Generator) -> Array:
    shards = nodes * per_node
    if shards > len(labels):
        raise UsageError(
            f"data.partition: {len(labels):,} examples cannot make {per_node:,} shards for each of {nodes:,} nodes; "
            "lower per_node or use fewer nodes"
        )
    owners = np.empty(len(labels), np.int64)
    owners[np.argsort(labels, kind="stable")] = np.repeat(
        rng.permutation(shards) % nodes, _equal_sizes(len(labels), shards)
    )
    return owners


def _few_labels(labels: Array, nodes: int, per_node: int, rng: np.random.Generator) -> Array:
    classes = _by_class(labels)
    if per_node > len(classes):
        raise UsageError(f"data.partition: per_node is {per_node:,}, but the data has only {len(classes):,} classes")
    if nodes * per_node < len(classes):
        raise UsageError(
            f"data.partition: {nodes:,} nodes with {per_node:,} classes each cannot hold all {len(classes):,} classes; "
            "raise per_node or use more nodes"
        )
    holders: list[list[int]] = [[] for _ in classes]
    deck: list[int] = []
    for node in range(nodes):
        # Classes are dealt like cards, so all are used about equally often, and none twice in a hand.
        hand, deck = deck[:per_node], deck[per_node:]
        if len(hand) < per_node:
            deck = rng.permutation(len(classes)).tolist()
            for label in [label for label in deck if label not in hand][: per_node - len(hand)]:
                hand.append(label)
                deck.remove(label)
        for label in hand:
            holders[label].append(node)
    owners = np.empty(len(labels), np.int64)
    for rows, sharing in zip(classes, holders, strict=True):
        if len(rows) < len(sharing):
            raise UsageError(
                f"data.partition: a class with {len(rows):,} examples cannot be shared by {len(sharing):,} nodes; "
                "lower per_node or use fewer nodes"
            )
        owners[rows] = np.repeat(sharing, _equal_sizes(len(rows), len(sharing)))
    return owners


def _dirichlet(labels: Array, nodes: int, alpha: float, rng: np.random.Generator) -> Array:
    """NIID-Bench's split: each class is drawn over the nodes that hold less than an equal share so far."""
    classes = _by_class(labels)
    least = min(FEWEST_ROWS, max(1, len(labels) // nodes // 2))
    for _ in range(min(100, max(1, _DRAW_BUDGET // (nodes * len(classes))))):
        sizes, draws = np.zeros(nodes, np.int64), []
        for rows in classes:
            short = np.flatnonzero(sizes < len(labels) / nodes)
            counts = _sizes_in_proportion(len(rows), rng.dirichlet(np.full(len(short), alpha)))
            sizes[short] += counts
            draws.append((short[counts > 0], counts[counts > 0]))
        if sizes.min() >= least:
            break
    owners = np.empty(len(labels), np.int64)
    for rows, (takers, counts) in zip(classes, draws, strict=True):
        owners[rows] = np.repeat(takers, counts)
    if sizes.min() < least:
        _top_up(owners, labels, least, sizes, rng)
    return owners


def _top_up(owners: Array, labels: Array, least: int, sizes: Array, rng: np.random.Generator) -> None:
    """With many nodes no draw fills them all, so the short ones get others' spare rows, of as few classes as may be."""
    lacking = np.maximum(least - sizes, 0)
    rank = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    moved = rng.choice(np.argsort(owners, kind="stable")[rank >= least], lacking.sum(), replace=False)
    takers = rng.permutation(len(sizes))
    owners[moved[np.argsort(labels[moved], kind="stable")]] = np.repeat(takers, lacking[takers])
