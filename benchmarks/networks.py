"""Small networks that stand for a user's own. A model wrote the first three blind to the twin."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

import pong_pg


class SmallDQN(nn.Module):
    """A slimmed-down DQN in one Sequential: big strided kernels, no padding, ReLU."""

    def __init__(self, observation_shape):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(observation_shape[0], 16, kernel_size=8, stride=4),  # 80 -> 19
            nn.ReLU(),
            nn.Conv2d(16, 32, kernel_size=4, stride=2),  # 19 -> 8
            nn.ReLU(),
            nn.Conv2d(32, 32, kernel_size=3, stride=1),  # 8 -> 6
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 6 * 6, 128),
            nn.ReLU(),
        )

    def forward(self, x):
        return self.net(x)


class PoolingNet(nn.Module):
    """LeNet style, written out step by step: padded convolutions, max pooling, tanh."""

    def __init__(self, observation_shape):
        super().__init__()
        channels, height, width = observation_shape
        self.conv1 = nn.Conv2d(channels, 8, 5, padding=2)
        self.conv2 = nn.Conv2d(8, 16, 5, padding=2)
        self.conv3 = nn.Conv2d(16, 16, 3, padding=1)
        self.pool = nn.MaxPool2d(2, 2)
        # Pooling three times makes each side 8 times smaller.
        self.fc = nn.Linear(16 * (height // 8) * (width // 8), 100)

    def forward(self, x):
        x = self.pool(torch.tanh(self.conv1(x)))
        x = self.pool(torch.tanh(self.conv2(x)))
        x = self.pool(torch.tanh(self.conv3(x)))
        x = x.view(x.size(0), -1)
        x = torch.tanh(self.fc(x))
        return x


class StridedStack(nn.Module):
    """All convolutions, applied in a loop: padded 3x3 kernels of stride 2, ELU, no dense layer."""

    def __init__(self, observation_shape, widths=(16, 32, 32, 32)):
        super().__init__()
        sizes = [observation_shape[0], *widths]
        self.convs = nn.ModuleList(
            nn.Conv2d(n_in, n_out, kernel_size=3, stride=2, padding=1)
            for n_in, n_out in pairwise(sizes)
        )

    def forward(self, obs):
        h = obs
        for conv in self.convs:
            h = F.elu(conv(h))
        return h.flatten(start_dim=1)


class Unpadded(nn.Sequential):
    """For comparing with `Padded`, which has about as many weights."""

    def __init__(self, observation_shape):
        first, second = nn.Conv2d(observation_shape[0], 16, 8, 4), nn.Conv2d(16, 16, 4, 2)
        dense = nn.Linear(16 * 8 * 8, 96)
        super().__init__(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), dense, nn.ReLU())


class Padded(nn.Sequential):
    """It pads, pools where `Unpadded` strides, and has ELUs."""

    def __init__(self, observation_shape):
        first, second = nn.Conv2d(observation_shape[0], 16, 8, 4, 2), nn.Conv2d(16, 16, 3, 1, 1)
        dense = nn.Linear(16 * 10 * 10, 64)
        layers = first, nn.ELU(), nn.MaxPool2d(2), second, nn.ELU(), nn.Flatten(), dense, nn.ELU()
        super().__init__(*layers)


class Subclass(pong_pg.PPO):
    """It stands for a user's own algorithm."""
