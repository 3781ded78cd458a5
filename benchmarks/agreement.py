"""Our GAE and PPO loss against Stable-Baselines3's own, on a batch that it collected.

python -m benchmarks.agreement
"""

import copy

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from pong_pg.maths import advantages
from pong_pg.maths.distributions import Categorical
from pong_pg.rollouts.rollout import Batch
from pong_pg.training.config import Config
from pong_pg.training.trainer import make_surrogate

STEPS, GAMES, CLIP, ENTROPY = 64, 4, 0.2, 0.01


def main() -> None:
    settings = {"n_epochs": 1, "clip_range": CLIP, "ent_coef": ENTROPY, "vf_coef": 0.0}
    settings |= {"n_steps": STEPS, "batch_size": STEPS * GAMES, "max_grad_norm": 1e9}
    envs = make_vec_env("CartPole-v1", GAMES, seed=0)
    theirs = PPO("MlpPolicy", envs, normalize_advantage=False, seed=0, device="cpu", **settings)
    _, callback = theirs._setup_learn(STEPS * GAMES)
    theirs.collect_rollouts(envs, callback, theirs.rollout_buffer, STEPS)
    buffer = copy.deepcopy(theirs.rollout_buffer)

    values = torch.tensor(buffer.values)
    last = theirs.policy.predict_values(torch.tensor(theirs._last_obs)).detach().T
    ends = torch.tensor(np.vstack([buffer.episode_starts[1:], theirs._last_episode_starts])).bool()
    ours = advantages.gae(
        torch.tensor(buffer.rewards), values, torch.cat([values[1:], last]),
        ends, torch.zeros_like(ends), theirs.gamma, theirs.gae_lambda,
    )  # fmt: skip
    gae_gap = abs(ours.numpy() - buffer.advantages).max()
    print(f"GAE over {int(ends.sum())} episode ends: largest difference {gae_gap:.1e}")

    def logits(policy: torch.nn.Module) -> torch.Tensor:
        observations = torch.tensor(buffer.observations).flatten(0, 1)
        return policy.get_distribution(observations).distribution.logits

    with torch.no_grad():  # move the policy, so that all the cases of the clip occur
        old = logits(theirs.policy)
        theirs.policy.action_net.weight += torch.randn_like(theirs.policy.action_net.weight)
    twin = copy.deepcopy(theirs.policy)
    actions, advantage = torch.tensor(buffer.actions).flatten().long(), ours.flatten()
    old_log_probs = torch.tensor(buffer.log_probs).flatten()
    batch = Batch(old, actions, old, old_log_probs, advantage, advantage, advantage)
    surrogate = make_surrogate(Config(clip=CLIP, entropy=ENTROPY), policy=None)
    loss = -surrogate(Categorical(logits(twin)), batch)
    loss.backward()

    theirs.train()
    logged = theirs.logger.name_to_value
    loss_gap = abs(loss.item() - logged["train/loss"])
    gradient_gap = (twin.action_net.weight.grad - theirs.policy.action_net.weight.grad).abs().max()
    print(f"PPO loss {loss.item():.6f} against {logged['train/loss']:.6f}, with ", end="")
    print(f"{logged['train/clip_fraction']:.0%} clipped; gradients differ by {gradient_gap:.1e}")
    if max(gae_gap, loss_gap, gradient_gap) > 1e-4:
        raise SystemExit("They disagree.")


if __name__ == "__main__":
    main()
