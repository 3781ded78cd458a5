"""Credit assignment. Everything is time-major: (T steps, n games)."""

import torch
from torch import Tensor


def discounted_sum(terms: Tensor, carry: Tensor) -> Tensor:
    """x[t] = terms[t] + carry[t] x[t + 1], from the last step backwards."""
    sums, factors = terms.detach().cpu().numpy().copy(), carry.cpu().numpy()
    for t in reversed(range(len(sums) - 1)):  # in NumPy, whose calls are several times cheaper
        sums[t] += factors[t] * sums[t + 1]
    return torch.from_numpy(sums).to(terms.device)


def future_returns(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """G[t] = r[t] + discount G[t + 1], with no credit across a step marked in `ends`."""
    return discounted_sum(rewards, discount * (~ends).to(rewards.dtype))


def returns_from_start(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """discount^t G[t]: the course's form. Normalising each time step cancels the factor."""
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
    """Generalised advantage estimation (arXiv 1506.02438).

    delta[t] = r[t] + discount V(next state) - V(state); A[t] = delta[t] + discount lam A[t + 1].
    Nothing follows a termination. A truncation only hides what follows, so it keeps the next
    state's value, as the rollout's last step does.
    """
    deltas = rewards + discount * next_values * ~terminated - values
    return discounted_sum(deltas, discount * lam * (~(terminated | truncated)).to(deltas.dtype))


def normalise(advantages: Tensor, how: str) -> Tensor:
    """Centre, and perhaps scale, across games at each step or over the whole rollout."""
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
    """1 for a perfect critic, 0 for a constant one; None if the returns do not vary."""
    variance = returns.var(correction=0).item()
    return 1 - (returns - values).var(correction=0).item() / variance if variance > 0 else None
