from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fednode.data.examples import ArrayExamples
from fednode.jobs import Failure, ScoreJob
from fednode.learning.inference import module_outputs, score_module
from fednode.schemas.config import Config
from fednode.supplied import Supplied
from tests.learning.federation import Forward, bits, data_of, engine_for, random_data, train_one


def score_of(engine, node=None):
    return engine.score([ScoreJob(node, engine.initial_weights())])[0]


@pytest.mark.parametrize("simulated", [False, True])
def test_a_score_is_over_all_the_test_rows(simulated):
    data, module = random_data(test_rows=5001), nn.Linear(6, 3)
    outputs, y = torch.tensor(module_outputs(module, data.test.x)), torch.tensor(data.test.y)
    expected = {
        "loss": functional.cross_entropy(outputs, y).item(),
        "accuracy": int((outputs.argmax(1) == y).sum()) / 5001,
    }
    outside = score_module(module, data.test, Config(), Supplied(), data.description)
    for score in (score_of(engine_for(data, module, simulated=simulated)), outside):
        assert (score.examples, score.metrics) == (5001, pytest.approx(expected, 1e-5))


@pytest.mark.parametrize("simulated", [False, True])
def test_regression_is_scored_in_the_targets_own_units(simulated):
    plain = random_data(outputs=1, regression=True).train
    data = data_of(plain.x, plain.y, [30, 30], target_mean=(100,), target_scale=(20,))
    module = Forward(lambda net, x: net.layer(x).squeeze(1), layer=nn.Linear(6, 1))
    truth, error = data.test.y[:, 0] * 20 + 100, (module_outputs(module, data.test.x) - data.test.y[:, 0]) * 20
    metrics = {"highest": lambda outputs, targets: targets.max()}
    assert score_of(engine_for(data, module, simulated=simulated, metrics=metrics)).metrics == pytest.approx(
        {
            "loss": np.mean(error**2) / 400,
            "r2": 1 - np.mean(error**2) / truth.var(),
            "mae": np.abs(error).mean(),
            "rmse": np.mean(error**2) ** 0.5,
            "highest": truth.max(),
        },
        1e-4,
    )
    on_nodes = [score_of(engine_for(replace(data, test=None), module), node) for node in data.rows]
    mean = np.average([score.metrics["r2"] for score in on_nodes], weights=[score.examples for score in on_nodes])
    assert mean == pytest.approx(1 - np.mean(error**2) / 400, 1e-4)


@pytest.mark.parametrize("classes_last", [True, False])
def test_each_position_counts_except_padding(classes_last):
    tokens = np.tile(np.arange(4), (12, 1))
    layer = nn.Embedding.from_pretrained(torch.eye(5), freeze=False)
    module = Forward(lambda net, x: net.layer(x) if classes_last else net.layer(x).mT, layer=layer)
    score = score_of(engine_for(data_of(tokens, np.tile([0, 1, 4, -100], (12, 1)), [5]), module))
    assert (score.examples, score.metrics["accuracy"]) == (7, pytest.approx(2 / 3))
    assert score.metrics["loss"] == pytest.approx(np.log(np.e + 4) - 2 / 3)


def test_a_loss_and_metrics_come_from_a_users_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import torch\n"
        "def loss(outputs, targets): return 2 * torch.nn.functional.cross_entropy(outputs, targets)\n"
        "def metrics(outputs, targets): return {'rows': len(targets)}\n"
    )
    data = random_data(test_rows=3000)
    own, plain = engine_for(data, loss=f"{path}:loss", metrics=f"{path}:metrics", lr=0.25), engine_for(data, lr=0.5)
    assert bits(train_one(own).weights) == bits(train_one(plain).weights)
    built_in = score_of(plain).metrics
    assert score_of(own).metrics == pytest.approx({**built_in, "loss": 2 * built_in["loss"], "rows": 3000})


def test_a_users_loss_may_take_any_outputs():
    module = Forward(lambda net, x: (net.layer(x), 0.5), layer=nn.Linear(6, 3))
    engine = engine_for(random_data(), module, loss=lambda pair, y: functional.cross_entropy(pair[0], y) * pair[1])
    assert engine.score([ScoreJob(None, train_one(engine).weights)])[0].metrics.keys() == {"loss"}


def test_a_metric_that_raises_fails_the_score():
    score = score_of(engine_for(random_data(), metrics={"bad": lambda outputs, targets: 1 / 0}))
    assert isinstance(score, Failure)
    assert "ZeroDivisionError" in score.error


def test_who_scores_follows_from_who_has_test_rows():
    data = random_data()
    on_nodes = replace(data, test=None)
    nowhere = replace(on_nodes, held_out=None, held_out_rows={})
    no_data = replace(nowhere, train=ArrayExamples(data.train.x[:0], data.train.y[:0]), rows={})
    engines = [engine_for(found) for found in (data, on_nodes, nowhere, no_data)]
    assert [engine.scoring for engine in engines] == ["central", "nodes", "none", "nodes"]
    assert [getattr(score_of(engine, "1"), "examples", None) for engine in engines] == [30, 15, None, None]
    assert engine_for(on_nodes, config={"data": {"test": "(own)"}}).scoring == "central"
