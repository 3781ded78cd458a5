"""What the rest of the package may ask about a game, so that it never asks which one this is.

A `Game` makes two kinds of environment. `Envs` are ours, step side by side, and are for training. A
stock env is a single one, just as Gymnasium ships it. An `Episode` plays that, one decision at a
time, for scores and videos.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from pong_pg.settings.declared import Task
from pong_pg.support.errors import InputError, first_line

StockEnv = gymnasium.Env[Any, Any]


class Envs(VectorEnv[Any, Any, Any]):
    """Envs that step together.

    Unless another autoreset mode is set, an env whose episode ends restarts in that same step. Its
    last observation of the old episode is in info["final_obs"].
    """

    engine = "gymnasium"
    resumable = False  # whether `state_dict` holds the episodes in progress

    def set_autoreset_mode(self, mode: AutoresetMode) -> None:
        """Choose when an env restarts: in the step that ends it, in the next, or only by reset."""
        self.autoreset_mode = mode
        self.metadata = self.metadata | {"autoreset_mode": mode}  # Wrappers look for it here.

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
    action_counts: ClassVar[Mapping[str, int]] = {}
    """How many actions each choice of --actions gives, if that is known without an emulator."""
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


log = logging.getLogger(__name__)
# An Atari game is ended after this long without a reward, as when a greedy agent never serves.
STALLED_FRAMES = 5 * 60 * 60
_NOT_FOR_TRAINING = 0x5C09E  # this keeps these episodes' seeds apart from every training run's


class EpisodeId(NamedTuple):
    """Episode `number` of the series that `seed` names."""

    seed: int
    number: int
    sticky: float = 0.0

    def rng(self, stream: int) -> np.random.Generator:
        """One of this episode's independent generators. Stream 0 is for the env itself."""
        return np.random.default_rng([_NOT_FOR_TRAINING, self.seed, self.number, stream])


class Episode:
    """One episode that is being played.

    With a `render_mode` of "rgb_array", each step leaves its `pictures`. "human" opens a window.
    """

    def __init__(self, game: Game, which: EpisodeId, render_mode: str | None = None) -> None:
        opening = game.open(which.rng(0), which.sticky, render_mode)
        self.game = game
        self.env = opening.env
        self.viewer = opening.viewer
        self.fps = opening.fps
        self.score = opening.score
        self.over = False
        self._observation = opening.observation
        self._keeps_pictures = render_mode == "rgb_array"
        self._idle_frames = 0.0
        self._frames_in_a_step = 60 / self.fps
        self.viewer.see(self._observation)

    def step(self, action: Any) -> None:
        """Step the stock env until the policy has to decide again, or the episode is over."""
        self.pictures: list[np.ndarray] = []
        while not self.over:
            self._draw()
            outcome = self.env.step(self.viewer.stock_action(action))
            self._observation, reward, terminated, truncated, _ = outcome
            self.score += float(reward)
            self.over = bool(terminated or truncated) or self._has_stalled(float(reward))
            if self.viewer.see(self._observation) and not self.over:
                return
        self._draw()

    def _has_stalled(self, reward: float) -> bool:
        self._idle_frames = 0 if reward else self._idle_frames + self._frames_in_a_step
        stalled = self.game.emulated and self._idle_frames >= STALLED_FRAMES
        if stalled:
            log.warning("A game had no reward for five minutes of play, and was ended there.")
        return stalled

    def _draw(self) -> None:
        if not self._keeps_pictures:
            return
        try:
            self.pictures.append(self.game.picture(self.env, self._observation))
        except Exception as error:
            raise InputError(f"the environment cannot draw itself. {first_line(error)}") from error
        if self.pictures[-1].ndim != 3:
            raise InputError("the environment draws no pictures.")


class Episodes:
    """One worker's share of some episodes, which step together."""

    def __init__(self, game: Game, ids: Sequence[EpisodeId]) -> None:
        self.episodes = [Episode(game, which) for which in ids]

    def step(self, actions: Sequence[Any] = ()) -> list[tuple[np.ndarray, float, bool]]:
        """Take the actions, if any. Gives each episode's observation, score, and if it is over."""
        for episode, action in zip(self.episodes, actions, strict=False):
            episode.step(action)
        return [(one.viewer.observation, one.score, one.over) for one in self.episodes]

    def close(self) -> None:
        for episode in self.episodes:
            episode.env.close()
