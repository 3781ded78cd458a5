"""The Udacity course's network, with its own preprocessing and initial weights."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import pad

from pong_pg.games.screens import GREYS
from pong_pg.networks.network import PongScreenNetwork, Spaces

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
