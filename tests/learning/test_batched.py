import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fednode.errors import UsageError
from fednode.jobs import Correction, Failure, ScoreJob
from fednode.learning.batched import runner
from tests.learning.federation import Forward, bits, engine_for, job_for, normed, random_data

ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.ELU, nn.Identity, lambda: nn.LeakyReLU(0.2, True)]


def random_module(rng, shape, outputs, loss):
    layers = []

    def current():
        return nn.Sequential(*layers)(torch.zeros(1, *shape)).shape[1:]

    for _ in range(rng.randint(0, 2) if len(shape) > 1 else 0):
        suffix, channels = f"{len(shape) - 1}d", current()[0]
        options = rng.choice([{"padding": 1}, {"padding": "same", "dilation": 2}, {"padding": 2, "stride": 2}])
        groups = rng.choice([1, channels])
        layers.append(
            getattr(nn, f"Conv{suffix}")(channels, 2 * groups, 3, groups=groups, bias=rng.random() < 0.8, **options)
        )
        layers.append(rng.choice(ACTIVATIONS)())
        pools = [
            ("MaxPool", (2,)),
            ("MaxPool", (3, 2, 1)),
            ("AvgPool", (2, 1, 1, True, False)),
            ("AdaptiveAvgPool", (1,)),
        ]
        kind, arguments = rng.choice(pools)
        if suffix == "2d" and rng.random() < 0.3:
            layers.append(nn.Dropout2d(0.4))
        if min(current()[1:]) > 1:
            layers.append(getattr(nn, kind + suffix)(*arguments))
    if rng.random() < 0.3:
        layers.append(nn.Linear(current()[-1], 3))
    layers.append(nn.Flatten())
    for _ in range(rng.randint(0, 2)):
        layers += [nn.Linear(current()[0], rng.randint(1, 9), bias=rng.random() < 0.8), rng.choice(ACTIVATIONS)()]
        layers += [nn.Dropout(0.3)] * (rng.random() < 0.4)
    layers.append(nn.Linear(current()[0], outputs))
    ending = [nn.LogSoftmax(1)] if loss == "nll" else [nn.Softmax(-1)] if outputs > 1 and rng.random() < 0.2 else []
    return nn.Sequential(*layers, *ending).double()


def assert_engines_agree(data, module, make_jobs=None, tolerance=1e-9, config=None, **settings):
    batched, sequential = (engine_for(data, module, simulated=s, config=config, **settings) for s in (True, False))
    assert batched.describe()["engine"].startswith("batched")
    jobs = make_jobs(batched) if make_jobs else [job_for(batched, node) for node in data.rows]
    results = batched.train(jobs)
    for ours, theirs in zip(results, sequential.train(jobs), strict=True):
        assert (ours.examples, ours.steps, ours.metrics) == (
            theirs.examples,
            theirs.steps,
            pytest.approx(theirs.metrics, 1e-4),
        )
        expected = sequential.export(theirs.weights, theirs.state)
        for name, array in batched.export(ours.weights, ours.state).items():
            np.testing.assert_allclose(array, expected[name], atol=tolerance, rtol=tolerance, err_msg=name)
    scoring = [ScoreJob(job.node, result.weights, result.state) for job, result in zip(jobs, results, strict=True)]
    for some in (scoring, scoring[:1]):
        for ours, theirs in zip(batched.score(some), sequential.score(some), strict=True):
            assert (ours.examples, ours.metrics) == (theirs.examples, pytest.approx(theirs.metrics, 1e-4, 1e-6))
    batched.close()


