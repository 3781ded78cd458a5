"""Surrogate objectives: one number for each sample, to be maximised.

An objective is a pure function that asks for what it needs by the names of its parameters:

    ratio         new probability of the taken action over the old one, (B,)
    log_prob      new log-probability of the taken action, (B,)
    old_log_prob  the same under the policy that acted, (B,), without gradient
    advantage     how much better than expected the action turned out, (B,), without gradient
    kl            KL(old, new), which is how far all the actions' probabilities have moved, (B,)
    entropy       entropy of the new distribution, (B,)
    epsilon       the clip range now in force (--clip), a float
    kl_weight     the KL penalty's coefficient now in force (--kl-weight), a float
    distribution, old_distribution   the whole of each: see `distributions.py`
    action        the taken action, (B,) or (B, d)
    progress      how far the run has come, from 0 to just under 1

In the formulas, r is the ratio, A the advantage, p the new probability and eps epsilon. At ratio 1
every objective has REINFORCE's gradient. They differ in what they do further away. The first line
of each docstring is what `train.py --list-surrogates` shows.
"""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor

from pong_pg.maths.distributions import Distribution

INPUTS = ["ratio", "log_prob", "old_log_prob", "advantage", "kl", "entropy", "epsilon", "kl_weight"]
INPUTS += ["distribution", "old_distribution", "action", "progress"]


def probability_ratio(log_prob: Tensor, old_log_prob: Tensor) -> Tensor:
    """p / p_old, all (B,). Capped at e^20, so that a very unlikely action cannot overflow it."""
    return (log_prob - old_log_prob).clamp(max=20).exp()


