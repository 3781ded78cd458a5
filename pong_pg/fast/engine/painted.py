"""Consoles whose screens are made from whole frames, and not straight from the game's memory."""

import numpy as np

from pong_pg.fast.compiler import Array, kernel, wide
from pong_pg.fast.engine import console, frames
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.games.atari import STANDARD_SIZE, shrunk
from pong_pg.games.consoles import IDLE, push_screen
from pong_pg.games.pong import Pong

BANDS = 42  # Each is five rows of the frame, which shrink to two rows of a standard screen.


class StandardConsoles(FastConsoles):
    def __init__(self, start_ram: Array, count: int, threads: int, game: Pong) -> None:
        super().__init__(start_ram, count, threads)
        self._pools_frames = game.pools_frames
        self._task = frames.task(game.mode, game.difficulty)
        self._last_bands = np.zeros((count, BANDS, 5 * 160), np.uint8)
        self._last_screens = np.zeros((count, BANDS, 2 * STANDARD_SIZE), np.uint8)

    def play(self, plans: Array, stacks: Array) -> tuple[Array, Array]:
        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        is_new = self.states[:, console.OPENING_LEFT] == console.OPENING_FRAMES
        before = np.empty_like(self.states)
        _play(self.states, self.resistances, plans, before, rewards, over)
        for game in np.flatnonzero(plans[:, 0] != IDLE):
            picture = self._task.frame(self.states[game], "grey")
            if self._pools_frames and (plans[game] != IDLE).sum() > 1 and not is_new[game]:
                np.maximum(picture, self._task.frame(before[game], "grey"), out=picture)
            push_screen(stacks[game], self._screen_of(int(game), picture))
        return rewards, over

    def _screen_of(self, game: int, picture: Array) -> Array:
        """`standard_screen(picture)`, worked out only where this game's last picture differs."""
        bands, before = picture.reshape(BANDS, -1), self._last_bands[game]
        changed = np.flatnonzero((bands.view(np.uint64) != before.view(np.uint64)).any(axis=1))
        if len(changed):
            before[changed] = bands[changed]
            rows = shrunk(bands[changed].reshape(-1, 160), 2 * len(changed))
            self._last_screens[game, changed] = rows.reshape(len(changed), -1)
        return self._last_screens[game].reshape(STANDARD_SIZE, STANDARD_SIZE)


@kernel
def _play(
    states: Array, resistances: Array, plans: Array, before: Array, rewards: Array, over: Array
) -> None:
    """Takes each env through its plan. `before` gets its memory ahead of the plan's last frame."""
    for env in range(len(plans)):
        memory = states[env]
        lead_before = console.lead(memory)
        for action in plans[env]:
            if action == IDLE:
                break
            for address in range(console.STATE_SIZE):
                before[env, address] = memory[address]
            if not over[env]:
                resistances[env] = console.run_frame(memory, resistances[env], wide(action))
                over[env] = console.is_over(memory)
        rewards[env] = console.lead(memory) - lead_before
