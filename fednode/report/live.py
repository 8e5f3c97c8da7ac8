"""Serves a run's dashboard from a process of its own, so that drawing never holds the run up."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from select import select

from fednode.errors import RunError, UsageError

FAREWELL_SECONDS = 15
"""The longest that a run's end waits for open pages to get their last state."""


def listen(port: int) -> tuple[socket.socket, str]:
    """A socket on loopback, and its URL. Port 0 is any that is free."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise UsageError(f"cannot serve the dashboard on port {port}: {reason}; choose another --port") from None
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}/"


@contextmanager
def watching(path: Path) -> Iterator[str]:
    """Gives the page's URL. The folder need not exist yet."""
    # Its own session keeps Ctrl-C from it, so that the page learns that the run was interrupted.
    command = [sys.executable, "-P", "-m", __name__, str(path.absolute())]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # NumPy's idle threads would spin as it loads.
    server = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True, env=environment
    )
    try:
        assert server.stdout
        if not (url := server.stdout.readline().strip()):
            raise RunError("the dashboard could not start; run without --dashboard")
        yield url
    finally:
        try:
            with suppress(subprocess.TimeoutExpired):
                server.communicate("\n", FAREWELL_SECONDS)
        finally:
            server.kill()
            server.wait()


def _serve_until_input_ends(path: Path) -> None:
    """Standard input ends however the parent dies."""
    listener, url = listen(0)
    print(url, flush=True)
    parent = threading.Thread(target=os.read, args=[0, 1], daemon=True)
    parent.start()
    while not select([listener], [], [], 0.05)[0]:  # Until a page is opened, not even the imports are paid for.
        if not parent.is_alive():
            return
    from fednode.report.folders import FolderFeed
    from fednode.report.server import Dashboard

    Dashboard(FolderFeed(path)).show(listener, until=parent.join)


if __name__ == "__main__":
    _serve_until_input_ends(Path(sys.argv[1]))
