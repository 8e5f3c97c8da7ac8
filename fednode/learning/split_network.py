"""The models of vertical mode: a bottom for each node, a top, and all of them in one piece."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fednode.learning.architectures import named_model
from fednode.learning.isolation import isolated, seed_generators
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.schemas.training import Model
from fednode.seeds import derive


def _seeded(config: Config, name: str, model: Model, inputs: int, outputs: int) -> nn.Module:
    with isolated():
        seed_generators(derive(config.seed, "model", name))
        return named_model(model, (inputs,), outputs).float()


def bottom_model(config: Config, place: int, inputs: int) -> nn.Module:
    return _seeded(config, f"bottoms.{place}", config.model, inputs, config.vertical.embedding)


def top_model(config: Config, description: DataDescription) -> nn.Module:
    inputs, outputs = (
        config.vertical.embedding * len(config.node_ids),
        config.train.outputs_for(description.outputs),
    )
    return _seeded(config, "top", Model(hidden=config.vertical.top), inputs, outputs)


class SplitNetwork(nn.Module):
    """All parts in one piece. It takes all columns, node after node."""

    def __init__(self, config: Config, description: DataDescription, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths, self.top = list(widths), top_model(config, description)
        self.bottoms = nn.ModuleList(bottom_model(config, place, width) for place, width in enumerate(widths))

    def forward(self, x: Tensor) -> Tensor:
        columns = torch.split(x.flatten(1), self.widths, dim=1)
        outputs: Tensor = self.top(
            torch.cat([bottom(own) for bottom, own in zip(self.bottoms, columns, strict=True)], 1)
        )
        return outputs
