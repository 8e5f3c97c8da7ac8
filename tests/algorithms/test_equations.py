"""Each algorithm against its paper's equations, written out here for a small least-squares problem."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fednode
from tests.support.lab import Results

NODES, STEPS, LR, ROUNDS = 6, 3, 0.05, 6
RANDOM = np.random.default_rng(0)
SIZES = [8, 16, 8, 24, 16, 8]
X = [RANDOM.normal(node - 2, 1, (size, 3)).astype(np.float32) / 2 for node, size in enumerate(SIZES)]
Y = [(x @ RANDOM.normal(size=3)).astype(np.float32) for x in X]
START = np.array([0.3, -0.2, 0.1])


def model():
    layer = torch.nn.Linear(3, 1, bias=False)
    layer.weight.data[:] = torch.tensor(START)
    return layer


def gradient(node, w):
    return 2 * X[node].T @ (X[node] @ w - Y[node]) / SIZES[node]


def descend(node, start, steps=STEPS, extra_gradient=lambda w: 0, drift=0, momentum=0, grad=gradient):
    w, velocity = start, 0
    for _ in range(steps):
        velocity = momentum * velocity + grad(node, w) + extra_gradient(w)
        w = w - LR * (velocity + drift)
    return w


def mean(cohort, vectors):
    return np.average(vectors, axis=0, weights=[SIZES[node] for node in cohort])


@pytest.fixture(params=["simulate", "run"])
def federate(request, tmp_path):
    def federate(algorithm, train=None, data=None, **settings):
        """Runs in two halves, so that every algorithm also shows that it resumes."""
        settings = {"faults": {"dropout": 0.2}} | settings
        train = {"epochs": STEPS, "batch_size": 100, "lr": LR} | (train or {})
        data = {"source": data or list(zip(X, Y, strict=True)), "test": (X[0], Y[0]), "normalize": False}
        for rounds in (ROUNDS // 2, ROUNDS):
            result = getattr(fednode, request.param)(
                model=model, data=data, task="regression", train=train, algorithm=algorithm, rounds=rounds,
                out=tmp_path, resume=True, progress=False, **settings,
            )  # fmt: skip
        run = Results(tmp_path)
        cohorts = [[int(node) for node in event["aggregated"]] for event in run.events("round")]
        return SimpleNamespace(w=result.weights["weight"][0], cohorts=cohorts, run=run)

    return federate


PARTIAL = {"round": {"fraction": 0.7}}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_fedprox(federate):
    found, w = federate({"kind": "fedprox", "mu": 2}, **PARTIAL), START
    for cohort in found.cohorts:
        w = mean(cohort, [descend(node, w, extra_gradient=lambda local, w=w: 2 * (local - w)) for node in cohort])
    close(found.w, w)


def test_fedavgm(federate):
    found, w, v = federate({"kind": "fedavgm", "momentum": 0.7}, **PARTIAL), START, 0
    for cohort in found.cohorts:
        v = 0.7 * v + mean(cohort, [w - descend(node, w) for node in cohort])
        w = w - v
    close(found.w, w)


@pytest.mark.parametrize("kind", ["fedadam", "fedyogi"])
def test_adaptive_server_optimizers(federate, kind):
    found, w, m, v = federate({"kind": kind, "lr": 0.1, "beta2": 0.8, "tau": 0.1}, **PARTIAL), START, 0, 0.01
    for cohort in found.cohorts:
        delta = mean(cohort, [descend(node, w) - w for node in cohort])
        m = 0.9 * m + 0.1 * delta
        v = 0.8 * v + 0.2 * delta**2 if kind == "fedadam" else v - 0.2 * delta**2 * np.sign(v - delta**2)
        w = w + 0.1 * m / (np.sqrt(v) + 0.1)
    close(found.w, w)


def test_scaffold(federate):
    found = federate("scaffold", {"momentum": 0.5}, weighting="uniform", **PARTIAL)
    x, c, own = START, np.zeros(3), np.zeros((NODES, 3))
    for cohort in found.cohorts:
        y = np.array([descend(node, x, drift=c - own[node], momentum=0.5) for node in cohort])
        renewed = own[cohort] - c + (x - y) / (STEPS * LR)
        c, x = c + (renewed - own[cohort]).sum(0) / NODES, y.mean(0)
        own[cohort] = renewed
    close(found.w, x)


def test_fednova(federate):
    # Each node repeats one batch, so that its size sets its steps and the order of its rows cannot matter.
    data = [(np.repeat(x[:1], len(x), 0), np.repeat(y[:1], len(y), 0)) for x, y in zip(X, Y, strict=True)]
    found, w = federate("fednova", {"epochs": 1, "batch_size": 8, "momentum": 0.6}, data, **PARTIAL), START

    def grad(node, w):
        return 2 * X[node][0] * (X[node][0] @ w - Y[node][0])

    for cohort in found.cohorts:
        steps = [SIZES[node] // 8 for node in cohort]
        norms = [sum((1 - 0.6 ** (tau - k)) / 0.4 for k in range(tau)) for tau in steps]
        moves = [w - descend(node, w, tau, momentum=0.6, grad=grad) for node, tau in zip(cohort, steps, strict=True)]
        w = w - mean(cohort, norms) * mean(cohort, [move / norm for move, norm in zip(moves, norms, strict=True)])
    close(found.w, w)


@pytest.mark.parametrize(("algorithm", "size"), [({"kind": "fedbuff", "buffer": 2}, 2), ({"kind": "fedasync"}, 1)])
def test_buffered_rounds_and_their_replay(federate, algorithm, size, tmp_path):
    found, models = federate(algorithm | {"lr": 0.8, "max_staleness": 2}, weighting="uniform", **PARTIAL), [START]
    for round_ in range(1, ROUNDS + 1):
        arrivals = [(int(event["node"]), event["task"][0]) for event in found.run.events("trained", round=round_)]
        assert len(arrivals) == size
        assert all(round_ - began <= 2 for _, began in arrivals)
        moves = [
            (descend(node, models[began - 1]) - models[began - 1]) / (1 + round_ - began) ** 0.5
            for node, began in arrivals
        ]
        models.append(models[-1] + 0.8 * np.mean(moves, axis=0))
    close(found.w, models[-1])
    assert any(event["task"][0] < event["round"] for event in found.run.events("trained"))
    data = {"source": list(zip(X, Y, strict=True)), "test": (X[0], Y[0])}
    close(
        fednode.simulate(replay=tmp_path, model=model, data=data, out=tmp_path / "again").weights["weight"][0], found.w
    )


def krum(points, faulty=1):
    scores = [sum(sorted(((one - points) ** 2).sum(1))[1 : len(points) - faulty - 1]) for one in points]
    return points[np.argsort(scores)[: len(points) - faulty]].mean(0)


@pytest.mark.parametrize(
    ("algorithm", "rule"),
    [
        ("median", lambda points: np.median(points, 0)),
        ("trimmed-mean", lambda points: np.sort(points, 0)[1:-1].mean(0)),
        ("krum", krum),
    ],
)
def test_robust_rules_under_attack(federate, algorithm, rule):
    faults = {
        "groups": [{"nodes": [0], "attack": {"kind": "sign-flip", "factor": 3}}, {"nodes": [1], "attack": "scale"}]
    }
    found, w = federate(algorithm, faults=faults, round={"fraction": 5 / 6}), START
    for cohort in found.cohorts:
        w = rule(np.array([w + {0: -3, 1: 10}.get(node, 1) * (descend(node, w) - w) for node in cohort]))
    close(found.w, w)


def peers_models(found):
    return np.array([found.run.model(f"nodes/{node}")["weight"][0] for node in range(NODES)])


def heard(found, round_):
    """By peer, whose weights it mixed."""
    return {
        int(event["by"]): [int(node) for node in event["aggregated"]]
        for event in found.run.events("round", round=round_)
    }


def test_exact_diffusion(federate):
    found = federate({"kind": "exact-diffusion", "strength": 1}, mode="decentralized")
    x, y = np.tile(START, (NODES, 1)), np.zeros((NODES, 3))
    for round_ in range(1, ROUNDS + 1):
        phi = np.array([descend(node, x[node], drift=y[node] / (STEPS * LR)) for node in range(NODES)])
        for node, sources in heard(found, round_).items():
            if sources:
                x[node] = phi[node] + (phi[sources] - phi[node]).sum(0) / 3
                y[node] += phi[node] - x[node]
    close(peers_models(found), x)
    first = found.run.events("round", round=1)
    assert all(
        event["unmixed_metrics"]["loss"] and event["distance"] for event in first if len(event["aggregated"]) > 1
    )


@pytest.mark.parametrize(
    "settings",
    [{"algorithm": "gossip", "topology": "full"}, {"algorithm": "average", "topology": "exponential"}],
    ids=["pairs", "exponential"],
)
def test_one_partner_a_round(federate, settings):
    found, x = federate(mode="decentralized", **settings), np.tile(START, (NODES, 1))
    for round_ in range(1, ROUNDS + 1):
        trained, sources = np.array([descend(node, x[node]) for node in range(NODES)]), heard(found, round_)
        for node, (_, *partner) in ((node, named) for node, named in sources.items() if named):
            x[node] = trained[[node, *partner]].mean(0)
            if partner and settings["algorithm"] == "gossip":
                assert sources[partner[0]] == [partner[0], node]
            elif partner:
                assert partner == [(node - 2 ** ((round_ - 1) % 3)) % NODES]
    close(peers_models(found), x)
    assert sum(len(cohort) == 2 for cohort in found.cohorts) > NODES * ROUNDS / 3


def test_peers_can_take_the_median(federate):
    found, x = federate("median", mode="decentralized"), np.tile(START, (NODES, 1))
    for round_ in range(1, ROUNDS + 1):
        trained = np.array([descend(node, x[node]) for node in range(NODES)])
        for node, sources in heard(found, round_).items():
            x[node] = np.median(trained[sources], 0) if sources else x[node]
    close(peers_models(found), x)


def test_all_reduce_is_fedavg_without_a_coordinator(federate):
    found, w = federate("allreduce", mode="decentralized"), START
    for round_ in range(1, ROUNDS + 1):
        (cohort,) = {tuple(sources) for sources in heard(found, round_).values()}
        w = mean(cohort, [descend(node, w) for node in cohort])
    close(peers_models(found), np.tile(w, (NODES, 1)))
    assert min(map(len, found.cohorts)) < NODES


def test_a_users_algorithm_has_the_same_interface(federate, tmp_path):
    source = tmp_path.with_name(f"{tmp_path.name}.py")
    source.write_text(
        "import fednode\n"
        "class Halfway(fednode.Algorithm):\n"
        "    def step(self, step):\n"
        "        step.state['calls'] = step.state.get('calls', 0) + 1\n"
        "        return step.model + self.options['rate'] / step.state['calls'] * (step.mean - step.model)\n"
    )
    found, w = federate({"kind": f"{source}:Halfway", "options": {"rate": 0.5}}), START
    for calls, cohort in enumerate(found.cohorts, 1):
        w = w + 0.5 / calls * (mean(cohort, [descend(node, w) for node in cohort]) - w)
    close(found.w, w)
