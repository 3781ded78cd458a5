"""Plays one frame of Pong on one Atari console.

A console's whole state is 256 bytes, called `memory`, and the position of its controller. The
controller is a knob, which the console reads as an electrical resistance. The game logic is the
ROM's own code (see translator.py). The ROM's drawing code is skipped, and display.py stands in for
it. The hexadecimal numbers here are addresses in the memory or in the ROM.

The mode and the difficulty need no code of their own. The ROM keeps both in its memory, and every
console starts from the memory that ALE has after it has been reset to that task.
"""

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
RAM = 0x80  # the address at which the RAM begins
OPPONENT_SCORE, AGENT_SCORE = SCORES = 0x8D, 0x8E
WINNING_SCORE = 21
SERVE_TIMER = 0x8B  # This byte is 0 while the ball is in play.
GAME_NUMBER = 0x96  # This counts the cartridge's games from 0, as ALE's modes do.
GAME_OPTIONS = 0x97
COMPUTER_PLAYS = 0x10  # the bit of the options that gives the left paddle to the computer
LAST_SWITCHES = 0x8F  # The game notes here how the console's switches stood on the last frame.
OTHER_SWITCHES = 0x3F  # These bits say colour TV, and that neither reset nor select is pressed.
# In three spare bytes we note what else frames.py needs, so that the memory alone gives the frame.
SHOWN_SCORES = 0x48  # These are two. The digits on the screen lag a frame behind the score.
OPENING_LEFT = 0x4A  # This counts down the OPENING_FRAMES, which have other colours.
OPENING_FRAMES = 2

# A frame runs the game logic from BEFORE_FIELD, draws the playing field, and then runs the logic
# from AFTER_FIELD.
BEFORE_FIELD = 0xF0CE
AFTER_FIELD = 0xF040
# These instructions replace the ROM's own, so that its drawing code never runs.
_PATCHES = {
    0xF22C: Instruction("STOP"),  # The visible picture starts here.
    0xF0CC: Instruction("STOP"),  # This is the vertical sync, where ALE ends a frame.
    # Here the ROM reads the switches. Nobody moves one during a game, so the two difficulty
    # switches, which are the top two bits, are taken from the game's own note of them.
    0xF0D3: Instruction("LDA", "zp", LAST_SWITCHES, then=0xF0D4),
    0xF0D4: Instruction("ORA", "#", OTHER_SWITCHES, then=0xF0D6),
    # This routine sets up the colours, the chosen game and the paddles' sizes, to the same values
    # on every frame.
    0xF23A: Instruction("RTS"),
    # This routine moves object X to column A by careful timing. We only note the column.
    0xF445: Instruction("STA", "zp,x", display.POSITIONS, then=0xF45E),
}
_INDIRECT_TARGETS = (0xF386, 0xF3F5)  # where the ROM's jumps to computed addresses can lead
# Only the skipped routines use this RAM: for working space, the score's digits, and the stack.
DISPLAY_ONLY_RAM = (0x80, 0x81, 0x87, 0xC5, 0xC7, 0xC9, 0xCB, *range(0xF8, 0x100))

# The ROM reads the console's hardware at these addresses.
BUTTONS = 0x280
SWITCHES = 0x282
TIMER = 0x284
SET_TIMER = 0x296
# The timer has always run out.
_PORTS = {BUTTONS: None, SWITCHES: OTHER_SWITCHES, TIMER: 0, SET_TIMER: 0}
OPPONENT_BUTTON = 0x80
AGENT_BUTTON = 0x40
# How far each of ALE's actions turns the knob, and whether it presses the button. The actions are
# 0 NOOP, 1 FIRE, 3 RIGHT, 4 LEFT, 11 RIGHTFIRE and 12 LEFTFIRE.
TURNS = np.array([0, 0, 0, -1, 1, 0, 0, 0, 0, 0, 0, -1, 1]) * 23_000
FIRES = np.array([0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1])
MIN_RESISTANCE = 27_450
MAX_RESISTANCE = 790_196


def pong_rom() -> bytes:
    return Path(str(get_rom_path("pong"))).read_bytes()


def is_known_rom(rom: bytes) -> bool:
    return hashlib.md5(rom, usedforsecurity=False).hexdigest() == ROM_MD5


def new_game(start_ram: np.ndarray) -> np.ndarray:
    """Returns a console's memory at the start of a game, given ALE's RAM after a reset."""
    memory = np.zeros(STATE_SIZE, np.uint8)
    memory[RAM:] = start_ram
    memory[OPENING_LEFT] = OPENING_FRAMES
    return memory


def seat_second_player(memory: np.ndarray) -> None:
    """Changes to the same game with a second player in place of the computer."""
    memory[GAME_NUMBER] += 2  # The cartridge's games 3 and 4 are its games 1 and 2, for two.
    memory[GAME_OPTIONS] &= 0xFF - COMPUTER_PLAYS


def _program() -> Program:
    return Program(pong_rom(), ROM_ORIGIN, _PATCHES, _INDIRECT_TARGETS, _PORTS)


_before_field = translated(_program, BEFORE_FIELD)
_after_field = translated(_program, AFTER_FIELD)


@helper
def turned(resistance: int, action: int) -> int:
    """Returns the knob's resistance after one frame of this action."""
    return min(max(resistance + TURNS[action], MIN_RESISTANCE), MAX_RESISTANCE)


@helper
def run_frame(memory: np.ndarray, resistance: int, action: int) -> int:
    """Plays one frame with one of ALE's actions. Returns the controller's new resistance."""
    resistance = turned(resistance, action)
    pressed = AGENT_BUTTON if FIRES[action] else 0
    run_controllers(memory, display.CENTRED_RESISTANCE, resistance, pressed)
    return resistance


@helper
def run_controllers(memory: np.ndarray, left: int, right: int, pressed: int) -> None:
    """Plays one frame, given both knobs' resistances and the bits of the `pressed` buttons."""
    buttons = 0xFF - pressed  # The console reads a pressed button as a 0 bit.
    memory[SHOWN_SCORES] = memory[OPPONENT_SCORE]
    memory[SHOWN_SCORES + 1] = memory[AGENT_SCORE]
    if memory[OPENING_LEFT]:
        memory[OPENING_LEFT] -= 1
    stayed_in_translation = _before_field(memory, buttons)
    display.run_field(memory, left, right)
    if not (stayed_in_translation and _after_field(memory, buttons)):
        raise RuntimeError("the game left the code that the fast engine translated")


@helper
def lead(memory: np.ndarray) -> int:
    """Returns the agent's points less the opponent's."""
    return wide(memory[AGENT_SCORE]) - wide(memory[OPPONENT_SCORE])


@helper
def is_over(memory: np.ndarray) -> bool:
    return (memory[OPPONENT_SCORE] == WINNING_SCORE) | (memory[AGENT_SCORE] == WINNING_SCORE)
