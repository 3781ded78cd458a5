"""Proximal policy optimisation (arXiv 1707.06347).

PPO uses each rollout for many gradient steps, and not just one. After the first step, the samples
come from an older policy than the one that is being trained. Weighting each sample by the ratio of
its action's new probability to its old one corrects for that. Clipping the ratio removes the reward
for straying far from the old policy, where the correction is unreliable.
"""

from torch import Tensor
from torch.nn.functional import mse_loss

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import Metrics, averaged
from pong_pg.algorithms.thinning import thinned
from pong_pg.maths.distributions import Distribution
from pong_pg.maths.objectives import clip, probability_ratio
from pong_pg.maths.schedules import Progress
from pong_pg.rollouts.rollout import Batch, Rollout
from pong_pg.settings.declared import PPOOptions
from pong_pg.usercode.references import is_reference


class PPO(Algorithm, name="ppo"):
    Options = PPOOptions
    reuses_samples = True

    def loss(self, new: Distribution, values: Tensor | None, samples: Batch) -> dict[str, Tensor]:
        """-mean(min(r A, clip(r) A) + entropy_coef H) + value_weight mean((V - return)^2)

        `new` and `values` (V) are what the policy says now about samples that it played earlier.
        r is the probability ratio, A the standardised advantage, and H the entropy of `new`.
        docs/algorithms.md derives each term.
        """
        surrogate = self.surrogate
        ratio = probability_ratio(new.log_prob(samples.actions), samples.old_log_probs)  # new / old
        if surrogate.is_clip:
            objective = clip(ratio, samples.advantages, surrogate.epsilon)
        else:  # --surrogate names another function
            objective = surrogate.objective(ratio, new, samples)
        entropy = surrogate.entropy(new, samples)  # new.entropy(), unless --regulariser is given
        policy_loss = -surrogate.mean(objective + surrogate.entropy_coef * entropy)
        if values is None:  # there is no critic, or it is separate and is fitted afterwards
            return {"loss": policy_loss, "policy_loss": policy_loss}
        value_loss = mse_loss(values, samples.returns)
        loss = policy_loss + self.optimisation.value_weight * value_loss
        return {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss}

    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        policy, optimisation, options = self.policy, self.optimisation, self.options
        batch = self.credit.batch(rollout, policy.distribution)
        learning_rate = optimisation.scheduled(optimisation.lr, progress)

        steps: list[Metrics] = []
        size, share = optimisation.minibatch_size, options.sample_share
        # A loss of your own may do anything with its samples, and --stop-kl measures them all.
        is_ours = type(self).loss is PPO.loss and not is_reference(self.surrogate.options.objective)
        is_mean = is_ours and not options.stop_kl
        for rows in batch.minibatch_rows(size, options.epochs, self.rng, self.after_epoch):
            samples, logits, values = thinned(policy, batch, rows, share, self.rng, is_mean)
            new = policy.distribution(logits)
            if options.stop_kl and steps and self.distance(new, samples)["kl"] > options.stop_kl:
                break
            losses = self.loss(new, values, samples)
            grad_norm = self.optimiser.step(losses.pop("loss"), learning_rate)
            logged = {name: loss.item() for name, loss in losses.items()}
            steps.append(logged | {"grad_norm": grad_norm})

        metrics = averaged(steps) | self.distance_moved(batch)
        if policy.critic == "separate":
            metrics |= self.fit_critic(batch, progress)
        return metrics | {"gradient_steps": len(steps)} | self.surrogate.adapt(metrics["kl"])
