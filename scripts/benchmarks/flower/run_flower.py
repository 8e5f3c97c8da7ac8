"""Run one workload on Flower and print one JSON line of measurements (Linux only).

Use the Python that has flwr[simulation], torch, torchvision, scikit-learn and psutil.
The script moves itself into a loopback-only network namespace first. Datasets are
converted to .npy before the clock starts. The clock covers starting the SuperLink
(and SuperNodes) up to the return of `flwr run --stream`; teardown is not counted.
"""

from __future__ import annotations

import argparse
import ctypes
import gzip
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil

APP = Path(__file__).resolve().parent / "app"
HOST, PORT = "127.0.0.1", 8000
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Workload:
    model: str
    dataset: str | None
    clients: int
    per_round: int
    samples: int
    batch: int
    rounds: int


WORKLOADS = {
    "mlp100": Workload("2nn", "fashion", 100, 10, 600, 10, 20),
    "tiny1000": Workload("tiny", "synthetic", 1000, 100, 100, 32, 10),
    "cnn10": Workload("lenet", "fashion", 10, 10, 6000, 32, 3),
    "wire": Workload("resnet18", None, 4, 4, 1, 1, 5),
    "mlp4": Workload("2nn", "fashion", 4, 4, 600, 10, 5),
}


def enter_namespace() -> None:
    """Re-execute this script where loopback is the only network, unless it already is."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        flags = "-n" if os.geteuid() == 0 else "-rn"
        script = 'ip link set lo up && exec "$@"'
        os.execvp("unshare", ["unshare", flags, "sh", "-c", script, "sh", sys.executable, *sys.argv])


def prepare_data(dataset: str | None, source: Path | None, folder: Path) -> str:
    """Write shuffled {train,test}_{x,y}.npy, so that consecutive rows are IID shards."""
    if dataset is None:
        return ""
    if dataset == "synthetic":
        from sklearn.datasets import make_classification

        x, y = make_classification(102_000, 16, n_informative=12, n_classes=3, random_state=42)
        x = x.astype(np.float32)
        parts = {"train_x": x[2000:], "train_y": y[2000:], "test_x": x[:2000], "test_y": y[:2000]}
    else:
        if source is None:
            sys.exit("Give --data-dir or FASHION_MNIST_DIR (the folder with the idx .gz files).")

        def read(name: str, offset: int) -> np.ndarray:
            return np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=offset)

        order = np.random.default_rng(0).permutation(60_000)
        parts = {
            "train_x": read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[order],
            "train_y": read("train-labels-idx1-ubyte.gz", 8)[order],
            "test_x": read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28),
            "test_y": read("t10k-labels-idx1-ubyte.gz", 8),
        }
    for name, array in parts.items():
        np.save(folder / f"{name}.npy", array)
    return str(folder)


def memory_mb(processes: list[psutil.Process], field: str) -> float:
    """Sum Pss or Rss over processes, in MB (10^6 bytes)."""
    kib = 0
    for process in processes:
        with suppress(OSError, IndexError):
            kib += int(Path(f"/proc/{process.pid}/smaps_rollup").read_text().split(f"\n{field}:")[1].split()[0])
    return kib * 1024 / 1e6


def cpu_seconds() -> tuple[float, float]:
    """CPU used so far by this sampler and by the whole machine."""
    own, machine = os.times(), psutil.cpu_times()
    busy = machine.user + machine.nice + machine.system
    return own.user + own.system, busy


def tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


class Federation:
    """Flower's processes under a private HOME, with everything that phones home off."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.events_file = home / "events.jsonl"
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans stay our descendants
        # Without this file Ray asks cloud metadata addresses even with usage stats off.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        (home / ".flwr").mkdir()
        (home / ".flwr/config.toml").write_text(
            f'[superlink]\ndefault = "bench"\n[superlink.bench]\naddress = "{HOST}:{PORT}"\ninsecure = true\n'
        )
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": os.environ.get("FLWR_SUPEREXEC_TASK_POLL_INTERVAL", "0.25"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # node IP 127.0.0.1, on Linux too
            "RAY_TMPDIR": str(home),
        }

    def spawn(self, log: str, *command: str) -> subprocess.Popen[bytes]:
        with (self.home / f"{log}.log").open("ab") as file:
            return subprocess.Popen(
                command, env=self.env, cwd=self.home, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )

    def start_link(self, *extra: str) -> subprocess.Popen[bytes]:
        link = self.spawn("link", "flower-superlink", "--insecure", "--host", HOST, "--port", str(PORT), *extra)
        while link.poll() is None:
            with suppress(OSError), socket.create_connection((HOST, PORT)):
                return link
            time.sleep(0.05)
        sys.exit((self.home / "link.log").read_text())

    def start_node(self, index: int) -> subprocess.Popen[bytes]:
        return self.spawn(
            f"node{index}", "flower-supernode", "--insecure", "--superlink", f"{HOST}:{PORT}",
            "--host", HOST, "--port", str(9094 + index), "--node-config", f"partition-id={index}",
        )  # fmt: skip

    def submit(self, app: Path, work: Workload, data: str, rounds: int, *extra: str) -> subprocess.Popen[bytes]:
        config = {
            "model": work.model, "data": data, "events": str(self.events_file), "clients": work.clients,
            "per-round": work.per_round, "samples": work.samples, "batch": work.batch, "rounds": rounds,
        }  # fmt: skip
        overrides = " ".join(f"{key}={json.dumps(value)}" for key, value in config.items())
        return self.spawn("run", "flwr", "run", str(app), "bench", "--stream", "--run-config", overrides, *extra)

    def events(self) -> list[dict[str, Any]]:
        lines = self.events_file.read_text().splitlines() if self.events_file.exists() else []
        return [json.loads(line) for line in lines]

    def close(self) -> None:
        """End this process's own descendants, each by its pid."""
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(descendants, timeout=1)


