"""What a policy needs to know about its environment, and what it asks of a network."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from pong_pg.games import screens as pong

# A press moves Pong's paddle for about 13 frames, so recent actions are part of the state.
RECENT_ACTIONS = 4
NO_ACTION = -1
SMALLEST_FLAT_SCREEN = 1024  # A shorter vector is taken to be no picture.
Function = TypeVar("Function", bound=Callable[..., Tensor])
Weighted = TypeVar("Weighted", nn.Linear, nn.Conv2d)


@dataclass(frozen=True)
class Spaces:
    """Observation and action spaces as plain values, which a file can hold."""

    observation_shape: tuple[int, ...]
    pixels: bool
    actions: int
    """How many discrete actions there are, or how many numbers a continuous one has."""
    first_action: int = 0
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    dtype: str = "float32"
    float_pixels: bool = False
    """Whether its screens hold floats. They usually hold bytes."""
    scaled_pixels: bool = False
    """Whether those floats lie between -1 and 1."""

    @staticmethod
    def of(observations: Any, actions: Any) -> "Spaces":
        shape = tuple(map(int, observations.shape or ()))
        pixels = len(shape) == 3
        if isinstance(actions, Box):
            low, high = tuple(actions.low.tolist()), tuple(actions.high.tolist())
            return Spaces(shape, pixels, len(low), 0, low, high, str(actions.dtype))
        floats = pixels and observations.dtype != np.uint8
        scaled = floats and bool(observations.high.max() <= 1)
        count, first = int(actions.n), int(actions.start)
        return Spaces(shape, pixels, count, first, float_pixels=floats, scaled_pixels=scaled)

    @property
    def observation_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.pixels and not self.float_pixels else np.float32)

    @property
    def continuous(self) -> bool:
        return bool(self.low)

    @property
    def choices(self) -> range:
        """The environment's numbers for the discrete actions."""
        return range(self.first_action, self.first_action + self.actions)

    @property
    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """The continuous actions that a policy's -1 and 1 stand for.

        They are an action's two bounds. If it lacks either, they are just -1 and 1.
        """
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        return np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """Turn a policy's actions into the numbers that the environment expects."""
        if not self.continuous:
            return actions + self.first_action
        start, end = self.span
        scaled = start + (actions + 1) / 2 * (end - start)
        if np.dtype(self.dtype).kind != "f":
            scaled = scaled.round()
        return np.asarray(scaled.clip(self.low, self.high), self.dtype)


class Network(nn.Module):
    """Turns an observation into `features` numbers, on which a Policy puts its output layers.

    A subclass is made from the `Spaces`, and needs `features` and `forward`.
    """

    features: int
    has_heads = False
    """Whether its features are already the logits and the value, as a user's may be."""
    reads: ClassVar[str] = "anything"
    """What a game must offer in its `observes` for this network to work on it."""
    keeps_observations: ClassVar[bool] = True
    """Whether rollouts hold whole observations, because `encode` does not make them tiny."""
    searchable: ClassVar[bool] = True
    """Whether it has few enough weights for episodic PPO to search them."""
    has_maps: ClassVar[bool] = False
    """Whether it may have the layers that --smoothing and --centring act on."""
    prefers_gpu = False
    has_twin = False
    """Whether compiled code may be able to stand in for it. See fast/twins.py."""

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """The reasons, if any, why it cannot work with the rest of a run's Config."""
        yield from ()

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        """Make a new array of the inputs that `forward` reads. Rollouts store this form."""
        is_bytes = observations.ndim == 4 and observations.dtype == np.uint8
        return np.array(observations, np.uint8 if is_bytes else np.float32)

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """What `encode` and then `forward` give, in torch alone, so that it can be exported."""
        return self.forward(observations)

    def observe(self, inputs: Tensor) -> None:
        """Gets each rollout's inputs after its update, in case it keeps statistics of them."""

    def try_out(self) -> list[str]:
        """Before a run, refuses a network that cannot work. Returns notes on likely slips."""
        return []

    def make_head(self, outputs: int) -> nn.Module:
        """Make the output layer. Its weights are small, so the first policy is nearly uniform."""
        return orthogonal(nn.Linear(self.features, outputs), gain=0.01)

    def make_value_head(self, is_shared: bool) -> nn.Module:
        return orthogonal(nn.Linear(self.features, 1), gain=1.0)

    def value_parameters(self) -> list[nn.Parameter]:
        """If it `has_heads`, the parameters that the logits do not depend on."""
        return []

    def hidden_matrices(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.ndim > 1]


