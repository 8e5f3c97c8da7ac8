"""Measures memory, scale and behaviour on poor links, with real processes and brokers."""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from tests.support.lab import Lab, Process, hold

MB = 1e6
TINY = {"data": {"source": "synthetic", "samples_per_node": 100}, "model": {"kind": "mlp", "hidden": [32]}}
LIGHT = {"stateful": False}


def peak(pid: int) -> float:
    """The most that a process has held in memory so far (Linux only)."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def peak_until_exit(process: Process) -> float:
    most = 0.0
    while process.running:
        try:
            most = peak(process.popen.pid)
        except (OSError, IndexError):
            break
        time.sleep(0.05)
    process.wait(seconds=600)
    return most


def median_round(process: Process, column: str = "seconds") -> float:
    return statistics.median(process.column(column, float)[1:])


def soak(lab: Lab) -> Iterator[str]:
    """Growth in memory from round 50 to round 500, with 20% dropout."""
    for mode in ("horizontal", "decentralized"):
        broker, config = lab.broker(), lab.config(mode=mode, nodes=4, rounds=501, faults={"dropout": 0.2})
        run = lab.start("run", config, "--broker", broker.url, out=mode, toy={"size": 50_000})
        sizes = []
        for round_ in (50, 495):
            run.until(lambda run=run, round_=round_: f"round {round_:>3}/" in run.output, 600)
            processes = [psutil.Process(run.popen.pid), *run.family(), psutil.Process(broker.process.pid)]
            sizes.append([process.memory_info().rss for process in processes])
        growth = [f"{after / before - 1:+.1%}" for before, after in zip(*sizes, strict=True)]
        run.wait()
        yield f"{mode}: processes {', '.join(growth[:-1])}; broker {growth[-1]}; {len(broker.chunks())} chunks left"


def crowd(lab: Lab) -> Iterator[str]:
    """1,000 nodes on real connections to a broker with default limits, with the coordinator starting last."""
    broker, config = lab.broker(), lab.config(**TINY, nodes=1000, rounds=4)
    for ids in ("0-499", "500-999"):
        lab.join(config, broker.url, ids).says("Waiting for the coordinator")
    leader = lab.coordinator(config, broker.url).wait(seconds=300)
    yield f"{median_round(leader):.2f} s a round; updates in each: {leader.column('aggregated')}"


def large_model(lab: Lab) -> Iterator[str]:
    """A 500 MB model through a broker that takes packets of 128 KB."""
    broker = lab.broker("allow_anonymous true\nset_tcp_nodelay true\nmax_packet_size 128000")
    config = lab.config(nodes=1, rounds=1, codec="none")
    run = lab.start("run", config, "--broker", broker.url, out="out", toy=LIGHT | {"size": 125_000_000}).wait(
        seconds=600
    )
    yield f"{run.summary['bytes_up'] / MB:.0f} MB up, in a round of {run.summary['seconds']:.0f} s"


def many_large(lab: Lab) -> Iterator[str]:
    """Peak memory with 50 nodes and a 45 MB model, in model sizes beyond that of a process with a tiny one."""
    peaks = []
    for size in (5, 11_250_000):
        broker, config, toy = lab.broker(), lab.config(nodes=50, rounds=2), LIGHT | {"size": size}
        for ids in ("0-24", "25-49"):
            lab.start("join", config, "--broker", broker.url, "--node", ids, out=f"{ids}-{size}", toy=toy)
        leader = lab.start("coordinator", config, "--broker", broker.url, out=f"leader-{size}", toy=toy)
        peaks.append((peak_until_exit(leader), peak(broker.process.pid)))
        assert leader.column("aggregated") == [50] * 2
    yield "coordinator {:.1f}, broker {:.1f}".format(
        *((large - small) / 45e6 for small, large in zip(*peaks, strict=True))
    )


def flaky_link(lab: Lab) -> Iterator[str]:
    """A 2 MB model down and up again, over 1 Mbit/s that is cut every 4 s."""
    broker, toy = lab.broker(), LIGHT | {"size": 500_000}
    config, proxy = lab.config(nodes=1, rounds=1, codec="none"), lab.proxy(broker, mbit=1)
    leader, node = lab.coordinator(config, broker.url, toy=toy), lab.join(config, proxy.url, 0, toy=toy)
    over = threading.Event()

    def keep_cutting() -> None:
        while not over.wait(4):
            proxy.cut()

    threading.Thread(target=keep_cutting).start()
    try:
        node.until(lambda: leader.events("round"), 300)
    finally:
        over.set()
    yield f"{sum(proxy.bytes.values()) / 4e6 - 1:.1%} extra bytes, over {proxy.connections} connections"


def accounting(lab: Lab) -> Iterator[str]:
    """Reported bytes against a counting proxy's, and virtual time against a real run through a throttling one."""
    broker, toy = lab.broker(), LIGHT | {"size": 250_000}
    config, proxies = lab.config(nodes=3, rounds=4), [lab.proxy(broker, mbit=8) for _ in range(3)]
    leader = lab.coordinator(config, broker.url, toy=toy)
    for node, proxy in enumerate(proxies):
        lab.join(config, proxy.url, node, toy=toy)
    leader.until(lambda: leader.events("round", round=4), 120)
    counted = {way: sum(proxy.bytes[way] for proxy in proxies) for way in ("up", "down")}
    real = leader.wait().summary
    yield "bytes: " + ", ".join(f"{way} {real[f'bytes_{way}'] / count - 1:+.1%}" for way, count in counted.items())
    virtual = lab.run("simulate", config, "--set", "faults.bandwidth=8", out="simulated", toy=toy).summary[
        "virtual_seconds"
    ]
    yield f"time: {virtual:.2f} s virtual, {real['seconds']:.2f} s real ({virtual / real['seconds'] - 1:+.1%})"


