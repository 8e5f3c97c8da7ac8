"""The built-in models, sized to the data."""

import math
from itertools import pairwise

from torch import nn

from fednode.errors import UsageError
from fednode.schemas.base import suggestion
from fednode.schemas.training import Model

# Without these, the two return auxiliary outputs, warn, and take seconds to initialise.
_TORCHVISION_OPTIONS = {name: {"aux_logits": False, "init_weights": False} for name in ("googlenet", "inception_v3")}


def named_model(model: Model, shape: tuple[int, ...], outputs: int) -> nn.Module:
    if model.kind in ("linear", "mlp"):
        hidden = model.hidden if model.kind == "mlp" else ()
        return nn.Sequential(*_dense(math.prod(shape), *hidden, outputs))
    if model.kind == "lenet":
        return _convolutional(model.kind, shape, [(6, model.padding), (16, 0)], (120, 84, outputs))
    if model.kind == "cnn":  # McMahan et al., arXiv 1602.05629.
        return _convolutional(model.kind, shape, [(32, 2), (64, 2)], (512, outputs))
    return _from_torchvision(model.kind, shape, outputs)


def _dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return layers[:-1]


def _image_shape(kind: str, shape: tuple[int, ...]) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise UsageError(
            f"model: {kind} takes images (channels, height, width), but an example has shape {list(shape)}; "
            "use mlp, linear or a model of your own"
        )
    return shape


def _convolutional(
    kind: str, shape: tuple[int, ...], stages: list[tuple[int, int]], widths: tuple[int, ...]
) -> nn.Module:
    """Each stage, given as (channels, padding), is a 5x5 convolution and a 2x2 pooling."""
    channels, height, width = _image_shape(kind, shape)
    layers: list[nn.Module] = []
    for after, padding in stages:
        layers += [nn.Conv2d(channels, after, 5, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]
        channels, height, width = after, (height + 2 * padding - 4) // 2, (width + 2 * padding - 4) // 2
        if min(height, width) < 1:
            raise UsageError(f"model: images of {shape[1]}x{shape[2]} are too small for {kind}; use mlp")
    return nn.Sequential(*layers, *_dense(channels * height * width, *widths))


def _from_torchvision(kind: str, shape: tuple[int, ...], outputs: int) -> nn.Module:
    from torchvision import models

    known = models.list_models(models)
    if kind not in known:
        hint = suggestion(kind, [*Model.kinds, *known])
        if not hint.endswith("?"):
            hint = f"choose from {', '.join(Model.kinds)}, a torchvision name such as resnet18, or file.py:function"
        raise UsageError(f"model: unknown kind {kind!r:.60}; {hint}")
    channels, height, _ = _image_shape(kind, shape)
    options = {"image_size": height} if kind.startswith("vit_") else _TORCHVISION_OPTIONS.get(kind, {})
    module: nn.Module = models.get_model(kind, weights=None, num_classes=outputs, **options)
    stem = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    if stem.in_channels != channels:
        # The mean filter, scaled so that a grey image gives what its three-channel copy would.
        filters = stem.weight.detach().sum(1, keepdim=True) / channels
        stem.in_channels, stem.weight = channels, nn.Parameter(filters.repeat(1, channels, 1, 1))
    return module
