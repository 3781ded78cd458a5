"""Proximal policy optimisation (arXiv 1707.06347).

Use each rollout for many steps instead of one. After the first, the samples come from an older
policy than the one being trained. The ratio of the two corrects for that, and the objective
(`maths/surrogates.py`) removes the reward for straying far from the old one.
"""

from torch.nn.functional import mse_loss

from pong_pg.learning.algorithm import Algorithm, Metrics, averaged
from pong_pg.learning.objective import drift
from pong_pg.learning.rollout import Rollout, make_batch, minibatches
from pong_pg.maths.schedules import Progress


class PPO(Algorithm):
    def update(self, rollout: Rollout, progress: Progress) -> Metrics:
        config, policy = self.config, self.policy
        batch = make_batch(rollout, policy, config)
        weights = self.objective.weights(progress)
        learning_rate = self.learning_rate(config.lr, progress)

        steps: list[Metrics] = []
        for samples in minibatches(batch, config.minibatch_size, config.epochs, self.rng):
            gain, parameters, values = self.objective.evaluate(policy, samples, weights)
            if config.stop_kl and steps:
                moved = drift(policy.distribution, parameters, samples, weights.epsilon)
                if moved["kl"] > config.stop_kl:
                    break
            loss, step = -gain, {"policy_loss": -gain.item()}
            if values is not None:  # the critic shares the trunk
                value_loss = mse_loss(values, samples.returns)
                loss = loss + config.value_weight * value_loss
                step["value_loss"] = value_loss.item()
            step["grad_norm"] = self.optimiser.step(loss, learning_rate)
            steps.append(step)

        metrics = averaged(steps) | self.measure_step(batch, weights)
        if policy.critic == "separate":
            metrics |= self.fit_critic(batch, progress)
        return metrics | {"gradient_steps": len(steps)} | self.objective.adapt(metrics["kl"])
