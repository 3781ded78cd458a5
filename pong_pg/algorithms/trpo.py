"""Trust region policy optimisation (arXiv 1502.05477).

TRPO takes the best step that changes the policy's action probabilities by no more than a fixed KL
divergence. For a small step x, the objective grows by about g.x, where g is its gradient. The KL is
about x.Fx / 2, where F, the Fisher matrix, holds the KL's second derivatives. The best step then
points along F^-1 g. A line search shortens it until the real objective and the real KL are right.
"""

import math

import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics
from pong_pg.algorithms.optimiser import checked_gradient
from pong_pg.maths.schedules import Progress
from pong_pg.maths.trust_region import conjugate_gradient, fisher_product, line_search
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.settings.declared import TRPOOptions


class TRPO(Algorithm, name="trpo"):
    Options = TRPOOptions

    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        batch = self.credit.batch(rollout, self.policy.distribution)
        # The region's size plays the part of a learning rate, so it follows that schedule.
        max_kl = self.optimisation.scheduled(self.options.max_kl, progress)
        metrics = self.step_policy(batch, max_kl)
        if self.policy.critic != "none":
            metrics |= self.fit_critic(batch, progress)
        return metrics

    def step_policy(self, batch: Batch, max_kl: float) -> Metrics:
        policy, distribution, options = self.policy, self.policy.distribution, self.options
        actor = policy.actor_parameters()
        start = parameters_to_vector(actor).detach()
        before = self.surrogate(distribution(policy(batch.inputs)[0]), batch)
        gradient, norm = checked_gradient(before, actor)

        # Solve F x = g, with F estimated from a few samples, and scale x to the limit on the KL.
        few = torch.from_numpy(self.rng.permutation(len(batch.actions))[:: options.fisher_stride])
        # The KL's slope is 0 here, so the network's own second derivatives add nothing to F.
        logits, _ = policy(batch.inputs[few], first_order=True)
        kl = distribution(logits.detach()).kl(distribution(logits))
        fisher = fisher_product(kl.mean(), actor, options.cg_damping)
        direction = conjugate_gradient(fisher, gradient, options.cg_iterations)
        curvature = (direction @ fisher(direction)).item()
        full_step = direction * (math.sqrt(2 * max_kl / curvature) if curvature > 0 else 0)

        # Try ever smaller fractions of that step, and keep the first that is acceptable.
        moved: Metrics = {}

        @torch.no_grad()
        def try_fraction(fraction: float) -> tuple[float, float]:
            vector_to_parameters(start + fraction * full_step, actor)
            new = distribution(policy(batch.inputs)[0])
            moved.update(self.distance(new, batch))
            return (self.surrogate(new, batch) - before).item(), moved["kl"]

        expected = (gradient @ full_step).item()
        fraction = line_search(try_fraction, expected, max_kl, options.line_search_steps)
        if fraction == 0:  # none was acceptable
            vector_to_parameters(start, actor)
            moved = dict.fromkeys(moved, 0.0)
        outcome = {"step_accepted": int(fraction > 0), "step_fraction": fraction}
        return {"policy_loss": -before.item(), "grad_norm": norm} | moved | outcome
