"""How much of each neighbour's weights a peer takes.

Metropolis weights, as in Xiao and Boyd, "Fast linear iterations for distributed averaging" (2004), and their
Metropolis-Hastings form for a mean weighted by examples.
"""

from collections.abc import Mapping

import numpy as np

from fednode.algorithms.topology import Graph
from fednode.schemas.config import Codec, Config

LARGEST_DENSE = 1000


def mixing_weights(config: Config, graph: Graph, node: str, examples: Mapping[str, int]) -> dict[str, float]:
    """The weight of `node` and of each neighbour in `examples`. A missing neighbour's goes to the node itself."""
    others = [other for other in graph[node] if other in examples]
    degree = len(graph[node])
    if config.weighting == "uniform":
        shares = {other: 1 / (1 + max(degree, len(graph[other]))) for other in others}
    elif config.topology.kind == "full":
        total = examples[node] + sum(examples[other] for other in others)
        shares = {other: examples[other] / total for other in others}
    else:
        shares = {
            other: min(1 / (degree + 1), examples[other] / (examples[node] * (len(graph[other]) + 1)))
            for other in others
        }
    return {node: 1 - sum(shares.values()), **shares}


def consensus_step(codec: Codec) -> float:
    """CHOCO-SGD's gamma. The further the copies lag behind the weights, the less a peer may move on their word."""
    if codec.kind == "topk":
        return min(1, 2 * codec.fraction)
    return 0.7 if codec.kind == "quantized" and codec.tracking_step > 1.2 else 1


def spectral_gap(config: Config, graph: Graph, examples: Mapping[str, int]) -> float | None:
    """The share of the disagreement that a round removes at worst. None for a graph too large to solve quickly."""
    if len(graph) > LARGEST_DENSE:
        return None
    position = {node: index for index, node in enumerate(graph)}
    matrix = np.zeros((len(graph), len(graph)))
    for node, row in zip(graph, matrix, strict=True):
        for other, weight in mixing_weights(config, graph, node, examples).items():
            row[position[other]] = weight
    # The chain is reversible, so this symmetric matrix has the same eigenvalues.
    sizes = np.sort(np.abs(np.linalg.eigvalsh(np.sqrt(matrix * matrix.T))))
    return float(1 - sizes[-2]) if len(graph) > 1 else 1.0
