"""Starting, stopping and resuming `fednode run` and `simulate`."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.lab import gone, hold
from tests.support.waiting import wait_until


@pytest.mark.parametrize("how", ["ctrl-c", "kill", "kill group"])
def test_a_stopped_run_leaves_nothing_behind_and_resumes_to_the_unbroken_model(lab, mode, how):
    scratch = lab.folder / "scratch"
    scratch.mkdir()
    config = lab.config(mode=mode, nodes=4, rounds=6, faults={"dropout": 0.2})
    unbroken = lab.run("simulate", config, out="unbroken")
    node = unbroken.events("trained", round=4)[0]["node"]
    run = lab.start("run", config, out="out", toy=hold(node, 4), env={"TMPDIR": str(scratch)})
    lab.held(node, 4)
    family = run.family()
    assert any(process.name() == "mosquitto" for process in family)
    if how == "ctrl-c":
        os.killpg(run.popen.pid, signal.SIGINT)
        assert run.wait(130).summary["status"] == "interrupted"
    else:
        (os.kill if how == "kill" else os.killpg)(run.popen.pid, signal.SIGKILL)
    wait_until(lambda: all(map(gone, family)))
    assert list(scratch.iterdir()) == []
    lab.open_gate()
    resumed = run.resumed().wait()
    assert resumed.sha == unbroken.sha
    assert resumed.column("round") == list(range(1, 7))
    assert resumed.column("aggregated") == unbroken.column("aggregated")


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_a_finished_run_can_be_given_more_rounds(lab, mode, command):
    config = lab.config(mode=mode, nodes=3, rounds=5)
    lab.run(command, config, "--set", "rounds=2", "--resume", out="out")
    longer = lab.run(command, "--set", "rounds=5", "--resume", out="out")
    assert longer.column("round") == [1, 2, 3, 4, 5]
    assert longer.sha == lab.run("simulate", config, out="whole").sha
    assert lab.run(command, config, "--resume", out="out").sha == longer.sha


def test_a_killed_simulation_resumes_to_the_same_model(lab, mode):
    config = lab.config(mode=mode, nodes=3, rounds=40, faults={"dropout": 0.2})
    run = lab.start("simulate", config, out="out", toy={"seconds": 0.03})
    run.until((run.path / "checkpoint/all.safetensors").exists)
    run.kill()
    resumed = lab.run("simulate", config, "--resume", out="out")
    assert "resuming" in resumed.output
    assert resumed.column("round") == list(range(1, 41))
    assert resumed.sha == lab.run("simulate", config, out="whole").sha


def test_a_used_folder_and_a_changed_config_are_refused_and_harm_nothing(lab):
    config = lab.config(nodes=2, rounds=2)
    run = lab.run("simulate", config, out="out")
    before = {path: path.read_bytes() for path in run.path.rglob("*.*") if path.name != ".lock"}
    assert "--resume" in lab.run("simulate", config, out="out", status=2).output
    assert (
        "seed was 0, and is now 1"
        in lab.run("simulate", config, "--resume", "--set", "seed=1", out="out", status=2).output
    )
    assert "fednode simulate" in lab.run("run", config, "--resume", out="out", status=2).output
    assert (
        "already at round 2" in lab.run("simulate", config, "--resume", "--set", "rounds=1", out="out", status=2).output
    )
    assert before == {path: path.read_bytes() for path in before}


def test_a_disk_that_fills_up_is_a_clear_error_that_harms_no_checkpoint(lab):
    config, toy = lab.config(nodes=2, rounds=4), {"size": 100_000}
    lab.run("run", config, "--set", "rounds=2", out="out", toy=toy)
    no_room = ("sh", "-c", 'ulimit -f 100 && exec "$@"', "sh")
    full = lab.run("run", config, "--resume", out="out", toy=toy, prefix=no_room, status=1)
    assert "cannot write" in full.output
    assert not list(full.path.rglob("*.draft"))
    resumed = lab.run("run", config, "--resume", out="out", toy=toy)
    assert resumed.column("round") == [1, 2, 3, 4]
    assert resumed.sha == lab.run("simulate", config, out="whole", toy=toy).sha


def test_a_run_goes_on_without_the_nodes_of_a_dead_worker(lab, mode):
    config = lab.config(mode=mode, nodes=3, rounds=4, round={"grace": 0.2})
    run = lab.start("run", config, "--processes", 3, out="out", toy=hold(1, 2))
    os.kill(lab.held(1, 2), signal.SIGKILL)
    assert run.wait().column("aggregated") == [3, 2, 2, 2]
    assert "node 1 went offline" in run.output


def test_a_run_whose_workers_or_broker_die_fails_at_once(lab):
    config = lab.config(nodes=2, rounds=4)
    run = lab.start("run", config, "--processes", 1, out="workers", toy=hold(1, 2))
    os.kill(lab.held(1, 2), signal.SIGKILL)
    assert "died" in run.wait(1).output
    run = lab.start("run", config, out="broker", toy=hold(0, 3))
    lab.held(0, 3)
    next(process for process in run.family() if process.name() == "mosquitto").kill()
    assert "Mosquitto died" in run.wait(1).output


def test_without_mosquitto_a_run_says_so_and_is_simulated(lab):
    run = lab.run("run", lab.config(nodes=2, rounds=1), out="out", env={"FEDNODE_MOSQUITTO": "no-such-program"})
    assert "apt install mosquitto" in run.output.splitlines()[0]
    assert run.summary["transport"] == "simulated"


def test_runs_without_a_folder_each_get_their_own(lab):
    config = lab.config(nodes=2, rounds=1)
    for _ in range(2):
        lab.run("simulate", config)
    assert "runs/demo.2" in lab.run("simulate", config, "--resume").output
    assert sorted(path.name for path in Path(lab.folder, "runs").iterdir()) == ["demo", "demo.2"]
