"""SGD, Adam and AdamW as torch.optim defines them, with an algorithm's corrections.

Each object updates one tensor, which is one node's or a stack of several nodes'. Importing torch.optim would
add over a second to each process, and it could not fuse an update into the product that makes the gradient.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fednode.schemas.training import Train

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Rule:
    train: Train
    lr: float
    proximal: float = 0.0

    def optimizer(self, weight: Tensor, drift: Tensor | None) -> "Optimizer":
        return (Sgd if self.train.optimizer == "sgd" else Adam)(self, weight, drift)


class Optimizer:
    def __init__(self, rule: Rule, weight: Tensor, drift: Tensor | None) -> None:
        self.lr, self.proximal, self.decay = rule.lr, rule.proximal, rule.train.weight_decay
        self.weight, self.drift = weight, drift
        self.start = weight.clone() if rule.proximal else None

    def step(self, gradient: Tensor | None) -> None:
        """A tensor that the loss did not touch has no gradient, and only corrections move it."""
        if self.start is not None:
            pull = (self.weight - self.start).mul_(self.proximal)
            gradient = pull if gradient is None else pull.add_(gradient)
        if gradient is not None:
            self._descend(gradient)
        self._drift()

    def step_by_product(self, left: Tensor, right: Tensor) -> None:
        """The step of a stack whose gradient is `left @ right`."""
        self.step(torch.bmm(left, right) if self.weight.stride(2) == 1 else torch.bmm(right.mT, left.mT).mT)

    def keep(self, count: int) -> None:
        """From now on, updates only the first so many of a stack."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value[:count])

    def _drift(self) -> None:
        if self.drift is not None:
            self.weight.sub_(self.drift, alpha=self.lr)

    def _descend(self, gradient: Tensor) -> None:
        raise NotImplementedError


class Sgd(Optimizer):
    def __init__(self, rule: Rule, weight: Tensor, drift: Tensor | None) -> None:
        super().__init__(rule, weight, drift)
        self.momentum = rule.train.momentum
        self.velocity = torch.zeros_like(weight) if self.momentum else None

    def _descend(self, gradient: Tensor) -> None:
        if self.decay:
            gradient = gradient.add(self.weight, alpha=self.decay)
        if self.velocity is not None:
            gradient = torch.add(gradient, self.velocity, alpha=self.momentum, out=self.velocity)
        self.weight.sub_(gradient, alpha=self.lr)

    def step_by_product(self, left: Tensor, right: Tensor) -> None:
        """Adds the product straight into the weights or the velocity, so the gradient is never stored."""
        if self.velocity is None:
            if self.decay:
                self.weight.mul_(1 - self.lr * (self.decay + self.proximal))
                if self.start is not None:
                    self.weight.add_(self.start, alpha=self.lr * self.proximal)
            elif self.start is not None:
                self.weight.lerp_(self.start, self.lr * self.proximal)
            _add_product(self.weight, left, right, 1, -self.lr)
        else:
            _add_product(self.velocity, left, right, self.momentum, 1)
            if self.decay or self.proximal:
                self.velocity.add_(self.weight, alpha=self.decay + self.proximal)
            if self.start is not None:
                self.velocity.sub_(self.start, alpha=self.proximal)
            self.weight.sub_(self.velocity, alpha=self.lr)
        self._drift()


class Adam(Optimizer):
    def __init__(self, rule: Rule, weight: Tensor, drift: Tensor | None) -> None:
        super().__init__(rule, weight, drift)
        self.decoupled = rule.train.optimizer == "adamw"
        # In half precision the squares and the epsilon would vanish.
        self.mean = torch.zeros_like(_real(weight), dtype=torch.promote_types(_real(weight).dtype, torch.float32))
        self.square = torch.zeros_like(self.mean)
        self.steps = 0

    def _descend(self, gradient: Tensor) -> None:
        if self.decay and self.decoupled:
            self.weight.mul_(1 - self.lr * self.decay)
        elif self.decay:
            gradient = gradient.add(self.weight, alpha=self.decay)
        gradient = _real(gradient).to(self.mean.dtype)
        self.steps += 1
        self.mean.lerp_(gradient, 1 - _BETAS[0])
        self.square.mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
        correction = math.sqrt(1 - _BETAS[1] ** self.steps)
        spread = self.square.sqrt().add_(_EPSILON * correction)
        _real(self.weight).addcdiv_(self.mean, spread, value=-self.lr * correction / (1 - _BETAS[0] ** self.steps))


def _add_product(stack: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> None:
    if stack.stride(2) != 1:  # Torch multiplies a whole stack at once only into contiguous memory.
        stack, left, right = stack.mT, right.mT, left.mT
    stack.baddbmm_(left, right, beta=beta, alpha=alpha)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
