"""Consoles whose screens are made from whole frames, and not straight from the game's memory."""

import sys
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pong_pg.fast.compiler import Array, kernel, wide
from pong_pg.fast.engine import console, frames
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.games.consoles import IDLE
from pong_pg.games.pong import Pong
from pong_pg.preprocessing.pipeline import push_screen
from pong_pg.preprocessing.stages import STANDARD_SIZE, shrink
from pong_pg.support.workers import Shares

ENVS_FOR_A_PROCESS = 8  # With fewer, talking to a process takes as long as doing its work.
SCREENS_AT_ONCE = 16  # This many fit in the processor's cache.
BANDS = 42  # Each is five rows of the frame, which shrink to two rows of a standard screen.


class PaintedConsoles(FastConsoles):
    """The games run here. Several processes paint their frames, and run the pipeline on them.

    Threads would not do, since Python runs only one at a time.
    """

    def __init__(self, start_ram: Array, count: int, workers: int, game: Pong) -> None:
        super().__init__(start_ram, count, threads=1)
        processes = min(workers, count // ENVS_FOR_A_PROCESS)
        self._painters = Shares(_Painter, game, range(count), processes)

    def play(self, plans: Array, stacks: Array) -> tuple[Array, Array]:
        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        is_new = self.states[:, console.OPENING_LEFT] == console.OPENING_FRAMES
        before = np.empty_like(self.states)
        _play(self.states, self.resistances, plans, before, rewards, over)
        lengths = (plans != IDLE).sum(axis=1)
        shares = self._painters.call("screens", self.states, before, lengths, is_new)
        played = iter(np.flatnonzero(lengths))
        for screens in shares:
            screens.push_on([stacks[next(played)] for _ in range(screens.count)])
        return rewards, over

    def close(self) -> None:
        self._painters.close()
        super().close()


class _Screens:
    """Several screens, kept as the first and how the others differ from it.

    Pong's screens are all much alike, and whole ones take longer to send than to make.
    """

    def __init__(self, screens: Array) -> None:
        self.count = len(screens)
        self.first = screens[0].copy()
        changed = np.flatnonzero(screens != self.first)
        self.values = screens.reshape(-1)[changed]
        self.starts = changed.searchsorted(np.arange(self.count + 1) * self.first.size).tolist()
        self.places = changed % self.first.size

    def push_on(self, stacks: Sequence[Array]) -> None:
        for stack, (start, end) in zip(stacks, pairwise(self.starts), strict=True):
            push_screen(stack, self.first)
            stack[-1].put(self.places[start:end], self.values[start:end])


class _Painter:
    """Makes the screens of one process's share of the consoles."""

    def __init__(self, game: Pong, share: range) -> None:
        self._pipeline = game.pipeline
        self._is_standard, self._pools_frames = game.is_standard, game.pools_frames
        self._task = frames.task(game.mode, game.difficulty)
        if game.is_standard:
            self._last_bands = np.zeros((len(share), BANDS, 5 * 160), np.uint8)
            self._last_screens = np.zeros((len(share), BANDS, 2 * STANDARD_SIZE), np.uint8)
        if share.start > 0:  # This is a worker, and it has one core.
            for library, setter in (("cv2", "setNumThreads"), ("torch", "set_num_threads")):
                if library in sys.modules:
                    getattr(sys.modules[library], setter)(1)

    def screens(
        self, states: Array, before: Array, lengths: Array, is_new: Array
    ) -> list[_Screens]:
        """Those of the consoles that played any frames. `lengths` says how many each played."""
        played = np.flatnonzero(lengths).tolist()
        batches = []
        for start in range(0, len(played), SCREENS_AT_ONCE):
            envs = played[start : start + SCREENS_AT_ONCE]
            if self._is_standard:
                pooled = self._pools_frames & (lengths > 1) & ~is_new
                screens = np.stack(
                    [self._standard(e, states[e], before[e], pooled[e]) for e in envs]
                )
            else:
                painted = (self._task.frame(states[env]) for env in envs)
                screens = self._pipeline.screens(painted, len(envs))
            batches.append(_Screens(screens))
        return batches

    def close(self) -> None:
        """It holds nothing that must be closed."""

    def _standard(self, game: int, memory: Array, memory_before: Array, pooled: bool) -> Array:
        """The standard pipeline, worked out only where this game's last picture differs."""
        picture = self._task.frame(memory, "grey")
        if pooled:
            np.maximum(picture, self._task.frame(memory_before, "grey"), out=picture)
        bands, before = picture.reshape(BANDS, -1), self._last_bands[game]
        changed = np.flatnonzero((bands.view(np.uint64) != before.view(np.uint64)).any(axis=1))
        if len(changed):
            before[changed] = bands[changed]
            rows = shrink(bands[changed].reshape(-1, 160), 2 * len(changed))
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
