"""Adam and Muon on one flat vector, with gradient clipping and a guard against NaN.

torch.optim imports the compiler stack on first use, which would add seconds to every run.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pong_pg.maths.orthogonal import orthogonalise_all
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.support.errors import Diverged
from pong_pg.support.heartbeat import beat

MOMENTUM, SQUARE_DECAY, FLOOR = 0.9, 0.999, 1e-8
# An orthogonal step is far shorter than Adam's at the same rate, so Muon's rate is this many times.
MUON_SCALE = 8.0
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


class Optimiser:
    """Adam, except that `matrices` take Muon's step: their momentum, orthogonalised.

    Adam's step is large in a few directions of a matrix. Muon's is as large in all of them, so
    rare situations are learned as quickly as common ones. A gradient longer than `max_norm` is
    scaled down to it; 0 never does.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        max_norm: float,
        matrices: Collection[Tensor] = (),
        orthogonalise_all: Callable[[list[Tensor]], None] = orthogonalise_all,
    ) -> None:
        self.parameters, self.max_norm = list(parameters), max_norm
        self.orthogonalise_all, self.steps = orthogonalise_all, 0
        sizes = [parameter.numel() for parameter in self.parameters]
        device = self.parameters[0].device if self.parameters else None
        flat = torch.zeros(4, sum(sizes), device=device)
        self.mean, self.square, self._ahead, self._adams = flat
        self._matrices: list[Tensor] = []
        self._directions: list[Tensor] = []  # for each parameter, a view of one of the two above
        parts = self._ahead.split(sizes), self._adams.split(sizes)
        for parameter, ahead, adams in zip(self.parameters, *parts, strict=False):
            if by_muon := any(parameter is matrix for matrix in matrices):
                self._matrices.append(ahead.view(len(parameter), -1))
            self._directions.append((ahead if by_muon else adams).view_as(parameter))

    def step(self, loss: Tensor, learning_rate: float) -> float:
        """One step down `loss`. Returns the gradient's norm before clipping."""
        gradient, norm = checked_gradient(loss, self.parameters)
        if 0 < self.max_norm < norm:
            gradient *= self.max_norm / norm
        beat()
        self.steps += 1
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        if self.steps % 100 == 0:
            self.mean.copy_(self.mean.hardshrink(TINY))
        if self._matrices:
            torch.lerp(gradient, self.mean, MOMENTUM, out=self._ahead)  # Nesterov's momentum
            self.orthogonalise_all(self._matrices)
            self._ahead *= MUON_SCALE
        self.square.lerp_(gradient.square_(), 1 - SQUARE_DECAY)
        unbias = math.sqrt(1 - SQUARE_DECAY**self.steps)
        root = torch.add(self.square, TINY, out=gradient).sqrt_().add_(FLOOR * unbias)
        torch.div(self.mean, root, out=self._adams).mul_(unbias / (1 - MOMENTUM**self.steps))
        with torch.no_grad():
            torch._foreach_add_(list(self.parameters), self._directions, alpha=-learning_rate)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "square": self.square, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean.copy_(state["mean"])
        self.square.copy_(state["square"])
        self.steps = state["steps"]
