"""The same rows, with different columns on each node."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import fednode
from fednode.data.load import load_data
from fednode.learning.split import batches
from fednode.learning.split_network import SplitNetwork
from fednode.runs.config_file import build_config, read_layer
from fednode.supplied import Supplied
from tests.support.lab import Results

KEY = "sixteen characters or more"
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(300, 2)).round(3), columns=["vibration", "heat"])
TABLE = TABLE.assign(
    fault=np.where(TABLE.sum(axis=1) > 0, "yes please", "fine"), part=[f"P{row}" for row in range(300)]
)
TABLE["shift"] = RANDOM.choice(["day", "night"], 300)
SHARES = {"a": ["vibration", "shift"], "b": ["heat"]}
SETTINGS = {"mode": "vertical", "rounds": 6, "model": {"hidden": [16]}, "train": {"momentum": 0.9}}
ON_NODES = SETTINGS | {"nodes": ["a", "b"], "vertical": {"id": "part"}, "data": {"source": "nodes", "label": "fault"}}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDNODE_ID_KEY", KEY)


def in_one_piece(rounds):
    """The bundled example's network, trained by plain autograd."""
    config = build_config([read_layer("columns")])
    data = load_data(config.model_copy(update={"nodes": 1}), Supplied())
    network, (x, y) = (
        SplitNetwork(config, data.description, [16] * 4),
        map(torch.from_numpy, (data.train.x, data.train.y)),
    )
    for round_ in range(1, rounds + 1):
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
        for rows in batches(config, len(y), round_):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimizer.step()
    return network, data.test


@pytest.mark.parametrize("start", [fednode.simulate, fednode.run])
def test_the_weights_are_those_of_the_network_trained_in_one_piece_also_across_a_resume(start):
    start("columns", rounds=1, out="out")
    result, (network, test) = start("columns", rounds=3, out="out", resume=True), in_one_piece(3)
    torch.testing.assert_close(result.model.state_dict(), network.state_dict(), atol=1e-4, rtol=1e-3)
    assert result.weights.keys() == network.state_dict().keys()
    assert result.evaluate((test.x, test.y))["accuracy"] == result.summary.accuracy > 0.5


def test_a_node_that_drops_is_masked_and_returns():
    faults = {"schedule": [{"node": 1, "rounds": [2]}], "loss": 0.02, "duplicate": 0.1, "reorder": 0.1, "latency": 0.01}
    result = fednode.simulate("columns", rounds=6, faults=faults)
    assert [row["aggregated"] for row in result.history] == [4, 3, 4, 4, 4, 4]
    assert result.summary.accuracy > 0.85


def test_training_goes_on_without_a_killed_node_and_a_killed_coordinator_resumes(lab):
    url, config = lab.broker().url, lab.config(**ON_NODES | {"rounds": 1_000_000, "round": {"grace": 0}})
    for name, columns in (*SHARES.items(), ("labels", ["fault"])):
        TABLE[["part", *columns]].to_csv(f"{name}.csv", index=False)
    leader = lab.start("coordinator", config, "--broker", url, "--data", "labels.csv", out="leader")
    nodes = [lab.start("join", "--broker", url, "--node", node, "--data", f"{node}.csv", out=node) for node in SHARES]
    leader.until(lambda: leader.events("round", round=2))
    nodes[1].kill()
    alone = leader.until(lambda: leader.events("round", aggregated=["a"]))[0]["round"]
    nodes[1].resumed()
    leader.until(
        lambda: (
            leader.events("round")[-1]["aggregated"] == ["a", "b"] and leader.events("round")[-1]["round"] > alone + 1
        )
    )
    leader.kill()
    rounds = leader.events("round")[-1]["round"] + 2
    resumed = leader.resumed("--set", f"rounds={rounds}").wait()
    assert resumed.column("round") == list(range(1, rounds + 1))
    assert resumed.summary["accuracy"] > 0.85


def deploy(url, labels, files):
    with ThreadPoolExecutor(3) as pool:
        leader = pool.submit(fednode.coordinate, ON_NODES, broker=url, labels=labels, out="leader")
        for node, table in files.items():
            pool.submit(fednode.join, broker=url, name="demo", node=node, data=table, out=node)
    return leader.result()


def test_shuffled_files_that_partly_overlap_train_to_the_model_of_the_aligned_table(lab):
    broker, config = lab.broker(), lab.config(**ON_NODES)
    watcher = broker.client("fednode/#")
    for seed, (name, columns, rows) in enumerate(
        (("a", SHARES["a"], slice(20, None)), ("b", SHARES["b"], slice(280)), ("labels", ["fault"], slice(10, 290)))
    ):
        TABLE[rows][[*columns, "part"]].sample(frac=1, random_state=seed).to_csv(f"{name}.csv", index=False)
    nodes = [
        lab.start("join", "--broker", broker.url, "--node", node, "--data", f"{node}.csv", out=node) for node in SHARES
    ]
    leader = lab.run("coordinator", config, "--broker", broker.url, "--data", "labels.csv", out="leader")
    assert "Aligned 260 rows: the labels have 280, node a has 280, node b has 280" in leader.output
    assert not any(
        secret in payload
        for _, payload in watcher.heard
        if payload[:1] == b"{"
        for secret in (b'"P100"', b"yes please", KEY.encode())
    )
    aligned = fednode.simulate(SETTINGS, data=TABLE[20:280], label="fault", vertical={"id": "part", "columns": SHARES})
    parts = leader.model() | {name: array for node in nodes for name, array in node.wait().model().items()}
    assert {name: array.tobytes() for name, array in parts.items()} == {
        name: array.tobytes() for name, array in aligned.weights.items()
    }
    with pytest.raises(fednode.UsageError, match=r"nodes/a\.json"):
        fednode.load("leader").predict(TABLE)
    for node in nodes:
        shutil.copytree(node.path / "nodes", leader.path / "nodes", dirs_exist_ok=True)
    assert np.mean(fednode.load("leader").predict(TABLE) == TABLE["fault"]) > 0.9
    assert Results(aligned.path).column("accuracy", float) == leader.column("accuracy", float)


def test_no_overlap_is_a_clear_error(lab):
    files = {"a": TABLE[["part", "vibration"]][:100], "b": TABLE[["part", "heat"]][100:]}
    with pytest.raises(fednode.UsageError, match="node b has none of the ids"):
        deploy(lab.broker().url, TABLE[["part", "fault"]], files)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"data": pd.concat([TABLE, TABLE[7:8]])}, "'P7' is the id of row"),
        ({"vertical": {"id": "prat"}}, "did you mean 'part'"),
        ({"vertical": {"id": "part", "columns": {"a": ["heat"], "b": ["heat", "shift"]}}}, "'vibration', 'heat'"),
        ({"nodes": 4}, "too few"),
        ({"codec": "quantized"}, "codec has no effect in vertical mode"),
        ({"algorithm": "fedprox"}, "algorithm has no effect"),
        ({"partition": "sorted"}, "data.partition has no effect"),
        ({"model": {"frozen": "0"}}, "model.frozen has no effect"),
    ],
)
def test_mistakes_are_named(settings, named):
    with pytest.raises(fednode.UsageError, match=named):
        fednode.simulate(
            SETTINGS,
            **{"data": TABLE, "label": "fault", "vertical": {"id": "part"}}
            | ({} if "vertical" in settings else {"nodes": 2})
            | settings,
        )
