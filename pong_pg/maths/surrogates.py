"""Surrogate objectives: one number for each sample, to be maximised.

An objective is a pure function that asks for what it needs by the names of its parameters:

    ratio         new probability of the taken action over the old one, (B,)
    log_prob      new log-probability of the taken action, (B,)
    old_log_prob  the same under the policy that acted, (B,), without gradient
    advantage     how much better than expected the action turned out, (B,), without gradient
    kl            KL(old, new) of the whole action distribution, (B,)
    entropy       entropy of the new distribution, (B,)
    epsilon       the clip range now in force (--clip), a float
    kl_weight     the KL penalty's weight now in force (--kl-weight), a float

At ratio 1 every objective here has REINFORCE's gradient. They differ in what they do further
away. The first line of each docstring is what `train.py --list-surrogates` shows.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Surrogate = Callable[..., Tensor]
OBJECTIVES: dict[str, Surrogate] = {}


def objective(function: Surrogate) -> Surrogate:
    """Offer a function under its name, with dashes for underscores."""
    OBJECTIVES[function.__name__.replace("_", "-")] = function
    return function


@objective
def logprob(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """A log p

    REINFORCE (Williams, 1992). Unbiased only for the policy that collected the samples.
    """
    return advantage * log_prob


@objective
def ratio(ratio: Tensor, advantage: Tensor) -> Tensor:
    """r A

    Importance sampling makes old samples usable, but nothing keeps the policy near them.
    """
    return ratio * advantage


@objective
def clip(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """min(r A, clip(r, 1 - eps, 1 + eps) A)

    PPO (arXiv 1707.06347). A sample stops pushing once its probability has moved far enough in
    the wanted direction, and never stops pulling back after a move in the wrong one.
    """
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


@objective
def kl_penalty(ratio: Tensor, advantage: Tensor, kl: Tensor, kl_weight: float) -> Tensor:
    """r A - beta KL(old, new)

    The PPO paper's other variant. See `adapt_kl_weight` for the choice of beta.
    """
    return ratio * advantage - kl_weight * kl


@objective
def dual_clip(ratio: Tensor, advantage: Tensor, epsilon: float, c: float = 3.0) -> Tensor:
    """clip, but at least c A where A < 0, with c = 3

    arXiv 1912.09729. Bounds the one case in which `clip` is unbounded.
    """
    clipped = clip(ratio, advantage, epsilon)
    return torch.where(advantage < 0, torch.maximum(clipped, c * advantage), clipped)


@objective
def spo(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """r A - |A| (r - 1)^2 / (2 eps)

    Simple Policy Optimization (arXiv 2401.16025). Peaks at the edge of the clip range, so a
    ratio that overshoots is pulled back.
    """
    return ratio * advantage - advantage.abs() * (ratio - 1) ** 2 / (2 * epsilon)


@objective
def ratio_first(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """A min(r, clip(r, 1 - eps, 1 + eps))

    A common slip, kept to be compared with: the minimum comes before the product.
    """
    return advantage * torch.minimum(ratio, ratio.clamp(1 - epsilon, 1 + epsilon))


def adapt_kl_weight(weight: float, kl: float, target: float) -> float:
    """The PPO paper's rule: halve or double beta when an update's KL is far from the target."""
    if kl < target / 1.5:
        return max(weight / 2, 1e-6)  # from 0, doubling would never recover
    return min(weight * 2, 1e6) if kl > target * 1.5 else weight
