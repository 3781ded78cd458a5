"""Trust region policy optimisation (arXiv 1502.05477).

Take the best step that changes the policy's action distributions by no more than a fixed KL. Near
the old policy the objective is linear, g.x, and the KL quadratic, x.Fx / 2, so that step points
along F^-1 g. A line search then checks the real objective and the real KL.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics
from pong_pg.algorithms.optimiser import checked_gradient
from pong_pg.maths.objectives import offer
from pong_pg.maths.schedules import Progress
from pong_pg.maths.trust_region import conjugate_gradient, fisher_product, line_search
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.settings.parts import Defaults, when
from pong_pg.settings.values import setting


@offer
def ratio(ratio: Tensor, advantage: Tensor) -> Tensor:
    """r A

    Importance sampling makes old samples usable, but nothing in it keeps the policy near them.
    """
    return ratio * advantage


class TRPO(Algorithm, name="trpo"):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        batch = self.credit.batch(rollout, self.policy.distribution)
        # The region is this algorithm's learning rate, so it follows that schedule.
        max_kl = self.optimisation.scheduled(self.options.max_kl, progress)
        metrics = self.step_policy(batch, max_kl)
        return metrics | ({} if self.policy.critic == "none" else self.fit_critic(batch, progress))

    def step_policy(self, batch: Batch, max_kl: float) -> Metrics:
        policy, distribution, options = self.policy, self.policy.distribution, self.options
        actor = policy.actor_parameters()
        start = parameters_to_vector(actor).detach()
        before = self.surrogate(distribution(policy(batch.inputs)[0]), batch)
        gradient, norm = checked_gradient(before, actor)

        few = torch.from_numpy(self.rng.permutation(len(batch.actions))[:: options.fisher_stride])
        logits, _ = policy(batch.inputs[few])
        kl = distribution(logits.detach()).kl(distribution(logits))
        fisher = fisher_product(kl.mean(), actor, options.cg_damping)
        direction = conjugate_gradient(fisher, gradient, options.cg_iterations)
        curvature = (direction @ fisher(direction)).item()
        full_step = direction * (math.sqrt(2 * max_kl / curvature) if curvature > 0 else 0)

        moved: Metrics = {}

        @torch.no_grad()
        def try_fraction(fraction: float) -> tuple[float, float]:
            vector_to_parameters(start + fraction * full_step, actor)
            new = distribution(policy(batch.inputs)[0])
            moved.update(self.distance(new, batch))
            return (self.surrogate(new, batch) - before).item(), moved["kl"]

        expected = (gradient @ full_step).item()
        fraction = line_search(try_fraction, expected, max_kl, options.line_search_steps)
        if fraction == 0:
            vector_to_parameters(start, actor)
            moved = dict.fromkeys(moved, 0.0)
        outcome = {"step_accepted": int(fraction > 0), "step_fraction": fraction}
        return {"policy_loss": -before.item(), "grad_norm": norm} | moved | outcome

    @dataclass(frozen=True)
    class Options(Algorithm.Options):
        title = "TRPO"
        max_kl: float = setting(0.01, "the trust region's size", positive=True, high=10)
        cg_iterations: int = setting(10, "conjugate-gradient iterations", low=1, high=1000)
        cg_damping: float = setting(0.1, "added to the Fisher matrix's diagonal", high=1e3)
        fisher_stride: int = setting(4, "estimate it from one sample in this many", low=1)
        line_search_steps: int = setting(10, "step lengths to try", low=1, high=100)

    defaults: ClassVar[Defaults] = {
        # Fitting a shared trunk would move the policy out of its region.
        when(): {"surrogate": "ratio", "critic": "separate"},
        when(network="correlation"): {"num_envs": 512, "minibatch_size": 4096, "critic_epochs": 1}
        | {"max_kl": 0.02, "cg_iterations": 6},
        when(network="correlation", preset="default"): {"steps": 4_000_000}
        | {"entropy": 0.03, "discount": 0.985},
        when(game="vector"): {"steps": 200_000},
    }

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if not config.parts["network"].twice_differentiable:
            yield f"trpo needs second derivatives, which --network {config.network} lacks."
        yield from super().conflicts(config)
