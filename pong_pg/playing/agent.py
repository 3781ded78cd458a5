"""One decision of a policy, and what lay behind it.

A saved policy as other programs use it: a stock env's observation in, its action out.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pong_pg.networks.policy import Actor
from pong_pg.playing.export import PolicyModule, probabilities_of
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from pong_pg.support.torchstate import plain_torch


class Decision:
    """Making one lets `actor` decide. The rest is worked out only if it is asked for."""

    @plain_torch()
    def __init__(self, saved: SavedPolicy, actor: Actor, observation: np.ndarray) -> None:
        self.saved, self._forward = saved, actor.forward
        self.observation, self._past_actions = observation.copy(), actor.recent_actions.copy()
        self.output = actor.act(self.observation[None])
        self.action = saved.policy.spaces.to_env(self.output.actions)[0]

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        if self.saved.policy.spaces.continuous:
            return None
        logits = torch.from_numpy(self.output.logits)
        return probabilities_of(logits, self.saved.greedy)[0].numpy()

    @cached_property
    def value(self) -> float | None:
        if self.saved.policy.critic == "separate":
            with plain_torch(), torch.no_grad():
                return self.saved.policy.value(torch.from_numpy(self.output.inputs)).item()
        return None if self.output.values is None else float(self.output.values[0])

    @cached_property
    def saliency(self) -> np.ndarray | None:
        """Where it looked, by occlusion: for each pixel of a screen, a number from 0 to 1.

        Each region is painted over with the background in turn. Its saliency is the share of
        probability that then moves to other actions, which is their total variation distance.
        """
        seen, masks = self.observation, self.saved.game.regions(self.observation)
        if not len(masks) or self.probabilities is None:
            return None
        background = np.bincount(seen[-1].ravel()).argmax().astype(seen.dtype)
        hidden, past = np.where(masks, background, seen), self._past_actions.repeat(len(masks), 0)
        with plain_torch(), torch.no_grad():
            logits, _ = self._forward(
                torch.from_numpy(self.saved.policy.trunk.encode(hidden, past))
            )
        moved = probabilities_of(logits, self.saved.greedy).numpy() - self.probabilities
        return (masks.any(1) * abs(moved).sum(1)[:, None, None] / 2).max(0)


class Agent:
    """Call `reset` before each game, then `act` on every observation."""

    def __init__(
        self,
        saved: SavedPolicy,
        greedy: bool,
        seed: int | np.random.Generator | None,
        env_frame_skip: int | None,
    ) -> None:
        self._saved, self._env_frame_skip = saved, env_frame_skip
        self._rng = None if greedy else np.random.default_rng(seed)
        self.reset()

    @plain_torch()
    def reset(self) -> None:
        self._viewer = self._saved.game.make_viewer(self._env_frame_skip)
        self._actor = self._saved.actor([self._rng])
        self.decision: Decision | None = None

    def act(self, observation: Any) -> Any:
        spaces = self._saved.policy.spaces
        if self._viewer.see(observation):
            seen = self._viewer.observation
            if seen.shape != spaces.observation_shape:
                raise ValueError(f"expected shape {spaces.observation_shape}, not {seen.shape}")
            self.decision = Decision(self._saved, self._actor, seen)
        assert self.decision
        action = self._viewer.stock_action(self.decision.action)
        return action if spaces.continuous else int(action)

    @property
    def probabilities(self) -> np.ndarray | None:
        """Of each of its actions, at its last decision. None for continuous actions."""
        return None if self.decision is None else self.decision.probabilities

    @property
    def value(self) -> float | None:
        """What its critic expected at its last decision. None without a critic."""
        return None if self.decision is None else self.decision.value

    def module(self) -> nn.Module:
        """A copy as a plain torch module: (screens, past_actions) to (probabilities, value)."""
        return PolicyModule(self._saved)


def load(
    source: str | Path | None = None,
    *,
    greedy: bool = False,
    seed: int | None = None,
    network: str | None = None,
    env_frame_skip: int | None = None,
) -> Agent:
    """The agent in a run folder or policy file; by default, the one that ships with pong_pg.

    `network` is FILE.py:CLASS, for a policy trained with one. `env_frame_skip` is the number of
    frames in a step of your env, if that differs from the id that the policy was trained on.
    """
    return Agent(open_policy(source, network), greedy, seed, env_frame_skip)
