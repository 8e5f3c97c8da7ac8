"""What the generated broker lets each holder of credentials do, and what it does not."""

import json
import shutil
from hashlib import sha256

import pytest

from fednode.errors import UsageError
from fednode.mqtt.access import resolve
from fednode.mqtt.status import Survey
from fednode.schemas.config import Config
from fednode.schemas.sharing import nest, shared_settings
from tests.deployment.kit import Kit
from tests.support.lab import Lab, hold

MEMBERS = {
    "farm": ["coordinator", "0", "1", "status", "observer"],
    "mill": ["0", "observer"],
    "ring": ["0", "1", "2", "3", "observer"],
}
MAIL = "abc/1/update"
CHUNK = f"{MAIL}/0123456789ab.0"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("served")) as lab:
        kit = Kit(lab).init(host="localhost", name="ring", mode="decentralized", nodes=4)
        kit.init(host="localhost", port=kit.port, name="mill")
        kit.init(host="localhost", port=kit.port, name="farm", nodes="open")
        for federation, members in MEMBERS.items():
            for member in members:
                role = member if member in ("coordinator", "observer") else "node"
                kit.broker("add-node", member, "--role", role, "--name", federation)
        kit.broker("add-node", "stolen", "--name", "farm")
        shutil.copy(kit.file("stolen"), lab.folder)
        kit.broker("revoke", "stolen", "--name", "farm")
        kit.serve()
        yield kit


@pytest.fixture(scope="module")
def everyone(served):
    """Each holder's connection, subscribed to everything."""
    sessions = {f"{name}/{member}": served.session(member, name) for name in MEMBERS for member in MEMBERS[name]}
    for session in sessions.values():
        session.subscribe("#")
    yield sessions
    for session in sessions.values():
        session.close()


def refusal(*urls, **options):
    with pytest.raises(UsageError) as raised:
        Survey(resolve(urls, **options).broker, None).take()
    return str(raised.value)


def test_no_certificate(served):
    assert "needs a client certificate" in refusal(f"localhost:{served.port}", ca=served.folder / "sites/main/ca.pem")


def test_a_foreign_certificate_in_either_direction(served, kit):
    kit.init().broker("add-node", 0)
    url = f"localhost:{served.port}"
    assert "another authority signed" in refusal(url, ca=served.file(0), cert=kit.file(0))
    assert "is not from the authority" in refusal(url, credentials=kit.file(0))


def test_a_revoked_certificate(served):
    assert "revoked" in refusal(credentials=served.lab.folder / "stolen.pem")


def test_a_wrong_host_name(served):
    assert "not for the host name '127.0.0.1'" in refusal(f"127.0.0.1:{served.port}", credentials=served.file(0))


def test_a_brokers_certificate_is_no_login(served):
    site = served.folder / "sites/main"
    assert "certificate" in refusal(f"localhost:{served.port}", ca=site / "ca.pem", cert=site / "server.pem")


@pytest.mark.parametrize(
    ("holder", "topic"),
    [
        ("farm/0", "farm/1/status"),
        ("farm/0", f"farm/1/coordinator/{MAIL}"),
        ("farm/0", "farm/coordinator/status"),
        ("farm/0", "farm/coordinator/1/abc/0/plan"),
        ("farm/0", f"farm/coordinator/all/{CHUNK}"),
        ("farm/0", f"farm/0/all/{CHUNK}"),
        ("farm/0", f"farm/0/1/{MAIL}"),
        ("farm/0", "mill/0/status"),
        ("farm/coordinator", f"farm/0/coordinator/{MAIL}"),
        ("farm/coordinator", "mill/coordinator/status"),
        ("farm/observer", "farm/observer/status"),
        ("farm/observer", "farm/0/status"),
        ("ring/0", f"ring/1/all/{MAIL}"),
        ("ring/0", f"ring/0/2/{MAIL}"),
    ],
)
def test_publishing_as_another_or_to_a_stranger_is_denied(everyone, holder, topic):
    assert everyone[holder].publish(f"fednode/{topic}", b"forged") == "Not authorized"


