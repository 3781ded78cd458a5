"""The solutions to the two exercises of tutorial.ipynb. Paste them into its blank cells."""

import numpy as np
import torch

from pong_pg import pong_utils


def advantages(rewards, discount):
    future = np.array(rewards, dtype=float)
    for t in reversed(range(len(future) - 1)):
        future[t] += discount * future[t + 1]
    centred = future - future.mean(axis=1, keepdims=True)
    scaled = centred / (centred.std(axis=1, keepdims=True) + 1e-10)
    return torch.tensor(scaled, dtype=torch.float32, device=pong_utils.device)


def probability_of(actions, policy, states):
    right = pong_utils.states_to_prob(policy, states)
    went_right = torch.tensor(np.array(actions) == pong_utils.RIGHT, device=right.device)
    return torch.where(went_right, right, 1 - right)


def reinforce(policy, old_probs, states, actions, rewards, discount=0.995):
    log_p = torch.log(probability_of(actions, policy, states) + 1e-10)
    return (advantages(rewards, discount) * log_p).mean()


def ppo(policy, old_probs, states, actions, rewards, discount=0.995, epsilon=0.1):
    advantage = advantages(rewards, discount)
    old = torch.tensor(np.array(old_probs), device=advantage.device)
    ratio = probability_of(actions, policy, states) / old
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
    return torch.minimum(ratio * advantage, clipped * advantage).mean()
