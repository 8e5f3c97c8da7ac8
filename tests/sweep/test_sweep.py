import csv
import signal

import pytest

from fednode.data import sources
from fednode.launch.request import Request
from fednode.launch.start import simulate
from fednode.sweep.grid import plan_sweep
from fednode.sweep.pool import run_trial
from tests.support.lab import Results, gone, hold
from tests.support.waiting import wait_until


def table_of(sweep):
    with (sweep.path / "table.csv").open() as file:
        return list(csv.DictReader(file))


def runs_of(sweep):
    return {path.parent.name: Results(path.parent) for path in sweep.path.glob("*/summary.json")}


def test_a_worker_loads_a_data_set_once(tmp_path, monkeypatch):
    opened, real = [], sources.open_named
    monkeypatch.setattr(sources, "open_named", lambda config: opened.append(config) or real(config))
    settings = ["data.source=synthetic", "model=linear", "nodes=2", "rounds=1", "seed=123"]
    before = signal.getsignal(signal.SIGTERM)
    for trial in plan_sweep(None, settings, ["train.lr=0.1,0.2,0.3"], 1, tmp_path)[1]:
        assert run_trial(trial).status == "finished"
    assert len(opened) == 1
    assert signal.getsignal(signal.SIGTERM) == before


def test_one_worker_serves_many_runs_and_baselines_are_runs_like_any_other(lab):
    (lab.folder / "net.py").write_text(
        "import os, torch\n"
        "def build():\n"
        "    print(os.getpid(), file=open('builders', 'a'), flush=True)\n"
        "    return torch.nn.Linear(16, 3)\n"
    )
    config = lab.config(data={"source": "synthetic", "samples_per_node": 50}, model="net.py:build", nodes=4, rounds=2)
    options = ("--over", "baseline=null,pooled,alone", "--seeds", 2, "--processes", 1)
    sweep = lab.run("sweep", config, *options, out="sweep")
    assert len(set((lab.folder / "builders").read_text().split())) == 1
    table = table_of(sweep)
    assert [(row["baseline"], row["finished"]) for row in table] == [
        (name, "2") for name in ("none (federated)", "pooled", "alone")
    ]
    pooled = [run.summary["accuracy"] for name, run in runs_of(sweep).items() if "pooled" in name]
    assert float(table[1]["final"]) == pytest.approx(sum(pooled) / 2)
    assert "spread over nodes" in sweep.output
    assert (sweep.path / "report.html").exists()


def stop(lab, options, with_signal):
    """Stops a sweep while its second run is held, and waits until no worker is left."""
    sweep = lab.start(*options, out="sweep", toy=hold(2, 3))
    lab.held(2, 3)
    family = sweep.family()
    sweep.popen.send_signal(with_signal)
    sweep.wait(130 if with_signal == signal.SIGINT else -with_signal)
    wait_until(lambda: all(map(gone, family)))
    return sweep


def test_a_killed_sweep_leaves_no_worker(lab):
    stop(lab, ("sweep", lab.config(rounds=4, nodes=3), "--seeds", 2), signal.SIGKILL)


def test_an_interrupted_sweep_goes_on_to_the_same_models(lab):
    config = lab.config(rounds=4)
    options = ("sweep", config, "--over", "nodes=2,3,4", "--processes", 1)
    sweep = stop(lab, options, signal.SIGINT)
    statuses = {name: run.summary["status"] for name, run in runs_of(sweep).items()}
    assert statuses == {"nodes=2,seed=0": "finished", "nodes=3,seed=0": "interrupted"}
    done = (sweep.path / "nodes=2,seed=0" / "events.jsonl").read_bytes()
    assert "of which 1 are already done" in lab.run(*options, out="sweep").output
    assert (sweep.path / "nodes=2,seed=0" / "events.jsonl").read_bytes() == done
    assert runs_of(sweep)["nodes=3,seed=0"].sha == lab.run("simulate", config, "--set", "nodes=3", out="alone").sha
    assert "another --out" in lab.run(*options, "--set", "faults.dropout=0.5", out="sweep", status=2).output


def test_a_failed_run_does_not_stop_the_others(lab):
    config = lab.config(rounds=2, round={"min_nodes": 2, "retries": 0})
    sweep = lab.run(
        "sweep", config, "--over", "nodes=2,3", out="sweep", status=1, toy={"misbehave": "raise", "nodes": ["0"]}
    )
    assert "1 of 2 runs failed" in sweep.output
    assert "cannot count" in sweep.output
    assert [row["finished"] for row in table_of(sweep)] == ["1"]


def test_a_run_in_a_sweep_gives_the_model_that_it_gives_alone(tmp_path):
    """Only a user's own model gets a table's columns in the file's order, so the two cannot share loaded data."""
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(2, 2)\n")
    (tmp_path / "t.csv").write_text("b,a,label\n" + "".join(f"{i % 7},{i % 3},{i % 2}\n" for i in range(60)))
    settings = [f"data={tmp_path / 't.csv'}", "nodes=2", "rounds=1"]
    for trial in plan_sweep(None, settings, [f"model=linear,{tmp_path / 'net.py'}:build"], 1, tmp_path / "sweep")[1]:
        alone = simulate(Request(None, trial.overrides, tmp_path / trial.path.name))
        assert run_trial(trial).model_sha256 == alone.summary.model_sha256


def test_a_sweep_over_other_keys_gets_a_folder_of_its_own(tmp_path, monkeypatch):
    def folder_of(*over):
        folder, trials = plan_sweep(None, [], over, 1, None)
        trials[0].path.mkdir(parents=True, exist_ok=True)
        return folder.name

    monkeypatch.chdir(tmp_path)
    axes = ["train.lr=0.1,0.2", "algorithm=fedavg,{kind: fedprox, mu: 1}", "train.lr=0.3,0.1"]
    assert [folder_of(axis) for axis in axes] == ["digits-sweep", "digits-sweep.2", "digits-sweep"]
