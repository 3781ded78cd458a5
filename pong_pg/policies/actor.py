"""Acting in several games at once, with a memory of each game's recent actions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pong_pg.policies.network import NO_ACTION, RECENT_ACTIONS
from pong_pg.policies.policy import Policy

# From a batch of inputs to the distribution's parameters and perhaps values: a Policy, for one.
Forward = Callable[[Tensor], tuple[Tensor, Tensor | None]]


class Decision(NamedTuple):
    inputs: np.ndarray
    parameters: np.ndarray
    values: np.ndarray | None
    actions: np.ndarray


class Actor:
    """Samples actions with `rng`; without one, it takes the likeliest."""

    def __init__(self, policy: Policy, games: int, rng: np.random.Generator | None) -> None:
        self.policy, self.rng = policy, rng
        self.recent_actions = np.full((games, RECENT_ACTIONS), NO_ACTION, np.int16)
        self._device = policy.device

    def encode(self, observations: np.ndarray) -> np.ndarray:
        return self.policy.trunk.encode(observations, self.recent_actions)

    def act(self, observations: np.ndarray, forward: Forward | None = None) -> Decision:
        inputs = self.encode(observations)
        with torch.no_grad():
            output, values = (forward or self.policy)(torch.from_numpy(inputs).to(self._device))
        parameters = output.cpu().numpy()
        actions = self.choose(parameters)
        if not self.policy.spaces.continuous:
            self.recent_actions[:, :-1] = self.recent_actions[:, 1:]
            self.recent_actions[:, -1] = actions
        return Decision(
            inputs, parameters, None if values is None else values.cpu().numpy(), actions
        )

    def choose(self, parameters: np.ndarray) -> np.ndarray:
        return self.policy.distribution.choose(parameters, self.rng)

    def forget(self, which: np.ndarray | slice = slice(None)) -> None:
        """These games have started anew."""
        self.recent_actions[which] = NO_ACTION
