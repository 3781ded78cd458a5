"""`pong_pg.load`, and the agent that it returns: a saved policy that plays a Gymnasium env.

A policy only maps inputs to action probabilities. An agent adds what a game needs besides: it
preprocesses each frame as in training, remembers its recent frames and actions, and draws an
action. Each time it consults the policy, it keeps the result as a `Decision`.
"""

from collections.abc import Callable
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
    """Asks the policy for its next action, and keeps what is needed to explain the choice.

    The probabilities, the value and the saliency are only computed if somebody reads them.
    """

    @plain_torch()
    def __init__(self, saved: SavedPolicy, actor: Actor, observation: np.ndarray) -> None:
        self._saved = saved
        self._forward = actor.forward
        self._past_actions = actor.recent_actions.copy()
        self.observation = observation.copy()
        self.output = actor.act(self.observation[None])
        self.action = saved.policy.spaces.to_env(self.output.actions)[0]

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """The probability of each action, or None if actions are continuous."""
        if self._saved.policy.spaces.continuous:
            return None
        logits = torch.from_numpy(self.output.logits)
        return probabilities_of(logits, self._saved.greedy)[0].numpy()

    @cached_property
    def value(self) -> float | None:
        """The return that the critic expects from here, or None if there is no critic."""
        if self._saved.policy.critic == "separate":
            with plain_torch(), torch.no_grad():
                return self._saved.policy.value(torch.from_numpy(self.output.inputs)).item()
        if self.output.values is None:
            return None
        return float(self.output.values[0])

    @cached_property
    def saliency(self) -> np.ndarray | None:
        """How much each pixel of the screen mattered to this decision, from 0 to 1.

        Each region, such as the ball, is painted over with the background, and the policy is asked
        again. The region's saliency is the share of probability that moves to other actions.
        """
        masks = self._saved.game.regions(self.observation)  # (regions, frames, height, width)
        if len(masks) == 0 or self.probabilities is None:
            return None
        greys, counts = np.unique(self.observation[-1], return_counts=True)
        background = greys[counts.argmax()]
        painted_over = np.where(masks, background, self.observation)
        past_actions = self._past_actions.repeat(len(masks), axis=0)
        with plain_torch(), torch.no_grad():
            inputs = self._saved.policy.trunk.encode(painted_over, past_actions)
            logits, _ = self._forward(torch.from_numpy(inputs))
        changed = probabilities_of(logits, self._saved.greedy).numpy()
        # Whatever one action loses, another gains, so the sum counts each move twice.
        moved = abs(changed - self.probabilities).sum(axis=1) / 2
        return (masks.any(axis=1) * moved[:, None, None]).max(axis=0)


class Agent:
    """Plays a Gymnasium env. Call `reset` before each game, and `act` on every observation."""

    def __init__(
        self,
        saved: SavedPolicy,
        greedy: bool,
        seed: int | np.random.Generator | None,
        env_frame_skip: int | None,
    ) -> None:
        self._saved = saved
        self._env_frame_skip = env_frame_skip
        self._rng = None if greedy else np.random.default_rng(seed)
        self.reset()

    @plain_torch()
    def reset(self) -> None:
        """Forgets the frames and actions of the last game."""
        self._viewer = self._saved.game.make_viewer(self._env_frame_skip)
        self._actor = self._saved.actor([self._rng])
        self.decision: Decision | None = None

    def act(self, observation: Any) -> Any:
        """Returns the action to pass to `env.step`. One decision may last for several steps."""
        spaces = self._saved.policy.spaces
        time_to_decide = self._viewer.see(observation)
        if time_to_decide:
            seen = self._viewer.observation
            if seen.shape != spaces.observation_shape:
                raise ValueError(f"expected shape {spaces.observation_shape}, not {seen.shape}")
            self.decision = Decision(self._saved, self._actor, seen)
        assert self.decision is not None
        action = self._viewer.stock_action(self.decision.action)
        return action if spaces.continuous else int(action)

    @property
    def probabilities(self) -> np.ndarray | None:
        """The probability of each action at the last decision. None if actions are continuous."""
        return None if self.decision is None else self.decision.probabilities

    @property
    def value(self) -> float | None:
        """The return that the critic expected at the last decision. None if there is no critic."""
        return None if self.decision is None else self.decision.value

    def module(self) -> nn.Module:
        """Returns a copy of the policy as a plain torch module.

        The module maps (screens, past_actions) to (probabilities, value).
        """
        return PolicyModule(self._saved)


def load(
    source: str | Path | None = None,
    *,
    greedy: bool = False,
    seed: int | None = None,
    network: str | Callable[..., nn.Module] | None = None,
    screens: str | Callable[[np.ndarray], Any] | None = None,
    env_frame_skip: int | None = None,
) -> Agent:
    """Returns the agent in a run folder or policy file; by default, the one that pong_pg ships.

    A `greedy` agent always takes its likeliest action. Otherwise it draws one, using `seed`.
    If you trained with a network of your own, give its class, or "FILE.py:CLASS", as `network`.
    Likewise, give a preprocessing function of your own as `screens`.
    If a step of your env lasts another number of frames than in the env that the policy was
    trained on, give that number as `env_frame_skip`.
    """
    return Agent(open_policy(source, network, screens), greedy, seed, env_frame_skip)
