"""Distributions over actions. Each is made from a network's output, which is called its logits.

B stands for any shape of batch, and these methods give one number for each sample, (B,):

    log_prob(actions)     log p(action)
    entropy()             -sum p log p, which is larger the more random the policy is
    cross_entropy(other)  -sum p log p_other
    kl(other)             sum p log(p / p_other), the KL divergence: 0 if the two are equal

`choose` samples actions. Without a random generator, it takes the likeliest ones.
"""

import math
from typing import Any

import numpy as np
from torch import Tensor


class Categorical:
    """One of k actions, whose probabilities are the softmax of the logits (B, k).

    It works with log-probabilities throughout, so it never takes the log of 0.
    """

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        # With the actions outermost in memory, torch works on many samples at once.
        self.log_probs = logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)

    @property
    def probs(self) -> Tensor:
        """(B, k)"""
        return self.log_probs.exp()

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions[..., None])[..., 0]

    def kl(self, other: Any) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def cross_entropy(self, other: Any) -> Tensor:
        return -(self.log_probs.exp() * other.log_probs).sum(-1)

    def entropy(self) -> Tensor:
        return self.cross_entropy(self)

    @staticmethod
    def choose(logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            return logits.argmax(-1)
        # With Gumbel noise added, each logit is the largest with just its softmax probability.
        return (logits + rng.gumbel(size=logits.shape)).argmax(-1)


class Gaussian:
    """d independent numbers (B, d), from their means and log standard deviations (B, 2d)."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.mean, self.log_std = logits.chunk(2, -1)

    @property
    def std(self) -> Tensor:
        """(B, d)"""
        return self.log_std.exp()

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) * (-self.log_std).exp()
        return (-0.5 * z.square() - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def kl(self, other: Any) -> Tensor:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * (-other.log_std).exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(-1)

    def cross_entropy(self, other: Any) -> Tensor:
        return self.entropy() + self.kl(other)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    @staticmethod
    def choose(logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        mean, log_std = np.split(logits, 2, -1)
        if rng is None:
            return mean
        return mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)


Distribution = Categorical | Gaussian
