"""The Udacity course's network, with its own preprocessing and initial weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pong_pg.games.screens import PONG_SIZE
from pong_pg.networks.lit import PIXELS, list_lit, planes_of
from pong_pg.networks.network import PongOnly, Spaces

# Both convolutions have a square kernel of this size. The pairs hold a value for each of the two.
KERNEL = 6
STRIDES = (2, 4)
CHANNELS = (4, 16)
SIZES = (38, 9)  # the height and width of each one's output
# The course's preprocessing gives these greys for the opponent, the agent and the ball.
GREYS = (184 / 765, 137 / 765, 475 / 765)


def course_screens(lit: Tensor, shades: tuple[float, ...] = GREYS) -> Tensor:
    """Lit pixels (B, 2, MAX_LIT) as the course's preprocessing gives them: (B, 2, 80, 80)."""
    greys = torch.tensor([0.0, *shades], device=lit.device)
    codes = lit.long()
    screens = torch.zeros(*lit.shape[:2], 1 + PIXELS, device=lit.device)
    screens.scatter_(2, torch.where(codes < 0, 0, codes % PIXELS + 1), greys[codes // PIXELS + 1])
    return screens[..., 1:].unflatten(2, (PONG_SIZE, PONG_SIZE))


class CourseNetwork(PongOnly):
    """Two convolutions and a dense layer, on two screens. It can only move up or down."""

    features = 256
    prefers_gpu = True
    twice_differentiable = False
    shades = GREYS
    sparse_convolutions: Any = None
    """Compiled code that computes both convolutions from lit pixels, if it has been attached."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        hidden, output = CHANNELS
        self.conv1 = nn.Conv2d(2, hidden, KERNEL, STRIDES[0], bias=False)
        self.conv2 = nn.Conv2d(hidden, output, KERNEL, STRIDES[1])
        self.fc1 = nn.Linear(output * SIZES[1] ** 2, self.features)

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        return list_lit(observations)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        planes = planes_of(observations)
        return self.forward((planes * planes.new_tensor(self.shades)[:, None, None]).sum(2))

    def forward(self, inputs: Tensor) -> Tensor:
        """`inputs` are lit pixels, or else the course's own screens of floats."""
        if inputs.is_floating_point():
            hidden = self.conv2(self.conv1(inputs).relu())
        elif self.sparse_convolutions:
            sparse = self.sparse_convolutions(inputs, self.conv1.weight, self.conv2.weight)
            hidden = (sparse + self.conv2.bias).permute(0, 3, 1, 2)
        else:
            return self.forward(course_screens(inputs, self.shades))
        return torch.relu(self.fc1(hidden.relu().flatten(1)))

    def make_head(self, outputs: int) -> nn.Module:
        return _OneLogit(self.features, 1)

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if (config.actions, config.frame_stack) != ("two", 2):
            yield "--network course needs --actions two and --frame-stack 2. Leave out both."


class BinaryCourseNetwork(CourseNetwork):
    """For the policies of students who made every lit pixel 1."""

    shades = (1.0, 1.0, 1.0)


class _OneLogit(nn.Linear):
    """The course's sigmoid(z) is P(RIGHT), which is a softmax over the logits (z, 0)."""

    def forward(self, input: Tensor) -> Tensor:
        return pad(super().forward(input), (0, 1))
