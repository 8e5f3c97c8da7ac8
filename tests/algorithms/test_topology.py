import networkx
import numpy as np
import pytest

from fednode.algorithms.mixing import spectral_gap
from fednode.algorithms.sampling import draw_cohort
from fednode.algorithms.topology import graph_of
from fednode.schemas.config import Config


def peers(topology, nodes=12, **keys):
    return Config.model_validate({"mode": "decentralized", "nodes": nodes, "topology": topology, **keys})


@pytest.mark.parametrize(
    ("topology", "expected"),
    [
        ("ring", networkx.cycle_graph(12)),
        ("full", networkx.complete_graph(12)),
        ("star", networkx.star_graph(11)),
        ("torus", networkx.grid_2d_graph(3, 4, periodic=True)),
        ("exponential", networkx.circulant_graph(12, [1, 2, 4, 8])),
    ],
)
def test_each_topology_is_the_graph_of_its_name(topology, expected):
    assert networkx.is_isomorphic(networkx.Graph(graph_of(peers(topology))), expected)


def test_a_random_regular_graph_is_connected_and_follows_the_seed():
    graphs = [graph_of(peers({"kind": "random-regular", "degree": 2}, seed=seed)) for seed in (0, 1, 2, 0)]
    assert graphs[0] == graphs[3] != graphs[1]
    assert all(
        networkx.is_connected(networkx.Graph(graph)) and set(map(len, graph.values())) == {2} for graph in graphs
    )


def test_small_peers_between_large_ones_narrow_the_gap_only_when_weighted_by_examples():
    sizes = {"0": 1000, "1": 10, "2": 1000, "3": 10}
    uniform, weighted = (
        spectral_gap(config := peers("ring", 4, weighting=kind), graph_of(config), sizes)
        for kind in ("uniform", "examples")
    )
    assert uniform == pytest.approx(2 / 3)
    assert weighted < uniform / 50


def test_a_cohort_is_fair_and_an_absent_node_only_moves_the_rest_up():
    roster = [str(node) for node in range(10)]
    cohorts = [draw_cohort(roster, 3, bool, 0, round_, 0) for round_ in range(3000)]
    np.testing.assert_allclose(np.bincount(np.int64(cohorts).ravel()), 900, rtol=0.1)
    without = draw_cohort(roster, 3, lambda node: node != cohorts[0][0], 0, 0, 0)
    assert without[:2] == cohorts[0][1:]