@pytest.mark.parametrize("seed", range(80))
def test_batched_equals_sequential_for_random_models_sizes_and_settings(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setitem(runner._SLICE_BYTES, "cpu", rng.choice([1, 30_000, 2**24]))
    loss = rng.choice(["cross-entropy"] * 4 + ["nll", "bce", "mse", "mae", "huber"])
    shape, outputs = rng.choice([(5,), (2, 9), (1, 8, 8), (3, 7, 6)]), 2 if loss == "bce" else rng.randint(2, 4)
    sizes = [rng.choice([0, 1, 8, rng.randint(2, 30), rng.randint(2, 30)]) for _ in range(rng.randint(1, 6))]
    data = random_data(sizes, shape, outputs, regression=loss in ("mse", "mae", "huber"), test_rows=70)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        module = random_module(rng, shape, 1 if loss == "bce" else outputs, loss)
    names = list(module.state_dict())
    model = {rng.choice(["frozen", "local"]): rng.choice(names)} if rng.random() < 0.4 else {}

    def make_jobs(engine):
        def noise():
            return (np.random.default_rng(rng.getrandbits(32)).normal(0, 0.1, engine.layout.parts[0].size),)

        corrections = [None, Correction(0.5), Correction(0, noise()), Correction(0.2, noise())]
        corrections, own_weights = rng.sample(corrections, rng.randint(1, 2)), rng.random() < 0.5
        return [
            job_for(
                engine,
                node,
                rng.choice([2, 2, 3]),
                (engine.initial_weights()[0] + noise()[0],) if own_weights else None,
                correction=rng.choice(corrections),
            )
            for node in data.rows
        ]

    optimizer = rng.choice([{}, {"momentum": 0.9}, {"momentum": 0.5}, {"optimizer": "adam"}, {"optimizer": "adamw"}])
    assert_engines_agree(
        replace(data, test=None) if rng.random() < 0.3 else data,
        module,
        make_jobs,
        tolerance=1e-6 if "optimizer" in optimizer else 1e-9,  # Adam magnifies the rounding of a zero gradient.
        config={"data": {"augment": len(shape) == 3 and rng.random() < 0.5}},
        model=model,
        loss=loss,
        lr=0.01,
        batch_size=rng.choice([1, 4, 8, 100]),
        weight_decay=rng.choice([0, 0.1]),
        schedule=rng.choice(["constant", "cosine"]),
        **optimizer | rng.choice([{"epochs": 1}, {"epochs": 2}, {"steps": 5}]),
    )


@pytest.mark.parametrize("model", [{"kind": "lenet"}, {"kind": "mlp", "hidden": [200]}])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_full_size_models_agree_in_single_precision(model, momentum):
    data = random_data([70, 40, 33], (1, 28, 28), test_rows=600)
    assert_engines_agree(data, None, tolerance=1e-5, model=model, momentum=momentum, batch_size=16, lr=0.01)


def with_layers(function):
    return Forward(function, conv=nn.Conv2d(1, 2, 3), head=nn.Linear(8, 3)).double()


def features(net, x):
    return functional.max_pool2d(functional.relu(net.conv(x)), 2).flatten(1)


@pytest.mark.parametrize(
    "forward",
    [
        lambda net, x: net.head(features(net, x)),
        lambda net, x: net.head(functional.dropout(features(net, x), 0.5, net.training)),
        lambda net, x: net.head(functional.avg_pool2d(torch.tanh(net.conv(x)), 2).view(x.size(0), -1)),
        lambda net, x: net.head(functional.max_pool2d(net.conv(x).relu(), kernel_size=2, stride=2).view(-1, 8)),
        lambda net, x: net.head(torch.flatten(functional.adaptive_avg_pool2d(net.conv(x.transpose(2, 3)), 2), 1)),
        lambda net, x: net.head(net.conv(x).permute(0, 2, 3, 1).reshape(x.shape[0], 1, 4, 8)).flatten(1),
        lambda net, x: functional.log_softmax(net.head(functional.leaky_relu(features(net, x), 0.3)), dim=1),
    ],
)
def test_a_users_own_forward_is_batched(forward):
    assert_engines_agree(random_data(shape=(1, 6, 6)), with_layers(forward), metrics={"top": lambda out, y: out.max()})


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x)
    backward = staticmethod(lambda context, gradient: -gradient)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def counting(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return net.head(features(net, x))


def clipping(net, x):
    for parameter in net.parameters():
        parameter.data.clamp_(-9, 9)
    return net.head(features(net, x))


def hooked():
    module = with_layers(lambda net, x: net.head(features(net, x)))
    module.head.weight.register_hook(lambda gradient: gradient * 0)
    return module


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 6), *normed()), "BatchNorm1d layer"),
        (lambda: nn.Sequential(nn.Dropout(), nn.Flatten(), nn.Linear(36, 3)), "Dropout layer on inputs of 4"),
        (lambda: nn.Sequential(nn.Flatten(), Doubled(36, 3)), "overrides"),
        (lambda: nn.Sequential(nn.Flatten(), *[nn.Linear(36, 36)] * 2), "reused"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3), nn.Softmax(0)), "Softmax layer"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3)).bfloat16(), "float32"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3), nn.ReLU(), nn.Dropout(inplace=True)), "autograd needs"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3), nn.Tanh(), nn.ReLU(inplace=True)), "autograd needs"),
        (hooked, "hooks"),
        (with_layers(counting), "keeps state"),
        (with_layers(clipping), "in place"),
        (with_layers(lambda net, x: net.head(features(net, 5 * x if torch.is_tensor(x) else x))), "does not see"),
        (with_layers(lambda net, x: net.head(features(net, x) + x.mean())), "plain chain"),
        (with_layers(lambda net, x: net.head(features(net, x) * 2)), "uses mul"),
        (with_layers(lambda net, x: net.head(features(net, x if x.sum() > 0 else -x))), "cannot trace"),
        (with_layers(lambda net, x: net.head(features(net, x.relu() if net.training else x))), "mode"),
        (with_layers(lambda net, x: net.head(features(net, x.relu() if random.random() > 2 else x))), "random"),
        (with_layers(lambda net, x: net.head(torch.no_grad()(features)(net, x))), "gradients off"),
        (with_layers(lambda net, x: net.head(Reverse.apply(features(net, x)))), "autograd function"),
        (with_layers(lambda net, x: net.head(functional.dropout(features(net, x), 0.5))), "does not follow the mode"),
    ],
)
def test_what_could_differ_runs_node_by_node_and_says_why(module, reason):
    line = engine_for(random_data(shape=(1, 6, 6)), module, simulated=True).describe()["engine"]
    assert line.startswith("node by node")
    assert reason in line


