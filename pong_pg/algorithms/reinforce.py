"""REINFORCE (Williams, 1992), with an entropy bonus.

Make each action likelier in proportion to the reward that followed it. There is no critic: the
baseline is what the other envs got from the same step onwards. A rollout is used for one step.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics
from pong_pg.games.pong import WHOLE_RALLIES
from pong_pg.maths.objectives import offer
from pong_pg.maths.schedules import Progress
from pong_pg.rollouts.rollout import Rollout
from pong_pg.settings.parts import Defaults, when


@offer
def logprob(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """A log p

    Its gradient is the policy gradient, but only for the policy that played the samples.
    """
    return advantage * log_prob


class Reinforce(Algorithm, name="reinforce"):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        policy, optimisation = self.policy, self.optimisation
        batch = self.credit.batch(rollout, policy.distribution)
        logits, _ = policy(batch.inputs)
        loss = -self.surrogate(policy.distribution(logits), batch)  # `logprob`, plus the entropy
        norm = self.optimiser.step(loss, optimisation.scheduled(optimisation.lr, progress))
        return {"policy_loss": loss.item(), "grad_norm": norm} | self.distance_moved(batch)

    defaults: ClassVar[Defaults] = {
        when(): {"critic": "none", "credit": "future", "normaliser": "per-step"},
        when(game="pong"): WHOLE_RALLIES,
        when(network="correlation"): {"discount": 0.97},
        when(network="correlation", preset="default"): {"steps": 14_000_000, "entropy": 0.03},
        # The other envs are a closer baseline where they start alike and keep in step.
        when(game="vector"): {"steps": 1_000_000, "num_envs": 6, "rollout_steps": 200}
        | {"same_starts": True, "discount": 0.99, "lr": 4e-3},
    }

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if config.critic != "none":
            yield "reinforce has no critic. Use --critic none, or --algo vpg to have one."
        yield from super().conflicts(config)
