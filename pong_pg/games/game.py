"""What the rest of the package may ask about a game, so that it never asks which one this is.

A `Game` makes two kinds of environment. `Envs` are ours, step side by side, and are for training. A
stock env is a single one, just as Gymnasium ships it, and is for scores and videos.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from pong_pg.settings.declared import Task

StockEnv = gymnasium.Env[Any, Any]


class Envs(VectorEnv[Any, Any, Any]):
    """Envs that step together.

    An env whose episode ends restarts in that same step. Its last observation of the old episode is
    in info["final_obs"].
    """

    engine = "gymnasium"
    resumable = False  # whether `state_dict` holds the episodes in progress

    def draw_ahead(self, steps: int) -> Any:
        """This is called before each rollout, for envs that draw their random numbers ahead."""

    def points(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        """Which envs ended a point on this step. Later rewards owe little to earlier actions."""
        return terminated

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray:
        """Go back to a saved state, and return the observations that the envs had then."""
        raise NotImplementedError


class Viewer:
    """Stands between a stock env and a policy, which then sees and acts as it did in training."""

    observation = np.zeros(0)

    def see(self, observation: Any) -> bool:
        """Take in one step's observation. True if the policy should now decide."""
        self.observation = np.asarray(observation)
        return True

    def stock_action(self, action: Any) -> Any:
        """What to send to the stock env on this step, if the policy last chose `action`."""
        return action


@dataclass
class Opening:
    """A stock env at the start of an episode. It takes `fps` steps in a second of play."""

    env: StockEnv
    viewer: Viewer
    observation: Any
    fps: float
    score: float = 0.0


@dataclass(frozen=True)
class Game(Task):
    """An environment id and the rules laid over it. Its fields are settings, kept with a policy."""

    kind: ClassVar[str]
    """Its name in recipes.py."""
    observes: ClassVar[tuple[str, ...]]
    """What its observations are, which decides the networks that can read them."""
    score_range: ClassVar[tuple[float, float] | None] = None
    has_rallies: ClassVar[bool] = False
    """Whether each reward ends a rally, which was won or lost."""
    has_two_players: ClassVar[bool] = False
    """Whether its policies can meet in a match."""
    emulated: ClassVar[bool] = False
    """Whether it runs on an Atari emulator, and so has a choice of engine and is slow to step."""
    zoom: ClassVar[int] = 1
    """A video enlarges its pictures this many times."""

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """The reasons, if any, why it cannot work with the rest of a run's Config."""
        yield from ()

    @classmethod
    def stock_rules(cls, env: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults of `make_vec`, which stay the same when a recipe changes."""
        return {}

    @classmethod
    def said_by_id(cls, env: str) -> dict[str, Any]:
        """The settings that the id itself implies. They override the recipe."""
        return {}

    @classmethod
    def make_as_named(cls, env: str, render_mode: str | None, **options: Any) -> StockEnv:
        """Make the stock env just as its id describes it, with none of our rules."""
        raise NotImplementedError

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> Envs:
        """Make envs to train on. Without `copy`, a step may overwrite earlier observations."""
        raise NotImplementedError

    def open(self, rng: np.random.Generator, sticky: float, render_mode: str | None) -> Opening:
        """Start an episode on a stock env. `render_mode` is None, "rgb_array" or "human"."""
        raise NotImplementedError

    def make_viewer(self, env_frame_skip: int | None = None) -> Viewer:
        """`env_frame_skip` is the frames in a stock env's step; by default, what the id says."""
        return Viewer()

    def picture(self, env: StockEnv, observation: Any) -> np.ndarray:
        return np.asarray(env.render())

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        """An observation for a person to look at: one grey picture, or some numbers."""
        return observation

    def regions(self, observation: np.ndarray) -> np.ndarray:
        """Masks (regions, *observation.shape) of the parts of a screen that might matter."""
        return np.zeros((0, *observation.shape), bool)

    def screen_area(self, picture: np.ndarray) -> np.ndarray:
        """The part of a picture that the policy's screen covers. It is a view, not a copy."""
        return picture

    def action_names(self, actions: range) -> list[str]:
        return [f"Action {action}" for action in actions]

    def how_to_play(self, actions: range) -> dict[str, str]:
        """What a program that runs an exported policy needs to know."""
        return {"env": self.env, "action_names": ",".join(self.action_names(actions))}

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        """Whether a policy with these spaces could play it. `actions` is None if continuous."""
        return len(observation_shape) == 1

    @property
    def against_itself(self) -> bool:
        """Whether its envs come in pairs, which play each other."""
        return False

    @property
    def as_scored(self) -> "Game":
        """The game that a policy is saved for and scored on, after training on this one."""
        return self

    @property
    def stickiness(self) -> float | None:
        """Its chance of sticky actions; None if it has no such thing."""
        return None

    @property
    def frames_per_step(self) -> int:
        """Emulator frames in one decision, on average."""
        return 1

    @property
    def observation_bytes(self) -> int:
        """The size of one observation, or 0 if that is too small to matter."""
        return 0

    @property
    def imports_module(self) -> bool:
        """Whether making it runs code that its id names."""
        return False

    @property
    def obstacle_to_fast_engine(self) -> str | None:
        """Why the fast engine cannot play it, or None if it can."""
        return "it runs Pong only"