def death(lab: Lab) -> Iterator[str]:
    """How long a round waits for a killed node, with a grace of 2 s."""
    leader, nodes = lab.federation(
        lab.config(nodes=2, rounds=2, round={"grace": 2}), lab.broker().url, 2, toy=hold(1, 2)
    )
    lab.held(1, 2)
    nodes[1].kill()
    killed_at = time.time()
    yield f"{leader.wait().events('round', round=2)[0]['time'] - killed_at:.2f} s"


def vertical_step(lab: Lab) -> Iterator[str]:
    """A step of the bundled vertical example, with four nodes over Mosquitto."""
    steps = -(-1438 // 32)
    yield f"{1000 * median_round(lab.run('run', 'columns', out='out')) / steps:.1f} ms"


def population(lab: Lab) -> Iterator[str]:
    """The simulator with many nodes."""
    bare = peak_until_exit(lab.start("simulate", lab.config(**TINY, rounds=200), out="bare"))
    few_rows = TINY | {"data": {"source": "synthetic", "samples_per_node": 20}}
    for name, keys in {
        "10,000 nodes, all taking part": TINY | {"nodes": 10_000},
        "100,000 nodes of 20 rows, 1% taking part": few_rows | {"nodes": 100_000, "round": {"fraction": 0.01}},
        "a ring of 1,000": TINY | {"nodes": 1000, "mode": "decentralized"},
    }.items():
        run = lab.start("simulate", lab.config(**keys, rounds=5), out=str(keys["nodes"]))
        memory = peak_until_exit(run) - bare
        yield f"{name}: {median_round(run):.3f} s a round, {memory / MB:.0f} MB beyond the imports"


STUDIES = {
    study.__name__: study
    for study in (soak, crowd, large_model, many_large, flaky_link, accounting, death, vertical_step, population)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}; all by default")
    for name in parser.parse_args().studies or STUDIES:
        print(f"{name}: {STUDIES[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
            for line in STUDIES[name](lab):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
