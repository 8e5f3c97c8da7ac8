"""The graph of a decentralized federation."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations, count

from fednode.errors import UsageError
from fednode.schemas.config import Config, Topology
from fednode.seeds import derive
from fednode.wording import counted

Graph = dict[str, tuple[str, ...]]
"""Each node's neighbours. Both are in node order."""

MOST_EDGES = 2_000_000


def graph_of(config: Config) -> Graph:
    """Every peer that each peer may exchange with, in any round."""
    if config.baseline == "alone":
        return dict.fromkeys(config.node_ids, ())
    topology = Topology(kind="full") if config.algorithm.kind == "allreduce" else config.topology
    return build_graph(topology, config.node_ids, config.seed)


def exponential_hops(size: int) -> list[int]:
    return [2**power for power in range((size - 1).bit_length())] or [0]


@lru_cache(maxsize=2)
def build_graph(topology: Topology, nodes: tuple[str, ...], seed: int) -> Graph:
    linked: list[set[int]] = [set() for _ in nodes]
    for one, other in _edges(topology, nodes, seed):
        if one != other:
            linked[one].add(other)
            linked[other].add(one)
    if unreached := _unreached(linked):
        raise UsageError(
            f"topology: the graph is disconnected, so its nodes could never agree: no path leads from "
            f"'{nodes[0]}' to '{nodes[min(unreached)]}'. Add an edge between the parts"
        )
    return {node: tuple(nodes[other] for other in sorted(others)) for node, others in zip(nodes, linked, strict=True)}


def _edges(topology: Topology, nodes: Sequence[str], seed: int) -> Iterable[tuple[int, int]]:
    size = len(nodes)
    position = {node: index for index, node in enumerate(nodes)}

    def find(node: str) -> int:
        if node not in position:
            raise UsageError(f"topology: '{node}' is not one of the nodes")
        return position[node]

    match topology.kind:
        case "ring":
            return ((index, (index + 1) % size) for index in range(size))
        case "full":
            _check_edge_count(size * (size - 1) // 2)
            return combinations(range(size), 2)
        case "star":
            hub = find(topology.hub or nodes[0])
            return ((hub, index) for index in range(size))
        case "exponential":
            return ((index, (index + hop) % size) for hop in exponential_hops(size) for index in range(size))
        case "torus":
            return _torus(size, topology.rows)
        case "random-regular":
            return _random_regular(size, topology.degree, seed)
    if loops := [one for one, other in topology.edges if one == other]:
        raise UsageError(f"topology.edges: '{loops[0]}' is joined to itself")
    return [(find(one), find(other)) for one, other in topology.edges]


def _check_edge_count(edges: int) -> None:
    if edges > MOST_EDGES:
        raise UsageError(f"topology: {edges:,} edges are more than the limit of {MOST_EDGES:,}; use a sparser graph")


def _torus(size: int, rows: int | None) -> Iterable[tuple[int, int]]:
    rows = rows or max(rows for rows in range(1, math.isqrt(size) + 1) if size % rows == 0)
    if size % rows or not 1 < rows < size:
        raise UsageError(f"topology: {size} nodes do not fill a torus of at least 2 by 2 with {counted(rows, 'row')}")
    width = size // rows
    for index in range(size):
        yield index, index - index % width + (index + 1) % width
        yield index, (index + width) % size


def _random_regular(size: int, degree: int, seed: int) -> Iterable[tuple[int, int]]:
    if degree >= size or size * degree % 2 or (degree == 1 and size > 2):
        raise UsageError(
            f"topology: no connected graph of {size} nodes gives each {counted(degree, 'neighbour')}. "
            "The degree must be at least 2 and below the node count, and one of the two must be even"
        )
    _check_edge_count(size * degree // 2)
    import networkx

    draws = (networkx.random_regular_graph(degree, size, derive(seed, "graph", draw)) for draw in count())
    return list(next(filter(networkx.is_connected, draws)).edges)


def _unreached(linked: list[set[int]]) -> set[int]:
    unreached, frontier = set(range(1, len(linked))), [0]
    while frontier:
        found = linked[frontier.pop()] & unreached
        unreached -= found
        frontier += found
    return unreached
