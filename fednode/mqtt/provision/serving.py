"""Runs one broker from its folder, and keeps it in step with the files there."""

import re
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fednode.errors import RunError, UsageError
from fednode.mqtt.broker_guard import RELOAD
from fednode.mqtt.private_broker import INSTALL_HINT, find_mosquitto, guarded

SITES, CONF, ACL = "sites", "mosquitto.conf", "acl"
POLL_SECONDS = 0.1
PULSE_SECONDS = 10.0
"""A bridged broker is checked this often, as Mosquitto 2.0.11 can loop for ever once a bridge's handshake was cut."""


def serve(folder: Path, notify: Callable[[str], None]) -> NoReturn:
    """New rules are read while it runs. Anything else, such as a revocation, restarts it, which ends every login."""
    if not (folder / CONF).is_file() or not (folder / ACL).is_file():
        raise UsageError(f"{folder} holds no broker's files; make them with `fednode broker init`, or give their --dir")
    if (mosquitto := find_mosquitto()) is None:
        raise UsageError(f"Mosquitto is not installed; get it with: {INSTALL_HINT}")
    (folder / "conf.d").mkdir(exist_ok=True)  # Not every way of copying a folder keeps an empty one.
    while True:
        seen = _settled(folder)
        with guarded([str(Path(mosquitto).absolute()), "-c", CONF], cwd=folder) as guard:
            reason = _follow(folder, seen, guard, notify)
        notify(f"{reason}, so it restarts")


def _follow(folder: Path, seen: dict[str, int], guard: "subprocess.Popen[bytes]", notify: Callable[[str], None]) -> str:
    """Returns when the broker must restart, with the reason."""
    conf, pulse_at = (folder / CONF).read_text(encoding="utf-8"), time.monotonic() + PULSE_SECONDS
    bridged = re.search(r"^listener (\d+) ?(\S*)$.*^connection ", conf, re.MULTILINE | re.DOTALL)
    while guard.poll() is None:
        time.sleep(POLL_SECONDS)
        if bridged and time.monotonic() > pulse_at:
            if _hangs(bridged[2] or "127.0.0.1", int(bridged[1])):
                return "The broker no longer answers"
            pulse_at = time.monotonic() + PULSE_SECONDS
        if _stamps(folder) != seen:
            before, seen = seen, _settled(folder)
            if before | {ACL: 0} != seen | {ACL: 0}:
                return "The broker's files have changed"
            assert guard.stdin
            with suppress(OSError):
                guard.stdin.write(RELOAD)
            notify("The access rules have changed, so the broker reads them again")
    raise RunError("Mosquitto has stopped, and says why above. Another port is set with: fednode broker init --port")


def _hangs(host: str, port: int) -> bool:
    """A live broker hangs up on a caller who has nothing to say."""
    try:
        with socket.create_connection((host, port), PULSE_SECONDS) as call:
            call.shutdown(socket.SHUT_WR)
            call.recv(1)
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False


def _settled(folder: Path) -> dict[str, int]:
    """Waits while a command or a copy is still writing."""
    before, stamps = None, _stamps(folder)
    while stamps != before:
        time.sleep(POLL_SECONDS / 2)
        before, stamps = stamps, _stamps(folder)
    return stamps


def _stamps(folder: Path) -> dict[str, int]:
    stamps = {}
    for file in (folder / CONF, folder / ACL, *folder.glob("*.pem"), *folder.glob("conf.d/*.conf")):
        with suppress(FileNotFoundError):
            stamps[str(file.relative_to(folder))] = file.stat().st_mtime_ns
    return stamps
