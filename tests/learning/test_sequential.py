import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fednode.jobs import Correction, Failure, ScoreJob
from fednode.learning.batches import BatchOrder
from fednode.schemas.training import Train
from tests.learning.federation import (
    Forward,
    bits,
    data_of,
    engine_for,
    job_for,
    loaded,
    normed,
    random_data,
    train_one,
)


def small():
    layers = {"first": nn.Linear(6, 5), "last": nn.Linear(5, 3), "unused": nn.Linear(2, 2)}
    return Forward(lambda net, x: net.last(net.first(x).tanh()), **layers)


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize(
    ("name", "optimizer", "settings"),
    [
        ("sgd", "SGD", {}),
        ("sgd", "SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("adam", "Adam", {"weight_decay": 0.1}),
        ("adamw", "AdamW", {"weight_decay": 0.1}),
    ],
)
def test_training_equals_a_plain_torch_loop(name, optimizer, settings, corrected):
    data = random_data(sizes=[21])
    engine = engine_for(data, small, epochs=2, lr=0.04, schedule={"warmup": 1}, optimizer=name, **settings)
    drift = tuple(np.linspace(-1, 1, part.size, dtype=np.float32) for part in engine.layout.parts)
    job = job_for(engine, correction=Correction(0.3, drift) if corrected else None)
    (result,) = engine.train([job])

    module = loaded(small(), engine, job.weights)
    start = {key: tensor.clone() for key, tensor in module.state_dict().items()}
    optimizer = getattr(torch.optim, optimizer)(module.parameters(), lr=0.02, **settings)
    (window,) = BatchOrder(Train(epochs=2, batch_size=8), 0).windows([job], [data.rows["0"]])
    total = 0
    for rows, count in zip(window.rows[:, 0], window.counts[:, 0], strict=True):
        x, y = map(torch.tensor, data.train.take(rows[:count]))
        optimizer.zero_grad()
        loss = functional.cross_entropy(module(x), y)
        total += loss.item() * count
        if corrected:
            loss = loss + 0.3 / 2 * sum((own - start[key]).square().sum() for key, own in module.named_parameters())
        loss.backward()
        optimizer.step()
        for key, own in module.named_parameters() if corrected else ():
            own.data -= 0.02 * torch.tensor(engine.layout.unpack(drift)[key])

    assert (result.examples, result.steps, result.metrics) == (21, 6, {"loss": pytest.approx(total / 42)})
    for key, array in engine.export(result.weights, {}).items():
        np.testing.assert_allclose(array, module.state_dict()[key], atol=1e-5)


def test_a_job_gives_the_same_bits_on_a_device_and_in_a_simulation_in_any_order():
    data = random_data(sizes=[90, 33, 64, 17, 70], test_rows=5000)
    device = engine_for(data, normed, momentum=0.9)
    simulator = engine_for(data, normed, momentum=0.9, simulated=True, config={"engine": "sequential"})
    jobs = [job_for(device, node) for node in data.rows]
    together = simulator.train(jobs)
    for job, result in reversed(list(zip(jobs, together, strict=True))):
        (alone,) = device.train([job])
        assert (bits(alone.weights), alone.metrics) == (bits(result.weights), result.metrics)
    scoring = [ScoreJob(None, together[0].weights)]
    assert device.score(scoring) == simulator.score(scoring)
    simulator.close()


def test_a_dataset_that_draws_random_numbers_repeats_itself():
    data = random_data()

    class Noisy:
        def __len__(self):
            return len(data.train)

        def take(self, rows):
            x, y = data.train.take(rows)
            return x + np.float32(torch.rand(()).item() + random.random() + np.random.rand()), y

    engine = engine_for(replace(data, train=Noisy()), simulated=True)
    assert "draws random numbers" in engine.describe()["engine"]
    assert bits(train_one(engine).weights) == bits(train_one(engine).weights)


@pytest.mark.parametrize("simulated", [False, True])
def test_the_callers_state_and_module_stay_as_they_were(simulated):
    def state():
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        return generators, torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()

    data, backbone = random_data(), nn.Linear(6, 3)
    start = backbone.weight.detach().clone()
    with torch.no_grad():
        before = state()
        for module in (backbone, lambda: nn.Sequential(backbone), normed):
            engine = engine_for(data, module, simulated=simulated, threads=3)
            assert bits(train_one(engine).weights) != bits(engine.initial_weights())
            engine.score([ScoreJob(None, engine.initial_weights())])
        assert state() == before
    assert torch.equal(backbone.weight, start)
    assert np.array_equal(engine_for(data, backbone).initial_weights()[0][:18], start.flatten())


@pytest.mark.parametrize("simulated", [False, True])
def test_a_node_without_examples_returns_its_weights(simulated):
    engine = engine_for(random_data(sizes=[0, 9]), simulated=simulated, steps=3)
    empty, full = engine.train([job_for(engine, "0"), job_for(engine, "1")])
    assert (bits(empty.weights), empty.examples, empty.steps) == (bits(engine.initial_weights()), 0, 0)
    assert (full.examples, full.steps, engine.workload("0"), engine.examples("other")) == (9, 3, 0, None)


@pytest.mark.parametrize("size", [1, 9, 17])
def test_batch_norm_survives_a_batch_of_one_row(size):
    assert np.isfinite(train_one(engine_for(random_data(sizes=[size]), normed)).metrics["loss"])


def test_an_error_in_the_model_fails_only_its_own_job():
    def forward(net, x):
        if len(x) == 5:
            raise ValueError("five is too odd")
        return net.layer(x)

    engine = engine_for(random_data(sizes=[13, 8]), Forward(forward, layer=nn.Linear(6, 3)))
    failed, fine = engine.train([job_for(engine, "0"), job_for(engine, "1")])
    assert isinstance(failed, Failure)
    assert failed.error.startswith("ValueError: five is too odd (test_sequential.py, line")
    assert fine.examples == 8


def gru():
    layers = {"gru": nn.GRU(3, 16, batch_first=True), "head": nn.Linear(16, 3)}
    return Forward(lambda net, x: net.head(net.gru(x)[0][:, -1]), **layers), random_data([300], (3, 3), test_rows=99)


def batch_norm_cnn():
    layers = {
        "body": nn.Sequential(nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU()),
        "head": nn.Linear(24, 3),
    }
    module = Forward(lambda net, x: net.head(net.body(x).view(len(x), -1)), **layers)
    return module, random_data([300], (2, 2, 2), test_rows=99)


def tied_transformer():
    embedding, head = nn.Embedding(7, 16), nn.Linear(16, 7, bias=False)
    head.weight = embedding.weight
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    tokens = np.random.default_rng(0).integers(7, size=(340, 5))
    following = (tokens + 1) % 7
    following[::2, -1] = -100
    module = Forward(lambda net, x: net.head(net.block(net.embedding(x))), embedding=embedding, block=block, head=head)
    return module, data_of(tokens, following, [300])


@pytest.mark.parametrize("case", [gru, batch_norm_cnn, tied_transformer])
def test_models_of_many_kinds_learn(case):
    engine = engine_for(case()[1], lambda: case()[0], optimizer="adam", lr=0.02, epochs=4, batch_size=32)
    weights = train_one(engine).weights
    assert engine.score([ScoreJob(None, weights)])[0].metrics["accuracy"] > 0.75
    if case is tied_transformer:
        exported = engine.export(weights, {})
        assert exported["head.weight"] is exported["embedding.weight"]
        assert engine.layout.places["head.weight"] == engine.layout.places["embedding.weight"]


def test_training_imports_no_slow_part_of_torch():
    script = """
import sys
from tests.learning.federation import *
for module in None, normed:
    train_one(engine_for(random_data(), module, simulated=True, optimizer="adam"))
print(*{"torch._dynamo", "torchvision", "sympy"} & sys.modules.keys(), end="")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == ""
