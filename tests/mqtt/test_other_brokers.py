"""Whole runs on brokers that fednode did not set up."""

import psutil
import pytest

from tests.support.lab import hold


@pytest.mark.parametrize("scheme", ["wss"])
def test_a_run_over_secure_websockets_gives_the_simulators_model_and_shows_no_secret(lab, listeners, scheme):
    config, size = lab.config(nodes=3, rounds=2), {"size": 1500}
    url, secret = f"{scheme}://pi@127.0.0.1:{listeners.port}", {"FEDNODE_PASSWORD": "right"}
    run = lab.start("run", config, "--broker", url, "--ca", listeners.ca, out="out", toy=size | hold(0, 2), env=secret)
    lab.held(0, 2)
    assert not any("right" in " ".join(child.cmdline()) for child in (psutil.Process(run.popen.pid), *run.family()))
    lab.open_gate()
    assert lab.run("simulate", config, out="simulated", toy=size).sha == run.wait().sha
    assert "right" not in run.output
    assert not any(b"right" in file.read_bytes() for file in run.path.rglob("*.*"))


def test_a_federation_moves_to_the_second_of_two_unlinked_brokers(lab):
    first, second, config = lab.broker(), lab.broker(), lab.config(nodes=4, rounds=3)
    brokers = ("--broker", first.url, "--broker", second.url)
    leader = lab.start("coordinator", config, *brokers, out="coordinator")
    nodes = lab.start("join", config, *brokers, "--node", "0-3", out="nodes", toy=hold(3, 2))
    lab.held(3, 2)
    first.kill()
    lab.open_gate()
    assert leader.wait().column("aggregated") == [4, 4, 4]
    assert nodes.wait().sha == leader.sha
