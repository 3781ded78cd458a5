"""Ordinary networks: a small CNN, the usual one for Atari, and dense ones for vectors."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pong_pg.networks.network import (
    RECENT_ACTIONS,
    Network,
    ScreenNetwork,
    Spaces,
    as_floats,
    one_hot,
    orthogonal,
)


class SmallCnn(ScreenNetwork):
    """Two convolutions and two dense layers. Every weight is learned, and none knows of Pong."""

    features = 96
    least_side = 20
    uses_past_actions = True
    prefers_gpu = False  # its compiled twin is the quicker

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.convolutions = nn.Sequential(
            orthogonal(nn.Conv2d(spaces.observation_shape[0], 16, 8, stride=4, bias=False), 0.5),
            nn.ReLU(),
            orthogonal(nn.Conv2d(16, 16, 4, stride=2, bias=False), 0.5),
            nn.ReLU(),
            nn.Flatten(),
        )
        size = self.convolutions(torch.zeros(1, *spaces.observation_shape)).shape[1]
        # Behind a LayerNorm only a matrix's direction counts, and a small one turns sooner.
        self.dense = nn.Sequential(
            orthogonal(nn.Linear(size + RECENT_ACTIONS * spaces.actions, self.features), gain=0.5),
            nn.LayerNorm(self.features),
            nn.ReLU(),
            orthogonal(nn.Linear(self.features, self.features), gain=0.5),
            nn.LayerNorm(self.features),
            nn.ReLU(),
        )

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        seen = self.convolutions(as_floats(observations))
        done = one_hot(past_actions, self.spaces.actions).flatten(1)
        return self.dense(torch.cat([seen, done], dim=1))


class NatureNetwork(ScreenNetwork):
    """The network that Mnih et al. used for Atari games in Nature (2015)."""

    features = 512
    least_side = 36

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        convolutions = nn.Sequential(
            orthogonal(nn.Conv2d(spaces.observation_shape[0], 32, 8, stride=4)),
            nn.ReLU(),
            orthogonal(nn.Conv2d(32, 64, 4, stride=2)),
            nn.ReLU(),
            orthogonal(nn.Conv2d(64, 64, 3)),
            nn.ReLU(),
            nn.Flatten(),
        )
        size = convolutions(torch.zeros(1, *spaces.observation_shape)).shape[1]
        self.layers = nn.Sequential(convolutions, orthogonal(nn.Linear(size, 512)), nn.ReLU())

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.layers(as_floats(observations))


class MlpNetwork(Network):
    """Dense tanh layers. Inputs are standardised by their mean and variance in training so far."""

    reads = "vectors"
    widths: tuple[int, ...] = (64, 64)
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        sizes = (*spaces.observation_shape, *self.widths)
        self.features = sizes[-1]
        self.layers = nn.ModuleList(orthogonal(nn.Linear(*pair)) for pair in pairwise(sizes))
        self.register_buffer("mean", torch.zeros(sizes[0]))
        self.register_buffer("variance", torch.ones(sizes[0]))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def observe(self, inputs: Tensor) -> None:
        self.count += len(inputs)
        share = len(inputs) / self.count
        shift = inputs.mean(0) - self.mean
        self.mean += share * shift
        self.variance.lerp_(inputs.var(0, correction=0) + (1 - share) * shift**2, share)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = ((inputs - self.mean) * (self.variance + 1e-8).rsqrt()).clamp(-10, 10)
        for layer in self.layers:
            hidden = layer(hidden).tanh()
        return hidden


class TinyMlpNetwork(MlpNetwork):
    widths = (16,)
