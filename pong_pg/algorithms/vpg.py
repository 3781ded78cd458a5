"""Vanilla policy gradient: REINFORCE with a learned baseline.

A critic learns to predict the return from each state. An action's advantage is then how much better
things went than predicted. The critic also estimates the rewards that a short rollout cuts off. As
in REINFORCE, the policy takes one gradient step for each rollout.
"""

from collections.abc import Iterator
from typing import Any

from torch.nn.functional import mse_loss

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics
from pong_pg.maths.schedules import Progress
from pong_pg.rollouts.rollout import Rollout


class VPG(Algorithm, name="vpg"):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        policy, optimisation = self.policy, self.optimisation
        batch = self.credit.batch(rollout, policy.distribution)
        logits, values = policy(batch.inputs)
        loss = -self.surrogate(policy.distribution(logits), batch)  # A log p, plus the entropy
        metrics = {"policy_loss": loss.item()}
        if values is None:  # the critic has a network of its own
            metrics |= self.fit_critic(batch, progress)
        else:  # one network serves both, so one step trains both
            value_loss = mse_loss(values, batch.returns)
            loss = loss + optimisation.value_weight * value_loss
            metrics["value_loss"] = value_loss.item()
        norm = self.optimiser.step(loss, optimisation.scheduled(optimisation.lr, progress))
        return metrics | {"grad_norm": norm} | self.distance_moved(batch)

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if config.critic == "none":
            yield "vpg is REINFORCE with a critic, and this has none. Use --algo reinforce."
        yield from super().conflicts(config)
