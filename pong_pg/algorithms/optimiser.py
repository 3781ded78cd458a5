"""The step that follows a gradient: torch's Adam and Muon, with clipping, and a NaN guard."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pong_pg.algorithms.filters import Filter
from pong_pg.maths.trust_region import flat_gradient
from pong_pg.support.errors import Diverged
from pong_pg.support.heartbeat import beat

if TYPE_CHECKING:  # numba is slow to import
    from pong_pg.fast.optimiser import FlatSteps
    from pong_pg.fast.threads import ThreadPool

# Adam's usual constants. Muon has the same momentum.
MOMENTUM = 0.9
SQUARE_DECAY = 0.999
EPSILON = 1e-8
# An orthogonal step is far shorter than Adam's at the same rate, so Muon's rate is this many times.
MUON_SCALE = 8.0
# A convolution on mostly empty screens needs longer steps still, to keep up with the dense layers.
KERNEL_SCALE = 3.0


def require_finite(number: float) -> float:
    if not math.isfinite(number):
        raise Diverged("the loss or its gradient is NaN or infinite")
    return number


def checked_gradient(output: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, float]:
    """The gradient as one vector, and its length; or an error, before any weight is touched."""
    require_finite(output.item())
    gradient = flat_gradient(output, parameters)
    return gradient, require_finite(gradient.norm().item())


class Optimiser:
    """Moves `parameters` by Adam, except that those among `matrices` are moved by Muon.

    Adam's step is long in a few directions of a matrix. Muon's is equally long in all of them.
    A gradient that is longer than `max_norm` is scaled down to it, unless that is 0. `weight_decay`
    shrinks the matrices a little with each step. Given a `pool` of threads, a compiled twin of
    `TorchSteps` takes the steps.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        max_norm: float,
        matrices: Collection[Tensor] = (),
        pool: "ThreadPool | None" = None,
        weight_decay: float = 0.0,
        filters: Mapping[Tensor, Filter] | None = None,
    ) -> None:
        self.filters = filters or {}
        self.parameters = list(parameters)
        self.max_norm = max_norm
        self.weight_decay = weight_decay
        muon_scales = [_muon_scale(parameter, matrices) for parameter in parameters]
        self.matrices = [p for p, scale in zip(parameters, muon_scales, strict=True) if scale]
        self.steps: TorchSteps | FlatSteps
        if pool is None:
            self.steps = TorchSteps(self.parameters, muon_scales)
        else:
            from pong_pg.fast import optimiser as twin

            rule = twin.StepRule(MOMENTUM, SQUARE_DECAY, EPSILON)
            self.steps = twin.FlatSteps(self.parameters, muon_scales, rule, pool)

    def step(self, loss: Tensor, learning_rate: float) -> float:
        """Take one step that lowers `loss`. Returns the gradient's length before clipping."""
        gradient, norm = checked_gradient(loss, self.parameters)
        if 0 < self.max_norm < norm:
            gradient *= self.max_norm / norm
        beat()
        if self.weight_decay:
            for matrix in self.matrices:
                matrix.detach().mul_(1 - min(MUON_SCALE * learning_rate * self.weight_decay, 1))
        self._take_filtered_step(gradient, learning_rate)
        return norm

    def _take_filtered_step(self, gradient: Tensor, learning_rate: float) -> None:
        """A filter acts on its weight's gradient, and then on the step. See filters.py."""
        before: dict[nn.Parameter, Tensor] = {}
        sizes = [parameter.numel() for parameter in self.parameters]
        for parameter, own in zip(self.parameters, gradient.split(sizes), strict=True):
            if parameter in self.filters:
                self.filters[parameter].apply(own.view(parameter.shape))
                before[parameter] = parameter.detach().clone()
        self.steps.take(gradient, learning_rate)
        for parameter, start in before.items():
            weight = parameter.detach()
            weight -= start  # For a moment, it holds the step alone.
            self.filters[parameter].apply(weight)
            weight += start

    def state_dict(self) -> dict[str, Any]:
        """The running means of the gradient and of its square, each as one vector."""
        return {"mean": self.steps.mean, "square": self.steps.square, "steps": self.steps.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps.mean.copy_(state["mean"])
        self.steps.square.copy_(state["square"])
        self.steps.count = state["steps"]


def _muon_scale(parameter: Tensor, matrices: Collection[Tensor]) -> float:
    """How many times the learning rate Muon's rate is, or 0 if Adam moves this parameter."""
    if not any(parameter is matrix for matrix in matrices):
        return 0.0
    return MUON_SCALE * KERNEL_SCALE if parameter.ndim > 2 else MUON_SCALE


class TorchSteps:
    """The definition of a step. torch.optim keeps its running means in views of our two vectors."""

    def __init__(self, parameters: Sequence[Tensor], muon_scales: Sequence[float]) -> None:
        self.muon_scales = muon_scales
        self.parameters = parameters
        self.sizes = [parameter.numel() for parameter in parameters]
        device = parameters[0].device if parameters else None
        self.mean, self.square = torch.zeros(2, sum(self.sizes), device=device)
        self.count = 0
        # Each optimiser moves a flat copy of one parameter, since Muon takes only 2-D matrices.
        self._copies: list[Tensor] = []
        self._optimisers: list[torch.optim.Optimizer] = []
        means, squares = self.mean.split(self.sizes), self.square.split(self.sizes)
        for index, parameter in enumerate(parameters):
            optimiser: torch.optim.Optimizer
            if muon_scales[index]:
                copy = parameter.detach().flatten(1).clone()
                optimiser = torch.optim.Muon([copy], momentum=MOMENTUM, weight_decay=0)
                optimiser.state[copy] = {"momentum_buffer": means[index].view_as(copy)}
            else:
                copy = parameter.detach().flatten().clone()
                optimiser = torch.optim.Adam([copy], betas=(MOMENTUM, SQUARE_DECAY), eps=EPSILON)
                optimiser.state[copy] = {"exp_avg": means[index], "exp_avg_sq": squares[index]}
            self._copies.append(copy)
            self._optimisers.append(optimiser)

    @torch.no_grad()
    def take(self, gradient: Tensor, learning_rate: float) -> None:
        for index, own in enumerate(gradient.split(self.sizes)):
            parameter, copy = self.parameters[index], self._copies[index]
            optimiser = self._optimisers[index]
            copy.copy_(parameter.reshape_as(copy))
            copy.grad = own.view_as(copy)
            rate = learning_rate
            if isinstance(optimiser, torch.optim.Muon):
                # Torch would lengthen the step of a tall matrix. This undoes that.
                rate *= self.muon_scales[index] / math.sqrt(max(1, copy.shape[0] / copy.shape[1]))
            else:
                optimiser.state[copy]["step"] = torch.tensor(float(self.count))
            optimiser.param_groups[0]["lr"] = rate
            with _SinglePrecision():
                optimiser.step()
            parameter.copy_(copy.view(parameter.shape))
        self.count += 1


class _SinglePrecision(TorchFunctionMode):
    """Keeps Muon out of bfloat16, which is coarse, and very slow on most CPUs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.dtype == torch.bfloat16:  # however it was cast
            return args[0].clone()
        return result