def logprob(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """A log p

    Its gradient is the policy gradient, but only for the policy that played the samples.
    """
    return advantage * log_prob


def ratio(ratio: Tensor, advantage: Tensor) -> Tensor:
    """r A

    Importance sampling makes old samples usable, but nothing in it keeps the policy near them.
    """
    return ratio * advantage


def clip(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """min(r A, clip(r, 1 - eps, 1 + eps) A)

    A sample stops pushing once its probability has moved far enough in the wanted direction, and
    never stops pulling back after a move in the wrong one.
    """
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def kl_penalty(ratio: Tensor, advantage: Tensor, kl: Tensor, kl_weight: float) -> Tensor:
    """r A - kl_weight KL(old, new)

    The PPO paper's other variant. See `adapt_kl_weight` for its coefficient.
    """
    return ratio * advantage - kl_weight * kl


def dual_clip(ratio: Tensor, advantage: Tensor, epsilon: float, c: float = 3.0) -> Tensor:
    """clip, but at least c A where A < 0, with c = 3

    Dual-clip PPO (arXiv 1912.09729). `clip` falls without limit if a bad action has become much
    likelier, and this puts a floor under that case.
    """
    clipped = torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
    return torch.where(advantage < 0, torch.maximum(clipped, c * advantage), clipped)


def spo(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """r A - |A| (r - 1)^2 / (2 eps)

    Simple Policy Optimization (arXiv 2401.16025). It peaks at the edge of the clip range, so a
    ratio that overshoots is pulled back.
    """
    return ratio * advantage - advantage.abs() * (ratio - 1) ** 2 / (2 * epsilon)


def clip_higher(ratio: Tensor, advantage: Tensor, epsilon: float, upper: float = 0.28) -> Tensor:
    """min(r A, clip(r, 1 - eps, 1 + upper) A), with upper = 0.28

    DAPO (arXiv 2503.14476). An unlikely action has more room to grow than to shrink.
    """
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + upper) * advantage)


def cispo(ratio: Tensor, log_prob: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """min(r, 1 + eps) A log p, with no gradient through r

    CISPO (arXiv 2506.13585). It caps each sample's weight, but never drops a sample as `clip` does.
    """
    return ratio.detach().clamp(max=1 + epsilon) * advantage * log_prob


def sapo(ratio: Tensor, advantage: Tensor, tau: float = 1.0, tau_negative: float = 1.05) -> Tensor:
    """(4 / tau) sigmoid(tau (r - 1)) A, with tau = 1, or 1.05 where A < 0

    SAPO (arXiv 2511.20347). Its slope fades smoothly as the ratio leaves 1, where that of `clip`
    stops at once.
    """
    steepness = torch.where(advantage > 0, tau, tau_negative)
    return 4 / steepness * torch.sigmoid(steepness * (ratio - 1)) * advantage


def rollback(ratio: Tensor, advantage: Tensor, epsilon: float, alpha: float = 0.01) -> Tensor:
    """clip, with a slope of -alpha in place of its flat part, and alpha = 0.01

    Truly PPO (arXiv 1903.07940). A ratio that has left the range is pushed back towards it. The
    slope is its authors' for Atari games; on MuJoCo's robots they use 0.3.
    """
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
    return torch.minimum(ratio * advantage, (clipped - alpha * (ratio - clipped)) * advantage)


def truly(
    ratio: Tensor, advantage: Tensor, kl: Tensor, delta: float = 8e-4, alpha: float = 20
) -> Tensor:
    """r A - alpha KL where KL >= delta and r A >= A, with delta = 0.0008 and alpha = 20

    Truly PPO (arXiv 1903.07940), with its constants for Atari. The KL sets the limit, not r.
    """
    too_far = (kl >= delta) & (ratio * advantage >= advantage)
    return ratio * advantage - alpha * kl * too_far


def discovered(ratio: Tensor, advantage: Tensor, alpha: float = 2, beta: float = 0.6) -> Tensor:
    """r A - relu(x - c tanh(x / c)); x = (r - 1) A and c = 2, or A log r and 0.6 where A < 0

    Discovered Policy Optimisation (arXiv 2210.05639). Its authors let a search learn an
    objective, and this formula approximates what it found.
    """
    x = advantage * torch.where(advantage >= 0, ratio - 1, ratio.clamp(min=1e-12).log())
    c = torch.where(advantage >= 0, alpha, beta)
    return ratio * advantage - torch.relu(x - c * torch.tanh(x / c))


def mdpo(
    ratio: Tensor,
    advantage: Tensor,
    distribution: Distribution,
    old_distribution: Distribution,
    progress: float,
) -> Tensor:
    """r A - KL(new, old) / (1 - progress)

    Mirror descent (arXiv 2005.09814). The KL runs the other way, and weighs more as time goes on.
    """
    return ratio * advantage - distribution.kl(old_distribution) / (1 - progress)


def ratio_first(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """A min(r, clip(r, 1 - eps, 1 + eps))

    This is a common mistake, kept to be compared with. It takes the minimum before the product.
    """
    return advantage * torch.minimum(ratio, ratio.clamp(1 - epsilon, 1 + epsilon))


OBJECTIVES: dict[str, Callable[..., Tensor]] = {
    "logprob": logprob,
    "ratio": ratio,
    "clip": clip,
    "kl-penalty": kl_penalty,
    "dual-clip": dual_clip,
    "spo": spo,
    "clip-higher": clip_higher,
    "cispo": cispo,
    "sapo": sapo,
    "rollback": rollback,
    "truly": truly,
    "discovered": discovered,
    "mdpo": mdpo,
    "ratio-first": ratio_first,
}


def limits_the_ratio(name: str) -> bool:
    """Whether this is one of our objectives that acts only once the ratio has left 1.

    Those are all that need more than two inputs.
    """
    return name in OBJECTIVES and len(inspect.signature(OBJECTIVES[name]).parameters) > 2


def adapt_kl_weight(weight: float, kl: float, target: float) -> float:
    """The PPO paper's rule: halve or double the penalty if an update's KL is far off target."""
    if kl < target / 1.5:
        return max(weight / 2, 1e-6)  # from 0, doubling would never recover
    if kl > target * 1.5:
        return min(weight * 2, 1e6)
    return weight
