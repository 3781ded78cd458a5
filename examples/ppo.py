"""PPO on Pong, whole, in one file: python examples/ppo.py [SEED] [UPDATES]

pong_pg supplies the games, and makes the network run faster. All of the learning is here.
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import pong_pg

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
UPDATES = int(sys.argv[2]) if len(sys.argv) > 2 else 400
ENVS, STEPS = 256, 32  # One rollout is STEPS actions in each of ENVS games.
MINIBATCH_SIZE = 1024
ADAM_RATE, MUON_RATE = 0.004, 0.03
GAMMA = 0.98  # the discount
LAMBDA = 0.85  # how far GAE looks ahead
EPSILON = 0.2  # how far the ratio may move before it is clipped
VALUE_WEIGHT, ENTROPY_WEIGHT = 2.0, 0.03

torch.manual_seed(SEED)
envs = pong_pg.make_vec(ENVS)  # It gives each game's last two screens, as 80x80 bytes.
screens, _ = envs.reset(seed=SEED)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Conv2d(2, 16, kernel_size=8, stride=4, bias=False),
            nn.ReLU(),
            nn.Conv2d(16, 16, kernel_size=4, stride=2, bias=False),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * 8 * 8, 64, bias=False),
            nn.LayerNorm(64),
            nn.ReLU(),
            nn.Linear(64, 64),
            nn.LayerNorm(64),
            nn.ReLU(),
        )
        self.last = nn.Linear(64, 3 + 1)  # a logit for each action, and the value
        nn.init.normal_(self.last.weight, std=0.01)  # so that the first policy is nearly uniform

    def forward(self, screens):
        return self.last(self.hidden(screens / 255))


# Without `accelerate`, everything below works just the same, but takes much longer.
network = pong_pg.accelerate(Network())
torch.set_num_threads(1)  # What is left for torch is too small to be worth sharing out.

# Adam moves the last layer and the vectors. The hidden matrices learn far sooner with Muon.
momenta = {p: torch.zeros_like(p) for p in network.hidden.parameters() if p.ndim > 1}
adam = torch.optim.Adam([p for p in network.parameters() if p not in momenta])


@torch.no_grad()
def muon_step(rate):
    """Follow each matrix's average gradient, by a step equally long in every direction."""
    for weights, momentum in momenta.items():
        momentum.lerp_(weights.grad, 0.1)
        left, _, right = torch.linalg.svd(momentum.flatten(1), full_matrices=False)
        weights -= rate * (left @ right).view_as(weights)


def evaluate(states):
    """The policy's distribution over actions, and the critic's value, in each state."""
    outputs = network(states)
    return Categorical(logits=outputs[:, :-1]), outputs[:, -1]


# The rollout. Every tensor begins (STEPS, ENVS).
states = torch.zeros(STEPS, *screens.shape, dtype=torch.uint8)
actions = torch.zeros(STEPS, ENVS, dtype=torch.int64)
old_log_probs, values, rewards, advantages = torch.zeros(4, STEPS, ENVS)
running_scores, scores = np.zeros(ENVS), []

for update in range(UPDATES):
    # 1. Play.
    for t in range(STEPS):
        states[t] = torch.from_numpy(screens)
        with torch.no_grad():
            policy, values[t] = evaluate(states[t])
        actions[t] = policy.sample()
        old_log_probs[t] = policy.log_prob(actions[t])
        screens, reward, terminated, truncated, _ = envs.step(actions[t].numpy())
        rewards[t] = torch.from_numpy(reward)

        running_scores += reward
        over = terminated | truncated  # Such a game has already started again.
        scores += list(running_scores[over])
        running_scores[over] = 0

    # 2. Work out how much better than expected each action turned out (GAE), from the end back.
    next_advantage, next_value = 0, evaluate(torch.from_numpy(screens))[1].detach()
    for t in reversed(range(STEPS)):
        goes_on = rewards[t] == 0  # A point ends the rally, and with it the credit.
        surprise = rewards[t] + GAMMA * goes_on * next_value - values[t]
        advantages[t] = surprise + GAMMA * LAMBDA * goes_on * next_advantage
        next_advantage, next_value = advantages[t], values[t]
    returns = advantages + values
    standardised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    samples = [x.flatten(0, 1) for x in (states, actions, old_log_probs, standardised, returns)]

    # 3. Learn, in several small steps. Exploration and the steps both shrink towards the end.
    time_left = 1 - update / UPDATES
    adam.param_groups[0]["lr"] = ADAM_RATE * time_left
    for rows in torch.randperm(STEPS * ENVS).split(MINIBATCH_SIZE):
        state, action, old_log_prob, advantage, target = (x.index_select(0, rows) for x in samples)
        policy, value = evaluate(state)

        ratio = (policy.log_prob(action) - old_log_prob).exp()
        clipped = ratio.clamp(1 - EPSILON, 1 + EPSILON)
        objective = torch.minimum(ratio * advantage, clipped * advantage).mean()
        entropy = policy.entropy().mean()
        value_loss = (value - target).square().mean()
        loss = -objective - ENTROPY_WEIGHT * time_left * entropy + VALUE_WEIGHT * value_loss

        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        adam.step()
        muon_step(MUON_RATE * time_left)

    if (update + 1) % 20 == 0 or update + 1 == UPDATES:
        score = f"{np.mean(scores[-50:]):.1f}" if scores else "none yet"
        print(f"{(update + 1) * STEPS * ENVS:>9,} steps: score of the last 50 games {score}")
