"""A TCP proxy on loopback that counts, throttles, cuts and silences connections."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port, mbit=None):
        self._target, self._rate = port, mbit and mbit * 1e6 / 8
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        self.bytes = {"up": 0, "down": 0}
        self.connections = 0
        self.silent = False
        self.refusing = False
        self._sockets, self._lock = [], threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        with self._lock:
            sockets, self._sockets = self._sockets, []
        for one in sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._join(self._server.accept()[0])

    def _join(self, near):
        far = socket.socket()
        if self.refusing or far.connect_ex(("127.0.0.1", self._target)):
            near.close()
            far.close()
            return
        self.connections += 1
        with self._lock:
            self._sockets += (near, far)
        for source, sink, direction in ((near, far, "up"), (far, near, "down")):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=(source, sink, direction), daemon=True).start()

    def _pump(self, source, sink, direction):
        free_at = 0
        with suppress(OSError):
            while data := source.recv(4096 if self._rate else 262_144):
                if self._rate:
                    free_at = max(free_at, time.monotonic() - 0.002) + len(data) / self._rate
                    time.sleep(max(0, free_at - time.monotonic()))
                if not self.silent:
                    sink.sendall(data)
                    with self._lock:
                        self.bytes[direction] += len(data)
        if not self.silent:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
        source.close()
