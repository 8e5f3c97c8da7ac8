"""What a small device needs, and how it stays up."""

import re
import shlex
import subprocess
import sys
import tomllib
from configparser import ConfigParser
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import typer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fednode.cli.main import app
from fednode.mqtt.provision.rules import TEMPLATES
from tests.support.lab import TOY, hold

ROOT = Path(__file__).parents[2]
LIGHT = [line for line in (ROOT / "broker/requirements-light.txt").read_text().splitlines() if line[0] != "#"]


def status_of(pid):
    return Path(f"/proc/{pid}/status").read_text()


def peak_bytes(status):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def installed_by(requirements):
    names = set()
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            names |= {canonicalize_name(requirement.name)} | installed_by(metadata.requires(requirement.name) or ())
    return names


def test_a_numpy_node_is_small_and_needs_only_the_light_install(kit, lab):
    kit.init(nodes=1, rounds=3).broker("add-node", 0)
    kit.broker("add-node", "--role", "coordinator")
    kit.serve()
    kit.coordinator()
    node = kit.join(0, toy=hold(0, 3), env={"PYTHONPROFILEIMPORTTIME": "1"})
    pid = lab.held(0, 3)
    assert peak_bytes(status_of(pid)) < 80e6
    lab.open_gate()
    modules = set(re.findall(r"^import time:.*\| +(\w+)", node.wait().output, re.MULTILINE))
    at_start = subprocess.run([sys.executable, "-X", "importtime", "-c", ""], capture_output=True, text=True).stderr
    modules -= {"fednode", "tests", *re.findall(r"\| +(\w+)", at_start)}
    owners = metadata.packages_distributions()
    imported = {canonicalize_name(owner) for module in modules for owner in owners.get(module, ())}
    assert "numpy" in imported
    assert imported <= installed_by(LIGHT)
    assert "torch" not in installed_by(LIGHT)


def test_the_light_install_asks_for_the_projects_own_versions():
    assert set(LIGHT) <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


def test_a_device_waits_for_its_broker_and_stays_for_the_next_run(kit, lab):
    kit.init(nodes=1, rounds=2).broker("add-node", 0)
    kit.broker("add-node", "--role", "coordinator")
    device = kit.join(0, "--stay", "--set", f"learner={TOY}", config=False)
    device.says("Still trying: cannot reach a broker")
    kit.serve()
    for number in (1, 2):
        leader = kit.coordinator("--set", f"rounds={number + 1}", out=f"run-{number}").wait()
        device.until(lambda: device.output.count("Staying for the next run") == number)  # noqa: B023
        kept = device.path / str(number) / "model.safetensors"
        assert kept.read_bytes() == (leader.path / "model.safetensors").read_bytes()
    device.popen.terminate()
    device.wait(130)


def test_a_staying_device_leaves_an_abandoned_run_for_a_new_one(lab):
    broker, config = lab.broker(), lab.config(name="farm", nodes=1, rounds=3)
    arguments = ("join", config, "--broker", broker.url, "--node", 0, "--stay")
    leader, device = lab.coordinator(config, broker.url), lab.start(*arguments, out="device", toy=hold(0, 2))
    lab.held(0, 2)
    leader.kill()
    device.kill()
    device = lab.start(*arguments, out="device")
    assert lab.run("coordinator", config, "--broker", broker.url, out="anew").column("aggregated") == [1, 1, 1]
    device.says("Staying for the next run")
    assert (device.path / "2/model.safetensors").exists()


def test_the_templates_in_the_broker_folder_are_the_packages():
    for template in TEMPLATES.iterdir():
        assert (ROOT / "broker" / template.name).read_bytes() == template.read_bytes(), f"copy {template} to broker/"


@pytest.mark.parametrize("unit", ["broker", "coordinator", "node"])
def test_each_service_starts_a_valid_command(unit):
    service = ConfigParser()
    service.read(ROOT / f"broker/fednode-{unit}.service")
    command, arguments = typer.main.get_command(app), shlex.split(service["Service"]["ExecStart"])[1:]
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    assert command.make_context(unit, arguments).params


PLAIN_TRAINING = """
import torch
from torch.nn import Linear, ReLU, Sequential
model = Sequential(Linear(4, 4000), ReLU(), Linear(4000, 4000), ReLU(), Linear(4000, 2))
for _ in range(3):
    model.zero_grad()
    torch.nn.functional.cross_entropy(model(torch.randn(32, 4)), torch.zeros(32).long()).backward()
print(open("/proc/self/status").read())
"""


def test_a_torch_node_holds_at_most_five_models_beyond_torch_and_its_training(lab):
    np.savez(lab.folder / "own.npz", x=np.random.default_rng(0).normal(size=(40, 4)), y=np.arange(40) % 2)
    model, broker = {"kind": "mlp", "hidden": [4000, 4000]}, lab.broker()
    config = lab.config(nodes=1, rounds=3, data={"source": "nodes"}, model=model, train={"lr": 1e-4}, evaluate=0)
    lab.coordinator(config, broker.url)
    node = lab.start("join", config, "--broker", broker.url, "--node", 0, "--data", "own.npz", "--stay", out="node")
    plain = subprocess.run([sys.executable, "-c", PLAIN_TRAINING], capture_output=True, text=True, check=True)
    node.says("Staying for the next run")
    beyond = peak_bytes(status_of(node.popen.pid)) - peak_bytes(plain.stdout)
    assert beyond <= 5 * (node.path / "1/model.safetensors").stat().st_size
