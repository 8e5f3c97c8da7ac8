import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from fednode.errors import RunError
from fednode.learning import torch_engine
from fednode.learning.sequential import Sequential
from fednode.learning.workers import Workers
from tests.learning.federation import bits, engine_for, job_for, normed, random_data

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

BUSY_WORKERS = """
import os, sys, threading
from fednode.learning.workers import Workers

def work():
    os.write(1, b"%d\\n" % os.getpid())
    threading.Event().wait()

try:
    Workers(work, 2).map([(), ()])
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_arrays_of_any_size_go_there_and_back_in_order():
    arrays = [np.arange(size) for size in (100_000, 3, 0, 20_000, 300_000)]
    workers = Workers(lambda array: (os.getpid(), array * 2), 2)
    pids, doubled = zip(*workers.map([(array,) for array in arrays]), strict=True)
    workers.close()
    assert all(np.array_equal(result, array * 2) for result, array in zip(doubled, arrays, strict=True))
    assert len(set(pids) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, pids))


def test_a_dead_worker_is_an_error_and_the_next_call_works():
    workers = Workers(lambda status: os._exit(status) if status else "fine", 2)
    with pytest.raises(RunError, match="ended with status 7"):
        workers.map([(0,), (7,)])
    assert workers.map([(0,), (0,)]) == ["fine"] * 2
    workers.close()


@pytest.mark.parametrize("interrupt", [True, False], ids=["ctrl-c", "kill-9"])
def test_busy_workers_end_quietly_with_their_parent(interrupt):
    command = [sys.executable, "-c", "import signal; signal.signal(2, signal.default_int_handler)" + BUSY_WORKERS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        if interrupt:
            for pid in (*pids, parent.pid):
                os.kill(pid, signal.SIGINT)
        else:
            parent.kill()
        # The pipes close only when the workers, which hold them too, have ended.
        assert parent.communicate(timeout=20) == (b"", b"")
    assert parent.returncode == (130 if interrupt else -9)


@pytest.mark.parametrize("survives_fork", [True, False])
def test_an_engine_starts_workers_only_for_large_calls_and_keeps_each_nodes_state(monkeypatch, survives_fork):
    monkeypatch.setattr(torch_engine, "core_count", lambda: 6)
    if not survives_fork:
        monkeypatch.setattr(Sequential, "survives_fork", lambda self: False)
    others, data = set(psutil.Process().children()), random_data(sizes=[100, 80, 60, 8])
    engine = engine_for(data, normed, simulated=True, threads=2, model={"local": "norm-layers"})
    jobs = [job_for(engine, node, state={"node": node}) for node in data.rows]
    alone = [engine.train([job])[0] for job in jobs]
    assert set(psutil.Process().children()) <= others
    for job, one, shared_out in zip(jobs, alone, engine.train(jobs), strict=True):
        assert (bits(shared_out.weights), shared_out.state["node"]) == (bits(one.weights), job.node)
        np.testing.assert_equal(shared_out.state, one.state)
    assert len(set(psutil.Process().children()) - others) == (3 if survives_fork else 0)
    engine.close()
    assert set(psutil.Process().children()) <= others
