"""Runs one broker from its folder, and keeps it in step with the files there."""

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
            _follow(folder, seen, guard, notify)
        notify("The broker's files have changed, so it restarts")


def _follow(
    folder: Path, seen: dict[str, int], guard: "subprocess.Popen[bytes]", notify: Callable[[str], None]
) -> None:
    while guard.poll() is None:
        time.sleep(POLL_SECONDS)
        if _stamps(folder) != seen:
            before, seen = seen, _settled(folder)
            if before | {ACL: 0} != seen | {ACL: 0}:
                return
            assert guard.stdin
            with suppress(OSError):
                guard.stdin.write(RELOAD)
            notify("The access rules have changed, so the broker reads them again")
    raise RunError("Mosquitto has stopped, and says why above. If its port is taken, choose another with --port")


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
