"""Real `fednode` processes and brokers in a scratch folder, all ended on leaving."""

import csv
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from safetensors.numpy import load_file

from tests.support import toy
from tests.support.mosquitto import Mosquitto
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

TOY = f"{toy.__file__}:make"
FASHION_MNIST = os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist")


class Results:
    def __init__(self, path):
        self.path = Path(path)

    def events(self, kind=None, **fields):
        file = self.path / "events.jsonl"
        events = [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
        return [event for event in events if kind in (None, event["event"]) and fields.items() <= event.items()]

    @property
    def rows(self):
        with (self.path / "metrics.csv").open() as file:
            return list(csv.DictReader(file))

    def column(self, name, kind=int):
        return [kind(row[name]) for row in self.rows]

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def sha(self):
        assert self.summary["status"] == "finished"
        return self.summary["model_sha256"]

    def model(self, name="model"):
        return load_file(self.path / f"{name}.safetensors")


class Process(Results):
    def __init__(self, lab, arguments, out, environment, prefix=()):
        super().__init__(lab.folder / str(out))
        self._lab, self._launch = lab, (arguments, out, environment)
        self._log = lab.folder / f"process-{len(lab.processes)}.log"
        command = [*prefix, sys.executable, "-m", "fednode", *map(str, arguments), *(("--out", out) if out else ())]
        with self._log.open("wb") as log:
            self.popen = subprocess.Popen(
                command, cwd=lab.folder, env=os.environ | environment, stdout=log, stderr=log, start_new_session=True
            )
        lab.processes.append(self)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    def wait(self, status=0, seconds=120):
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(seconds)
        assert self.popen.returncode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self

    def until(self, condition, seconds=60):
        def met():
            was_running = self.running
            value = condition()
            assert value or was_running, self.output
            return value

        return wait_until(met, seconds)

    def says(self, text):
        return self.until(lambda: text in self.output)

    def family(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def resumed(self, *more):
        arguments, out, environment = self._launch
        return Process(self._lab, [*arguments, "--resume", *more], out, environment)


class Lab:
    def __init__(self, folder):
        self.folder, self.processes, self._services = Path(folder), [], []
        self.gate = self.folder / "gate"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        for service in self._services:
            service.close()

    def broker(self, *settings):
        self._services.append(Mosquitto(self.folder, *settings))
        return self._services[-1]

    def proxy(self, broker, mbit=None):
        self._services.append(Proxy(broker.port, mbit))
        return self._services[-1]

    def config(self, file="config.yaml", **keys):
        """With the toy learner, unless the keys name data or another learner."""
        (self.folder / file).write_text(yaml.safe_dump(keys if "data" in keys else {"learner": TOY, **keys}))
        return file

    def start(self, *arguments, out=None, toy=None, env=None, prefix=()):
        options = {"gate": str(self.gate), **(toy or {})}
        return Process(self, arguments, out, {"TOY": json.dumps(options), **(env or {})}, prefix)

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).wait(status)

    def join(self, config, url, node, **options):
        return self.start(
            "join", *filter(None, [config]), "--broker", url, "--node", node, out=f"node-{node}", **options
        )

    def coordinator(self, config, url, **options):
        return self.start("coordinator", config, "--broker", url, out="coordinator", **options)

    def federation(self, config, url, count, mode="horizontal", **options):
        """The coordinator, if the mode has one, and the nodes."""
        leader = self.coordinator(config, url, **options) if mode == "horizontal" else None
        return leader, [self.join(config, url, node, **options) for node in range(count)]

    def held(self, node, round_):
        """Waits until a node that was told to hold is training, and returns its process id."""
        marker = Path(f"{self.gate}.{node}.{round_}")
        return int(wait_until(lambda: marker.exists() and marker.read_text()))

    def open_gate(self):
        self.gate.touch()


def hold(node, round_, **more):
    return {"misbehave": "hold", "nodes": [str(node)], "rounds": [round_], **more}


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
