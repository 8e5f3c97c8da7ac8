"""The live page, in a real browser."""

import re
import signal
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from fednode.report.attendance import Mark
from fednode.report.live import watching
from tests.report.made_up import ended, scoring
from tests.support.lab import gone, hold
from tests.support.waiting import wait_until


def line_of(tab, figure):
    return tab.figure(figure).locator(".mark-line path").first.get_attribute("d")


def test_the_page_advances_with_a_run_over_mqtt_and_keeps_its_end(lab, tab):
    run = lab.start("run", lab.config(nodes=3, rounds=6), "--dashboard", out="out", toy=hold(2, 3))
    tab.watch(run)
    tab.sees_round(2)
    tab.sees("#status", "running")
    tab.sees("#waiting", re.compile("Waiting for node.* 2"))
    wait_until(lambda: line_of(tab, "loss").count("L") == 1)
    assert tab.grid_has(Mark.CHOSEN)
    family = run.family()
    lab.open_gate()
    run.wait()
    wait_until(lambda: all(map(gone, family)))
    tab.sees("#status", "finished")
    tab.sees_round(6)
    wait_until(lambda: line_of(tab, "loss").count("L") == 5)
    tab.page.get_by_role("button", name="bytes").click()
    tab.sees('[data-figure="loss-bytes"] svg', "Bytes up and down")
    assert tab.page.locator("#problem").is_hidden()


def test_a_killed_node_is_marked_within_two_seconds_of_being_given_up(lab, tab, mode):
    tab.page.set_viewport_size({"width": 1366, "height": 768})
    broker = lab.broker()
    tab.watch(lab.start("dashboard", "--broker", broker.url))
    tab.sees("#empty", "Waiting for a federation")
    config = lab.config(mode=mode, nodes=3, rounds=4, round={"grace": 0.3})
    leader, nodes = lab.federation(config, broker.url, 3, mode, toy=hold(2, 3))
    lab.held(2, 3)
    tab.sees_round(2)
    assert not tab.grid_has(Mark.DROPPED)
    nodes[2].kill()
    wait_until(lambda: tab.grid_has(Mark.DROPPED))
    marked = time.time()
    witnesses = [process.wait() for process in ([leader] if leader else nodes[:2])]
    assert marked - min(one.events("dropped", node="2")[0]["time"] for one in witnesses) < 2
    tab.sees("#incidents", "node 2 went offline")
    tab.sees("#status", "finished")
    tab.sees_round(4)
    tab.sees("#tiles", "1 dropped")
    tab.figure("topology")


def test_the_page_says_when_the_broker_is_lost(lab, tab):
    broker = lab.broker()
    tab.watch(lab.start("dashboard", "--broker", broker.url))
    tab.sees("#empty", "Waiting for a federation")
    wait_until(tab.page.locator("#problem").is_hidden)
    broker.close()
    tab.sees("#problem", "Lost the broker")


def test_the_server_dies_with_a_killed_run_and_the_page_says_so(lab, tab):
    run = lab.start("simulate", lab.config(nodes=2, rounds=3), "--dashboard", out="out", toy=hold(0, 2))
    tab.watch(run)
    tab.sees_round(1)
    family = run.family()
    run.kill()
    tab.sees("#status", "disconnected")
    tab.sees("#problem", "server has stopped")
    tab.sees_round(1)
    wait_until(lambda: all(map(gone, family)))


def test_the_page_waits_for_a_folder_and_follows_it_when_a_resume_shortens_it(lab, tab):
    dashboard = lab.start("dashboard", "later")
    tab.watch(dashboard)
    tab.sees("#empty", "Waiting for a run to start in later")
    events = scoring(lab.folder / "later", [0.1, 0.2, 0.3], status="running") / "events.jsonl"
    tab.sees_round(3)
    events.write_text("".join(events.read_text().splitlines(keepends=True)[:3]) + ended(2, 0.75, time=99))
    tab.sees_round(2)
    tab.sees("#tiles", "75.0%")
    dashboard.popen.send_signal(signal.SIGINT)
    dashboard.wait(130)
    tab.sees("#status", "disconnected")


def test_the_server_only_reads_and_only_for_loopback(tmp_path):
    with watching(tmp_path) as url:
        assert url.startswith("http://127.0.0.1:")
        for request, status in (
            (Request(url, method="POST"), 405),
            (Request(url, headers={"Host": "elsewhere.invalid"}), 400),
            (Request(f"{url}summary.json"), 404),
        ):
            with pytest.raises(HTTPError) as refusal:
                urlopen(request, timeout=30)
            assert refusal.value.code == status
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "either a run's folder or --broker"),
        ((".",), "is not a run's folder"),
        (("run", "--name", "demo"), "has no effect on a folder"),
    ],
)
def test_a_mistake_gets_one_message(lab, arguments, message):
    assert message in lab.run("dashboard", *arguments, status=2).output
