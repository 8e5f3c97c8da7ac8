"""Runs a broker, and ends it when standard input closes, which happens however the parent dies.

It is run as a script, with the broker's folder and command as its arguments, and imports nothing of fednode's.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import threading


def guard(folder: str, command: list[str]) -> None:
    try:
        broker = subprocess.Popen(command, stdin=subprocess.DEVNULL)

        def watch() -> None:
            os.read(0, 1)
            broker.kill()

        threading.Thread(target=watch, daemon=True).start()
        broker.wait()
    finally:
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
