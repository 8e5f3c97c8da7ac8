import random
import signal
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn import datasets
from torch import nn
from torch.utils.data import TensorDataset

import fednode
from tests.support.lab import Results

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(400, 4, generator=GENERATOR)
Y = (X[:, 0] > X[:, 1]).long()
TOKENS = torch.randint(8, (300, 5), generator=GENERATOR)


def small():
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(2, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.gru(x.view(-1, 2, 2))[0][:, -1])


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(8, 16), nn.Linear(16, 8, bias=False)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.out.weight = self.embed.weight

    def forward(self, tokens):
        return self.out(self.layer(self.embed(tokens))[:, 0])


def normalised():
    return nn.Sequential(
        nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 8, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2)
    )


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "data"),
    [(Recurrent, (X, Y)), (Tied, (TOKENS, (TOKENS[:, 0] + 1) % 8)), (normalised, (X, Y))],
    ids=["gru", "transformer", "batchnorm"],
)
def test_users_models_train_alike_simulated_and_over_mqtt(mode, model, data):
    settings = {"model": model, "data": data, "mode": mode, "nodes": 3, "rounds": 8, "engine": "sequential"}
    settings["train"] = {"optimizer": "adam", "lr": 0.02, "batch_size": 16}
    simulated, real = fednode.simulate(**settings), fednode.run(**settings)
    assert real.summary.model_sha256 == simulated.summary.model_sha256
    assert real.summary.accuracy > 0.85
    plain = model()
    plain.load_state_dict(load_file(real.path / "model.safetensors"))
    assert torch.equal(plain.eval()(data[0]), real.model(data[0]))


@pytest.mark.parametrize("start", [fednode.simulate, fednode.run])
def test_a_run_changes_nothing_of_the_callers(start):
    module = small()

    def state():
        weights = [tensor.tolist() for tensor in module.state_dict().values()]
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return weights, generators, torch.get_num_threads(), torch.is_grad_enabled(), signal.getsignal(signal.SIGINT)

    before, nodes = state(), [TensorDataset(X[start::3], Y[start::3]) for start in range(3)]
    result = start(model=module, data=nodes, test=(X, Y), rounds=5, train={"lr": 0.3})
    assert result.evaluate((X, Y))["accuracy"] == result.history[-1]["accuracy"] > 0.9
    assert state() == before
    assert fednode.load(result.path, model=small).history == result.history


def test_it_works_in_a_notebook_with_classes_defined_there():
    cells = [
        "import fednode, torch\nclass Net(torch.nn.Linear):\n    def __init__(self): super().__init__(2, 2)",
        "x = torch.randn(300, 2)\nNet()(x).sum().backward()\ndata = (x, (x[:, 0] > 0).long())",
        "results = [start(model=Net, data=data, nodes=2, train={'lr': 0.5}) "
        "for start in (fednode.simulate, fednode.run)]",
        "assert all(isinstance(r.model, Net) and r.summary.accuracy > 0.8 for r in results)\nprint('learned')",
    ]
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]))
    assert notebook.cells[-1].outputs[0].text == "learned\n"


def test_a_frozen_backbone_is_never_sent_and_personal_tensors_stay_on_their_nodes():
    def wide():
        return nn.Sequential(nn.Linear(4, 2000), nn.ReLU(), nn.Linear(2000, 2))

    head = fednode.run(
        model={"kind": wide, "frozen": "0"}, data=(X, Y), nodes=2, rounds=2, codec="none", train={"lr": 0.001}
    )
    for direction in ("bytes_up", "bytes_down"):
        assert 0 < head.history[-1][direction] / 2 - 4 * 4002 < 700
    personal = fednode.run(model={"kind": small, "local": "2"}, data=[(X, Y), (X, 1 - Y)], rounds=10, train={"lr": 0.3})
    assert personal.summary.accuracy > 0.85
    one, other = (personal.node_model(node) for node in (0, 1))
    assert torch.equal(one[0].weight, other[0].weight)
    assert not torch.equal(one[2].weight, other[2].weight)


def wine_on_devices():
    table = datasets.load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
    table["target"] = table["target"].map({0: "barolo", 1: "grignolino", 2: "barbera"})
    parts = [table[start::3] for start in range(3)]
    return table, [parts[0][parts[0]["target"] != "barbera"], parts[1][parts[1].columns[::-1]], parts[2]]


def test_devices_with_their_own_tables_agree_on_columns_and_classes(lab, mode):
    (table, parts), url = wine_on_devices(), lab.broker().url
    config = {"mode": mode, "nodes": 3, "rounds": 15, "data": {"source": "nodes"}, "train": {"lr": 0.2}}
    with ThreadPoolExecutor(4) as pool:
        leader = [pool.submit(fednode.coordinate, config, broker=url)] if mode == "horizontal" else []
        nodes = [pool.submit(fednode.join, config, broker=url, node=node, data=part) for node, part in enumerate(parts)]
    for result in (future.result() for future in (*leader, *nodes)):
        assert np.mean(result.predict(table.drop(columns="target")) == table["target"]) > 0.9


def test_a_late_joiner_with_an_unknown_class_is_told_so(lab):
    url, (_, parts) = lab.broker().url, wine_on_devices()
    parts[0].to_csv("first.csv", index=False)
    config = lab.config(data={"source": "nodes"}, nodes="open", round={"wait_for": 1}, rounds=100_000, model="linear")
    leader = lab.coordinator(config, url)
    lab.start("join", "--broker", url, "--node", "first", "--data", "first.csv")
    leader.until(lambda: leader.events("round"))
    with pytest.raises(fednode.UsageError, match="barbera"):
        fednode.join(broker=url, node="late", data=parts[2])
    with pytest.raises(fednode.UsageError, match="--data"):
        fednode.join(broker=url, node="bare")
    assert leader.running


def test_regression_on_a_frame_predicts_in_the_targets_units():
    frame = pd.DataFrame({"size": X[:, 0], "price": 500 + 80 * X[:, 0]})
    result = fednode.simulate(
        data=frame, label="price", model="linear", nodes=2, metrics={"worst": lambda out, y: (out - y).abs().max()}
    )
    np.testing.assert_allclose(result.predict(pd.DataFrame({"size": [0.0, 1.0]})), [500, 580], atol=1)
    assert "worst" in Results(result.path).rows[0]


def test_a_mistake_is_an_error_that_names_it():
    with pytest.raises(fednode.UsageError, match="did you mean 'rounds'"):
        fednode.simulate(round_s=3)
