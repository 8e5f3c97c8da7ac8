"""The loss that training lowers, and how a model's outputs line up with the targets."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fednode.errors import UsageError
from fednode.schemas.base import OWN, is_code
from fednode.schemas.dataset import UNSCORED, DataDescription
from fednode.schemas.training import LOSSES, Train
from fednode.supplied import Supplied
from fednode.usercode import load_function

_BUILT_IN: dict[str, Callable[..., Tensor]] = {
    "cross-entropy": functional.cross_entropy,
    "nll": functional.nll_loss,
    "bce": lambda outputs, targets, reduction: functional.binary_cross_entropy_with_logits(
        outputs[:, 0], targets.to(outputs.dtype), (targets != UNSCORED).to(outputs.dtype), reduction=reduction
    ),
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}
_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bce": lambda outputs, targets: outputs.sigmoid() - targets,
    "mse": lambda outputs, targets: 2 * (outputs - targets),
    "mae": lambda outputs, targets: (outputs - targets).sign(),
    "huber": lambda outputs, targets: (outputs - targets).clamp(-1, 1),
}


class Objective:
    def __init__(self, train: Train, supplied: Supplied, description: DataDescription) -> None:
        self.description, self.outputs = description, train.outputs_for(description.outputs)
        self.classifies = description.task == "classification"
        fitting = LOSSES[description.task]
        self.name = fitting[0] if train.loss == "auto" else train.loss
        self.own: Callable[..., Any] | None = None
        if self.name == OWN and supplied.loss is not None:
            if isinstance(supplied.loss, type):
                raise UsageError(f"loss: give an instance, such as {supplied.loss.__name__}(), and not the class")
            self.own = supplied.loss
        elif self.name == OWN or is_code(self.name):
            self.own = load_function("train.loss", self.name)
        elif self.name not in fitting:
            raise UsageError(f"train.loss: {self.name} is not for {description.task}; choose from {', '.join(fitting)}")
        if self.name == "bce" and description.outputs != 2:
            raise UsageError(f"train.loss: bce is for 2 classes, not {description.outputs}; use cross-entropy")

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        """The mean loss of a batch."""
        if self.own is not None:
            if not self.classifies and isinstance(outputs, Tensor) and targets.shape == (*outputs.shape, 1):
                outputs = outputs[:, None]  # Else the user's subtraction would broadcast in silence.
            loss = self.own(outputs, targets)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                raise UsageError("train.loss: it must return the batch's mean loss, as a tensor of one number")
            return loss.sum()
        if self.classifies and (targets.ndim > 1 or self.name == "bce"):
            # Torch's own mean is NaN for a batch that is all padding.
            return self.each(*self.aligned(outputs, targets)).sum() / (targets != UNSCORED).sum().clamp(min=1)
        return _BUILT_IN[self.name](*self.aligned(outputs, targets), reduction="mean")

    def each(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The built-in loss of each row of aligned outputs."""
        if self.name == "cross-entropy":
            return functional.nll_loss(_log_softmax(outputs), targets, reduction="none")
        losses = _BUILT_IN[self.name](outputs, targets, reduction="none")
        return losses if self.classifies else losses.mean(1)

    def each_with_gradient(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's built-in loss, and its gradient. All four are shaped (nodes, rows, columns)."""
        if self.name in ("cross-entropy", "nll"):
            logs = _log_softmax(outputs) if self.name == "cross-entropy" else outputs
            losses = logs.gather(2, targets).neg_()
            gradient = torch.zeros_like(logs) if logs is outputs else logs.exp_()
            return losses, gradient.scatter_add_(2, targets, torch.full_like(losses, -1))
        losses = self.each(outputs.flatten(0, 1), targets.flatten(0, 2 if self.classifies else 1))
        gradient = _SLOPES[self.name](outputs, targets) / outputs.shape[2]
        return losses.view(*outputs.shape[:2], 1), gradient

    def aligned(self, outputs: Any, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs as a matrix, with a row for each class target or each row of regression targets."""
        if not isinstance(outputs, Tensor):
            raise UsageError(f"it returns a {type(outputs).__name__}; return one tensor, or give your own train.loss")
        if outputs.element_size() < 4:
            outputs = outputs.float()
        shape = outputs.shape
        if not self.classifies:
            if outputs.numel() == targets.numel() and shape[:1] == targets.shape[:1]:
                return outputs.reshape(targets.shape), targets.to(outputs.dtype)
        elif shape[:-1] == targets.shape:
            return (outputs, targets) if targets.ndim == 1 else (outputs.flatten(0, -2), targets.flatten())
        elif shape == targets.shape and (self.name == "bce" or self.own is not None):
            return outputs.reshape(-1, 1), targets.flatten()
        elif shape[:1] + shape[2:] == targets.shape and len(shape) > 2:
            return outputs.movedim(1, -1).flatten(0, -2), targets.flatten()
        wanted = [*targets.shape, self.outputs] if self.classifies else list(targets.shape)
        raise UsageError(f"its outputs have shape {list(shape)} where the targets need {wanted}")

    def check(self, outputs: Any, targets: Tensor) -> None:
        """Refuses outputs that cannot fit the data."""
        if self.own is None and self.classifies:
            width = self.aligned(outputs, targets)[0].shape[1]
            if self.name == "bce" and width != 1:
                raise UsageError(f"it gives {width} outputs where bce needs 1; set train.loss: cross-entropy")
            if width < self.outputs:
                fix = ", or set train.loss: bce" if self.outputs == 2 else ""
                raise UsageError(f"it gives {width} outputs for {self.outputs} classes; widen its last layer{fix}")
        self.loss(outputs, targets)


def _log_softmax(outputs: Tensor) -> Tensor:
    # Torch vectorises along the last axis, which a few classes do not fill.
    return outputs.mT.log_softmax(-2).mT if outputs.shape[-1] < 32 else outputs.log_softmax(-1)


def predicted_classes(outputs: Tensor) -> Tensor:
    """The class of each row of outputs. A single output is the logit of the second class."""
    return (outputs[..., 0] > 0).to(torch.int64) if outputs.shape[-1] == 1 else outputs.max(-1).indices
