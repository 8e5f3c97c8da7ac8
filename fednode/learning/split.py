"""The halves of a split network: a bottom model on each node's columns, and a top model on their embeddings."""

import hmac
import math
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fednode.data.columns import Holding, open_columns
from fednode.data.examples import ArrayExamples
from fednode.errors import UsageError
from fednode.jobs import Score, State
from fednode.learning.inference import score_module
from fednode.learning.isolation import torch_threads
from fednode.learning.objective import Objective
from fednode.learning.optimizers import Rule
from fednode.learning.split_network import bottom_model, top_model
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.schemas.messages import MAX_DOCUMENT_BYTES
from fednode.seeds import generator
from fednode.supplied import Supplied
from fednode.wire.layout import Array

HASH_LETTERS = 16
MOST_ROWS = MAX_DOCUMENT_BYTES // HASH_LETTERS * 95 // 100


def batches(config: Config, rows: int, round_: int) -> list[Array]:
    """Every party works out the same ones."""
    train, orders = config.train, generator(config.seed, "batches", round_)
    cuts = range(train.batch_size, rows, train.batch_size)
    return [batch for _ in range(train.epochs or 1) for batch in np.split(orders.permutation(rows), cuts)]


class _Half:
    description: DataDescription
    module: nn.Module

    def __init__(self, config: Config, holding: Holding, key: bytes, prefix: str) -> None:
        if len(holding.ids) > MOST_ROWS:
            raise UsageError(f"vertical mode aligns at most {MOST_ROWS:,} rows, and here are {len(holding.ids):,}")
        self._config, self._holding, self._prefix, self.steps = config, holding, prefix, 0
        self._rows = {
            b64encode(hmac.digest(key, name.encode(), "sha256")[:12]).decode(): row for name, row in holding.ids.items()
        }
        """By hashed id."""

    def describe(self) -> Mapping[str, str]:
        config = self._config
        bottom = f"mlp {list(config.model.hidden)}" if config.model.kind == "mlp" else "linear"
        return {
            "data": self._holding.summary,
            "model": (
                f"{bottom} to {config.vertical.embedding} values on each node, "
                f"and mlp {list(config.vertical.top)} on top"
            ),
        }

    def examples(self, node: str) -> int:
        return len(self._rows)

    def _load(self, rows: Array, training: int) -> Tensor:
        values, self.description = self._holding.encode(rows, training)
        self.training, self.tested = training, len(rows) - training
        self.steps = (self._config.train.epochs or 1) * math.ceil(training / self._config.train.batch_size)
        return torch.from_numpy(np.ascontiguousarray(values))

    def _adopt(self, module: nn.Module) -> None:
        self.module = module
        self._initial = self.state()

    def begin(self, state: State, round_: int) -> None:
        self.module.load_state_dict({name: torch.tensor(values) for name, values in (state or self._initial).items()})
        train = self._config.train
        rule = Rule(train, train.lr_in(round_, self._config.rounds))
        self._optimizers = {weight: rule.optimizer(weight.detach(), None) for weight in self.module.parameters()}
        self._batches = batches(self._config, self.training, round_)

    def state(self) -> State:
        return {name: tensor.numpy().copy() for name, tensor in self.module.state_dict().items()}

    def export(self, state: State) -> dict[str, Array]:
        return {f"{self._prefix}.{name}": values for name, values in (state or self._initial).items()}

    @contextmanager
    def _working(self) -> Iterator[None]:
        with torch_threads(self._config.train.threads), torch.enable_grad():
            yield

    def _descend(self, outputs: Tensor, gradient: Tensor | None) -> None:
        # A scalar, as handing autograd a gradient makes it import its symbolic machinery, which takes a second.
        (outputs if gradient is None else (outputs * gradient).sum()).backward()  # type: ignore[no-untyped-call]
        for weight, optimizer in self._optimizers.items():
            optimizer.step(weight.grad)
            weight.grad = None


def _hashes(ids: str) -> list[str]:
    return [ids[start : start + HASH_LETTERS] for start in range(0, len(ids), HASH_LETTERS)]


