"""The pieces of a TRPO step (arXiv 1502.05477). All P weights of a policy are one vector, (P,)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]
# A step is accepted when it improves by this share of what the linear model expects of it.
ACCEPTABLE_SHARE = 0.1


def flat_gradient(output: Tensor, parameters: Sequence[Tensor], **options: Any) -> Tensor:
    """The gradient of the single number `output`, as one vector (P,)."""
    gradients = torch.autograd.grad(output, parameters, materialize_grads=True, **options)
    return torch.cat([gradient.reshape(-1) for gradient in gradients])


def fisher_product(kl: Tensor, parameters: Sequence[Tensor], damping: float) -> Operator:
    """Make the function that takes v (P,) to (F + damping I) v.

    F, the Fisher matrix, holds the second derivatives of the mean KL. It has P x P entries, so it
    is never formed: F v is the gradient of (the KL's gradient . v).
    """
    slope = flat_gradient(kl, parameters, create_graph=True)
    return lambda v: flat_gradient(slope @ v, parameters, retain_graph=True) + damping * v


def conjugate_gradient(product: Operator, target: Tensor, iterations: int) -> Tensor:
    """Solve M x = target approximately. M is positive definite, and `product(v)` gives M v."""
    solution = torch.zeros_like(target)
    residual = direction = target
    error = residual @ residual
    good_enough = 1e-12 * error
    for _ in range(iterations):
        if error <= good_enough:
            break
        image = product(direction)
        curvature = direction @ image
        if curvature <= 0:
            break
        solution = solution + error / curvature * direction
        residual = residual - error / curvature * image
        previous_error = error
        error = residual @ residual
        direction = residual + error / previous_error * direction
    return solution


def line_search(
    try_fraction: Callable[[float], tuple[float, float]],
    expected: float,
    max_kl: float,
    attempts: int,
    shrink: float = 0.7,
) -> float:
    """Find the first acceptable fraction of a step among 1, shrink, shrink^2, ...; or else 0.

    `try_fraction` gives the objective's improvement and the KL. `expected` is the improvement that
    the gradient predicts for the whole step.
    """
    for attempt in range(attempts):
        fraction = shrink**attempt
        improvement, kl = try_fraction(fraction)
        if kl <= max_kl and improvement > ACCEPTABLE_SHARE * fraction * expected:
            return fraction
    return 0.0
