"""Time one workload in fednode's simulator, with the same modules and tensors that the peers get."""

import argparse
import tempfile
from itertools import accumulate

import yaml
from workloads import LEARNING_RATE, SEED, WORKLOADS, report

import fednode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=YAML")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    clients, test = workload.load()
    settings = (
        {"mode": "decentralized"} if workload.ring else {"round": {"fraction": workload.per_round / workload.clients}}
    )
    train = {
        "epochs": workload.epochs,
        "batch_size": workload.batch,
        "lr": LEARNING_RATE,
        "momentum": workload.momentum,
    }
    with tempfile.TemporaryDirectory() as out:
        result = fednode.simulate(
            settings | {key: yaml.safe_load(value) for key, value in (text.split("=", 1) for text in args.set)},
            model=workload.model, data=clients, test=test, train=train, rounds=workload.rounds, seed=SEED, out=out,
        )  # fmt: skip
    report(
        "fednode", args.workload, list(accumulate(row["seconds"] for row in result.history)), result.summary.accuracy
    )


if __name__ == "__main__":
    main()