def measure(fed: Federation, work: Workload, runtime: str, data: str, rounds: int, limit: float) -> dict[str, Any]:
    start = time.time()
    if runtime == "sim":
        nodes = []
        fed.start_link("--simulation")
        extra = ["--federation-config", f"num-supernodes={work.clients} client-resources-num-cpus=1"]
    else:
        fed.start_link()
        nodes, extra = [fed.start_node(index) for index in range(work.clients)], []
    link_up = time.time()
    run = fed.submit(APP, work, data, rounds, *extra)

    peak_pss = peak_client_rss = 0.0
    while run.poll() is None and time.time() - start < limit:
        peak_pss = max(peak_pss, memory_mb(psutil.Process().children(recursive=True), "Pss"))
        if nodes:
            peak_client_rss = max(peak_client_rss, memory_mb(tree(nodes[0].pid), "Rss"))
        with suppress(subprocess.TimeoutExpired):
            run.wait(0.5)
    wall = time.time() - start

    *marks, final = fed.events() or [{}]
    log = (fed.home / "run.log").read_text()
    if "sha256" not in final or log.count(f"Received {work.per_round} results and 0 failures") < rounds:
        sys.exit(f"The run failed, lost a client or timed out:\n{log[-2000:]}\n{fed.events()}")
    steady = list(pairwise(marks[1:]))
    result = {
        "wall_s": round(wall, 2),
        "superlink_start_s": round(link_up - start, 2),
        "first_round_s": round(marks[1]["time"] - start, 2),
        "steady_round_s": round(statistics.median(b["time"] - a["time"] for a, b in steady), 3) if steady else None,
        "round_s": [round(b["time"] - a["time"], 2) for a, b in pairwise(marks)],
        "accuracy": marks[-1]["accuracy"],
        "peak_pss_mb": round(peak_pss),
        "model_sha256": final["sha256"],
    }
    if nodes:
        moved = [b["loopback"] - a["loopback"] for a, b in steady]
        result["loopback_bytes_per_round"] = round(statistics.median(moved)) if moved else None
        result["client_peak_rss_mb"] = round(peak_client_rss)
        result["client_idle_rss_mb"] = round(memory_mb(tree(nodes[0].pid), "Rss"))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, required=True)
    parser.add_argument("--runtime", choices=["sim", "deploy"], required=True)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("FASHION_MNIST_DIR"))
    parser.add_argument("--log", type=Path, help="keep the output of `flwr run` here")
    parser.add_argument("--limit", type=float, default=180, help="give up after this many seconds")
    args = parser.parse_args()
    enter_namespace()

    work = WORKLOADS[args.workload]
    rounds = args.rounds or work.rounds
    with tempfile.TemporaryDirectory(prefix="fl") as folder:
        data = prepare_data(work.dataset, args.data_dir, Path(folder))
        fed = Federation(Path(folder))
        before = cpu_seconds()
        try:
            result = measure(fed, work, args.runtime, data, rounds, args.limit)
        finally:
            fed.close()
            if args.log and (fed.home / "run.log").exists():
                args.log.write_text((fed.home / "run.log").read_text())
    sampler, machine = (b - a for a, b in zip(before, cpu_seconds(), strict=True))
    result |= {"sampler_cpu_s": round(sampler, 1), "machine_cpu_s": round(machine, 1)}
    print(json.dumps({"workload": args.workload, "runtime": args.runtime, "rounds": rounds, **result}))


if __name__ == "__main__":
    main()