class PongOnly(Network):
    """A network that relies on Pong's screens showing only a ball and two paddles."""

    reads = "Pong's screens"
    keeps_observations = False
    searchable = False


class ScreenNetwork(Network):
    """A network that is defined on whole screens, by `from_observations` alone.

    Its inputs come in one of three forms:
    the screens themselves; each sample's screens in a row, followed by its recent actions; or
    Pong's spans (see games/screens.py), followed by the recent actions.
    """

    reads = "screens"
    searchable = False
    has_maps = True
    prefers_gpu = True
    uses_past_actions = False
    least_side: ClassVar[int] = 1
    """The smallest height or width of screen that its convolutions fit into."""

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        if cls.least_side > 1 and min(config.game.observation_shape[1:]) < cls.least_side:
            size = f"{cls.least_side}x{cls.least_side}"
            yield f"--network {config.network} needs screens of {size} pixels or more."

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.has_twin = spaces.pixels or math.prod(spaces.observation_shape) >= SMALLEST_FLAT_SCREEN

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        if not self.uses_past_actions:
            return super().encode(observations, recent_actions)
        # A byte cannot hold NO_ACTION, so actions are counted from that.
        parts = [observations.reshape(len(observations), -1), recent_actions - NO_ACTION]
        return np.concatenate(parts, 1, dtype=self.spaces.observation_dtype, casting="unsafe")

    def decode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The screens and the recent actions in any form of inputs."""
        if holds_spans(inputs):
            return screens_from_spans(inputs[:, :-RECENT_ACTIONS]), inputs[:, -RECENT_ACTIONS:]
        if not self.uses_past_actions:
            return inputs, inputs.new_zeros(len(inputs), 0)
        screens = inputs[:, :-RECENT_ACTIONS].unflatten(1, self.spaces.observation_shape)
        return screens, inputs[:, -RECENT_ACTIONS:].long() + NO_ACTION

    def forward(self, inputs: Tensor) -> Tensor:
        return self.from_observations(*self.decode(inputs))

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        raise NotImplementedError


class PongScreenNetwork(ScreenNetwork):
    """One that relies on Pong's colours. Its rollouts hold only spans, which take little room."""

    reads = "Pong's screens"
    keeps_observations = False
    prefers_gpu = False

    def encode(self, observations: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
        return encode_spans(observations, recent_actions)


def encode_spans(screens: np.ndarray, recent_actions: np.ndarray) -> np.ndarray:
    """A few bytes for each sample, in place of thousands of pixels."""
    return np.concatenate([pong.spans_of(screens), recent_actions], axis=1, dtype=np.int8)


def one_operation(function: Function) -> Function:
    """Has the compiler see a function of tensors as a single call, which it knows by name."""
    wrapped: Any = wrap_torch_function(lambda tensor, *_: (tensor,))(function)
    wrapped.is_one_operation = True
    return cast(Function, wrapped)


def holds_spans(inputs: Tensor) -> bool:
    return inputs.dtype == torch.int8 and inputs.ndim == 2


def profiles_from_spans(spans: Tensor) -> Tensor:
    """(B, frames * SPAN_FIELDS) to (B, frames, 4, 80): whether each span covers each place."""
    starts, lengths = spans.long().unflatten(1, (-1, len(pong.PROFILES), 2, 1)).unbind(-2)
    along = torch.arange(pong.PONG_SIZE, device=spans.device)
    return (along >= starts) & (along < starts + lengths)


@one_operation
def screens_from_spans(spans: Tensor) -> Tensor:
    """(B, frames * SPAN_FIELDS) to Pong's screens (B, frames, 80, 80)."""
    ball_x, ball_y, agent_y, opponent_y = profiles_from_spans(spans).byte().unbind(2)
    paddles = ball_x.new_zeros(*ball_x.shape, pong.PONG_SIZE)
    paddles[..., pong.OPPONENT_COLUMNS] = pong.OPPONENT * opponent_y[..., None]
    paddles[..., pong.AGENT_COLUMNS] = pong.AGENT * agent_y[..., None]
    return torch.maximum(paddles, pong.BALL * ball_y[..., None] * ball_x[..., None, :])


def orthogonal(layer: Weighted, gain: float = math.sqrt(2)) -> Weighted:
    """Give a layer random orthogonal weights, which keep a signal's size, and no bias."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


@one_operation
def one_hot(actions: Tensor, count: int) -> Tensor:
    """(...) to (..., count), with all zeros for NO_ACTION."""
    return (actions[..., None] == torch.arange(count, device=actions.device)).float()


def as_floats(inputs: Tensor) -> Tensor:
    """Screens of bytes become numbers from 0 to 1. Other inputs stay as they are."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs
