"""REINFORCE (Williams, 1992), with an entropy bonus.

It makes each action likelier in proportion to the reward that followed it. There is no critic. The
baseline that is subtracted from that reward is what the envs got, on average, from the same step
onwards. The policy takes one gradient step for each rollout.
"""

from collections.abc import Iterator
from typing import Any

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics
from pong_pg.maths.schedules import Progress
from pong_pg.rollouts.rollout import Rollout


class Reinforce(Algorithm, name="reinforce"):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        policy, optimisation = self.policy, self.optimisation
        batch = self.credit.batch(rollout, policy.distribution)
        logits, _ = policy(batch.inputs)
        loss = -self.surrogate(policy.distribution(logits), batch)  # A log p, plus the entropy
        norm = self.optimiser.step(loss, optimisation.scheduled(optimisation.lr, progress))
        return {"policy_loss": loss.item(), "grad_norm": norm} | self.distance_moved(batch)

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if config.critic != "none":
            yield "reinforce has no critic. Use --critic none, or --algo vpg to have one."
        yield from super().conflicts(config)
