"""A network that was designed for Pong: convolution and correlation of the screen's colour planes.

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
from numpy.lib.stride_tricks import sliding_window_view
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
    one_operation,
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


@cache
def bumps_of(reading: Reading) -> np.ndarray:
    """(80 places or 159 displacements, bumps): a convolution kernel as wide as its input."""
    length = USUAL_LENGTHS[reading.profile]
    if reading.against is None:
        along, usual = np.linspace(0, 1, PONG_SIZE), np.ones(length)
    else:
        shifts = np.arange(1 - PONG_SIZE, PONG_SIZE).clip(-reading.reach, reading.reach)
        along = (1 + np.arcsinh(shifts / FINE) / math.asinh(reading.reach / FINE)) / 2
        usual = np.convolve(np.ones(length), np.ones(USUAL_LENGTHS[reading.against]))
    distance = along[:, None] * (reading.bumps - 1) - np.arange(reading.bumps)
    bumps = (1 - abs(distance)).clip(min=0)
    # Each feature peaks at 1, for things of their usual size.
    peaks = (sliding_window_view(bumps, len(usual), axis=0) @ usual).max(0)
    return np.asarray(bumps / peaks, np.float32)


def read(profiles: Tensor) -> Tensor:
    """(B, frames, 4, 80), oldest first, to the features of all the readings."""
    seen = []
    for reading in readings(frames=profiles.shape[1]):
        signal = profiles[:, -1, reading.profile]
        if reading.against is not None:
            signal = correlate(signal, profiles[:, -1 - reading.age, reading.against])
        seen.append(signal @ signal.new_tensor(bumps_of(reading)))
    return torch.cat(seen, 1)


@one_operation
def readings_of(spans: Tensor) -> Tensor:
    return read(profiles_from_spans(spans).float())


def with_actions(seen: Tensor, past_actions: Tensor, actions: int) -> Tensor:
    """What the network sees, before anything is learned: its readings, and the recent actions."""
    return torch.cat([seen, one_hot(past_actions, actions).flatten(1)], 1)


class CorrelationNetwork(PongOnly):
    """The fixed features, and then two dense layers."""

    features = 96
    has_twin = True

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        width = self.features
        self.actions = spaces.actions
        size = sum(reading.bumps for reading in readings(frames=spaces.observation_shape[0]))
        size += RECENT_ACTIONS * spaces.actions
        # Each feature has a row here, so that the few that are not 0 can be read quickly.
        first = nn.init.orthogonal_(torch.empty(size, width), FIRST_SIZE)
        self.first, self.first_bias = nn.Parameter(first), nn.Parameter(torch.zeros(width))
        self.first_norm = nn.LayerNorm(width)
        self.second = orthogonal(nn.Linear(width, width), FIRST_SIZE)
        self.second_norm = nn.LayerNorm(width)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """Screens (B, frames, 80, 80) and actions (B, 4), both oldest first, to (B, width)."""
        return self.layers(
            with_actions(read(profiles_of(observations)), past_actions, self.actions)
        )

    def layers(self, features: Tensor) -> Tensor:
        hidden = self.first_norm(features @ self.first + self.first_bias).relu()
        return self.second_norm(self.second(hidden)).relu()

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        """A rollout keeps each profile's start and length, and not 19,200 pixels."""
        return encode_spans(observations, recent_actions)

    def forward(self, inputs: Tensor) -> Tensor:
        spans, past_actions = inputs[:, :-RECENT_ACTIONS], inputs[:, -RECENT_ACTIONS:]
        return self.layers(with_actions(readings_of(spans), past_actions, self.actions))


class WideCorrelationNetwork(CorrelationNetwork):
    features = 128


def features(screens: np.ndarray, past_actions: np.ndarray, actions: int = 3) -> Tensor:
    """The correlation network's fixed features (B, size), for layers of your own.

    `screens` are Pong's from `make_vec`, which offers this many `actions`. `past_actions` (B, 4)
    are oldest first, with -1 for none.
    """
    seen = readings_of(torch.from_numpy(spans_of(np.asarray(screens))))
    return with_actions(seen, torch.as_tensor(past_actions), actions)
