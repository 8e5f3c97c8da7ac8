"""A user's mistake gives one message that names it, and leaves no folder in the way of the next try."""

import socket

import pytest

from fednode.mqtt.private_broker import free_port, password_entry


def only_error(process):
    assert process.output.count("Error:") == 1, process.output
    assert not process.path.exists()
    return process.output.partition("Error:")[2]


@pytest.mark.parametrize("command", [("run",), ("coordinator",), ("join", "--node", "0")])
def test_a_closed_port(lab, command):
    url = f"mqtt://127.0.0.1:{free_port()}"
    failed = lab.run(*command, lab.config(nodes=2), "--broker", url, out="out", status=1)
    assert f"cannot reach a broker at {url}" in only_error(failed)


def test_a_port_where_nothing_speaks_mqtt(lab):
    with socket.create_server(("127.0.0.1", 0)) as server:
        failed = lab.run("status", "--broker", f"127.0.0.1:{server.getsockname()[1]}", status=1)
    assert "does not answer as an MQTT 5 broker" in failed.output


def test_a_wrong_password_is_named_but_never_shown(lab):
    (lab.folder / "passwords").write_text(password_entry("pi", "right"))
    broker, config = (
        lab.broker(f"allow_anonymous false\npassword_file {lab.folder}/passwords"),
        lab.config(nodes=2, rounds=1),
    )
    failed = lab.run("run", config, "--broker", broker.url.replace("//", "//pi:wr0ng@"), out="out", status=2)
    assert "password" in only_error(failed)
    assert "wr0ng" not in failed.output
    run = lab.run("run", config, "--broker", broker.url.replace("//", "//pi:right@"), out="out")
    assert not any(b"pi:right" in file.read_bytes() for file in run.path.rglob("*.*"))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("max_packet_size 50000", "50,000 bytes"),
        ("message_size_limit 50000", "size limit"),
        ("retain_available false", "retain"),
    ],
)
def test_a_broker_whose_limits_are_too_tight(lab, settings, named):
    broker = lab.broker(f"allow_anonymous true\n{settings}")
    failed = lab.run("run", lab.config(nodes=2), "--broker", broker.url, out="out", toy={"size": 100_000}, status=1)
    assert named in failed.output.lower()


def test_a_publish_that_the_access_rules_deny(lab):
    (lab.folder / "rules").write_text("topic read #\n")
    broker = lab.broker(f"allow_anonymous true\nacl_file {lab.folder}/rules")
    assert "access rules" in only_error(lab.coordinator(lab.config(), broker.url).wait(2))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("--set", "train.learning_rate=1"), "train: unknown key 'learning_rate'"),
        (("--set", "ronuds=1"), "did you mean 'rounds'?"),
        (("--set", "data={source: mnist, path: /dev/null/mnist}"), "/dev/null/mnist"),
        (("--set", "mode=decentralized", "--set", "topology={kind: edges, edges: [[0, 1]]}"), "disconnected"),
        (("digit",), "did you mean 'digits'?"),
        (("--set", "learner=nowhere.py:make"), "nowhere.py"),
    ],
)
def test_a_mistake_in_the_config_or_the_data(lab, arguments, named):
    assert named in only_error(lab.run("run", *arguments, out="out", status=2))


def test_a_device_that_does_not_fit_is_refused_and_the_federation_goes_on(lab):
    broker, config = lab.broker(), lab.config(nodes=1, rounds=1)
    leader = lab.coordinator(config, broker.url)
    assert "'w' float32[7] where theirs has 'w' float32[5]" in only_error(
        lab.join(config, broker.url, 0, toy={"size": 7}).wait(2)
    )
    assert "--set learner=" in only_error(lab.join(None, broker.url, 0).wait(2))
    assert "seed is 3 here but 0" in only_error(lab.join(lab.config("other.yaml", seed=3), broker.url, 0).wait(2))
    assert "not a node" in only_error(lab.join(config, broker.url, "kitchen").wait(2))
    with_data = lab.run("join", config, "--broker", broker.url, "--node", 0, "--data", config, out="out", status=2)
    assert "--data would be ignored" in only_error(with_data)
    assert lab.join(config, broker.url, 0).wait().sha == leader.wait().sha
    assert "Node 0 failed" in leader.output


@pytest.mark.parametrize(("seed", "size", "named"), [(1, 5, "differ from peer 0's in: seed"), (0, 7, "float32[7]")])
def test_peers_that_do_not_match_refuse_each_other(lab, seed, size, named):
    broker, keys = lab.broker(), {"mode": "decentralized", "nodes": 2}
    one = lab.join(lab.config(**keys), broker.url, 0)
    other = lab.join(lab.config("other.yaml", **keys, seed=seed), broker.url, 1, toy={"size": size})
    assert named in only_error(one.wait(2))
    assert only_error(other.wait(2))
