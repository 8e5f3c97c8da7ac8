"""What a watcher makes of a broker's messages."""

import json

import pytest

from fednode.mqtt.address import Broker
from fednode.report.broker import MOST_FEDERATIONS, BrokerFeed
from fednode.report.glance import glance
from fednode.report.page import cards_of
from fednode.schemas.messages import Status
from fednode.wire.letters import dump
from tests.report.made_up import ended, line, overview, trained
from tests.support.waiting import wait_until


class Watcher:
    """Is handed its messages, and never connects."""

    def __init__(self):
        self.feed = BrokerFeed(Broker("127.0.0.1", 1), None)

    def hear(self, sender, board, payload, federation="demo"):
        self.feed.on_message(f"fednode/{federation}/{sender}/{board}", payload.encode(), False)
        self.feed.poll()

    def status(self, sender, role, state="online"):
        self.hear(sender, "status", dump(Status(v=1, role=role, state=state, instance="ab")).decode())

    def begin(self, sender, role, round_=0, **keys):
        self.status(sender, role)
        self.hear(sender, "overview", overview(**keys))
        self.hear(sender, "report", line("began", sender, round_))

    @property
    def accuracies(self):
        return [row["accuracy"] for row in self.feed.stories[0].rows()]


@pytest.fixture
def watcher():
    return Watcher()


def test_a_client_cannot_report_for_its_federation(watcher):
    watcher.begin("coordinator", "coordinator")
    watcher.hear("coordinator", "report", ended(1, 0.5))
    watcher.status("0", "peer")
    watcher.hear("0", "report", ended(2, 1.0) + ended(2, 1.0, "0"))
    watcher.hear("0", "overview", overview(rounds=999))
    assert watcher.accuracies == [0.5]
    assert watcher.feed.stories[0].settings["rounds"] == 20


def test_a_peer_speaks_only_for_itself(watcher):
    for peer in "01":
        watcher.begin(peer, "peer", mode="decentralized", nodes=2)
    watcher.hear("0", "report", ended(1, 0.25, "0") + ended(1, 0.0, "1"))
    assert watcher.accuracies == []
    watcher.hear("1", "report", ended(1, 0.75, "1"))
    assert watcher.accuracies == [0.5]


def test_a_new_run_clears_the_page_and_a_resumed_one_does_not(watcher):
    watcher.begin("coordinator", "coordinator")
    watcher.hear("coordinator", "report", ended(1, 0.1) + ended(2, 0.2))
    watcher.status("coordinator", "coordinator", "offline")
    assert watcher.feed.stories[0].status == "offline"
    watcher.begin("coordinator", "coordinator", 1)
    watcher.hear("coordinator", "report", ended(2, 0.3))
    assert watcher.accuracies == [0.1, 0.3]
    watcher.begin("coordinator", "coordinator", nodes=2)
    assert watcher.accuracies == []
    assert list(watcher.feed.stories[0].attendance.nodes) == ["0", "1"]


def test_a_late_watcher_says_what_it_missed(watcher):
    watcher.begin("coordinator", "coordinator", 6)
    watcher.hear("coordinator", "report", ended(7, 0.5))
    assert "start at round 7" in glance(watcher.feed.stories[0])["remarks"][0]


@pytest.mark.parametrize(
    ("board", "payload"),
    [
        ("report", "not JSON\n{}\n[]"),
        ("report", ended(10**12, 1.0) + ended(-1, 1.0) + ended(0, 1.0)),
        ("report", ended(2, 1.0) * 1000),
        ("report", ended(2, 1.0, bytes_up=10**400)),
        ("report", trained(1, "0", seconds=float("nan"), bytes=-(10**400), metrics={"loss": 1e308})),
        ("report", trained(99_999, "<b>") + line("chosen", round=99_999, attempt=0, nodes=["", "0"])),
        ("overview", line("overview", settings={"nodes": {"a": 1}, "nodes.a.b": 2, "mode": [], "rounds": "x"})),
        ("overview", line("overview", settings={"mode": "decentralized", "nodes": 10**6, "topology": "full"})),
        ("overview", line("overview", settings={}, classes=["a"], labels={"0": [10**400], "1": [], "2": [-1]})),
        ("progress", "{}"),
    ],
    ids=range(10),
)
def test_nonsense_leaves_the_page_whole(watcher, board, payload):
    watcher.begin("coordinator", "coordinator")
    watcher.hear("coordinator", "report", ended(1, 0.5))
    watcher.hear("coordinator", board, payload)
    assert watcher.accuracies == [0.5]
    (story,) = watcher.feed.stories
    assert len(json.dumps([glance(story), cards_of(story)], allow_nan=False)) < 3e6


def test_the_number_of_federations_is_bounded(watcher):
    for number in range(MOST_FEDERATIONS + 5):
        watcher.hear("coordinator", "report", ended(1, 0.5), f"federation{number}")
    assert len(watcher.feed.stories) == MOST_FEDERATIONS
    assert "--name" in watcher.feed.problem


def test_a_dashboard_publishes_nothing_and_leaves_no_will(lab):
    log = lab.folder / "broker-traffic.log"
    log.touch()
    broker = lab.broker(f"allow_anonymous true\nlog_type all\nlog_dest file {log}")
    dashboard = lab.start("dashboard", "--broker", broker.url)
    dashboard.until(lambda: "Sending SUBACK to fednode-dashboard" in log.read_text())
    dashboard.popen.terminate()
    dashboard.wait(130)
    wait_until(lambda: "Received DISCONNECT from fednode-dashboard" in log.read_text())
    assert "PUBLISH from" not in log.read_text()
    assert "No will message specified" in log.read_text()
