"""Reruns the published results and the studies that the docs quote, and prints each as a table."""

import argparse
import statistics
from collections.abc import Iterator
from hashlib import sha256
from itertools import count
from pathlib import Path

import fednode
from tests.support.lab import FASHION_MNIST, Results

FOLDER = Path("runs/reproduce")
SEEDS = (0, 1, 2)
FASHION = {"source": "fashion-mnist", "path": FASHION_MNIST}
SKEWED = {"kind": "dirichlet", "alpha": 0.5}
Table = Iterator[tuple]


def simulate(**settings) -> fednode.Result:
    """Each run keeps its folder, so a study that was stopped goes on where it was."""
    out = FOLDER / sha256(repr(settings).encode()).hexdigest()[:12]
    return fednode.simulate(settings, out=out, resume=True, progress=False)


def over_seeds(**settings) -> list[fednode.Result]:
    return [simulate(seed=seed, **settings) for seed in SEEDS]


def accuracy(results: list[fednode.Result]) -> float:
    return 100 * statistics.mean(result.summary.accuracy for result in results)


def steady(results: list[fednode.Result], column: str) -> float:
    return statistics.mean(row[column] for result in results for row in result.history[1:])


def decentralized() -> Table:
    """Synthetic data, 4 nodes of 500 rows, MLP 32, 3 epochs a round, 30 rounds."""
    yield "Run", "Accuracy", "Spread over nodes", "Rounds to within 1 point of the end", "ms an exchange"
    common = {"nodes": 4, "rounds": 30, "model": {"kind": "mlp", "hidden": [32]}, "train": {"epochs": 3}}
    peers, ordered = {"mode": "decentralized"}, {"data": {"source": "synthetic", "partition": "sorted"}}
    for name, settings in {
        "IID, FedAvg": {"data": "synthetic"},
        "IID, ring": peers | {"data": "synthetic"},
        "sorted, ring": peers | ordered,
        "sorted, full": peers | ordered | {"topology": "full"},
        "sorted, ring, exact-diffusion": peers | ordered | {"algorithm": "exact-diffusion"},
        "sorted, ring, 30% dropout": peers | ordered | {"faults": {"dropout": 0.3}},
        "the same, exact-diffusion": peers | ordered | {"faults": {"dropout": 0.3}, "algorithm": "exact-diffusion"},
    }.items():
        results = over_seeds(**common, **settings)
        spread = 100 * statistics.mean(result.summary.accuracy_std or 0 for result in results)
        settled = statistics.mean(
            next(row["round"] for row in result.history if row["accuracy"] >= result.summary.accuracy - 0.01)
            for result in results
        )
        yield (
            name,
            f"{accuracy(results):.1f}",
            f"{spread:.1f}",
            f"{settled:.0f}",
            f"{1000 * steady(results, 'seconds'):.0f}",
        )


def niid_bench() -> Table:
    """Li et al. (2022) on Fashion-MNIST: the best accuracy in 50 rounds. Each run passes 30 million examples."""
    yield "Run", "fednode", "Published"
    train = {"epochs": 10, "batch_size": 64, "lr": 0.01, "momentum": 0.9, "weight_decay": 1e-5}
    runs = [("fedavg", "iid", "89.23 ± 0.45"), ("fedavg", SKEWED, "88.09 ± 0.29"), ("scaffold", SKEWED, "88.44 ± 0.25")]
    for algorithm, partition, published in runs:
        data = FASHION | {"partition": partition}
        result = simulate(data=data, model={"kind": "lenet", "padding": 0}, train=train, rounds=50, algorithm=algorithm)
        best = 100 * max(row["accuracy"] for row in result.history)
        yield f"{algorithm}, {'IID' if partition == 'iid' else 'Dirichlet 0.5'}", f"{best:.2f}", published


def attacks() -> Table:
    """The digits example, with 2 of its 10 nodes attacking."""
    kinds = {
        "none": None,
        "sign-flip x10": {"kind": "sign-flip", "factor": 10},
        "scale x100": {"kind": "scale", "factor": 100},
        "label-flip": "label-flip",
    }
    yield "Rule", *kinds
    for rule in ("fedavg", "median", "trimmed-mean", "krum"):
        cells = []
        for attack in kinds.values():
            try:
                faults = {"groups": [{"nodes": [0, 1], "attack": attack}]}
                cells.append(f"{accuracy(over_seeds(algorithm=rule, faults=faults)):.1f}")
            except fednode.RunError:
                cells.append("diverged")
        yield rule, *cells


