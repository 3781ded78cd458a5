"""Steps many consoles at once, on several threads, and paints their screens.

`FastConsoles` play against the computer. `PairedConsoles` play each other, for self-play. Each
step gives every env a plan: ALE's action for each of the next few frames, padded with IDLE.
`quick_check` plays a console beside ALE, and compares the two after every frame.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py import ALEInterface

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine import console, display, frames
from pong_pg.fast.engine.display import AGENT_Y, BALL_Y, CENTRED_RESISTANCE, OPPONENT_Y
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.games.consoles import IDLE
from pong_pg.games.screens import PONG_SIZE, SPAN_FIELDS, pong_screen_from_palette

# Threads take the envs in parts of this size. Waking a thread costs about as much as one part.
ENVS_IN_A_PART = 64


class FastConsoles:
    """The fast engine's version of `games.consoles.Consoles`.

    `start_ram` is ALE's RAM after a reset, from which every game starts. It also holds the mode
    and the difficulty.
    """

    engine = "fast"
    minimal_actions: Sequence[int] = (0, 1, 3, 4, 11, 12)

    def __init__(self, start_ram: Array, count: int, threads: int) -> None:
        self.start = console.new_game(start_ram)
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
        console.seat_second_player(self.start)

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


BALL_X = 0xB1  # the address at which the game keeps the ball's column
ALE_ACTIONS = FastConsoles.minimal_actions
# The addresses at which the two engines must agree.
GAME_RAM = np.setdiff1d(np.arange(console.RAM, console.STATE_SIZE), console.DISPLAY_ONLY_RAM)


class BothEngines:
    """One game on both engines. `ale` must have just been reset."""

    def __init__(self, ale: ALEInterface) -> None:
        self.ale = ale
        self.fast = FastConsoles(ale.getRAM(), count=1, threads=1)
        self.screens = np.zeros((1, 1, PONG_SIZE, PONG_SIZE), np.uint8)

    @property
    def memory(self) -> np.ndarray:
        return self.fast.states[0]

    def poke(self, address: int, value: int) -> None:
        """Writes one byte of memory on both engines."""
        self.ale.setRAM(address - console.RAM, value)
        self.memory[address] = value

    def frame(self, action: int) -> str | None:
        """Plays one frame on both engines. Returns the first thing that differs, or None."""
        reward = self.ale.act(action)
        rewards, over = self.fast.play(np.array([[action]], np.int8), self.screens)
        wrong = GAME_RAM[self.memory[GAME_RAM] != self.ale.getRAM()[GAME_RAM - console.RAM]]
        if wrong.size:
            return f"RAM at {wrong[0]:#x}"
        if not np.array_equal(self.screens[0, 0], pong_screen_from_palette(self.ale.getScreen())):
            return "the screen"
        is_painted = not self.memory[console.OPENING_LEFT]
        if is_painted and not np.array_equal(frames.paint(self.memory), self.ale.getScreenRGB()):
            return "the frame"
        if reward != rewards[0] or self.ale.game_over() != over[0]:
            return "the reward or the end"
        return None


def quick_check(ale: ALEInterface) -> str | None:
    """Returns what differs between the engines in a short test, or None if nothing does.

    A few hundred frames of ordinary play would show little, so the ball is moved about by hand.
    """
    both = BothEngines(ale)
    rng = np.random.default_rng(0)
    for frame in range(320):
        if frame >= 64 and frame % 8 == 0 and both.memory[console.SERVE_TIMER] == 0:
            places = [
                (68, both.memory[OPPONENT_Y] + 4),  # at the opponent's paddle
                (188, both.memory[AGENT_Y] + 4),  # at the agent's paddle
                (128, 0x2F),  # at the upper wall
                (128, 0xD0),  # at the lower wall
            ]
            x, y = places[frame // 8 % len(places)]
            if frame == 304:
                x = 206  # This is past the agent's paddle, so a point is lost.
            both.poke(BALL_X, x)
            both.poke(BALL_Y, int(y))
        difference = both.frame(int(rng.choice(ALE_ACTIONS)))
        if difference is not None:
            return f"{difference} on frame {frame}"
    return None
