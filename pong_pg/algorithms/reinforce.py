"""REINFORCE (Williams, 1992), with an entropy bonus.

Make each action likelier in proportion to the reward that followed it. There is no critic: the
baseline is what the other games got from the same step onwards. A rollout is used for one step.
"""

from pong_pg.learning.algorithm import Algorithm, Metrics
from pong_pg.learning.rollout import Rollout, make_batch
from pong_pg.maths.schedules import Progress


class Reinforce(Algorithm):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        batch = make_batch(rollout, self.policy, self.config)
        weights = self.objective.weights(progress)
        gain, _, _ = self.objective.evaluate(self.policy, batch, weights)
        norm = self.optimiser.step(-gain, self.learning_rate(self.config.lr, progress))
        return {"policy_loss": -gain.item(), "grad_norm": norm} | self.measure_step(batch, weights)
