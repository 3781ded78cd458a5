"""Returns and advantages. Every tensor, in and out, is (T steps, N envs).

A return, G, is the sum of the discounted rewards, R, from some step on. An advantage says how much
better than expected an action turned out.

The estimators in `CREDITS` need no critic. Like a user's own --credit function, each one asks for
what it needs by the names of its parameters:

    rewards      (T, N)
    values       (T, N), the critic's value of each step's state; 0 without a critic
    next_values  (T, N), the same for the state that each step led to
    continues    (T, N), 0 on a step where credit stops, and 1 elsewhere
    truncated    (T, N), 1 where it stops only for a time limit, so that `next_values` still holds
    discount, gae_lambda   floats
"""

from collections.abc import Callable

import torch
from torch import Tensor

CREDIT_INPUTS = (
    "rewards",
    "values",
    "next_values",
    "continues",
    "truncated",
    "discount",
    "gae_lambda",
)


def discounted_sum(terms: Tensor, carry: Tensor) -> Tensor:
    """x[t] = terms[t] + carry[t] x[t + 1], from the last step backwards. All (T, N)."""
    # This loop is in NumPy, whose calls are several times cheaper than torch's.
    sums = terms.detach().cpu().numpy().copy()
    factors = carry.cpu().numpy()
    for t in reversed(range(len(sums) - 1)):
        sums[t] += factors[t] * sums[t + 1]
    return torch.from_numpy(sums).to(terms.device)


def future_returns(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """G[t] = R[t] + discount G[t + 1], but just R[t] where the boolean `ends` is. All (T, N)."""
    return discounted_sum(rewards, discount * (~ends).to(rewards.dtype))


def returns_from_start(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """discount^t G[t], all (T, N). Normalising each time step cancels the factor."""
    steps = torch.arange(len(rewards), dtype=rewards.dtype, device=rewards.device)
    return discount ** steps[:, None] * future_returns(rewards, ends, discount)


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    discount: float,
    lam: float,
) -> Tensor:
    """Generalised advantage estimation (arXiv 1506.02438). All (T, N); the two ends are boolean.

    delta[t] = R[t] + discount V(next state) - V(state); A[t] = delta[t] + discount lam A[t + 1].
    Nothing follows a termination. A truncation only hides what follows, so it keeps the next
    state's value, as the rollout's last step does.
    """
    deltas = rewards + discount * next_values * ~terminated - values
    return discounted_sum(deltas, discount * lam * (~(terminated | truncated)).to(deltas.dtype))


def normalise(advantages: Tensor, how: str) -> Tensor:
    """Shift advantages (T, N) to a mean of 0, and scale them to a standard deviation of 1.

    "per-step" does that over the envs at each step, and "global-z" over the whole rollout.
    "global-mean" only shifts them, and "none" leaves them alone.
    """
    if how == "none":
        return advantages
    axes = (1,) if how == "per-step" else (0, 1)
    # In single precision, the rounding error of a mean of equal numbers would be scaled up to 1.
    precise = advantages.cpu().double()
    centred = precise - precise.mean(axes, keepdim=True)
    if how != "global-mean":
        centred = centred / (centred.square().mean(axes, keepdim=True).sqrt() + 1e-10)
    return centred.to(advantages)


def explained_variance(values: Tensor, returns: Tensor) -> float | None:
    """The share of the returns' variance that the critic's values predict. Both are (T, N).

    It is 1 for a perfect critic, 0 for a constant one, and None if the returns do not vary.
    """
    variance = returns.var(correction=0).item()
    return 1 - (returns - values).var(correction=0).item() / variance if variance > 0 else None


def total(rewards: Tensor, continues: Tensor) -> Tensor:
    """Every step gets its episode's whole return, past rewards included: the textbook start."""
    past = discounted_sum(rewards.flip(0), continues.roll(1, 0).flip(0)).flip(0)
    return past + discounted_sum(rewards, continues) - rewards


def rloo(rewards: Tensor, continues: Tensor) -> Tensor:
    """Leave one out (arXiv 2402.14740): the whole return, less the mean of the other envs'."""
    returns = total(rewards, continues)
    return returns - (returns.sum(1, keepdim=True) - returns) / (returns.shape[1] - 1)


def grpo(rewards: Tensor, continues: Tensor) -> Tensor:
    """Whole returns, standardised within the group of envs (arXiv 2402.03300)."""
    returns = total(rewards, continues)
    return (returns - returns.mean(1, keepdim=True)) / (returns.std(1, keepdim=True) + 1e-4)


CREDITS: dict[str, Callable[..., Tensor]] = {"total": total, "rloo": rloo, "grpo": grpo}
