"""Conv networks made for Pong's nearly empty screen."""

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.policies.convolution import ScreenConvolution, interpolation
from pong_pg.policies.geometry import BANDS, CHANNELS
from pong_pg.policies.lit import COLOURS, MAX_LIT, list_lit, shrink
from pong_pg.policies.network import RECENT_ACTIONS, Network, Spaces, orthogonal


class PongNetwork(Network):
    """The screen's convolution and the recent actions, then two dense layers."""

    features = 128
    one_hot: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.convolution = ScreenConvolution(frames=spaces.observation_shape[0])
        # The spare last row, all zeros, is where NO_ACTION points.
        self.register_buffer("one_hot", torch.eye(spaces.actions + 1, spaces.actions), False)
        inputs = BANDS * CHANNELS + RECENT_ACTIONS * spaces.actions
        self.first = orthogonal(nn.Linear(inputs, self.features))
        self.norm = nn.LayerNorm(self.features)
        self.second = orthogonal(nn.Linear(self.features, self.features))

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        lit = list_lit(observations).reshape(len(observations), -1)
        return np.concatenate([lit, recent_actions], axis=1)

    def forward(self, inputs: Tensor) -> Tensor:
        seen = self.convolution(inputs[:, :-RECENT_ACTIONS].unflatten(1, (-1, MAX_LIT)))
        done = self.one_hot[inputs[:, -RECENT_ACTIONS:].long()].flatten(1)
        hidden = self.norm(self.first(torch.cat([seen, done], 1))).relu()
        return torch.relu(self.second(hidden))


class TinyPongNetwork(Network):
    """Few enough weights to search without gradients: one convolution on a blurred screen."""

    ROWS, COLUMNS, KERNEL_ROWS, CHANNELS = 4, 2, 2, 2
    COLOUR_GAINS = (0.0625, 0.0625, 0.5)  # so that each object weighs about 1

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        planes = spaces.observation_shape[0] * COLOURS
        self.kernel = nn.Linear(self.KERNEL_ROWS * planes * self.COLUMNS, self.CHANNELS, bias=False)
        self.features = (self.ROWS - self.KERNEL_ROWS + 1) * self.CHANNELS
        self.along_y, self.along_x = (interpolation(n).numpy() for n in (self.ROWS, self.COLUMNS))

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        small = shrink(list_lit(observations), self.along_y, self.along_x)
        small *= np.array(self.COLOUR_GAINS, np.float32)[:, None, None]
        return small.transpose(0, 3, 1, 2, 4).reshape(len(small), self.ROWS, -1)

    def forward(self, inputs: Tensor) -> Tensor:
        # A convolution along y, written as a product because that batches over a population.
        windows = inputs.unfold(1, self.KERNEL_ROWS, 1).flatten(2)
        return torch.tanh(self.kernel(windows)).flatten(1)
