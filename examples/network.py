"""python train.py --network examples/network.py:SmallConv --steps 20k"""

from torch import nn


class SmallConv(nn.Sequential):
    """From screens (B, frames, 80, 80), between 0 and 1, to features (B, 128)."""

    def __init__(self, observation_shape):
        super().__init__(
            nn.Conv2d(observation_shape[0], 8, kernel_size=4, stride=4),
            nn.ReLU(),
            nn.Conv2d(8, 16, kernel_size=4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * 9 * 9, 128),
            nn.ReLU(),
        )
