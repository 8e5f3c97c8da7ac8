"""Exchanges in which a peer has one partner a round.

Random pairs: Boyd et al., "Randomized Gossip Algorithms" (2006). Pushes that nobody waits for: Hegedűs, Danner and
Jelasity, "Gossip Learning as a Decentralized Alternative to Federated Learning" (2019). The one-peer exponential
graph: Ying et al., "Exponential Graph is Provably Efficient for Decentralized Deep Training", arXiv 2110.13363.
"""

from functools import lru_cache

from fednode.algorithms.base import Algorithm
from fednode.algorithms.topology import exponential_hops, graph_of
from fednode.schemas.config import Config
from fednode.seeds import derive, generator


class Gossip(Algorithm):
    modes = ("decentralized",)
    exchange = "pairs"


class AsyncGossip(Algorithm):
    modes = ("decentralized",)
    exchange = "pushes"


@lru_cache(maxsize=8)
def random_pairs(config: Config, round_: int) -> dict[str, str]:
    """Whom each peer sends to: a random maximal matching, which every peer works out for itself."""
    edges = [(one, other) for one, others in graph_of(config).items() for other in others if one < other]
    partners: dict[str, str] = {}
    for index in generator(config.seed, "pairs", round_).permutation(len(edges)).tolist():
        one, other = edges[index]
        if one not in partners and other not in partners:
            partners[one], partners[other] = other, one
    return partners


@lru_cache(maxsize=8)
def exponential_targets(config: Config, round_: int) -> dict[str, str]:
    nodes = config.node_ids
    hops = exponential_hops(len(nodes))
    hop = hops[(round_ - 1) % len(hops)]
    return dict(zip(nodes, nodes[hop:] + nodes[:hop], strict=True)) if hop else {}


def random_neighbour(config: Config, node: str, round_: int, neighbours: list[str]) -> str:
    return neighbours[derive(config.seed, "push", node, round_) % len(neighbours)]
