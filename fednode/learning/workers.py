"""Forked processes that each run one function on the tasks that they are sent."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from fednode.errors import RunError
from fednode.processes import fork

_LARGE_BYTES = 32 * 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Channel:
    """One end of a pipe whose large arrays go through a file in memory. The two ends take turns."""

    def __init__(self, pipe: Connection, memory: int) -> None:
        self.pipe, self.memory = pipe, memory

    def send(self, message: Any) -> None:
        sizes: list[int] = []
        with open(self.memory, "wb", closefd=False) as file:
            file.seek(0)

            def in_band(buffer: pickle.PickleBuffer) -> bool:
                if buffer.raw().nbytes < _LARGE_BYTES:
                    return True
                sizes.append(file.write(buffer.raw()))
                return False

            body = pickle.dumps(message, protocol=5, buffer_callback=in_band)
        self.pipe.send((body, sizes))

    def receive(self) -> Any:
        body, sizes = self.pipe.recv()
        buffers = [np.empty(size, np.uint8) for size in sizes]
        with open(self.memory, "rb", closefd=False) as file:
            file.seek(0)
            for buffer in buffers:
                file.readinto(buffer.data)
        return pickle.loads(body, buffers=[buffer.data for buffer in buffers])


class Workers:
    """They start when first needed, and end with `close`, with an interrupted call, or with this process."""

    def __init__(self, function: Callable[..., Any], count: int) -> None:
        self._function, self.count = function, count
        self._running: dict[_Channel, BaseProcess] = {}
        weakref.finalize(self, _end, self._running, os.getpid())

    def map(self, tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The function's result for each task's arguments. A task goes to whichever worker is free."""
        results: list[Any] = [None] * len(tasks)
        waiting, busy = list(enumerate(tasks))[::-1], dict[_Channel, int]()
        try:
            while len(self._running) < min(self.count, len(tasks)):
                self._start()
            while waiting or busy:
                for channel in self._running:
                    if waiting and channel not in busy:
                        busy[channel], task = waiting.pop()
                        channel.send(task)
                ready = wait([channel.pipe for channel in busy], timeout=1)
                for channel in list(busy):
                    if channel.pipe in ready:
                        results[busy[channel]] = channel.receive()
                        del busy[channel]
                    elif not ready and not self._running[channel].is_alive():  # A child of its own holds the pipe.
                        raise EOFError
        except (EOFError, ConnectionError):
            process = self._running[channel]
            process.join(1)
            raise RunError(
                f"a training process ended with status {process.exitcode}: it ran out of memory, "
                "was killed, or the model's code crashed"
            ) from None
        finally:
            if waiting or busy:
                self.close()
        return results

    def close(self) -> None:
        _end(self._running, os.getpid())

    def _start(self) -> None:
        memory = os.memfd_create("fednode")
        ours, theirs = multiprocessing.Pipe()
        # The worker keeps Ctrl-C blocked for life, so only this process reacts to it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process = fork(_live, self._function, _Channel(theirs, memory), os.getpid(), daemon=True)
            self._running[_Channel(ours, memory)] = process
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end(running: dict[_Channel, BaseProcess], owner: int) -> None:
    while running and os.getpid() == owner:
        channel, process = running.popitem()
        process.kill()
        process.join()
        channel.pipe.close()
        os.close(channel.memory)


def _live(function: Callable[..., Any], channel: _Channel, parent: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Else glibc hands each step's large buffers back to the system, and faults them in again.
        mallopt(_M_TRIM_THRESHOLD, 2**28)
        mallopt(_M_MMAP_THRESHOLD, 2**25)
    # The forking thread's OpenMP pool did not survive the fork, and using it would hang. A new thread gets a new one.
    thread = threading.Thread(target=_serve, args=(function, channel), daemon=True)
    thread.start()
    while thread.is_alive() and os.getppid() == parent:
        thread.join(0.2)
    os._exit(1)


def _serve(function: Callable[..., Any], channel: _Channel) -> None:
    try:
        while True:
            result = function(*channel.receive())
            sys.stdout.flush()
            channel.send(result)
    except (EOFError, ConnectionError):
        return  # The parent has gone.
