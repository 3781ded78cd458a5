"""Vanilla policy gradient: REINFORCE with a learned baseline.

A critic predicts the return, and GAE credits each action with how much better things went than
predicted. The critic also stands in for the future that a short rollout cuts off. The policy still
takes one step a rollout.
"""

from torch.nn.functional import mse_loss

from pong_pg.learning.algorithm import Algorithm, Metrics
from pong_pg.learning.rollout import Rollout, make_batch
from pong_pg.maths.schedules import Progress


class VPG(Algorithm):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        batch = make_batch(rollout, self.policy, self.config)
        weights = self.objective.weights(progress)
        gain, _, values = self.objective.evaluate(self.policy, batch, weights)
        loss, metrics = -gain, {"policy_loss": -gain.item()}
        if values is None:
            metrics |= self.fit_critic(batch, progress)
        else:  # one trunk serves both, so one step trains both
            value_loss = mse_loss(values, batch.returns)
            loss = loss + self.config.value_weight * value_loss
            metrics["value_loss"] = value_loss.item()
        norm = self.optimiser.step(loss, self.learning_rate(self.config.lr, progress))
        return metrics | {"grad_norm": norm} | self.measure_step(batch, weights)
