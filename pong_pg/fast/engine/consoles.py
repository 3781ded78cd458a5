"""Steps many consoles at once, on several threads, and paints their screens.

`FastConsoles` play against the computer. `PairedConsoles` play each other, for self-play. Each
step gives every env a plan: ALE's action for each of the next few frames, padded with IDLE.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.display import CENTRED_RESISTANCE
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.games.consoles import IDLE
from pong_pg.games.screens import SPAN_FIELDS

# Threads take the envs in parts of this size. Waking a thread costs about as much as one part.
ENVS_IN_A_PART = 64


class FastConsoles:
    """The fast engine's version of `games.consoles.Consoles`.

    `start_ram` is ALE's RAM after a reset, from which every game starts.
    """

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
        """Plays the plans and updates the stacks of screens. Returns rewards, and who is done."""
        rewards = np.zeros(len(plans))
        over = np.zeros(len(plans), bool)
        flat_stacks = stacks.reshape(*stacks.shape[:2], -1)
        consoles = (self.states, self.resistances, self._spans)
        results = (flat_stacks, rewards, over)
        parts = math.ceil(len(plans) / ENVS_IN_A_PART)
        self._pool.run(self._kernel(), parts, consoles, plans, results)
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
    """Takes each env through its plan, and pushes its last frame on to its stack."""
    states, resistances, spans = consoles
    stacks, rewards, over = results
    part = first_part(job)
    while part >= 0:
        for env in range(part * ENVS_IN_A_PART, min((part + 1) * ENVS_IN_A_PART, len(plans))):
            if plans[env, 0] == IDLE:
                continue
            memory = states[env]
            lead_before = console.lead(memory)
            for action in plans[env]:
                if action == IDLE or over[env]:
                    break
                resistances[env] = console.run_frame(memory, resistances[env], wide(action))
                over[env] = console.is_over(memory)
            rewards[env] = console.lead(memory) - lead_before
            show(memory, spans[env], stacks[env], False)
        part = next_part(job)


@helper
def show(memory: Array, spans: Array, stack: Array, mirrored: bool) -> None:
    """Drops the oldest screen of a stack, and paints the last frame as its newest."""
    for frame in range(len(stack) - 1):
        older = stack[frame]
        newer = stack[frame + 1]
        for pixel in range(len(older)):
            older[pixel] = newer[pixel]
    newest = stack[-1]
    for pixel in range(len(newest)):
        newest[pixel] = 0
    display.find_spans(memory, spans, mirrored)
    display.paint(spans, newest)


class PairedConsoles(FastConsoles):
    """Envs 0 and 1 play each other, as do 2 and 3, and so on.

    The even env has the right paddle, and its state holds the game. The two plans of a pair must
    be equally long.
    """

    def __init__(self, start_ram: Array, count: int, threads: int) -> None:
        super().__init__(start_ram, count, threads)
        self.start[list(console.TWO_PLAYERS)] = list(console.TWO_PLAYERS.values())

    def _kernel(self) -> Any:
        return _play_pairs


@kernel
def _play_pairs(
    job: Job, consoles: tuple[Array, ...], plans: Array, results: tuple[Array, ...]
) -> None:
    """Does what `_play` does, for pairs of envs that share a game."""
    states, knobs, spans = consoles
    stacks, rewards, over = results
    part = first_part(job)
    while part >= 0:
        first = part * ENVS_IN_A_PART
        for right in range(first, min(first + ENVS_IN_A_PART, len(plans)), 2):
            if plans[right, 0] == IDLE:
                continue
            left = right + 1
            memory = states[right]
            lead_before = console.lead(memory)
            for frame in range(plans.shape[1]):
                if plans[right, frame] == IDLE or console.is_over(memory):
                    break
                serving = memory[console.SERVE_TIMER] != 0
                pressed = 0
                for env, button in ((left, console.OPPONENT_BUTTON), (right, console.AGENT_BUTTON)):
                    action = wide(plans[env, frame])
                    knobs[env] = console.turned(knobs[env], action)
                    if console.FIRES[action] or serving:  # We serve for the players.
                        pressed += button
                console.run_controllers(memory, knobs[left], knobs[right], pressed)
            rewards[right] = console.lead(memory) - lead_before
            rewards[left] = lead_before - console.lead(memory)
            for env in (left, right):
                over[env] = console.is_over(memory)
                show(memory, spans[env], stacks[env], env == left)
        part = next_part(job)
