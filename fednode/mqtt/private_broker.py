"""A Mosquitto for one run: on loopback, at a free port, behind a password that nobody else learns."""

import hashlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fednode.errors import RunError
from fednode.mqtt import broker_guard
from fednode.mqtt.address import Broker

START_SECONDS = 10
INSTALL_HINT = "apt install mosquitto, or brew install mosquitto"
_USUAL_PLACES = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin", "C:/Program Files/mosquitto")
_SETTINGS = """\
listener {port} 127.0.0.1
allow_anonymous false
password_file {folder}/passwords
user root
persistence false
set_tcp_nodelay true
max_queued_messages 100000
log_dest stderr
log_type error
"""


def find_mosquitto() -> str | None:
    """`FEDNODE_MOSQUITTO` names another than the one on the PATH, or in the places where installers put it."""
    return shutil.which(
        os.environ.get("FEDNODE_MOSQUITTO", "mosquitto"), path=os.pathsep.join((*os.get_exec_path(), *_USUAL_PLACES))
    )


def password_entry(username: str, password: str) -> str:
    """A line of Mosquitto's password file: PBKDF2 with SHA-512."""
    salt, iterations = secrets.token_bytes(12), 101
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, iterations)
    return f"{username}:$7${iterations}${b64encode(salt).decode()}${b64encode(digest).decode()}\n"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def guarded(
    command: list[str], *, cwd: Path | None = None, scratch: Path | None = None, log: IO[bytes] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs a broker that cannot outlive this process, and neither can its `scratch` folder."""
    arguments = [sys.executable, "-I", "-S", broker_guard.__file__, str(scratch or ""), *command]
    guard = subprocess.Popen(
        arguments, 0, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=cwd, start_new_session=True
    )
    try:
        yield guard
    finally:
        guard.communicate(b"\n")


@contextmanager
def private_broker(mosquitto: str) -> Iterator[tuple[Broker, "subprocess.Popen[bytes]"]]:
    """Also gives the process whose end means the broker's."""
    broker = Broker("127.0.0.1", free_port(), "fednode", secrets.token_urlsafe(24))
    folder = Path(tempfile.mkdtemp(prefix="fednode-"))
    (folder / "passwords").touch(0o600)
    (folder / "passwords").write_text(password_entry(str(broker.username), str(broker.password)))
    # `user root` only keeps a broker that root started from becoming a user who cannot read this folder.
    (folder / "mosquitto.conf").write_text(_SETTINGS.format(port=broker.port, folder=folder))
    command = [mosquitto, "-c", str(folder / "mosquitto.conf")]
    with tempfile.TemporaryFile() as log, guarded(command, scratch=folder, log=log) as guard:
        if not _starts_listening(broker, guard):
            log.seek(0)
            raise RunError(
                f"Mosquitto did not start; fednode needs version 2 or later. {log.read(1000).decode(errors='replace')}"
            )
        yield broker, guard


def _starts_listening(broker: Broker, guard: "subprocess.Popen[bytes]") -> bool:
    deadline = time.monotonic() + START_SECONDS
    while guard.poll() is None and time.monotonic() < deadline:
        with socket.socket() as attempt:
            if attempt.connect_ex((broker.host, broker.port)) == 0:
                return True
        time.sleep(0.005)
    return False