class BottomHalf(_Half):
    def hashed_ids(self) -> str:
        return "".join(sorted(self._rows))

    def align(self, ids: str, training: int) -> None:
        if not self._rows.keys() >= set(hashes := _hashes(ids)) or not 0 < training <= len(hashes):
            raise UsageError("this node lacks rows that the run was aligned on: its file or FEDNODE_ID_KEY has changed")
        self._x = self._load(np.array([self._rows[hashed] for hashed in hashes]), training)
        self._adopt(bottom_model(self._config, int(self._prefix.partition(".")[2]), self._x.shape[1]))

    def advance(self, gradient: Array | None, step: int, *, scored: bool) -> Array:
        with self._working():
            if gradient is not None:
                self._descend(self._embeddings, torch.from_numpy(gradient))
            rows = self._batches[step] if step < self.steps else np.arange(self.tested * scored) + self.training
            self._embeddings: Tensor = self.module(self._x[rows])
            return np.asarray(self._embeddings.detach())


class TopHalf(_Half):
    def __init__(self, config: Config, holding: Holding, key: bytes, supplied: Supplied) -> None:
        super().__init__(config, holding, key, "top")
        self._supplied = supplied

    def align(self, theirs: Mapping[str, str]) -> Array:
        common = set(self._rows)
        for node in self._config.node_ids:
            if not (common := common.intersection(_hashes(theirs[node]))):
                raise UsageError(
                    f"node {node} has none of the ids that the labels and the nodes before it have in common. "
                    "Check that the files spell ids alike, and that FEDNODE_ID_KEY is the same everywhere"
                )
        return np.array(sorted(self._rows[hashed] for hashed in common))

    def take(self, rows: Array) -> str:
        training, test = self._holding.split(self._config, rows)
        self._y = self._load(rows := np.concatenate([training, test]), len(training))
        self._objective = Objective(self._config.train, self._supplied, self.description)
        self._adopt(top_model(self._config, self.description))
        hashes = {row: hashed for hashed, row in self._rows.items()}
        return "".join(hashes[row] for row in rows.tolist())

    def rows_in(self, step: int) -> int:
        return len(self._batches[step])

    def step(self, step: int, embeddings: Mapping[str, Array]) -> tuple[float, dict[str, Array]]:
        with self._working():
            inputs = torch.from_numpy(self._side_by_side(embeddings, self.rows_in(step))).requires_grad_()
            loss = self._objective.loss(self.module(inputs), self._y[self._batches[step]])
            self._descend(loss, None)
        assert inputs.grad is not None
        gradients = zip(
            self._config.node_ids, np.split(inputs.grad.numpy(), len(self._config.node_ids), axis=1), strict=True
        )
        return loss.item(), {node: gradient for node, gradient in gradients if node in embeddings}

    def score(self, embeddings: Mapping[str, Array]) -> Score:
        test = ArrayExamples(self._side_by_side(embeddings, self.tested), self._y[self.training :].numpy())
        with self._working():
            return score_module(self.module, test, self._config, self._supplied, self.description)

    def _side_by_side(self, embeddings: Mapping[str, Array], rows: int) -> Array:
        mask = np.zeros((rows, self._config.vertical.embedding), np.float32)
        return np.concatenate([embeddings.get(node, mask) for node in self._config.node_ids], axis=1)


class Parties:
    """The halves that one process hosts."""

    def __init__(self, config: Config, supplied: Supplied, key: bytes) -> None:
        self.config, self._supplied, self._key = config, supplied, key
        self._data = open_columns(config, supplied)
        self._bottoms: dict[str, BottomHalf] = {}

    @cached_property
    def top(self) -> TopHalf:
        return TopHalf(self.config, self._data.labels(), self._key, self._supplied)

    def bottom(self, node: str) -> BottomHalf:
        if node not in self._bottoms:
            prefix = f"bottoms.{self.config.node_ids.index(node)}"
            self._bottoms[node] = BottomHalf(self.config, self._data.columns(node), self._key, prefix)
        return self._bottoms[node]
