"""Many fast consoles, shared between threads, that paint their screens.

Many two-player games, as pairs of envs. The even one has the right paddle.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.display import CENTRED_RESISTANCE
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.games.consoles import IDLE
from pong_pg.games.screens import SPAN_FIELDS

# Waking a thread costs about as much as stepping this many games.
GAMES_IN_A_PART = 64


class FastConsoles:
    """`plans.Consoles` on the fast engine. `start_ram` is ALE's RAM after a reset."""

    engine = "fast"
    minimal_actions: Sequence[int] = (0, 1, 3, 4, 11, 12)

    def __init__(self, start_ram: Array, count: int, threads: int) -> None:
        self.start = np.zeros(console.STATE_SIZE, np.uint8)
        self.start[console.RAM :] = start_ram
        self.states = np.tile(self.start, (count, 1))
        self.resistances = np.full(count, CENTRED_RESISTANCE, np.int64)
        self._spans = np.zeros((count, SPAN_FIELDS), np.int8)
        self._pool = ThreadPool(threads)

    def restart(self, which: Array) -> None:
        self.states[which] = self.start
        self.resistances[which] = CENTRED_RESISTANCE

    def play(self, plans: Array, stacks: Array) -> tuple[Array, Array]:
        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        flat_stacks = stacks.reshape(*stacks.shape[:2], -1)
        arrays = (self.states, self.resistances, self._spans), plans, (flat_stacks, rewards, over)
        self._pool.run(self._kernel(), -(-len(plans) // GAMES_IN_A_PART), *arrays)
        return rewards, over

    def _kernel(self) -> Any:
        return _play

    def lives(self) -> Array:
        return np.zeros(len(self.states), np.int64)

    def state_dict(self) -> dict[str, Any]:
        return {"states": self.states.copy(), "resistances": self.resistances.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.states[:] = state["states"]
        self.resistances[:] = state["resistances"]

    def close(self) -> None:
        self._pool.close()


@kernel
def _play(job: Job, consoles: tuple[Array, ...], plans: Array, results: tuple[Array, ...]) -> None:
    """Take each game through its plan, and push its last frame on its stack."""
    (states, resistances, spans), (stacks, rewards, over) = consoles, results
    part = first_part(job)
    while part >= 0:
        for game in range(part * GAMES_IN_A_PART, min((part + 1) * GAMES_IN_A_PART, len(plans))):
            if plans[game, 0] == IDLE:
                continue
            memory = states[game]
            lead = console.lead(memory)
            for action in plans[game]:
                if action == IDLE or over[game]:
                    break
                resistances[game] = console.run_frame(memory, resistances[game], wide(action))
                over[game] = console.is_over(memory)
            rewards[game] = console.lead(memory) - lead
            show(memory, spans[game], stacks[game], False)
        part = next_part(job)


@helper
def show(memory: Array, spans: Array, stack: Array, mirrored: bool) -> None:
    """Shift a frame stack by one, and paint the last frame as its newest screen."""
    for frame in range(len(stack) - 1):
        older, newer = stack[frame], stack[frame + 1]
        for pixel in range(len(older)):
            older[pixel] = newer[pixel]
    newest = stack[-1]
    for pixel in range(len(newest)):
        newest[pixel] = 0
    display.find_spans(memory, spans, mirrored)
    display.paint(spans, newest)


class PairedConsoles(FastConsoles):
    """A pair's plans must be equally long. Its game is in the even env's state."""

    def __init__(self, start_ram: Array, count: int, threads: int) -> None:
        super().__init__(start_ram, count, threads)
        self.start[list(console.TWO_PLAYERS)] = list(console.TWO_PLAYERS.values())

    def _kernel(self) -> Any:
        return _play_pairs


@kernel
def _play_pairs(
    job: Job, consoles: tuple[Array, ...], plans: Array, results: tuple[Array, ...]
) -> None:
    (states, knobs, spans), (stacks, rewards, over) = consoles, results
    part = first_part(job)
    while part >= 0:
        for right in range(
            part * GAMES_IN_A_PART, min((part + 1) * GAMES_IN_A_PART, len(plans)), 2
        ):
            if plans[right, 0] == IDLE:
                continue
            memory, left = states[right], right + 1
            lead = console.lead(memory)
            for frame in range(plans.shape[1]):
                if plans[right, frame] == IDLE or console.is_over(memory):
                    break
                serving, pressed = memory[console.SERVE_TIMER] != 0, 0  # the serve is automatic
                for env, button in ((left, console.OPPONENT_BUTTON), (right, console.AGENT_BUTTON)):
                    action = wide(plans[env, frame])
                    knobs[env] = console.turned(knobs[env], action)
                    pressed += button * (console.FIRES[action] | serving)
                console.run_controllers(memory, knobs[left], knobs[right], pressed)
            rewards[right], rewards[left] = console.lead(memory) - lead, lead - console.lead(memory)
            for env in (left, right):
                over[env] = console.is_over(memory)
                show(memory, spans[env], stacks[env], env == left)
        part = next_part(job)
