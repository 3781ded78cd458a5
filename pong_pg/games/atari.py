"""Atari games: their envs for training, and their stock envs for scores.

`EmulatedGame` is what they all share. `AtariGame` is any of them but Pong, with the usual
preprocessing to 84x84 greys (arXiv 1707.06347).
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from pong_pg.games.consoles import NOOP, AleConsoles, Consoles, open_ale, silence_ale
from pong_pg.games.envs import AtariEnvs
from pong_pg.games.game import Opening, StockEnv, Viewer
from pong_pg.games.rules import Rules, stock_name
from pong_pg.preprocessing.pipeline import FRAME_SHAPE, push_screen
from pong_pg.settings.declared import OtherAtariRules
from pong_pg.support.desktop import quieten_sdl
from pong_pg.support.errors import InputError

PATCH = 12  # the side, in pixels, of the squares that show where a policy looks
ATARI_FPS = 60
MAX_EMULATORS = 1024


class AtariViewer(Viewer):
    """Skips, preprocesses and stacks a stock env's frames, just as `AtariEnvs` does in training.

    `env_frame_skip` is the number of frames in one of the stock env's steps.
    """

    def __init__(self, rules: Rules, env_frame_skip: int) -> None:
        if env_frame_skip < 1 or rules.frame_skip % env_frame_skip:
            raise ValueError(
                f"the policy decides every {rules.frame_skip} frames, which an env that skips "
                f"{env_frame_skip} cannot do"
            )
        if rules.pools_frames and env_frame_skip > 1:
            warnings.warn(
                "This policy was trained on the maximum of two frames, which an env that skips "
                "cannot show. Make the env with frameskip=1, and pass env_frame_skip=1.",
                stacklevel=2,
            )
        self.rules = rules
        self._stacking = rules.stacking
        self._step = -1
        self._steps_per_screen = rules.frame_skip // env_frame_skip
        self._steps_per_decision = self._steps_per_screen * rules.skips_per_step
        self._frame_before: np.ndarray | None = None

    def see(self, observation: Any) -> bool:
        frame = np.asarray(observation)
        if frame.shape[1:] != FRAME_SHAPE[1:] or len(frame) < FRAME_SHAPE[0]:
            raise ValueError(f"expected an RGB frame of shape {FRAME_SHAPE}, not {frame.shape}")
        self._step += 1
        if self._step % self._steps_per_screen == 0:
            screen = self._stacking.pipeline(frame, self._frame_before)
            if self._step == 0:
                self._stack = np.stack([screen] * self._stacking.stack_shape[0])
            push_screen(self._stack, screen)
            (self.observation,) = self._stacking.observations(self._stack[None])
        if self.rules.pools_frames and self._steps_per_screen > 1:
            self._frame_before = frame.copy()
        return self._step % self._steps_per_decision == 0

    def stock_action(self, action: Any) -> int:
        if self._step % self._steps_per_decision >= self._steps_per_screen:
            return NOOP
        return self.rules.stock_actions(int(action) + 1)[int(action)]


class EmulatedGame(Rules):
    """Makes the envs of any Atari game."""

    @classmethod
    def make_as_named(cls, env: str, render_mode: str | None, **options: Any) -> StockEnv:
        game = cls(env, actions="all")
        return game.make_env(game.id.sticky, game.id.env_frame_skip, render_mode, **options)

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> AtariEnvs:
        return self.envs_on(AleConsoles(self, num_envs, workers), num_envs, copy)

    def envs_on(self, consoles: Consoles, num_envs: int, copy: bool) -> AtariEnvs:
        """Make envs that play on these emulators, whichever engine they are."""
        return AtariEnvs(self, consoles, num_envs, copy)

    def make_env(
        self, sticky: float, frame_skip: int | None, render_mode: str | None, **options: Any
    ) -> StockEnv:
        """The game as Gymnasium ships it. A `frame_skip` of None is a random 2 to 4."""
        silence_ale()
        quieten_sdl(render_mode)
        rules: dict[str, Any] = dict(
            frameskip=frame_skip or (2, 5),
            repeat_action_probability=sticky,
            mode=self.mode or None,
            difficulty=self.difficulty or None,
            render_mode=render_mode,
            disable_env_checker=True,
        )
        return gymnasium.make(f"ALE/{stock_name(self.id.rom)}-v5", **rules | options)

    def open(self, rng: np.random.Generator, sticky: float, render_mode: str | None) -> Opening:
        skip: int | None = None
        if self.id.env_frame_skip:
            needs_every_frame = self.pools_frames or render_mode == "rgb_array"
            skip = 1 if needs_every_frame else self.frame_skip
        env = self.make_env(sticky, skip, render_mode)
        env.reset(seed=int(rng.integers(2**31)))
        ale = env.unwrapped.ale  # type: ignore[attr-defined]
        idle_frames = rng.integers(1, max(self.noop_max, 1) + 1)
        score = sum(ale.act(NOOP) for _ in range(idle_frames))
        viewer = self.make_viewer(skip or self.frame_skip)
        return Opening(env, viewer, ale.getScreenRGB(), ATARI_FPS / (skip or 3), float(score))

    def regions(self, observation: np.ndarray) -> np.ndarray:
        """Square patches, through every frame."""
        rows, columns = np.indices(observation.shape)[1:] // PATCH
        patches = rows * (columns.max() + 1) + columns
        return patches == np.unique(patches)[:, None, None, None]

    def action_names(self, actions: range) -> list[str]:
        offered = open_ale(self).getMinimalActionSet()
        return [offered[action].name for action in self.stock_actions(len(offered))]

    def how_to_play(self, actions: range) -> dict[str, str]:
        return super().how_to_play(actions) | {
            "actions": self.actions,
            "stock_actions": ",".join(map(str, self.stock_actions(len(actions)))),
            "screens": self.screens_name,
            "frame_difference": str(self.frame_difference),
            "sticky": str(self.sticky),
            "frame_skip": str(self.frame_skip),
            "skips_per_decision": str(self.skips_per_step),
        }

    def make_viewer(self, env_frame_skip: int | None = None) -> AtariViewer:
        stock = self.id.env_frame_skip
        usual = stock if stock and self.frame_skip % stock == 0 else self.frame_skip
        return AtariViewer(self, env_frame_skip or usual)


@dataclass(frozen=True)
class AtariGame(OtherAtariRules, EmulatedGame):
    kind = "atari"
    observes = ("screens",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.actions != "all":
            raise InputError(f"--actions {self.actions} is for Pong. Use --actions all.")

    @classmethod
    def stock_rules(cls, env: str, given: Mapping[str, Any]) -> dict[str, Any]:
        return cls.said_by_id(env) | {"actions": "all", "frame_stack": 4, "max_pool": True}

    @classmethod
    def said_by_id(cls, env: str) -> dict[str, Any]:
        # A stock env that skips frames never shows the one before, so training must not either.
        return super().said_by_id(env) | {"max_pool": "NoFrameskip" in env}

    def make_envs(self, num_envs: int, workers: int, copy: bool) -> AtariEnvs:
        if num_envs > MAX_EMULATORS:
            raise InputError(f"--num-envs must be at most {MAX_EMULATORS:,} for {self.env}.")
        return super().make_envs(num_envs, workers, copy)

    @property
    def pools_frames(self) -> bool:
        return self.max_pool and self.id.env_frame_skip is not None
