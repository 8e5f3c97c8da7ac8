"""Ring all-reduce. Patarasuk and Yuan, "Bandwidth Optimal All-reduce Algorithms for Clusters of Workstations" (2009).

With `n` peers the weights are cut into `n` slices. In step `s`, the peer at place `p` passes slice `p - s` to the next.
For `n - 1` steps each receiver averages its own slice in; for `n - 1` more it keeps what it gets, which is complete.
"""

from fednode.algorithms.base import Algorithm
from fednode.wire.layout import Weights

MOST_PEERS = 1024


class AllReduce(Algorithm):
    modes = ("decentralized",)
    exchange = "allreduce"


def cut(weights: Weights, index: int, count: int) -> Weights:
    return tuple(part[len(part) * index // count : len(part) * (index + 1) // count] for part in weights)
