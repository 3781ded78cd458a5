"""Adam on one flat vector, with gradient clipping and a guard against NaN.

torch.optim imports the compiler stack on first use, which would add seconds to every run.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pong_pg.maths.trust_region import flat_gradient
from pong_pg.support.errors import Diverged

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# Weights of pixels that stay dark give roots of 0 and denormal means, and both are slow.
TINY = 1e-24


def require_finite(number: float) -> float:
    if not math.isfinite(number):
        raise Diverged("the loss or its gradient is NaN or infinite")
    return number


def checked_gradient(output: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, float]:
    """The flat gradient and its norm, or an error before any weight is touched."""
    require_finite(output.item())
    gradient = flat_gradient(output, parameters)
    return gradient, require_finite(gradient.norm().item())


class Adam:
    """A gradient longer than `max_norm` is scaled down to it; 0 never does."""

    def __init__(self, parameters: Sequence[nn.Parameter], max_norm: float) -> None:
        self.parameters, self.max_norm = list(parameters), max_norm
        self.sizes = [parameter.numel() for parameter in self.parameters]
        device = self.parameters[0].device if self.parameters else None
        self.mean, self.square = torch.zeros(2, sum(self.sizes), device=device)
        self.steps = 0

    def step(self, loss: Tensor, learning_rate: float) -> float:
        """One step down `loss`. Returns the gradient's norm before clipping."""
        gradient, norm = checked_gradient(loss, self.parameters)
        if 0 < self.max_norm < norm:
            gradient *= self.max_norm / norm
        self.steps += 1
        self.mean.lerp_(gradient, 1 - BETA1)
        self.square.lerp_(gradient.square_(), 1 - BETA2)
        if self.steps % 100 == 0:
            self.mean = self.mean.hardshrink(TINY)
        unbias = math.sqrt(1 - BETA2**self.steps)
        scale = torch.add(self.square, TINY, out=gradient).sqrt_().add_(EPSILON * unbias)
        size = learning_rate * unbias / (1 - BETA1**self.steps)
        parts = zip(self.mean.split(self.sizes), scale.split(self.sizes), strict=True)
        with torch.no_grad():
            for parameter, (mean, root) in zip(self.parameters, parts, strict=True):
                parameter.addcdiv_(mean.view_as(parameter), root.view_as(parameter), value=-size)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "square": self.square, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean.copy_(state["mean"])
        self.square.copy_(state["square"])
        self.steps = state["steps"]