def stragglers() -> Table:
    """Digits on 20 nodes, a fifth of them ten times slower: virtual seconds to 93%."""
    yield "Algorithm", "Virtual seconds", "Rounds"
    fleet = [{"share": 0.8, "device": {"speed": 1000}}, {"share": 0.2, "device": {"speed": 100}}]
    for algorithm in ("fedavg", "fedbuff"):
        results = over_seeds(algorithm=algorithm, nodes=20, fleet=fleet, rounds=1000, stop={"target": 0.93})
        assert all(result.summary.accuracy >= 0.93 for result in results)
        seconds, rounds = (
            statistics.mean(getattr(result.summary, key) for result in results) for key in ("virtual_seconds", "rounds")
        )
        yield algorithm, f"{seconds:.1f}", f"{rounds:.0f}"


def tables() -> Table:
    """scikit-learn's tables as a CSV on each of 4 devices, two lacking a class. Default settings, 5 seeds."""
    from sklearn import datasets

    yield "Table", "Score", "Federated", "Pooled"
    for name, metric in (("breast_cancer", "accuracy"), ("wine", "accuracy"), ("diabetes", "r2")):
        scores: dict[str | None, list[float]] = {None: [], "pooled": []}
        for seed in range(5):
            table = getattr(datasets, f"load_{name}")(as_frame=True).frame.sample(frac=1, random_state=seed)
            test, rest, folder = table[: len(table) // 4], table[len(table) // 4 :], FOLDER / f"{name}-{seed}"
            (folder / "devices").mkdir(parents=True, exist_ok=True)
            test.to_csv(folder / "test.csv", index=False)
            for device in range(4):
                rows = rest[device::4]
                rows = rows[rows["target"] != device] if metric == "accuracy" and device < 2 else rows
                rows.to_csv(folder / f"devices/{device}.csv", index=False)
            data = {"source": str(folder / "devices"), "test": str(folder / "test.csv")}
            for baseline, found in scores.items():
                found.append(simulate(data=data, seed=seed, baseline=baseline).summary.metrics[metric])
        yield name, metric, *(f"{statistics.mean(found):.3f}" for found in scores.values())


def vertical() -> Table:
    """Digits, with its 64 pixels split among four nodes."""
    yield "Run", "Accuracy"
    split = over_seeds(mode="vertical", nodes=4, data="digits", model={"hidden": [64]}, train={"momentum": 0.9})
    yield "Split learning", f"{accuracy(split):.1f}"
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    alone = {"nodes": 1, "model": {"hidden": [64, 16, 64]}, "train": {"momentum": 0.9}}
    singles = [accuracy(over_seeds(data=(x[:, first : first + 16] / 16, y), **alone)) for first in range(0, 64, 16)]
    yield "The best single node", f"{max(singles):.1f}"


def compression() -> Table:
    """Fashion-MNIST. Bytes of steady rounds on a modelled link, with headers, against raw float32."""
    yield "Workload", "Codec", "Accuracy", "Fewer bytes up", "Fewer bytes, up and down"
    skewed = {"data": FASHION | {"partition": SKEWED, "samples_per_node": 2000}, "rounds": 30, "evaluate": 10}
    for name, settings in {
        "mlp100": {
            "data": FASHION,
            "nodes": 100,
            "round": {"fraction": 0.1},
            "train": {"batch_size": 10},
            "rounds": 50,
            "evaluate": 10,
        },
        "MLP, Dirichlet 0.5": skewed,
        "LeNet, Dirichlet 0.5": skewed | {"model": "lenet"},
        "MLP, ring of 8": skewed | {"mode": "decentralized", "nodes": 8},
    }.items():
        for codec in ("lossless", "quantized"):
            results = over_seeds(**settings, codec=codec, fleet={"link": "ethernet"})
            raw = Results(results[0].path).events("round")[0]["raw_bytes"] * steady(results, "aggregated")
            up, down, deliveries = (
                steady(results, "bytes_up"),
                steady(results, "bytes_down"),
                2 if "ring" in name else 1,
            )
            yield (
                name,
                codec,
                f"{accuracy(results):.2f}",
                f"{raw / up:.2f}x",
                f"{raw * (1 + deliveries) / (up + down):.2f}x",
            )


STUDIES = {
    study.__name__.replace("_", "-"): study
    for study in (decentralized, attacks, stragglers, tables, vertical, compression, niid_bench)
}


def print_table(rows: Table) -> None:
    for number, row in zip(count(), rows):
        print(f"| {' | '.join(row)} |" + ("" if number else f"\n|{'---|' * len(row)}"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}; all by default")
    names = parser.parse_args().studies or STUDIES
    if unknown := set(names) - STUDIES.keys():
        parser.error(f"there is no study {min(unknown)}")
    for name in names:
        print(f"\n{name}: {STUDIES[name].__doc__}\n")
        print_table(STUDIES[name]())


if __name__ == "__main__":
    main()
