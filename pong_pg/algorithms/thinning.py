"""--sample-share: the gradient of a minibatch, right on average, from a share of its samples.

Most of a step's time goes on the backward pass, and most samples teach little. So only some are
drawn for that pass, and each one's gradient is weighted by the inverse of its chance.
"""

import numpy as np
import torch
from torch import Tensor

from pong_pg.networks.policy import Forward
from pong_pg.rollouts.rollout import Batch

# This share of the advantages' mean size is added to each, so that no weight is huge.
LEAST_PRIORITY = 0.25


def draw(advantages: Tensor, share: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Rows that favour large advantages, and weights that make their mean an unbiased one."""
    count = max(round(share * len(advantages)), 1)
    sizes = advantages.abs().cpu().numpy().astype(float)
    priorities = sizes + LEAST_PRIORITY * (sizes.mean() or 1)
    # Evenly spaced draws vary less than independent ones.
    marks = (np.arange(count) + rng.random()) * priorities.sum() / count
    rows = priorities.cumsum()[:-1].searchsorted(marks)
    weights = torch.from_numpy(priorities.mean() / priorities[rows]).to(advantages)
    return torch.from_numpy(rows).to(advantages.device), weights


def thinned(
    policy: Forward,
    batch: Batch,
    rows: Tensor | slice,
    share: float,
    rng: np.random.Generator,
    is_mean: bool,
) -> tuple[Batch, Tensor, Tensor | None]:
    """Samples for a loss from these rows, with the policy's logits and values for them.

    If the loss `is_mean` of a term for each sample, it needs only those that were drawn. Any other
    may compare samples with each other, so it gets them all, which costs one more forward pass.
    """
    if share == 1:
        samples = batch.take(rows)
        return samples, *policy(samples.inputs)
    chosen, weights = draw(batch.advantages[rows], share, rng)
    drawn = batch.take(torch.arange(len(batch.actions), device=chosen.device)[rows][chosen])
    logits, values = policy(drawn.inputs)
    # The weights act on the way back, so that a loss need not know of them.
    logits.register_hook(lambda slopes: None if slopes is None else slopes * weights[:, None])
    if values is not None:
        values.register_hook(lambda slopes: None if slopes is None else slopes * weights)
    if is_mean:
        return drawn, logits, values

    def with_gradients_of(some: Tensor, every: Tensor) -> Tensor:
        # This adds 0, which changes no output, but leads the gradient back to the drawn samples.
        return every.index_add(0, chosen, some - some.detach(), alpha=len(every) / len(some))

    samples = batch.take(rows)
    with torch.no_grad():
        all_logits, all_values = policy(samples.inputs)
    if values is not None and all_values is not None:
        values = with_gradients_of(values, all_values)
    return samples, with_gradients_of(logits, all_logits), values
