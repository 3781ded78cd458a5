"""The networks that learn their own features, but rely on Pong's colours.

`pong` has a convolution down the screen, and a linear layer for fine detail. `pong-tiny` has so few
weights that episodic PPO can search them. `course` is the Udacity course's network.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, pad

from pong_pg.games.screens import GREYS, PONG_SIZE, lit_pixels
from pong_pg.networks.network import (
    RECENT_ACTIONS,
    PongOnly,
    PongScreenNetwork,
    Spaces,
    one_hot,
    orthogonal,
)

COLOURS = len(GREYS)
_Y, _X = np.linspace(-1, 1, PONG_SIZE)[np.indices((PONG_SIZE, PONG_SIZE))].reshape(2, -1)
SLOPES = np.stack([_Y, _X * _Y])  # each pixel's y and x y, where both run from -1 to 1
KERNEL_ROWS, STRIDE, CHANNELS = 32, 4, 16
FREE_ROWS = 12  # the kernel's rows are a smooth mix of this many
PADDING = KERNEL_ROWS - STRIDE
OUTPUT_ROWS = (PONG_SIZE + KERNEL_ROWS) // STRIDE - 1
KNOT_SPACING = 8  # along x, the kernel is a straight line between knots this far apart
KNOTS = PONG_SIZE // KNOT_SPACING + 1
BANDS = 4  # the output rows are pooled into this many overlapping bands
HIDDEN = 128  # the width of the dense layers
COLOUR_SCALES = (0.25, 0.25, 4.0)  # the ball has 2 pixels to a paddle's 16, and matters more
# A lit pixel of each colour counts this much in its row, and in its column. So each thing adds up
# to about 1 in every row and column that it covers.
DETAIL_SCALES = ((0.5, 0.125), (0.5, 0.125), (1.0, 0.5))


def blur(outputs: int, inputs: int, width: float) -> Tensor:
    """(outputs, inputs): Gaussian bumps, `width` outputs wide. Rows have unit length."""
    distance = torch.arange(outputs)[:, None] - torch.linspace(0, outputs - 1, inputs)
    bumps = torch.exp(-0.5 * (distance / width) ** 2)
    # The far tails would make denormal numbers, which processors multiply very slowly.
    return nn.functional.normalize(bumps * (bumps > 1e-3), dim=1)


def planes_of(screens: Tensor) -> Tensor:
    """(B, frames, 80, 80) to 0s and 1s, (B, frames * COLOURS, 80, 80): a plane for each colour."""
    frames = range(screens.shape[1])
    return torch.stack([screens[:, frame] == grey for frame in frames for grey in GREYS], 1).float()


def at_knots(planes: Tensor) -> Tensor:
    """(B, C, 80, 80) to (B, C, 80, KNOTS): each pixel is shared by the two knots around it."""
    offsets = torch.arange(-KNOT_SPACING, KNOT_SPACING, device=planes.device)
    triangle = (1 - offsets.abs() / KNOT_SPACING).repeat(planes.shape[1], 1, 1, 1)
    steps = dict(stride=(1, KNOT_SPACING), padding=(0, KNOT_SPACING))
    return conv2d(planes, triangle, groups=planes.shape[1], **steps)  # type: ignore[call-overload]


def moments(screens: np.ndarray) -> np.ndarray:
    """(B, frames, 80, 80) to each colour's sums over the two SLOPES: (B, frames, COLOURS, 2)."""
    screen, pixel, grey = lit_pixels(screens)
    plane = screen * COLOURS + np.searchsorted(GREYS, grey)
    planes = len(screens) * screens.shape[1] * COLOURS
    sums = [np.bincount(plane, slope[pixel], planes) for slope in SLOPES]
    return np.stack(sums, -1).astype(np.float32).reshape(*screens.shape[:2], COLOURS, 2)


