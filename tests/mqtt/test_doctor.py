import pytest

from fednode.mqtt.access import resolve
from fednode.mqtt.doctor import examine, session
from fednode.mqtt.private_broker import free_port

CHECKS = ["reach", "TLS", "login", "access rules", "retained", "packet size", "round trip", "throughput"]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("fednode.mqtt.doctor.checks.THROUGHPUT_SECONDS", 0.02)


def findings(url, **options):
    return list(examine(resolve(url, **options)))


def test_an_open_broker_passes_with_a_warning_and_keeps_nothing(lab):
    broker = lab.broker()
    lines = lab.run("doctor", "--broker", broker.url).output.splitlines()
    assert [line[6:18].strip() for line in lines] == CHECKS
    assert "can publish as other nodes" in lines[3]
    assert broker.client("fednode/#").heard == []


def test_a_failure_sets_the_exit_status(lab):
    assert lab.run("doctor", "--broker", f"127.0.0.1:{free_port()}", status=1).output.startswith("FAIL  reach")


@pytest.mark.parametrize(
    ("settings", "check", "named"),
    [
        ("allow_anonymous false", "login", "--username"),
        ("retain_available false", "retained", "retain_available true"),
        ("max_qos 0", "access rules", "QoS 1"),
        ("max_packet_size 50000", "packet size", "50,000 bytes"),
        ("message_size_limit 50000", "packet size", "size limit"),
        ("topic read #", "access rules", "topic readwrite fednode/demo/doctor/+"),
        ("topic write #", "access rules", "does not come back"),
        ("topic readwrite fednode/+/+/+", "access rules", "topic write fednode/demo/doctor/coordinator/#"),
    ],
)
def test_it_says_what_to_change(lab, monkeypatch, settings, check, named):
    monkeypatch.setattr(session, "ANSWER_SECONDS", 1)
    if settings.startswith("topic"):
        (lab.folder / "rules").write_text(f"{settings}\n")
        settings = f"acl_file {lab.folder}/rules"
    last = findings(lab.broker(f"allow_anonymous true\n{settings}").url)[-1]
    assert (last.verdict, last.check) == ("FAIL", check)
    assert named in last.text


def test_it_notices_delayed_acknowledgements(lab):
    trip = findings(lab.broker("allow_anonymous true").url)[CHECKS.index("round trip")]
    assert "set_tcp_nodelay true" in trip.text


@pytest.mark.parametrize("scheme", ["mqtts"])
def test_it_tells_the_ways_in_which_tls_goes_wrong_apart(lab, listeners, scheme):
    where = f"pi:right@127.0.0.1:{listeners.port}"
    last = findings(f"mqtts://{where}", ca=listeners.ca)[-1]
    assert (last.verdict, last.check) == ("ok", "throughput"), last
    assert "--ca" in findings(f"mqtts://{where}")[-1].text
    assert "needs mqtts://" in findings(f"mqtt://{where}")[-1].text
    assert "WebSockets" in findings(f"wss://{where}", ca=listeners.ca)[-1].text
    assert "does not speak TLS" in findings(lab.broker().url.replace("mqtt", "mqtts"))[-1].text
