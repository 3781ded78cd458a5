"""What the rest of the package may ask about a game, so that it never asks which one this is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from pong_pg.settings.declared import Task

StockEnv = gymnasium.Env[Any, Any]


class Envs(VectorEnv[Any, Any, Any]):
    """Envs that step together. One that ends restarts in that step, and gives info["final_obs"]."""

    engine = "gymnasium"
    resumable = False  # whether `state_dict` holds the episodes in progress

    def draw_ahead(self, steps: int) -> Any:
        """Called before each rollout, for envs that draw their random numbers ahead."""

    def points(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        """Where a step ended a point, after which rewards owe little to earlier actions."""
        return terminated

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray:
        """Returns the observations that the envs had then."""
        raise NotImplementedError


class Viewer:
    """Shows a stock env to a policy as `Envs` showed it in training."""

    observation = np.zeros(0)

    def see(self, observation: Any) -> bool:
        """Take in one step's observation. True if the policy should now decide."""
        self.observation = np.asarray(observation)
        return True

    def stock_action(self, action: Any) -> Any:
        """What to send on this step, while the policy's decision is `action`."""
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

    kind: ClassVar[str]  # its name in recipes.py
    observes: ClassVar[tuple[str, ...]]  # which decides the networks that can read it
    score_range: ClassVar[tuple[float, float] | None] = None
    has_rallies: ClassVar[bool] = False  # each reward ends one, which was won or lost
    has_two_players: ClassVar[bool] = False  # its policies can meet in a match
    emulated: ClassVar[bool] = False  # so it has a choice of engine, and is slow to step
    zoom: ClassVar[int] = 1  # of its pictures, in a video

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """The reasons, if any, why it cannot work with the rest of a run's Config."""
        yield from ()

    @classmethod
    def stock_rules(cls, env: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """What `make_vec` takes for rules that are not `given`. It does not follow training."""
        return {}

    @classmethod
    def said_by_id(cls, env: str) -> dict[str, Any]:
        """Settings that the id spells out. They beat every default."""
        return {}

    @classmethod
    def make_as_named(cls, env: str, render_mode: str | None, **options: Any) -> StockEnv:
        """The stock env, with none of our rules."""
        raise NotImplementedError

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> Envs:
        """For training. With `copy=False`, a step may overwrite the observations before it."""
        raise NotImplementedError

    def open(self, rng: np.random.Generator, sticky: float, render_mode: str | None) -> Opening:
        """For scores and videos. `render_mode` is None, "rgb_array" or "human"."""
        raise NotImplementedError

    def make_viewer(self, env_frame_skip: int | None = None) -> Viewer:
        """For a stock env with that many frames in a step; by default, as many as its id says."""
        return Viewer()

    def picture(self, env: StockEnv, observation: Any) -> np.ndarray:
        return np.asarray(env.render())

    def glimpse(self, observation: np.ndarray) -> np.ndarray:
        """An observation for a person to look at: one grey picture, or some numbers."""
        return observation

    def regions(self, observation: np.ndarray) -> np.ndarray:
        """Masks (regions, *observation.shape) of what a policy might look at, on screens."""
        return np.zeros((0, *observation.shape), bool)

    def screen_area(self, picture: np.ndarray) -> np.ndarray:
        """The part of a picture that a screen shows, as a view."""
        return picture

    def action_names(self, actions: range) -> list[str]:
        return [f"Action {action}" for action in actions]

    def how_to_play(self, actions: range) -> dict[str, str]:
        """What a program that runs an exported policy needs to know."""
        return {"env": self.env, "action_names": ",".join(self.action_names(actions))}

    def fits(self, observation_shape: tuple[int, ...], actions: range | None) -> bool:
        """Whether a policy with these spaces can be this game's. None is continuous actions."""
        return len(observation_shape) == 1

    @property
    def against_itself(self) -> bool:
        """Whether its envs come in pairs, which play each other."""
        return False

    @property
    def as_scored(self) -> "Game":
        """What a policy that was trained on this is saved for, and scored on."""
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
        """0 where they are too few to matter."""
        return 0

    @property
    def imports_module(self) -> bool:
        """Whether making it runs code that its id names."""
        return False

    @property
    def obstacle_to_fast_engine(self) -> str | None:
        return "it runs Pong only"
