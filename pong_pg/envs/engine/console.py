"""One console: the ROM with its display routines cut out, the controller, and a frame's order."""

import hashlib

import numpy as np

from pong_pg.envs.engine import cpu, display
from pong_pg.envs.engine.cpu import ADDRESS_MASK, MEMORY_SIZE, Op
from pong_pg.envs.engine.decoder import decode, instruction
from pong_pg.envs.plans import IDLE
from pong_pg.support.compiled import helper, kernel, wide

ROM_MD5 = "60e0ea3cbe0913d39803477945e9e5ec"
ROM_ORIGIN = 0xF000
STATE_SIZE = 0x100  # the video chip's registers, then the 128 bytes of RAM
RAM = 0x80
OPPONENT_SCORE, AGENT_SCORE, WINNING_SCORE = 0x8D, 0x8E, 21

# A frame runs the game logic from BEFORE_FIELD, then the field, then the logic from AFTER_FIELD.
BEFORE_FIELD, AFTER_FIELD = 0xF0CE, 0xF040
_SHORTCUTS = {
    0xF22C: instruction(Op.STOP),  # the visible picture starts
    0xF0CC: instruction(Op.STOP),  # vertical sync, where ALE ends a frame
    # Sets up colours and the chosen game, to the same values on every frame.
    0xF23A: instruction(Op.RTS),
    # Moves object X to position A by racing the beam. Note the position, and return.
    0xF445: instruction(Op.STA, "abs,x", display.POSITIONS, then=0xF45E),
}
# RAM that only the skipped routines keep up: their scratch, the score's digits, and the stack.
DISPLAY_ONLY_RAM = (0x80, 0x81, 0x87, 0xC5, 0xC7, 0xC9, 0xCB, *range(0xF8, 0x100))

BUTTONS, SWITCHES = 0x280, 0x282
AGENT_BUTTON = 0x40
# By ALE's action number: NOOP, FIRE, -, RIGHT, LEFT, and from 11 RIGHTFIRE, LEFTFIRE.
_TURN = np.array([0, 0, 0, -1, 1, 0, 0, 0, 0, 0, 0, -1, 1]) * 23_000
_FIRE = np.array([0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1]) * AGENT_BUTTON
MIN_RESISTANCE, MAX_RESISTANCE = 27_450, 790_196


def is_known_rom(rom: bytes) -> bool:
    return hashlib.md5(rom, usedforsecurity=False).hexdigest() == ROM_MD5


def load(rom: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The decoded program, and the memory that all games share. The timer always reads 0."""
    program = decode(rom, ROM_ORIGIN)
    for address, shortcut in _SHORTCUTS.items():
        program[address & ADDRESS_MASK] = shortcut
    memory = np.zeros(MEMORY_SIZE, np.uint8)
    origin = ROM_ORIGIN & ADDRESS_MASK
    memory[origin : origin + len(rom)] = np.frombuffer(rom, np.uint8)
    memory[SWITCHES] = 0x3F  # colour, both difficulties at B, nothing pressed
    return program, memory


@kernel
def play(
    program: np.ndarray,
    memory: np.ndarray,
    states: np.ndarray,
    resistances: np.ndarray,
    plans: np.ndarray,
    stacks: np.ndarray,
    rewards: np.ndarray,
    over: np.ndarray,
) -> None:
    """Take each game through its plan, in `memory`, and push its last frame on its stack."""
    for game in range(len(plans)):
        if plans[game, 0] == IDLE:
            continue
        state = states[game]
        for address in range(STATE_SIZE):
            memory[address] = state[address]
        lead = _lead(memory)
        for action in plans[game]:
            if action == IDLE or over[game]:
                break
            turned = resistances[game] + _TURN[action]
            resistances[game] = min(max(turned, MIN_RESISTANCE), MAX_RESISTANCE)
            memory[BUTTONS] = 0xFF - _FIRE[action]
            if not _run_frame(program, memory, resistances[game]):
                raise RuntimeError("the game ran an instruction that the fast engine lacks")
            over[game] = max(memory[OPPONENT_SCORE], memory[AGENT_SCORE]) == WINNING_SCORE
        rewards[game] = _lead(memory) - lead
        _make_room(stacks[game])
        display.draw(memory, stacks[game, -1])
        for address in range(STATE_SIZE):
            state[address] = memory[address]


@helper
def _run_frame(program: np.ndarray, memory: np.ndarray, resistance: int) -> bool:
    reached_field = cpu.run(program, memory, wide(BEFORE_FIELD))
    display.run_field(memory, resistance)
    return reached_field and cpu.run(program, memory, wide(AFTER_FIELD))


@helper
def _make_room(stack: np.ndarray) -> None:
    """Shift a frame stack by one, and blank its newest screen."""
    for frame in range(len(stack) - 1):
        older, newer = stack[frame], stack[frame + 1]
        for pixel in range(len(older)):
            older[pixel] = newer[pixel]
    newest = stack[-1]
    for pixel in range(len(newest)):
        newest[pixel] = 0


@helper
def _lead(memory: np.ndarray) -> int:
    return wide(memory[AGENT_SCORE]) - wide(memory[OPPONENT_SCORE])