class ScreenConvolution(nn.Module):
    """Colour planes (B, frames * COLOURS, 80, 80) to (B, BANDS * CHANNELS).

    Sliding along y lets "the ball is above the paddle" be learned once for all heights. The
    kernel is a fixed, smoothing function of the weights, so neighbouring pixels learn together.
    """

    along_frames: Tensor
    along_y: Tensor
    along_x: Tensor
    bands: Tensor

    def __init__(self, frames: int) -> None:
        super().__init__()
        rows = frames * COLOURS * FREE_ROWS
        self.weight = nn.Parameter(0.1 * torch.randn(rows, KNOTS * CHANNELS))
        self.bias = nn.Parameter(torch.zeros(CHANNELS))
        # The weights of all but the last frame act on its difference from the next: on motion.
        motion = torch.diag(torch.ones(frames - 1), -1) - torch.eye(frames)
        motion[-1, -1] = 1
        bands = blur(OUTPUT_ROWS, BANDS, 0.6 * OUTPUT_ROWS / BANDS).T
        self.register_buffer("along_frames", torch.kron(motion, torch.tensor(COLOUR_SCALES).diag()))
        self.register_buffer("along_y", blur(KERNEL_ROWS, FREE_ROWS, 2.0))
        self.register_buffer("along_x", blur(KNOTS, KNOTS, 1.0))
        self.register_buffer("bands", nn.functional.normalize(bands, dim=1).contiguous())

    def kernel(self) -> Tensor:
        """(frames * COLOURS, KERNEL_ROWS, KNOTS, CHANNELS)"""
        planes = len(self.along_frames)
        mixed = (self.along_frames @ self.weight.view(planes, -1)).view(-1, KNOTS, CHANNELS)
        rows = (self.along_x @ mixed).view(planes, FREE_ROWS, -1)
        return (self.along_y @ rows).view(planes, KERNEL_ROWS, KNOTS, CHANNELS)

    def forward(self, planes: Tensor) -> Tensor:
        screens = at_knots(planes)
        kernel = self.kernel().permute(3, 0, 1, 2)
        rows = conv2d(screens, kernel, self.bias, stride=(STRIDE, 1), padding=(PADDING, 0))
        return (self.bands @ rows.relu()[..., 0].mT).flatten(1)


class DetailLayer(nn.Module):
    """Colour planes to (B, HIDDEN), for the exact pixels that the convolution blurs.

    A pixel's weight is one for its row plus one for its column. Each of those is the difference
    of two neighbouring parameters, so that images a pixel apart learn apart.
    """

    def __init__(self, frames: int) -> None:
        super().__init__()
        # These start at zero, so that the convolution's more general lessons are learned first.
        self.weight = nn.Parameter(torch.zeros(frames * COLOURS * 2 * PONG_SIZE, HIDDEN))

    def forward(self, planes: Tensor) -> Tensor:
        # As pooling, and not as `sum`, these are layers that the compiled twin can follow.
        rows = avg_pool2d(planes, (1, PONG_SIZE)).flatten(2)
        columns = avg_pool2d(planes, (PONG_SIZE, 1)).flatten(2)
        sums = PONG_SIZE * torch.stack([rows, columns], -2).unflatten(1, (-1, COLOURS))
        sums = sums * sums.new_tensor(DETAIL_SCALES)[..., None]
        return sums.diff(prepend=torch.zeros_like(sums[..., :1])).flatten(1) @ self.weight


class PongNetwork(PongScreenNetwork):
    """The screen's convolution, its fine detail and the recent actions, then two dense layers."""

    features = HIDDEN
    has_maps = False

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.convolution = ScreenConvolution(frames=spaces.observation_shape[0])
        self.detail = DetailLayer(frames=spaces.observation_shape[0])
        self.actions = spaces.actions
        inputs = BANDS * CHANNELS + RECENT_ACTIONS * spaces.actions
        self.first = orthogonal(nn.Linear(inputs, HIDDEN))
        self.second = orthogonal(nn.Linear(HIDDEN, HIDDEN))
        # Without a norm, half of a layer's units can die during training.
        self.first_norm, self.second_norm = nn.LayerNorm(HIDDEN), nn.LayerNorm(HIDDEN)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        planes = planes_of(observations)
        recent = one_hot(past_actions, self.actions).flatten(1)
        hidden = self.first(torch.cat([self.convolution(planes), recent], 1)) + self.detail(planes)
        hidden = self.first_norm(hidden).relu()
        return self.second_norm(self.second(hidden)).relu()


