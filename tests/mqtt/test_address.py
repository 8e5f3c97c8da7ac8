import pytest

from fednode.errors import UsageError
from fednode.mqtt.access import resolve


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("localhost", "mqtt://localhost:1883"),
        ("mqtts://pi:s3cret@hub.example", "mqtts://hub.example:8883"),
        ("ws://[::1]:9001", "ws://[::1]:9001/mqtt"),
        ("wss://hub.example/iot?token=s3cret", "wss://hub.example:443/iot"),
    ],
)
def test_a_url_is_shown_in_full_but_without_its_secrets(url, shown):
    broker = resolve(url).broker
    assert str(broker) == shown
    assert "s3cret" not in repr(broker)


def test_a_password_comes_from_the_url_a_file_or_the_environment(monkeypatch, tmp_path):
    file = tmp_path / "password"
    file.write_text("from file \n", encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("FEDNODE_USERNAME", "pi")
    monkeypatch.setenv("FEDNODE_PASSWORD", "from environment")
    first, second = resolve(["mqtts://me:p%40ss@one.example", "mqtts://two.example"]).broker.choices
    assert (first.username, first.password) == ("me", "p@ss")
    assert (second.username, second.password) == ("pi", "from environment")
    assert resolve("localhost", password_file=file).broker.password == "from file "


@pytest.mark.parametrize("url", ["mqtt://pi:s3cret@hub.example", "ws://pi:s3cret@192.0.2.1"])
def test_a_password_goes_to_another_host_in_the_clear_only_when_asked(url):
    with pytest.raises(UsageError, match="--allow-cleartext-password"):
        resolve(["mqtt://localhost", url])
    assert resolve(url, allow_cleartext_password=True).broker.password == "s3cret"


@pytest.mark.parametrize(
    ("url", "options", "named"),
    [
        (None, {}, "--broker URL or --credentials"),
        ("http://hub.example", {}, "use mqtt, mqtts, ws, wss"),
        ("mqtt://pi:s3cret@localhost:port", {}, "give a URL"),
        ("ws://pi:1/s3cret@localhost", {}, "give a URL"),
        ("mqtt://localhost/topic", {}, "give a URL"),
        ("localhost", {"password": "s3cret"}, "no user name"),
        ("pi:s3cret@localhost", {"password": "other"}, "give only one"),
        ("pi@localhost", {"username": "me"}, "give only one"),
        ("pi@localhost", {"password_file": "/nowhere"}, "cannot read /nowhere"),
        ("pi@localhost", {"password_file": __file__}, "one line"),
        ("mqtt://localhost", {"ca": __file__}, "certificates would be ignored"),
        ("mqtts://localhost", {"ca": __file__}, "PEM"),
        ("mqtts://localhost", {"cert": "/nowhere"}, "No such file"),
        ("mqtts://localhost", {"key": __file__}, "--key needs --cert"),
        (None, {"credentials": __file__}, "not a credentials file"),
        (None, {"credentials": __file__, "username": "pi"}, "whole login"),
    ],
)
def test_a_mistake_is_named_without_the_password(url, options, named):
    with pytest.raises(UsageError, match=named) as raised:
        resolve(url, **options)
    assert "s3cret" not in str(raised.value)
