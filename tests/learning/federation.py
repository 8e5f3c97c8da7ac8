"""Small federations, and the models that several tests use."""

import numpy as np
import torch
from torch import nn

from fednode.data.examples import ArrayExamples, FederatedData
from fednode.jobs import Trained, TrainJob
from fednode.learning.torch_engine import TorchEngine
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.seeds import derive
from fednode.supplied import Supplied


def data_of(x, y, sizes, outputs=None, **described):
    """Nodes "0", "1", ... hold the first rows. The rest are the test set, and each node's held-out rows too."""
    task = "classification" if y.dtype == np.int64 else "regression"
    description = DataDescription(
        task=task,
        input_shape=x.shape[1:],
        input_dtype=x.dtype.name,
        target_shape=y.shape[1:],
        outputs=outputs or (int(y.max()) + 1 if task == "classification" else y.shape[1]),
        **described,
    )
    ends = np.cumsum(sizes)
    rows = {str(node): np.arange(end - size, end) for node, (size, end) in enumerate(zip(sizes, ends, strict=True))}
    test = ArrayExamples(x[ends[-1] :], y[ends[-1] :])
    held_out_rows = {node: np.arange(int(node), len(test), len(sizes)) for node in rows}
    return FederatedData(description, "test data", ArrayExamples(x, y), rows, test, test, held_out_rows)


def random_data(sizes=(40, 25), shape=(6,), outputs=3, regression=False, test_rows=30):
    """The targets follow from the inputs, so they can be learned."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(sum(sizes) + test_rows, *shape)).astype(np.float32)
    signal = x.reshape(len(x), -1) @ rng.normal(size=(x[0].size, outputs)) / np.sqrt(x[0].size)
    return data_of(x, signal.astype(np.float32) if regression else signal.argmax(1), sizes, outputs)


def engine_for(data, module=None, *, simulated=False, loss=None, metrics=None, config=None, model=None, **train):
    model = (
        ({"kind": OWN} if module else {"hidden": [8]}) if model is None else {"kind": OWN if module else "mlp"} | model
    )
    train |= {
        "loss": OWN if callable(loss) else loss or "auto",
        "metrics": OWN if isinstance(metrics, dict) else metrics,
    }
    settings = Config(model=model, train={"batch_size": 8} | train, **config or {})
    return TorchEngine(settings, Supplied(model=module, loss=loss, metrics=metrics), data, simulated)


def job_for(engine, node="0", round_=1, weights=None, state=None, correction=None):
    weights = weights or engine.initial_weights()
    return TrainJob(node, round_, derive(0, node, round_), weights, state or {}, correction)


def train_one(engine, **job):
    (result,) = engine.train([job_for(engine, **job)])
    assert isinstance(result, Trained), result
    return result


def bits(weights):
    return [part.tobytes() for part in weights]


def loaded(module, engine, weights, state=None):
    module.load_state_dict({name: torch.tensor(array) for name, array in engine.export(weights, state or {}).items()})
    return module


def normed():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


class Forward(nn.Module):
    """A module from a function and the layers that it uses."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)