def test_a_result_repeats_outlives_later_calls_and_ignores_its_company():
    data = random_data(sizes=[30, 9, 17])
    engine = engine_for(data, simulated=True, momentum=0.9)
    jobs = [job_for(engine, node) for node in data.rows]
    first = engine.train(jobs)
    kept = [bits(result.weights) for result in first]
    broken = replace(jobs[0], weights=(np.full_like(jobs[0].weights[0], np.nan),))
    np.testing.assert_allclose(engine.train([broken, jobs[1]])[1].weights[0], first[1].weights[0], atol=1e-6)
    assert [bits(result.weights) for result in first] == kept == [bits(result.weights) for result in engine.train(jobs)]


class Items:
    def __init__(self, examples, noisy=(), broken=-1):
        self.examples, self.noisy, self.broken = examples, noisy, broken

    def __len__(self):
        return len(self.examples)

    def take(self, rows):
        if self.broken in rows:
            raise UsageError("unreadable")
        x, y = self.examples.take(rows)
        return x + (torch.rand(1).item() if np.isin(rows, self.noisy).any() else 0), y


def test_examples_that_are_read_one_by_one_are_batched_unless_they_draw_at_random():
    data = random_data(sizes=[300, 9, 17])
    assert_engines_agree(replace(data, train=Items(data.train), test=Items(data.test)), None, tolerance=1e-5)
    noisy = engine_for(replace(data, train=Items(data.train, noisy=data.rows["0"])), simulated=True)
    assert "draws random numbers" in noisy.describe()["engine"]
    broken = engine_for(replace(data, train=Items(data.train, broken=data.rows["1"][2])), simulated=True)
    results = broken.train([job_for(broken, node) for node in data.rows])
    assert [isinstance(result, Failure) for result in results] == [False, True, False]
    broken.close()


def test_a_rare_random_item_gets_the_draws_that_its_node_would_get_alone():
    data = random_data(sizes=[300, 9, 17])
    rare = replace(data, train=Items(data.train, noisy=[data.rows["1"][2]]))
    before = torch.get_rng_state()
    assert_engines_agree(rare, None, tolerance=1e-5)
    assert torch.equal(before, torch.get_rng_state())
