"""A user's code in the processes that a run starts."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fednode
from fednode.mqtt import crew
from fednode.processes import fork
from fednode.wire.layout import dtype_named
from tests.support.toy import Toy


def script(lab, text):
    (lab.folder / "script.py").write_text(text)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "script.py"]
    return subprocess.run(command, cwd=lab.folder, env=environment, capture_output=True, text=True, timeout=150)


def test_a_worker_reads_an_open_file_without_moving_its_parents_place(tmp_path):
    (tmp_path / "rows").write_bytes(b"abcdef")
    with (tmp_path / "rows").open("rb", 0) as file:
        file.read(1)
        worker = fork(lambda: os._exit(file.read(3) != b"bcd"))
        worker.join()
        assert (worker.exitcode, file.read(1)) == (0, b"b")


@pytest.mark.parametrize("torch_model", [False, True])
def test_workers_that_start_afresh_reach_the_same_model(tmp_path, monkeypatch, torch_model):
    x = np.random.default_rng(0).normal(size=(60, 4))
    own = {"data": (x, (x[:, 0] > 0) * 1), "model": "linear"} if torch_model else {"learner": lambda node: Toy(node)}
    settings = own | {"nodes": 2, "rounds": 2, "processes": 1, "progress": False}
    forked = fednode.run(**settings, out=tmp_path / "forked")
    monkeypatch.setattr(crew, "forks_can_train", lambda: False)
    assert fednode.run(**settings, out=tmp_path / "spawned").summary.model_sha256 == forked.summary.model_sha256


def test_a_script_without_the_guard_that_spawning_needs_fails(lab):
    done = script(
        lab,
        "import functools, fednode, fednode.mqtt.crew, tests.support.toy as toy\n"
        "fednode.mqtt.crew.forks_can_train = lambda: False\n"
        "learner = functools.partial(toy.Toy, gate='large' * 100_000)\n"
        "fednode.run(learner=learner, nodes=1, rounds=1)\n",
    )
    assert "RunError: the process of node 0 died" in done.stderr


def test_a_child_that_a_learner_leaves_does_not_hold_the_run_up(tmp_path):
    waiting, release = os.pipe()

    class Forking(Toy):
        def fit(self, weights, context):
            if not os.fork():
                os.read(waiting, 1)
                os._exit(0)
            return super().fit(weights, context)

    try:
        result = fednode.run(learner=Forking, mode="decentralized", nodes=2, rounds=1, out=tmp_path, progress=False)
    finally:
        os.write(release, b"go")
    assert result.summary.rounds == 1


def test_bfloat16_is_loaded_only_for_a_model_that_has_it(lab):
    class Halved(Toy):
        def initial_weights(self):
            return {"w": np.ones(5, dtype_named("bfloat16"))}

    fednode.simulate(learner=Halved, rounds=1, out=lab.folder / "halved", progress=False)
    done = script(
        lab,
        "import sys, fednode, tests.support.toy as toy\n"
        "fednode.simulate(learner=toy.Toy, rounds=1).weights\n"
        "print('ml_dtypes' in sys.modules, fednode.load('halved').weights['w'].dtype)\n",
    )
    assert done.stdout == "False bfloat16\n", done.stderr
