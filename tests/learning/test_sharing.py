import numpy as np
import pytest
from torch import nn

from fednode.errors import UsageError
from fednode.jobs import ScoreJob
from tests.learning.federation import Forward, bits, engine_for, loaded, normed, random_data, train_one


def backboned():
    body = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.BatchNorm1d(8, affine=False))
    return Forward(lambda net, x: net.head(net.body(x)), body=body, head=nn.Linear(8, 3))


def frozen_in_code():
    module = backboned()
    module.body.requires_grad_(False)
    return module


@pytest.mark.parametrize(("module", "frozen"), [(backboned, "body"), (backboned, ["*", "!head"]), (frozen_in_code, [])])
def test_a_frozen_backbone_is_not_sent_and_its_statistics_stay(module, frozen):
    data = random_data()
    engine = engine_for(data, module, model={"frozen": frozen}, weight_decay=0.1)
    assert list(engine.layout.places) == ["head.weight", "head.bias"]
    scoring = [ScoreJob(None, engine.initial_weights())]
    before = engine.score(scoring)
    result = train_one(engine)
    assert engine.score(scoring) == before
    assert bits(result.weights) != bits(engine.initial_weights())
    assert not loaded(module(), engine, result.weights).body[2].running_mean.any()


def test_different_frozen_values_give_different_layouts():
    one, same, other = (engine_for(random_data(), frozen_in_code, config={"seed": seed}).layout for seed in (1, 1, 2))
    assert one.fingerprint == same.fingerprint
    assert one.difference(other.spec) == "the frozen tensors hold different values"


def test_local_norm_layers_live_in_the_nodes_state_and_score_on_its_own_rows():
    data = random_data()
    engine = engine_for(data, normed, model={"local": "norm-layers"})
    assert (list(engine.layout.places), engine.scoring) == (["0.weight", "0.bias", "4.weight", "4.bias"], "nodes")
    first = train_one(engine, state={"other": 1})
    train_one(engine, node="1")
    second = train_one(engine, round_=2, state=first.state)
    counts = [engine.export(result.weights, result.state)["1.num_batches_tracked"] for result in (first, second)]
    assert (counts, second.state["other"]) == ([5, 10], 1)
    personal, untrained = engine.score([ScoreJob("0", first.weights, first.state), ScoreJob("0", first.weights)])
    assert personal.examples == len(data.held_out_rows["0"])
    assert personal.metrics != untrained.metrics
    assert np.array_equal(engine.export(first.weights, {})["1.weight"], np.ones(8))


@pytest.mark.parametrize(
    ("module", "model", "message"),
    [
        (backboned, {"frozen": "haed"}, "matches no tensor of the model; did you mean 'head'"),
        (backboned, {"frozen": "!head"}, "takes nothing out"),
        (backboned, {"frozen": "body", "local": "norm-layers"}, "both frozen and local"),
        (backboned, {"frozen": "*"}, "nothing to train"),
        (backboned, {"frozen": "body", "local": "head"}, "no trained tensor to share"),
        (frozen_in_code, {"local": "body.0"}, "requires_grad=False"),
    ],
)
def test_patterns_that_cannot_be_meant_are_refused(module, model, message):
    with pytest.raises(UsageError, match=message):
        engine_for(random_data(), module, model=model)
