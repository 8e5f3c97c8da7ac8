"""What a newcomer is told."""

import os
import pty
import re
import subprocess
import sys
from importlib.metadata import version
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

import fednode
from fednode.launch.project import write_project
from fednode.report.export import write_report
from tests.support.toy import Toy


def test_the_version_is_shown(lab):
    assert lab.run("--version").output == f"fednode {version('fednode')}\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"codec": "quantized"}, "quantized is not applied"),
        ({"stop": {"target": -1}}, "The target of -1 was not reached"),
        ({"privacy": {"noise": 50}}, "times its largest step"),
    ],
)
def test_a_setting_that_will_disappoint_is_pointed_out(tmp_path, capsys, settings, words):
    fednode.simulate(settings, learner=Toy, rounds=1, out=tmp_path)
    assert words in capsys.readouterr().err


def test_the_report_of_a_run_that_failed_before_its_first_round_says_so(lab):
    (lab.folder / "own.py").write_text("def metric(outputs, targets): return nonsense\n")
    run = lab.run("simulate", "--set", "train.metrics=own.py:metric", out="out", status=1)
    page, table = write_report([run.path], lab.folder / "report")
    assert (table.text_rows()[1][1], table.caption()) == ("1 (1 failed)", "No round has ended with a score.")
    assert "NameError" in page.read_text()


def test_at_a_terminal_the_dashboard_outlasts_a_short_run(lab):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fednode", "simulate", lab.config(rounds=1), "--dashboard"]
    with subprocess.Popen(command, cwd=lab.folder, stdin=theirs, stderr=theirs) as run:
        os.close(theirs)
        try:
            shown = b""
            while b"press Enter" not in shown:
                shown += os.read(ours, 4096)
            with build_opener(ProxyHandler({})).open(re.search(r"http://\S+", shown.decode())[0]) as page:
                assert b"<title>fednode" in page.read()
            os.write(ours, b"\n")
            assert run.wait(60) == 0
        finally:
            run.kill()
            os.close(ours)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["simulate", "--set", "lr=0.1"], "did you mean 'train.lr' or 'algorithm.lr'?"),
        (["simulate", "--set", "round=5"], "round: it is a section"),
        (["simulate", "."], "is a folder; name the configuration in it"),
        (["join", "--broker", "URL", "--node", "0", "--data", "typo.csv"], "there is no file or folder"),
    ],
)
def test_a_slip_is_named_at_once(lab, arguments, words):
    arguments = [lab.broker().url if word == "URL" else word for word in arguments]
    assert words in lab.run(*arguments, status=2).output


def test_runs_that_start_together_get_a_folder_each_and_resume_takes_the_newest(lab):
    for run in [lab.start("simulate", lab.config(rounds=1)) for _ in range(3)]:
        run.wait()
    assert sorted(path.name for path in (lab.folder / "runs").iterdir()) == ["demo", "demo.2", "demo.3"]
    lab.run("simulate", lab.config(name="newest", rounds=1))
    assert "runs/newest" in lab.run("simulate", "--resume", "--set", "rounds=2").output


def test_resume_leaves_the_runs_of_other_experiments_alone(lab, monkeypatch):
    lab.run("simulate", lab.config(name="simulated", rounds=1))
    lab.run("run", lab.config(name="real", rounds=1))
    assert "runs/simulated" in lab.run("simulate", "--resume", "--set", "rounds=2").output
    other_data = lab.run("simulate", "--resume", "--set", "rounds=1", "--set", "data.source=synthetic")
    assert "nothing, as there is no run" in other_data.output
    monkeypatch.chdir(lab.folder)
    assert fednode.simulate({"rounds": 1}, resume=True, progress=False).path.name == "digits"
    assert fednode.load("runs/simulated").summary.rounds == 2


def test_a_copied_project_uses_its_own_files(tmp_path, monkeypatch):
    write_project(tmp_path / "first")
    monkeypatch.chdir(tmp_path / "first")
    before = fednode.simulate("federation.yaml", rounds=1, out="run", progress=False).evaluate("data.csv")
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "second"))
    assert fednode.load("run").evaluate("data.csv") == before


def test_predictions_of_numbered_classes_are_numbers(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = (x[:, 0] > 0).astype(int)
    assert np.mean(fednode.simulate(data=(x, y), nodes=2, out=tmp_path, progress=False).predict(x) == y) > 0.9


def test_a_model_in_the_place_of_the_configuration_is_pointed_out():
    with pytest.raises(fednode.UsageError, match="as in model="):
        fednode.simulate(Toy(None))
