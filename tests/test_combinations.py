"""Every pair of features either learns together, or is refused at start with the reason."""

from itertools import combinations
from random import Random

import pytest

import fednode
from fednode.algorithms.catalog import BUILT_IN
from fednode.launch.request import settle
from fednode.runs.config_file import build_config
from fednode.supplied import Supplied

FAULTS = {
    "none": {},
    "dropout": {"dropout": 0.2},
    "link": {"latency": 0.001, "duplicate": 0.1},
    "slow": {"stragglers": 0.3},
}
FEATURES = {
    "mode": ["horizontal", "decentralized", "vertical"],
    "algorithm": list(BUILT_IN),
    "codec": ["none", "lossless", "quantized", "float16", "topk"],
    "faults": list(FAULTS),
    "engine": ["auto", "sequential"],
    "transport": ["simulate", "run"],
    "resume": [False, True],
}


def settings_of(case):
    settings = {key: case[key] for key in ("mode", "algorithm", "codec", "engine")} | {"faults": FAULTS[case["faults"]]}
    data = {"source": "synthetic", "samples_per_node": 64 if case["mode"] != "vertical" else None}
    train = {"epochs": 3} if case["mode"] != "vertical" else {"batch_size": 250, "lr": 0.2}
    return settings | {"nodes": 4, "data": data, "model": {"hidden": [24]}, "train": train}


def is_refused(case):
    try:
        settle(build_config([settings_of(case)]), Supplied())
    except fednode.UsageError as error:
        return str(error)
    return None


def cover_pairs():
    """Greedily, and with cases that run wherever a pair has one."""
    random, cases = Random(0), []
    pairs = [
        ((one, a), (other, b))
        for one, other in combinations(FEATURES, 2)
        for a in FEATURES[one]
        for b in FEATURES[other]
    ]
    uncovered = set(pairs)
    for pair in pairs:
        if pair in uncovered:
            tries = [{key: random.choice(values) for key, values in FEATURES.items()} | dict(pair) for _ in range(12)]
            tries += [
                case | {"algorithm": "fedavg", "codec": "lossless", "engine": "auto"} | dict(pair) for case in tries[:3]
            ]
            tries.sort(key=lambda case: -len(uncovered.intersection(combinations(case.items(), 2))))
            case = next((case for case in tries if not is_refused(case)), None)
            uncovered -= set(combinations(case.items(), 2)) if case else {pair}
            cases.append(case or tries[0])
    return cases


@pytest.mark.parametrize("share", range(4))
def test_each_pair_learns_or_is_refused_at_start(tmp_path, share):
    ran = 0
    for number, case in enumerate(cover_pairs()[share::4]):
        start, common = (
            getattr(fednode, case["transport"]),
            {"out": tmp_path / str(number), "resume": True, "progress": False},
        )
        if reason := is_refused(case):
            with pytest.raises(fednode.UsageError) as refusal:
                start(settings_of(case), **common)
            assert str(refusal.value) == reason
            assert not common["out"].exists()
            continue
        for rounds in (4, 10)[not case["resume"] :]:
            history = start(settings_of(case), rounds=rounds, **common).history
        assert history[-1]["round"] == 10, case
        assert history[-1]["accuracy"] > 0.45, case
        assert history[-1]["loss"] < history[0]["loss"], case
        ran += 1
    assert ran >= 12
