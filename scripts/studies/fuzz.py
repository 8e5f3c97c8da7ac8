"""Fuzzes the parsers with libFuzzer. An input may cause a FednodeError, and nothing else."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["fednode"]):
    import numpy as np

    from fednode.errors import FednodeError
    from fednode.roles.host import Checkpoint
    from fednode.runs.checkpoints import load_checkpoints, save_checkpoints
    from fednode.schemas.config import Codec, Config
    from fednode.schemas.messages import MAX_DOCUMENT_BYTES, PlanDocument
    from fednode.schemas.sharing import adopt_plan, nest, shared_settings
    from fednode.wire.codecs.coder import MOST_STEPS, Coder
    from fednode.wire.layout import Part
    from fednode.wire.letters import Blob, dump, load
    from fednode.wire.topics import Topics, parse
    from tests.support.fuzzing import fuzzed_run, with_odd_value

MEMORY_MB, SECONDS_AN_INPUT = 1024, 10
Target = tuple[Callable[[bytes], object], list[bytes]]
"""What takes an input, and the inputs to start from."""


def topics(_folder: Path) -> Target:
    def take(data: bytes) -> None:
        if address := parse(topic := data.decode(errors="replace")):
            names = Topics(topic.split("/")[1])
            assert topic == (names.message(address) if address.to else names.board(address.sender, address.kind))

    return take, [b"fednode/demo/0/status", b"fednode/demo/0/coordinator/ab12/3/update"]


def messages(_folder: Path) -> Target:
    """Whole federations, in which some of the real messages come with a mutant."""
    exchanges = [("horizontal", name) for name in ("fedavg", "scaffold", "fedbuff")]
    exchanges += [("decentralized", name) for name in ("average", "gossip", "async-gossip", "allreduce")]

    def take(data: bytes) -> None:
        random = Random(data)
        mode, algorithm = random.choice(exchanges)
        codec = random.choice(["none", "lossless", "quantized", "topk"])
        world = fuzzed_run({"mode": mode, "algorithm": algorithm, "codec": codec}, random.getrandbits(32))
        assert all(np.isfinite(outcome.model["w"]).all() for outcome in world.outcomes.values() if outcome.model)

    return take, [b"seed"]


def plans(_folder: Path) -> Target:
    faults = {"groups": [{"nodes": "0-2", "dropout": 0.1}], "schedule": [{"node": 1, "rounds": "1-2"}]}
    configs = [Config.model_validate(keys) for keys in ({"faults": faults}, {"mode": "decentralized"})]
    seeds = [dump(PlanDocument(v=1, settings=nest(shared_settings(config)))) for config in configs]

    def take(data: bytes) -> None:
        random = Random(data)  # Few changes of bytes leave JSON whole, so values are changed too.
        for payload in (data, json.dumps(with_odd_value(json.loads(random.choice(seeds)), random)).encode()):
            with suppress(FednodeError):
                adopt_plan(load(PlanDocument, payload, MAX_DOCUMENT_BYTES).settings, Config())

    return take, seeds


def blobs(_folder: Path) -> Target:
    parts = [Part(np.dtype("float32"), True, 300), Part(np.dtype("int64"), False, 5), Part(np.dtype(bool), False, 3)]
    random = np.random.default_rng(0)
    base, weights = (tuple(random.normal(size=part.size).astype(part.dtype) for part in parts) for _ in range(2))
    coders = [Coder(Codec(kind=kind), parts) for kind in Codec.kinds]

    def take(data: bytes) -> None:
        decoded = coders[-1].decode(Blob.of(data), base, steps=MOST_STEPS)
        assert list(map(len, decoded)) == [part.size for part in parts]

    return take, [bytes(coder.encode(weights, against).data) for coder in coders for against in (base, None)]


def checkpoints(folder: Path) -> Target:
    file = folder / "a.safetensors"
    save_checkpoints(file, {"a": Checkpoint(1, {"weights": [np.ones(3)], "run": "abc"})})

    def take(data: bytes) -> None:
        file.write_bytes(data)
        assert load_checkpoints(folder)["a"].tree["weights"][0].tolist() == [1, 1, 1]

    return take, [file.read_bytes()]


TARGETS = {target.__name__: target for target in (topics, messages, plans, blobs, checkpoints)}


def fuzz(name: str, seconds: int, folder: Path) -> None:
    take, seeds = TARGETS[name](folder)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)

    def attempt(data: bytes) -> None:
        with suppress(FednodeError):
            take(data)

    # libFuzzer looks at memory only once a second, and misses what is reserved but not yet touched.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MEMORY_MB * 2**20,) * 2)
    caps = [f"-rss_limit_mb={MEMORY_MB}", f"-timeout={SECONDS_AN_INPUT}", f"-max_total_time={seconds}"]
    atheris.Setup([name, *caps, "-verbosity=0", "-print_final_stats=1", str(corpus)], attempt)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.folder:
        fuzz(arguments.targets[0], arguments.seconds, arguments.folder)
    for name in arguments.targets or TARGETS:  # libFuzzer ends the process that it runs in.
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            options = [name, f"--seconds={arguments.seconds}", f"--folder={folder}"]
            if status := subprocess.call([sys.executable, "-m", __spec__.name, *options]):
                sys.exit(status)


if __name__ == "__main__":
    main()
