"""Many fast consoles, shared between threads."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pong_pg.envs.engine import console
from pong_pg.envs.engine.display import CENTRED_RESISTANCE
from pong_pg.support.workers import split_evenly

# Waking a thread costs about as much as stepping this many games.
GAMES_PER_THREAD = 32


class FastConsoles:
    """`plans.Consoles` on the fast engine. `start_ram` is ALE's RAM after a reset."""

    def __init__(self, rom: bytes, start_ram: np.ndarray, count: int, threads: int) -> None:
        self._program, memory = console.load(rom)
        self._start = np.zeros(console.STATE_SIZE, np.uint8)
        self._start[console.RAM :] = start_ram
        self.states = np.tile(self._start, (count, 1))
        self.resistances = np.full(count, CENTRED_RESISTANCE, np.int64)
        shares = split_evenly(count, min(threads, count // GAMES_PER_THREAD))
        self._jobs = [(share, memory.copy()) for share in shares]
        self._pool = ThreadPoolExecutor(len(shares))

    def restart(self, which: np.ndarray) -> None:
        self.states[which] = self._start
        self.resistances[which] = CENTRED_RESISTANCE

    def play(self, plans: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        flat_stacks = stacks.reshape(*stacks.shape[:2], -1)
        arrays = (self.states, self.resistances, plans, flat_stacks, rewards, over)

        def play_share(share: slice, memory: np.ndarray) -> None:
            console.play(self._program, memory, *(array[share] for array in arrays))

        others = [self._pool.submit(play_share, *job) for job in self._jobs[1:]]
        play_share(*self._jobs[0])
        for other in others:
            other.result()
        return rewards, over

    def lives(self) -> np.ndarray:
        return np.zeros(len(self.states), np.int64)

    def state_dict(self) -> dict[str, Any]:
        return {"states": self.states.copy(), "resistances": self.resistances.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.states[:] = state["states"]
        self.resistances[:] = state["resistances"]

    def close(self) -> None:
        self._pool.shutdown()
