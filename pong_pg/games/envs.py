"""The vector env for Atari games: frame skip, sticky actions, random starts and frame stack."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from pong_pg.games.consoles import NOOP, Consoles, draw_stuck, hold, make_sticky
from pong_pg.games.game import Envs
from pong_pg.games.rules import MAX_GAME_FRAMES, Rules


class RandomDraws(NamedTuple):
    """What chance decides in each env's step.

    If these are drawn ahead for a whole rollout, each env can play it without waiting for the rest.
    """

    frames: np.ndarray
    """How many frames the step lasts."""
    stuck: np.ndarray
    """How many of those frames repeat the action before."""
    waits: np.ndarray
    """How many idle frames the next game starts with, if this one ends."""


class AtariEnvs(Envs):
    """A step's info["point"] marks the end of a point of Pong, or of a life in other games."""

    resumable = True

    def __init__(self, rules: Rules, consoles: Consoles, num_envs: int, copy: bool) -> None:
        self.rules = rules
        self.consoles = consoles
        self.engine = consoles.engine
        self.num_envs = num_envs
        self.copy = copy
        offered = consoles.minimal_actions
        ale_actions = [offered[action] for action in rules.stock_actions(len(offered))]
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = Box(0, 255, rules.observation_shape, np.uint8)
        self.single_action_space = Discrete(len(ale_actions))
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.ale_actions = np.array(ale_actions, np.int8)
        self._random_skip = rules.id.env_frame_skip is None
        self._stack = np.zeros((num_envs, *rules.observation_shape), np.uint8)
        self.executed = np.zeros(num_envs, np.int8)  # each env's action on its latest frame
        self.frames = np.zeros(num_envs, np.int64)  # how long each env's game has lasted
        self._lives = np.zeros(num_envs, np.int64)
        self._noop = np.full(num_envs, NOOP, np.int8)
        self._everyone = np.ones(num_envs, bool)
        self._started = False
        self._streams: list[np.random.Generator] = []  # only if each env has its own seed
        self._draws_ahead: Iterator[RandomDraws] = iter(())

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        """This is made on request, because for thousands of envs it takes a second and 150 MB."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`seed` is one number for all envs, or a list. Each env then depends only on its own."""
        if np.ndim(seed):
            if len(seed) != self.num_envs:
                raise ValueError(
                    f"expected {self.num_envs} seeds, one for each env, not {len(seed)}"
                )
            self._streams = list(map(np.random.default_rng, seed))
            seed = np.random.default_rng(seed[0]).integers(2**31)
        elif seed is not None:
            self._streams = []
        super().reset(seed=None if seed is None else int(seed))
        which = np.asarray((options or {}).get("reset_mask", self._everyone), bool)
        self._start(which, self._own_draws())
        self._started = True
        return self._observations(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        draws = next(self._draws_ahead, None) or self._own_draws()
        rewards, terminated = self._decide(self._to_ale(actions), self._everyone, draws)
        truncated = (self.frames >= MAX_GAME_FRAMES) & ~terminated
        ended = terminated | truncated
        info: dict[str, Any] = {"point": self._points(rewards), "_point": self._everyone.copy()}
        if ended.any():
            final = np.full(self.num_envs, None, object)
            for env in np.flatnonzero(ended):
                final[env] = self._stack[env].copy()
            info |= {"final_obs": final, "_final_obs": ended}
            info |= {"final_info": {}, "_final_info": ended}
            self._start(ended, draws)
        return self._observations(), rewards, terminated, truncated, info

    def draw_ahead(self, steps: int) -> RandomDraws:
        """Draw what chance decides in the coming steps, as arrays (steps, envs)."""
        shape = (steps, self.num_envs)
        sticky = self.rules.sticky
        frames = self._draw_frames(shape)
        stuck = np.zeros(shape, np.int64)
        if sticky:  # k frames or more are stuck with chance sticky ** k
            chances = 1 - self.np_random.random(shape, np.float32)
            stuck[:] = np.log(chances) / np.float32(np.log(sticky))
        draws = RandomDraws(frames, stuck, self._draw_waits(shape))
        self._draws_ahead = map(RandomDraws, *draws)
        return draws

    def _own_draws(self) -> RandomDraws | None:
        """One step's draws from each env's own generator, if the envs have a seed each."""
        if not self._streams:
            return None
        highs = [5, max(self.rules.noop_max, 1) + 1]
        frames, waits = np.array([rng.integers([2, 1], highs) for rng in self._streams]).T
        stuck = np.array([rng.geometric(1 - self.rules.sticky) - 1 for rng in self._streams])
        fixed = np.full(self.num_envs, self.rules.frame_skip)
        return RandomDraws(frames if self._random_skip else fixed, stuck, waits)

    def points(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return info["point"]

    def state_dict(self, screens: bool = True) -> dict[str, Any]:
        """Arrays and numbers from which `load_state_dict` continues exactly."""
        return {
            "consoles": self.consoles.state_dict(),
            "stack": self._stack.copy() if screens else 0,
            "executed": self.executed.copy(),
            "frames": self.frames.copy(),
            "lives": self._lives.copy(),
            "rng": self.np_random.bit_generator.state,
            "streams": [rng.bit_generator.state for rng in self._streams],
        }

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray:
        self.consoles.load_state_dict(state["consoles"])
        self._stack[:] = state["stack"]
        self.executed[:] = state["executed"]
        self.frames[:] = state["frames"]
        self._lives[:] = state["lives"]
        self.np_random.bit_generator.state = state["rng"]
        self._streams = [np.random.default_rng() for _ in state.get("streams", ())]
        for rng, saved in zip(self._streams, state.get("streams", ()), strict=True):
            rng.bit_generator.state = saved
        self._started = True
        return self._observations()

    def close_extras(self, **kwargs: Any) -> None:
        self.consoles.close()

    def _points(self, rewards: np.ndarray) -> np.ndarray:
        if self.rules.has_rallies:
            return rewards != 0
        before, self._lives = self._lives, self.consoles.lives()
        return self._lives < before

    def _observations(self) -> np.ndarray:
        return self._stack.copy() if self.copy else self._stack

    def _to_ale(self, actions: np.ndarray) -> np.ndarray:
        if not self._started or self.closed:
            raise RuntimeError("step() needs an open env on which reset() has been called")
        actions = np.asarray(actions)
        count = len(self.ale_actions)
        well_formed = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not well_formed or actions.min() < 0 or actions.max() >= count:
            raise ValueError(f"expected {self.num_envs} integers from 0 to {count - 1}: {actions}")
        return self.ale_actions[actions]

    def _start(self, which: np.ndarray, draws: RandomDraws | None = None) -> None:
        self.consoles.restart(which)
        self.executed[which] = NOOP
        self.frames[which] = 0
        self._lives[which] = 0
        self._serve(which, draws)

    def _serve(self, which: np.ndarray, draws: RandomDraws | None) -> None:
        """Play from a reset to the first observation, whose stack is all copies of one screen."""
        waits = draws.waits if draws else self._draw_waits(self.num_envs)
        self._press(self._noop, np.where(which, waits, 0), draws)
        self._stack[which] = self._stack[which, -1:]

    def _decide(
        self, actions: np.ndarray, which: np.ndarray, draws: RandomDraws | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Play one decision in the envs `which`. It gives their rewards, and which games ended."""
        rewards, over = self._show(actions, which, draws)
        for _ in range(1, self.rules.skips_per_step):
            later_rewards, later_over = self._show(self._noop, which & ~over)
            rewards = rewards + later_rewards
            over = over | later_over
        return rewards, over

    def _show(
        self, actions: np.ndarray, which: np.ndarray, draws: RandomDraws | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Hold the actions for one frame skip, and stack the screens that result."""
        frames = draws.frames if draws else self._draw_frames(self.num_envs)
        frames = np.minimum(frames, MAX_GAME_FRAMES - self.frames)
        return self._press(actions, np.where(which, frames, 0), draws)

    def _press(
        self, actions: np.ndarray, frames: np.ndarray, draws: RandomDraws | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Hold each env's action for its number of frames, apart from those that are stuck."""
        plans = hold(actions, frames)
        if self.rules.sticky:
            stuck = draws.stuck if draws else draw_stuck(plans, self.rules.sticky, self.np_random)
            plans = make_sticky(plans, self.executed, stuck)
            last = plans[np.arange(self.num_envs), frames - 1]
            self.executed = np.where(frames > 0, last, self.executed)
        self.frames += frames
        return self.consoles.play(plans, self._stack)

    def _draw_frames(self, shape: int | tuple[int, int]) -> np.ndarray:
        if self._random_skip:
            return self.np_random.integers(2, 5, shape)
        return np.full(shape, self.rules.frame_skip, np.int64)

    def _draw_waits(self, shape: int | tuple[int, int]) -> np.ndarray:
        # The wait is at least one frame, because there is no picture until a frame has been played.
        return self.np_random.integers(1, max(self.rules.noop_max, 1) + 1, shape)
