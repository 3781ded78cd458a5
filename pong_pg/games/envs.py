"""The vector env for Atari games: frame skip, sticky actions, random starts and frame stack."""

from collections.abc import Callable, Iterator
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
        self.set_autoreset_mode(AutoresetMode.SAME_STEP)
        self._stacking = stacking = rules.stacking
        if stacking.dtype == np.uint8:
            self.single_observation_space = Box(0, 255, stacking.shape, np.uint8)
        else:
            limit = 1 if stacking.pipeline.is_scaled else np.inf
            self.single_observation_space = Box(-limit, limit, stacking.shape, np.float32)
        self.single_action_space = Discrete(len(ale_actions))
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.ale_actions = np.array(ale_actions, np.int8)
        self._random_skip = rules.id.env_frame_skip is None
        self._stack = np.zeros((num_envs, *stacking.stack_shape), stacking.pipeline.dtype)
        self.executed = np.zeros(num_envs, np.int8)  # each env's action on its latest frame
        self.frames = np.zeros(num_envs, np.int64)  # how long each env's game has lasted
        self._lives = np.zeros(num_envs, np.int64)
        self._noop = np.full(num_envs, NOOP, np.int8)
        self._everyone = np.ones(num_envs, bool)
        self._started = False
        self._ended = np.zeros(num_envs, bool)  # the envs whose game is over, and not yet restarted
        self._streams: dict[int, np.random.Generator] = {}  # for the envs that have their own
        self._draws_ahead: Iterator[RandomDraws] = iter(())

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        """This is made on request, because for thousands of envs it takes a second and 150 MB."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`seed` is one number for all envs, or a list. Each env then depends only on its own.

        With options["reset_mask"], only those envs restart, and the others are not disturbed.
        """
        mask = (options or {}).get("reset_mask")
        which = self._everyone if mask is None else self._checked_mask(mask)
        if np.ndim(seed) and len(seed) != self.num_envs:
            raise ValueError(f"expected {self.num_envs} seeds, one for each env, not {len(seed)}")
        if np.ndim(seed) or not which.all():
            for env in np.flatnonzero(which).tolist():
                self._give_own_stream(env, seed)
        elif seed is not None:
            self._streams = {}
            super().reset(seed=int(seed))
        self._start(which)
        self._started = True
        return self._observations(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        ale_actions = self._to_ale(actions)
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            raise RuntimeError(
                f"the games of envs {np.flatnonzero(self._ended).tolist()} are over. With "
                "autoreset disabled, call reset(options={'reset_mask': terminated | truncated})."
            )
        draws = next(self._draws_ahead, None)
        playing = ~self._ended
        rewards, terminated = self._decide(ale_actions, playing, draws)
        truncated = (self.frames >= MAX_GAME_FRAMES) & playing & ~terminated
        info: dict[str, Any] = {"point": self._points(rewards), "_point": self._everyone.copy()}
        ended = terminated | truncated
        self._ended |= ended
        if self.autoreset_mode == AutoresetMode.SAME_STEP and ended.any():
            final = np.full(self.num_envs, None, object)
            for env in np.flatnonzero(ended):
                (final[env],) = self._stacking.observations(self._stack[[env]])
            info |= {"final_obs": final, "_final_obs": ended}
            info |= {"final_info": {}, "_final_info": ended.copy()}
            self._start(ended, draws)
        elif not playing.all():  # These ended on the step before, and spend this one restarting.
            self._start(~playing, draws)
        return self._observations(), rewards, terminated, truncated, info

    def draw_ahead(self, steps: int) -> RandomDraws:
        """Draw what chance decides in the coming steps, as arrays (steps, envs)."""
        shape = (steps, self.num_envs)
        sticky = self.rules.sticky
        frames = self._draw_frames(self.np_random, shape)
        stuck = np.zeros(shape, np.int64)
        if sticky:  # k frames or more are stuck with chance sticky ** k
            chances = 1 - self.np_random.random(shape, np.float32)
            stuck[:] = np.log(chances) / np.float32(np.log(sticky))
        waits = self._draw_waits(self.np_random, shape)
        draws = RandomDraws(self._for_games(frames), stuck, self._for_games(waits))
        self._draws_ahead = map(RandomDraws, *draws)
        return draws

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
            "streams": [rng.bit_generator.state for rng in self._streams.values()],
            "stream_owners": list(self._streams),
            "ended": self._ended.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray:
        self.consoles.load_state_dict(state["consoles"])
        self._stack[:] = state["stack"]
        self.executed[:] = state["executed"]
        self.frames[:] = state["frames"]
        self._lives[:] = state["lives"]
        self.np_random.bit_generator.state = state["rng"]
        self._ended[:] = state.get("ended", False)
        streams = state.get("streams", ())
        owners = state.get("stream_owners", range(len(streams)))
        self._streams = {env: np.random.default_rng() for env in owners}
        for rng, saved in zip(self._streams.values(), streams, strict=True):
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
        observations = self._stacking.observations(self._stack)
        return observations.copy() if self.copy else observations

    def _to_ale(self, actions: np.ndarray) -> np.ndarray:
        if not self._started or self.closed:
            raise RuntimeError("step() needs an open env on which reset() has been called")
        actions = np.asarray(actions)
        count = len(self.ale_actions)
        well_formed = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not well_formed or actions.min() < 0 or actions.max() >= count:
            raise ValueError(f"expected {self.num_envs} integers from 0 to {count - 1}: {actions}")
        return self.ale_actions[actions]

    def _checked_mask(self, mask: Any) -> np.ndarray:
        which = np.asarray(mask)
        if which.shape != (self.num_envs,) or not np.isin(which, (0, 1)).all():
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {mask}")
        which = which.astype(bool)
        if not (self._started or which.all()):
            raise RuntimeError("the first reset() must be of all the envs, with no reset_mask")
        if not np.array_equal(which, self._for_games(which)):
            raise ValueError("reset_mask must hold both or neither of two envs that share a game")
        return which

    def _give_own_stream(self, env: int, seed: Any) -> None:
        """After this, the env takes no random numbers that would have gone to the others."""
        if np.ndim(seed):
            seed = seed[env]
        elif seed is not None:
            seed = seed + env  # as in Gymnasium's own vector envs
        if seed is not None:
            self._streams[env] = np.random.default_rng(seed)
        elif env not in self._streams:
            shared: Any = self.np_random.bit_generator
            self._streams[env] = np.random.Generator(shared.jumped(env + 1))

    def _start(self, which: np.ndarray, draws: RandomDraws | None = None) -> None:
        self.consoles.restart(which)
        self.executed[which] = NOOP
        self.frames[which] = 0
        self._lives[which] = 0
        self._ended[which] = False
        self._serve(which, draws)

    def _serve(self, which: np.ndarray, draws: RandomDraws | None) -> None:
        """Play from a reset to the first observation, whose stack is all copies of one screen."""
        waits = draws.waits if draws else self._for_games(self._draw(self._draw_waits, which))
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
        frames = draws.frames if draws else self._for_games(self._draw(self._draw_frames, which))
        frames = np.minimum(frames, MAX_GAME_FRAMES - self.frames)
        return self._press(actions, np.where(which, frames, 0), draws)

    def _press(
        self, actions: np.ndarray, frames: np.ndarray, draws: RandomDraws | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Hold each env's action for its number of frames, apart from those that are stuck."""
        plans = hold(actions, frames)
        if self.rules.sticky:
            stuck = draws.stuck if draws else self._draw_stuck(plans, frames)
            plans = make_sticky(plans, self.executed, stuck)
            last = plans[np.arange(self.num_envs), frames - 1]
            self.executed = np.where(frames > 0, last, self.executed)
        self.frames += frames
        return self.consoles.play(plans, self._stack)

    def _draw(self, draw: Callable[..., np.ndarray], which: np.ndarray) -> np.ndarray:
        """A number from `draw(rng, count)` for each env of `which`, by its own stream if any."""
        own = [env for env in self._streams if which[env]]
        if self._streams and len(own) == which.sum():
            values = np.zeros(self.num_envs, np.int64)
        else:
            values = draw(self.np_random, self.num_envs)
        for env in own:
            (values[env],) = draw(self._streams[env], 1)
        return values

    def _draw_stuck(self, plans: np.ndarray, frames: np.ndarray) -> np.ndarray:
        def draw(rng: np.random.Generator, count: int) -> np.ndarray:
            if rng is self.np_random:
                return draw_stuck(plans, self.rules.sticky, rng)
            # This is the same distribution, whatever the length of the other envs' plans.
            return rng.geometric(1 - self.rules.sticky, count) - 1

        return self._draw(draw, frames > 0)

    def _draw_frames(self, rng: np.random.Generator, shape: int | tuple[int, int]) -> np.ndarray:
        if self._random_skip:
            return rng.integers(2, 5, shape)
        return np.full(shape, self.rules.frame_skip, np.int64)

    def _draw_waits(self, rng: np.random.Generator, shape: int | tuple[int, int]) -> np.ndarray:
        # The wait is at least one frame, because there is no picture until a frame has been played.
        return rng.integers(1, max(self.rules.noop_max, 1) + 1, shape)

    def _for_games(self, values: np.ndarray) -> np.ndarray:
        """Given a value for each env, makes those of envs that share a game the same."""
        return values
