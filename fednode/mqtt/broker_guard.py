"""Runs a broker, and ends it when standard input closes, which happens however the parent dies.

It is run as a script, and imports nothing of fednode's. Its arguments are a folder to remove afterwards, which may be
empty, and the broker's command.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading

RELOAD = b"r"
"""On standard input, this makes the broker read its rules again."""


def guard(folder: str, command: list[str]) -> None:
    try:
        broker = subprocess.Popen(command, stdin=subprocess.DEVNULL)

        def watch() -> None:
            while os.read(0, 1) == RELOAD:
                broker.send_signal(signal.SIGHUP)
            broker.kill()

        threading.Thread(target=watch, daemon=True).start()
        broker.wait()
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def allow_many_connections() -> None:
    """Raises the limit on open files, which is often 1,024, as far as an ordinary user may."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65_536, hard % 2**63)), hard))


if __name__ == "__main__":
    allow_many_connections()
    guard(sys.argv[1], sys.argv[2:])
