import socket
from types import SimpleNamespace

import pytest

from fednode.mqtt.private_broker import free_port, password_entry
from fednode.mqtt.provision.authority import Authority, new_serial
from tests.support.waiting import wait_until


def listening(port):
    with socket.socket() as attempt:
        return attempt.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def listeners(lab, request):
    """Somebody else's broker: a password, a private authority, and a listener for the test's `scheme`."""
    scheme, authority, port = request.getfixturevalue("scheme"), Authority.create(), free_port()
    ca, server, passwords = (lab.folder / name for name in ("ca.pem", "server.pem", "passwords"))
    ca.write_text(authority.certificate)
    server.write_text(authority.issue("broker", new_serial(), ["127.0.0.1"]))
    passwords.write_text(password_entry("pi", "right"))
    settings = [f"password_file {passwords}", "set_tcp_nodelay true", f"listener {port} 127.0.0.1"]
    settings += ["protocol websockets", "socket_domain ipv4"] * scheme.startswith("ws")
    settings += [f"certfile {server}", f"keyfile {server}"] * (scheme != "ws")
    lab.broker("\n".join(settings))
    wait_until(lambda: listening(port))
    return SimpleNamespace(port=port, ca=None if scheme == "ws" else ca)
