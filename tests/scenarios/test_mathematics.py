"""What comes out of a real broker, against plain NumPy."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.support import oracle
from tests.support.toy import examples_of

MIXER = """
import numpy as np, fednode

class Still:
    def __init__(self, node):
        self.node = int(node)
    def initial_weights(self):
        return {"w": np.zeros(6)}
    def fit(self, weights, context):
        if context.round == 1:
            weights["w"][self.node] = 1
        return fednode.Fit(weights, 10 + 37 * self.node % 91)
"""

EVERY_DTYPE = """
import torch, fednode

def tensors():
    generator = torch.Generator().manual_seed(1)
    noise = lambda *shape: torch.randn(*shape, generator=generator, dtype=torch.float64)
    state = {kind: noise(300, 70).to(getattr(torch, kind)) for kind in ("float32", "float64", "float16", "bfloat16")}
    state |= torch.nn.BatchNorm1d(3).state_dict()
    state |= {"tied": state["float32"], "scalar": torch.tensor(-0.0), "empty": torch.zeros(0, 4), "flags": noise(9) > 0}
    state |= {"big": torch.tensor([2**62 + 1, -2**63]), "mask": torch.tensor([0, -torch.inf, 3e38])}
    return state | {"turned": noise(3, 4).T}

class Unchanging:
    def __init__(self, node):
        self.node = node
    def initial_weights(self):
        return tensors()
    def fit(self, weights, context):
        weights["float32"][0, 0] += 1
        assert weights["tied"][0, 0] == weights["float32"][0, 0], "the tie is lost"
        weights["float32"][0, 0] = tensors()["float32"][0, 0]
        weights["num_batches_tracked"] += 7
        return fednode.Fit(weights, 3 + 4 * int(self.node))
"""


@pytest.mark.parametrize("weighting", ["examples", "uniform"])
def test_fedavg_is_the_weighted_mean_of_the_sampled_cohort(lab, weighting):
    config = lab.config(nodes=6, rounds=4, weighting=weighting, round={"fraction": 0.5})
    run = lab.run("run", config, out="out", toy={"size": 50_000})
    assert run.column("selected") == run.column("aggregated") == [3] * 4
    assert len({tuple(event["aggregated"]) for event in run.events("round")}) > 1
    oracle.assert_close(run.model()["w"], oracle.fedavg(run.events(), 50_000, uniform=weighting == "uniform"))


def test_a_node_with_no_examples_weighs_nothing(lab):
    run = lab.run("run", lab.config(nodes=3, rounds=2), out="out", toy={"misbehave": "empty", "nodes": ["1"]})
    events = [event | {"aggregated": ["0", "2"]} for event in run.events("round")]
    oracle.assert_close(run.model()["w"], oracle.fedavg(events))


@pytest.mark.parametrize("weighting", ["examples", "uniform"])
@pytest.mark.parametrize(
    "edges",
    [[(node, (node + 1) % 6) for node in range(6)], [(0, 1), (0, 2), (0, 3), (3, 4), (4, 5), (1, 2)]],
    ids=["ring", "irregular"],
)
def test_mixing_is_a_power_of_the_metropolis_matrix(lab, weighting, edges):
    (lab.folder / "mixer.py").write_text(MIXER)
    topology = {"kind": "edges", "edges": [list(edge) for edge in edges]}
    config = lab.config(
        learner="mixer.py:Still", mode="decentralized", nodes=6, rounds=5, topology=topology, weighting=weighting
    )
    run = lab.run("run", config, out="out")
    linked = np.zeros((6, 6))
    for one, other in edges:
        linked[one, other] = linked[other, one] = 1
    degree, size = linked.sum(1), np.array([examples_of(node) for node in range(6)])
    if weighting == "uniform":
        matrix = linked / (1 + np.maximum.outer(degree, degree))
    else:
        matrix = linked * np.minimum(1 / (degree[:, None] + 1), size / (size[:, None] * (degree + 1)))
    expected = np.linalg.matrix_power(matrix + np.diag(1 - matrix.sum(1)), 5)
    np.testing.assert_allclose([run.model(f"nodes/{node}")["w"] for node in range(6)], expected, atol=1e-12)
    np.testing.assert_allclose(run.model()["w"], expected.mean(0), atol=1e-12)


def test_a_full_graph_weighted_by_examples_takes_the_weighted_mean_at_once(lab):
    (lab.folder / "mixer.py").write_text(MIXER)
    config = lab.config(
        learner="mixer.py:Still", mode="decentralized", nodes=6, rounds=1, topology="full", weighting="examples"
    )
    size = np.array([examples_of(node) for node in range(6)])
    np.testing.assert_allclose(lab.run("run", config, out="out").model("nodes/4")["w"], size / size.sum())


def test_every_dtype_crosses_the_broker_bit_for_bit_and_ties_hold(lab, mode):
    (lab.folder / "kinds.py").write_text(EVERY_DTYPE)
    run = lab.run("run", lab.config(learner="kinds.py:Unchanging", mode=mode, nodes=3, rounds=2), out="out")
    source = {}
    exec(EVERY_DTYPE, source)
    expected, model = (
        source["tensors"]() | {"num_batches_tracked": torch.tensor(14)},
        load_file(run.path / "model.safetensors"),
    )
    assert run.column("aggregated") == [3, 3]
    assert model.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (model[name].dtype, model[name].shape) == (tensor.dtype, tensor.shape)
        assert model[name].flatten().view(torch.uint8).equal(tensor.flatten().view(torch.uint8)), name


def test_one_seed_gives_one_model_whatever_the_processes_the_arrival_order_or_the_driver(lab, mode):
    config = lab.config(mode=mode, nodes=5, rounds=4, faults={"dropout": 0.3})
    toy, shuffle = {"size": 30_000}, "faults.stragglers={chance: 0.5, delay: 0.05}"
    runs = [
        lab.start("run", config, "--processes", 1, out="one", toy=toy),
        lab.start("run", config, "--processes", 3, "--set", shuffle, out="three", toy=toy),
        lab.start("simulate", config, out="simulated", toy=toy),
        lab.start("simulate", config, "--set", "fleet={link: 3g}", out="linked", toy=toy),
    ]
    assert len({run.wait().sha for run in runs}) == 1
    assert runs[0].events("dropped", reason="dropout")
    assert lab.run("simulate", config, "--set", "seed=1", out="other", toy=toy).sha != runs[0].sha
