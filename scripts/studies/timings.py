"""Times each command and each Python entry point, on a usual input and on ten times as much (Linux only)."""

import argparse
import inspect
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from urllib.request import ProxyHandler, build_opener

import fednode
from scripts.studies import timed_inputs as inputs
from tests.support.lab import Lab

NODES, ROWS_A_NODE, ROUNDS = 20, 500, 10
NEEDED = ("simulate", "broker init", "simulate(DataFrame)")
Timed = Iterator[tuple[str, Callable[[], object]]]


def commands(lab: Lab, nodes: int) -> Timed:
    def fednode_(*arguments: object) -> Callable[[], object]:
        command = [sys.executable, "-m", "fednode", *map(str, arguments)]
        return partial(subprocess.run, command, cwd=lab.folder, check=True, capture_output=True)

    data, url = inputs.write_table(lab.folder, nodes * ROWS_A_NODE), lab.broker().url
    # A file of its own, so that the command pays for no import but the model's.
    (lab.folder / "net.py").write_text(f"from torch import nn\n{inspect.getsource(inputs.with_dropout)}")
    common = {"data": {"source": str(data)}, "nodes": nodes, "rounds": ROUNDS}
    config = lab.config(**common, model="net.py:with_dropout")
    vertical = lab.config("vertical.yaml", **common | {"nodes": 3, "rounds": 2}, mode="vertical")
    yield "init", fednode_("init", "project")
    yield "partition --out", fednode_("partition", config, "--out", "devices")
    yield "simulate", fednode_("simulate", config, "--out", "simulated")
    for name, setting in {
        "peers": "mode=decentralized",
        "links": "fleet={link: 4g}",
        "privacy": "privacy.epsilon=8",
    }.items():
        yield f"simulate, {name}", fednode_("simulate", config, "--set", setting)
    yield "simulate, vertical", fednode_("simulate", vertical)
    yield "run", fednode_("run", config)
    yield "run, peers", fednode_("run", config, "--set", "mode=decentralized")
    yield "run, vertical", fednode_("run", vertical)
    joining = fednode_("join", config, "--broker", url, "--node", f"0-{nodes - 1}")
    yield "coordinator and join", partial(together, fednode_("coordinator", config, "--broker", url), joining)
    yield "status", fednode_("status", "--broker", url)
    yield "doctor", fednode_("doctor", "--broker", url)
    yield "evaluate", fednode_("evaluate", "simulated", data)
    yield "predict", fednode_("predict", "simulated", data, "--out", "predictions.csv")
    yield "report", fednode_("report", "simulated")
    yield "dashboard, to its figures", partial(first_figures, lab, "simulated")
    yield "sweep of 4", fednode_("sweep", config, "--over", "train.lr=0.05,0.1", "--seeds", 2)
    yield "broker init", fednode_("broker", "init", config)
    yield "broker add-node", fednode_("broker", "add-node", f"0-{nodes - 1}")
    yield "broker revoke", fednode_("broker", "revoke", 0)


def entry_points(lab: Lab, nodes: int) -> Timed:
    rows, url, quiet = nodes * ROWS_A_NODE, lab.broker().url, {"progress": False}
    common = {"nodes": nodes, "rounds": ROUNDS, **quiet}
    frame, tensors = inputs.table(rows), inputs.series(rows)
    table = {"model": inputs.with_dropout, "data": frame, **common}
    fednode.simulate(**table | {"nodes": 2, "rounds": 1})  # Imports are timed with the commands.
    yield "simulate(DataFrame)", partial(fednode.simulate, **table, out="stored")
    yield "simulate(tensors)", partial(fednode.simulate, model=inputs.Convolving, data=tensors, **common)
    yield "simulate(Dataset)", partial(fednode.simulate, model=inputs.Convolving, data=inputs.Series(rows), **common)
    yield "simulate(learner)", partial(fednode.simulate, learner=inputs.Ridge, **common)
    yield "run(DataFrame)", partial(fednode.run, **table)
    yield "run(learner)", partial(fednode.run, learner=inputs.Ridge, **common)
    leading = partial(fednode.coordinate, broker=url, learner=inputs.Ridge, **common)
    joining = partial(fednode.join, broker=url, node=f"0-{nodes - 1}", learner=inputs.Ridge, **quiet)
    yield "coordinate and join", partial(together, leading, joining)
    load = partial(fednode.load, "stored", model=inputs.with_dropout)
    yield "load().model", lambda: load().model
    yield "Result.evaluate", partial(load().evaluate, frame)
    yield "Result.predict", partial(load().predict, frame)
    yield "Result.plot", lambda: load().plot().save("figure.png")


def together(*calls: Callable[[], object]) -> None:
    with ThreadPoolExecutor() as threads:
        for future in list(map(threads.submit, calls)):
            future.result()


def first_figures(lab: Lab, folder: str) -> None:
    server = lab.start("dashboard", folder)
    url = server.until(lambda: re.search(r"http://\S+", server.output))[0]
    with build_opener(ProxyHandler({})).open(f"{url}events") as stream:
        next(line for line in stream if b'"cards"' in line)
    server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only what has one of these in its name, and what that needs")
    words, seconds = parser.parse_args().words, dict[str, list[float]]()
    for cases in (commands, entry_points):
        for nodes in (NODES, 10 * NODES):
            with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab, chdir(folder):
                for name, call in cases(lab, nodes):
                    if not words or name in NEEDED or any(word in name for word in words):
                        began = time.perf_counter()
                        call()
                        seconds.setdefault(name, []).append(time.perf_counter() - began)
                        print(f"{name}, {nodes} nodes: {seconds[name][-1]:.2f} s", file=sys.stderr)
    print(f"| | {NODES} nodes, s | {10 * NODES} nodes, s |\n|---|---|---|")
    for name, (usual, large) in seconds.items():
        print(f"| {name} | {usual:.2f} | {large:.2f} |")


if __name__ == "__main__":
    main()