class TinyPongNetwork(PongOnly):
    """A 1x1 convolution, pooled smoothly, with few enough weights to search without gradients.

    It mixes the colour planes and their motion into three channels. Each is summed over the screen
    against two fixed slopes. Both steps are linear, so the pooling is done first, which is cheaper.
    """

    searchable = True
    CHANNELS = 3
    # The scales put random weights' effect on the actions on a par with the head's bias.
    COLOUR_SCALES = (2.5, 2.5, 20.0)
    MOTION_SCALE = 2.0

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.kernel = nn.Linear(spaces.observation_shape[0] * COLOURS, self.CHANNELS, bias=False)
        nn.init.uniform_(self.kernel.weight, -0.04, 0.04)
        self.features = len(SLOPES) * self.CHANNELS + spaces.actions
        self.one_hot = np.eye(spaces.actions + 1, spaces.actions, dtype=np.float32)

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        pooled = moments(observations)
        pooled *= np.array(self.COLOUR_SCALES, np.float32)[:, None]
        pooled[:, :-1] = self.MOTION_SCALE * np.diff(pooled, axis=1)
        by_slope = np.moveaxis(pooled, -1, 1).reshape(len(pooled), -1)
        return np.concatenate([by_slope, self.one_hot[recent_actions[:, -1]]], axis=1)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        planes = planes_of(observations).unflatten(1, (-1, COLOURS)).flatten(-2)
        pooled = (
            planes @ planes.new_tensor(SLOPES).T * planes.new_tensor(self.COLOUR_SCALES)[:, None]
        )
        moved = self.MOTION_SCALE * (pooled[:, 1:] - pooled[:, :-1])
        by_slope = torch.cat([moved, pooled[:, -1:]], 1).movedim(-1, 1).flatten(1)
        last_action = one_hot(past_actions[:, -1], self.one_hot.shape[1])
        return self.forward(torch.cat([by_slope, last_action], 1))

    def forward(self, inputs: Tensor) -> Tensor:
        size = len(SLOPES) * self.kernel.in_features
        seen = self.kernel(inputs[:, :size].unflatten(1, (len(SLOPES), -1)))
        return torch.cat([seen.flatten(1), inputs[:, size:]], 1)


# The course's preprocessing gives these greys for the opponent, the agent and the ball.
COURSE_GREYS = (184 / 765, 137 / 765, 475 / 765)


def course_screens(screens: Tensor, shades: tuple[float, ...] = COURSE_GREYS) -> Tensor:
    """Our screens of bytes, as the course's preprocessing gives them."""
    opponent, agent, ball = (
        (screens == grey) * shade for grey, shade in zip(GREYS, shades, strict=True)
    )
    return opponent + agent + ball


class CourseNetwork(PongScreenNetwork):
    """Two convolutions and a dense layer, on two screens. It can only move up or down."""

    features = 256
    prefers_gpu = True
    shades = COURSE_GREYS

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.conv1 = nn.Conv2d(2, 4, kernel_size=6, stride=2, bias=False)
        self.conv2 = nn.Conv2d(4, 16, kernel_size=6, stride=4)
        self.fc1 = nn.Linear(16 * 9 * 9, self.features)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """A student's function passes the course's own screens, which are floats already."""
        if not observations.is_floating_point():
            observations = course_screens(observations, self.shades)
        hidden = self.conv2(self.conv1(observations).relu()).relu()
        return self.fc1(hidden.flatten(1)).relu()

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
