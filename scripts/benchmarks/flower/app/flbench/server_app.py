"""Built-in FedAvg with central evaluation; writes one JSON event per round."""

import hashlib
import json
import random
import time
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from flbench.task import accuracy, build_model, load_rows

app = ServerApp()


def loopback_bytes() -> int:
    rows = (line.split() for line in Path("/proc/net/dev").read_text().replace(":", " ").splitlines())
    return next(int(row[1]) for row in rows if row[0] == "lo")


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    clients, per_round = int(config["clients"]), int(config["per-round"])
    random.seed(config["seed"])  # FedAvg samples nodes with the global generator
    torch.manual_seed(config["seed"])
    model = build_model(str(config["model"])).eval()

    def emit(**event: object) -> None:
        with Path(str(config["events"])).open("a") as file:
            print(json.dumps(event), file=file)

    def evaluate(round_: int, arrays: ArrayRecord) -> MetricRecord | None:
        score = None
        if config["data"]:
            model.load_state_dict(arrays.to_torch_state_dict())
            score = accuracy(model, *load_rows(str(config["data"]), "test"))
        emit(round=round_, time=time.time(), accuracy=score, loopback=loopback_bytes())
        return None if score is None else MetricRecord({"accuracy": score})

    strategy = FedAvg(
        fraction_train=per_round / clients,
        min_train_nodes=per_round,
        min_available_nodes=clients,
        fraction_evaluate=0.0,
    )
    result = strategy.start(
        grid, ArrayRecord(model.state_dict()), num_rounds=int(config["rounds"]), evaluate_fn=evaluate
    )
    final = result.arrays.to_numpy_ndarrays()
    emit(
        sha256=hashlib.sha256(b"".join(array.tobytes() for array in final)).hexdigest()[:16],
        finite=all(np.isfinite(array).all() for array in final),
    )
