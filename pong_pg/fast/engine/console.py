"""One console: the ROM with its display routines cut out, the controller, and a frame's order."""

import hashlib
from pathlib import Path

import numpy as np
from ale_py.roms import get_rom_path

from pong_pg.fast.compiler import helper, wide
from pong_pg.fast.engine import display
from pong_pg.fast.engine.translator import Instruction, Program, translated

ROM_MD5 = "60e0ea3cbe0913d39803477945e9e5ec"
ROM_ORIGIN = 0xF000
STATE_SIZE = 0x100  # the video chip's registers, then the 128 bytes of RAM
RAM = 0x80
OPPONENT_SCORE, AGENT_SCORE, WINNING_SCORE = 0x8D, 0x8E, 21
SERVE_TIMER = 0x8B  # 0 while the ball is in play
# The cartridge's game 3. It is game 1 without the computer: the button still speeds the ball up.
TWO_PLAYERS = {0x96: 2, 0x97: 0x08}

# A frame runs the game logic from BEFORE_FIELD, then the field, then the logic from AFTER_FIELD.
BEFORE_FIELD, AFTER_FIELD = 0xF0CE, 0xF040
_PATCHES = {
    0xF22C: Instruction("STOP"),  # the visible picture starts
    0xF0CC: Instruction("STOP"),  # vertical sync, where ALE ends a frame
    # Sets up colours and the chosen game, to the same values on every frame.
    0xF23A: Instruction("RTS"),
    # Moves object X to position A by racing the beam. Note the position, and return.
    0xF445: Instruction("STA", "zp,x", display.POSITIONS, then=0xF45E),
}
_INDIRECT_TARGETS = (0xF386, 0xF3F5)
# RAM that only the skipped routines keep up: their scratch, the score's digits, and the stack.
DISPLAY_ONLY_RAM = (0x80, 0x81, 0x87, 0xC5, 0xC7, 0xC9, 0xCB, *range(0xF8, 0x100))

BUTTONS, SWITCHES, TIMER, SET_TIMER = 0x280, 0x282, 0x284, 0x296
# Colour, both difficulties at B and nothing pressed; a timer that has always run out.
_PORTS = {BUTTONS: None, SWITCHES: 0x3F, TIMER: 0, SET_TIMER: 0}
OPPONENT_BUTTON, AGENT_BUTTON = 0x80, 0x40
# By ALE's action number: NOOP, FIRE, -, RIGHT, LEFT, and from 11 RIGHTFIRE, LEFTFIRE.
TURNS = np.array([0, 0, 0, -1, 1, 0, 0, 0, 0, 0, 0, -1, 1]) * 23_000
FIRES = np.array([0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1])
MIN_RESISTANCE, MAX_RESISTANCE = 27_450, 790_196


def pong_rom() -> bytes:
    return Path(str(get_rom_path("pong"))).read_bytes()


def is_known_rom(rom: bytes) -> bool:
    return hashlib.md5(rom, usedforsecurity=False).hexdigest() == ROM_MD5


def _program() -> Program:
    return Program(pong_rom(), ROM_ORIGIN, _PATCHES, _INDIRECT_TARGETS, _PORTS)


_before_field, _after_field = translated(_program, BEFORE_FIELD), translated(_program, AFTER_FIELD)


@helper
def turned(resistance: int, action: int) -> int:
    return min(max(resistance + TURNS[action], MIN_RESISTANCE), MAX_RESISTANCE)


@helper
def run_frame(memory: np.ndarray, resistance: int, action: int) -> int:
    """Play one frame with one of ALE's actions. Returns the controller's new resistance."""
    resistance = turned(resistance, action)
    run_controllers(memory, display.CENTRED_RESISTANCE, resistance, FIRES[action] * AGENT_BUTTON)
    return resistance


@helper
def run_controllers(memory: np.ndarray, left: int, right: int, pressed: int) -> None:
    """Play one frame with both controllers' resistances, and the bits of the `pressed` buttons."""
    known = _before_field(memory, 0xFF - pressed)
    display.run_field(memory, left, right)
    if not (known and _after_field(memory, 0xFF - pressed)):
        raise RuntimeError("the game left the code that the fast engine translated")


@helper
def lead(memory: np.ndarray) -> int:
    return wide(memory[AGENT_SCORE]) - wide(memory[OPPONENT_SCORE])


@helper
def is_over(memory: np.ndarray) -> bool:
    return (memory[OPPONENT_SCORE] == WINNING_SCORE) | (memory[AGENT_SCORE] == WINNING_SCORE)