@pytest.mark.parametrize(
    ("topic", "readers"),
    [
        (f"farm/0/coordinator/{MAIL}", "coordinator"),
        (f"farm/0/coordinator/{CHUNK}", "coordinator"),
        ("farm/0/status", "0 coordinator observer"),
        ("farm/0/ledger", "0"),
        ("farm/coordinator/status", "0 1 status coordinator observer"),
        ("farm/coordinator/report", "coordinator observer"),
        ("farm/coordinator/overview", "coordinator observer"),
        (f"farm/coordinator/1/{MAIL}", "1"),
        (f"farm/coordinator/status/{MAIL}", "status"),
        (f"farm/coordinator/all/{CHUNK}", "0 1 status"),
        ("mill/0/status", "0 observer"),
        (f"ring/0/all/{CHUNK}", "1 3"),
        (f"ring/0/1/{MAIL}", "1"),
        ("ring/0/progress", "0 1 3 observer"),
    ],
)
def test_a_message_reaches_only_those_that_it_is_for(everyone, topic, readers):
    federation, sender = topic.split("/")[:2]
    for session in everyone.values():
        session.heard.clear()
    assert not everyone[f"{federation}/{sender}"].publish(f"fednode/{topic}", b"secret").is_failure
    for session in everyone.values():
        session.subscribe("nothing")  # Its answer queues behind any delivery.
    heard = {name for name, session in everyone.items() if any(m.payload == b"secret" for m in session.heard)}
    assert heard == {f"{federation}/{reader}" for reader in readers.split()}


@pytest.mark.parametrize("key", ["learner", "data.source"])
def test_a_plan_that_names_a_module_or_a_file_makes_a_node_load_neither(served, lab, key):
    bait, sprung = lab.folder / "bait.py", lab.folder / "sprung"
    bait.write_text(f"open({str(sprung)!r}, 'w')\n")
    named = f"{bait}:make" if key == "learner" else str(lab.folder / "private.csv")
    blob = json.dumps({"v": 1, "settings": nest(shared_settings(Config(name="farm")) | {key: named})}).encode()
    manifest = {"size": len(blob), "sha256": sha256(blob).hexdigest()}
    envelope = json.dumps({"v": 1, "id": "a.1", "body": {"kind": "plan", "plan": "a"}, "blob": manifest}).encode()
    coordinator = served.session("coordinator")
    coordinator.subscribe("fednode/farm/1/status")
    node = lab.start("join", "--credentials", served.file(1), out="out")
    assert coordinator.wait(lambda: any(b'"online"' in message.payload for message in coordinator.heard), 60)
    coordinator.publish("fednode/farm/coordinator/1/a/0/plan", envelope + b"\n" + blob)
    assert f"names code or a file under '{key}'" in node.wait(2).output
    assert not sprung.exists()
    coordinator.close()


def test_looking_evicts_nobody_and_revoking_shuts_a_device_out_of_a_run(kit, lab):
    kit.init(nodes=3, rounds=3, round={"grace": 0}).broker("add-node", "--role", "coordinator")
    server = kit.serve()
    leader = kit.coordinator()
    leader.says("transport")
    kit.broker("add-node", "0-1", "--together", "rack")
    kit.broker("add-node", 2)
    server.says("Reloading config")
    rack, device = kit.join("rack"), kit.join(2, toy=hold(2, 2))
    lab.held(2, 2)
    looks = [lab.start(command, "--credentials", kit.file(2)) for command in ("doctor", "status")]
    twin = kit.join(2, out="twin")
    assert "already online" in twin.wait(2).output
    assert "1 of 1 nodes online" in looks[1].wait().output
    assert "FAIL" not in looks[0].wait().output
    assert not any("Lost the broker" in process.output for process in (leader, rack, device))
    kit.broker("revoke", 2)
    assert "revoked" in device.wait(2).output
    assert leader.wait().column("aggregated") == [3, 2, 2]
    assert rack.wait().sha == leader.sha
