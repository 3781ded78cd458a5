"""The default network for Pong: convolution and correlation of the screen's colour planes.

What a player needs to see is displacement: from the ball to a paddle, and from each thing to where
it just was. Correlating one plane with another, as FlowNet does (arXiv 1504.06852), gives exactly
that. Which planes are paired, and the bumps that smooth the results, were designed for Pong and
stay fixed. Everything after them is learned. games/screens.py defines profiles and spans.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pong_pg.games.screens import (
    AGENT,
    AGENT_Y,
    BALL,
    BALL_X,
    BALL_Y,
    OPPONENT,
    OPPONENT_Y,
    PONG_SIZE,
    spans_of,
)
from pong_pg.networks.network import (
    RECENT_ACTIONS,
    PongOnly,
    Spaces,
    encode_spans,
    one_hot,
    orthogonal,
    profiles_from_spans,
)

USUAL_LENGTHS = (1, 2, 8, 8)  # each profile is usually this many pixels long
FINE = 4.0  # bumps are evenly spaced out to about this displacement, and spread apart beyond
# The hidden matrices start at this scale, because smaller weights learn sooner ahead of a norm.
FIRST_SIZE = 0.5


class Reading(NamedTuple):
    """One profile of the newest screen, turned into `bumps` features.

    A bump is a triangle of weights. Neighbouring bumps overlap, so a thing's place or displacement
    lights the two that are nearest to it.
    """

    profile: int
    bumps: int
    against: int | None = None
    """The profile that it is first correlated with, if any, from the screen `age` steps ago."""
    age: int = 0
    reach: float = 0
    """The bumps cover displacements up to this many pixels, most finely near 0."""


def readings(frames: int) -> list[Reading]:
    """Where things are, how far the ball is from each paddle, and how things have moved."""
    where = [Reading(BALL_X, 32), Reading(BALL_Y, 32), Reading(AGENT_Y, 24), Reading(OPPONENT_Y, 8)]
    gaps = [Reading(BALL_Y, 40, AGENT_Y, reach=80), Reading(BALL_Y, 12, OPPONENT_Y, reach=80)]
    motion = []  # the reach of each of these is as far as that thing can move
    for age in range(1, frames):
        motion += [
            Reading(BALL_Y, 13, BALL_Y, age, 5 * age + 1),
            Reading(AGENT_Y, 13, AGENT_Y, age, 12 * age),
        ]
        if age == 1:  # older screens say little more about these two
            motion += [
                Reading(BALL_X, 11, BALL_X, age, 8),
                Reading(OPPONENT_Y, 5, OPPONENT_Y, age, 5),
            ]
    return where + gaps + motion


def profiles_of(screens: Tensor) -> Tensor:
    """(B, frames, 80, 80) to (B, frames, 4, 80): each colour plane, pooled along one axis."""
    ball, agent, opponent = (screens == grey for grey in (BALL, AGENT, OPPONENT))
    return torch.stack([ball.any(-2), ball.any(-1), agent.any(-1), opponent.any(-1)], -2).float()


def correlate(a: Tensor, b: Tensor) -> Tensor:
    """(B, n) and (B, n) to (B, 2n - 1): how much of `a` lies -(n - 1), ..., n - 1 past `b`."""
    n = a.shape[-1]
    return (b[:, None] @ pad(a, (n - 1, n - 1)).unfold(-1, 2 * n - 1, 1))[:, 0]


def bumps_of(reading: Reading) -> Tensor:
    """(80 places or 159 displacements, bumps): a convolution kernel as wide as its input."""
    length = USUAL_LENGTHS[reading.profile]
    if reading.against is None:
        along, usual = torch.linspace(0, 1, PONG_SIZE), torch.ones(length)
    else:
        other = USUAL_LENGTHS[reading.against]
        shifts = torch.arange(1.0 - PONG_SIZE, PONG_SIZE).clamp(-reading.reach, reading.reach)
        along = (1 + (shifts / FINE).asinh() / math.asinh(reading.reach / FINE)) / 2
        usual = torch.from_numpy(np.convolve(np.ones(length), np.ones(other))).float()
    distance = along[:, None] * (reading.bumps - 1) - torch.arange(reading.bumps)
    bumps = (1 - distance.abs()).clamp(min=0)
    # Each feature peaks at 1, for things of their usual size.
    return bumps / (bumps.unfold(0, len(usual), 1) @ usual).amax(0)


class Features(nn.Module):
    """What the network sees, before anything is learned: its readings, and the recent actions."""

    def __init__(self, readings: list[Reading], actions: int) -> None:
        super().__init__()
        self.readings, self.actions = readings, actions
        self.size = sum(reading.bumps for reading in readings) + RECENT_ACTIONS * actions
        for number, reading in enumerate(readings):
            self.register_buffer(f"bumps_{number}", bumps_of(reading), persistent=False)

    def forward(self, profiles: Tensor, past_actions: Tensor) -> Tensor:
        """(B, frames, 4, 80) and (B, 4), both oldest first, to (B, size)."""
        seen = []
        for (profile, _, against, age, _), bumps in zip(self.readings, self.buffers(), strict=True):
            signal = profiles[:, -1, profile]
            if against is not None:
                signal = correlate(signal, profiles[:, -1 - age, against])
            seen.append(signal @ bumps)
        return torch.cat([*seen, one_hot(past_actions, self.actions).flatten(1)], 1)


class CorrelationNetwork(PongOnly):
    """The fixed features, and then two dense layers."""

    features = 96

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        width = self.features
        self.fixed = Features(readings(frames=spaces.observation_shape[0]), spaces.actions)
        # Each feature has a row here, so that the few that are not 0 can be read quickly.
        first = nn.init.orthogonal_(torch.empty(self.fixed.size, width), FIRST_SIZE)
        self.first, self.first_bias = nn.Parameter(first), nn.Parameter(torch.zeros(width))
        self.first_norm = nn.LayerNorm(width)
        self.second = orthogonal(nn.Linear(width, width), FIRST_SIZE)
        self.second_norm = nn.LayerNorm(width)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """Screens (B, frames, 80, 80) and actions (B, 4), both oldest first, to (B, width)."""
        return self.layers(self.fixed(profiles_of(observations), past_actions))

    def layers(self, features: Tensor) -> Tensor:
        hidden = self.first_norm(features @ self.first + self.first_bias).relu()
        return self.second_norm(self.second(hidden)).relu()

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        """A rollout keeps each profile's start and length, and not 19,200 pixels."""
        return encode_spans(observations, recent_actions)

    def forward(self, inputs: Tensor) -> Tensor:
        spans, past_actions = inputs.tensor_split([-RECENT_ACTIONS], dim=1)
        return self.layers(self.fixed(profiles_from_spans(spans).float(), past_actions))


class WideCorrelationNetwork(CorrelationNetwork):
    features = 128


def features(screens: np.ndarray, past_actions: np.ndarray, actions: int = 3) -> Tensor:
    """The default network's fixed features (B, size), for layers of your own.

    `screens` are Pong's from `make_vec`, which offers this many `actions`. `past_actions` (B, 4)
    are oldest first, with -1 for none.
    """
    profiles = profiles_from_spans(torch.from_numpy(spans_of(np.asarray(screens)))).float()
    return _features(profiles.shape[1], actions)(profiles, torch.as_tensor(past_actions))


@cache
def _features(frames: int, actions: int) -> Features:
    return Features(readings(frames), actions)
