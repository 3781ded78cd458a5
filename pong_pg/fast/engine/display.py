"""What the ROM's field routine would have done, computed without running it.

The routine makes 91 passes of two scanlines, and decides in each whether the paddles and the ball
are on. It writes those decisions while the beam is moving, so the line on which the ball starts
depends on where the ball is and on how long the pass took. docs/engine.md has the timeline.

Here `line` counts scanlines from the top of the upper wall: pass k begins line 2k.
"""

import numpy as np

from pong_pg.fast.compiler import helper, wide
from pong_pg.games import screens
from pong_pg.games.screens import AGENT, BALL, OPPONENT, PONG_SIZE

# The game's variables.
PADDLE_READ_NOW = 0x80  # the routine reads one paddle a frame, in turn
CHARGE_TIME = 0x84
SPARE_CHARGE_TIME = 0x85  # of a second pair of controllers, which nobody turns
OPPONENT_SHAPE, AGENT_SHAPE = 0xA5, 0xA6
OPPONENT_Y, AGENT_Y, BALL_Y = 0xB2, 0xB3, 0xB6
SMOOTHED_READINGS = 0xBB
# The video chip's registers. POSITIONS is ours: where the five movable objects were last placed.
BALL_DELAYED = 0x27
OPPONENT_HIT, AGENT_HIT, WALL_HIT = 0x32, 0x33, 0x36
POSITIONS = 0x40
BALL_POSITION = POSITIONS + 4

PASSES = 91
FIRST_COUNT = 0x26  # the routine's line counter in pass 0
FIELD_TOP, FIELD_BOTTOM = 10, 170  # lines between the walls
OPPONENT_X, AGENT_X, PADDLE_WIDTH = 16, 140, 4
PADDLE_SHAPE, PADDLE_ROWS = 0xF0, 8
EARLIEST_BALL_WRITE, EARLIEST_AGENT_WRITE, PIXELS_PER_CYCLE = 127, 149, 3
CENTRED_RESISTANCE = 408_823


@helper
def run_field(memory: np.ndarray, opponent_resistance: int, agent_resistance: int) -> None:
    """Leave in memory what the game learns from a frame: a paddle reading and the collisions."""
    paddle = memory[PADDLE_READ_NOW] & 1
    resistance = agent_resistance if paddle else opponent_resistance
    cycles_to_charge = int(1.6 * resistance * 0.01e-6 * 1.19e6)
    passes = min(PASSES, max(0, (cycles_to_charge - 2449) // 152 + 1))
    memory[CHARGE_TIME] = FIRST_COUNT + 2 * passes
    reading = SMOOTHED_READINGS + paddle
    memory[reading] = (wide(memory[reading]) + memory[CHARGE_TIME]) >> 1
    memory[reading + 2] = (wide(memory[reading + 2]) + memory[SPARE_CHARGE_TIME]) >> 1

    memory[OPPONENT_HIT] = memory[AGENT_HIT] = memory[WALL_HIT] = 0
    first, last = _lines_near_ball(memory)
    by_wall = first < FIELD_TOP or last > FIELD_BOTTOM
    for column in _ball_columns(memory):
        by_opponent = OPPONENT_X <= column < OPPONENT_X + PADDLE_WIDTH
        by_agent = AGENT_X <= column < AGENT_X + PADDLE_WIDTH
        for line in range(first, last if by_wall or by_opponent or by_agent else first):
            in_wall = not FIELD_TOP <= line < FIELD_BOTTOM
            if (in_wall or by_opponent or by_agent) and _ball_shows(memory, line, column):
                if in_wall:
                    memory[WALL_HIT] = 0x80
                if by_opponent and _opponent_on(memory, (line - 1) >> 1):
                    memory[OPPONENT_HIT] = 0x40
                if by_agent and _agent_on(memory, line >> 1):
                    memory[AGENT_HIT] = 0x40


@helper
def find_spans(memory: np.ndarray, found: np.ndarray, mirrored: bool) -> None:
    """Fill `found` as `screens.spans_of` would from the last frame's screen.

    `mirrored` is the screen of a player on the left, to whom the paddles have changed places.
    """
    # Rows are passes, less those of the wall. The opponent is decided a pass ahead of its line.
    for profile, y, shape in (
        (screens.AGENT_Y + mirrored, memory[AGENT_Y], memory[AGENT_SHAPE]),
        (screens.OPPONENT_Y - mirrored, memory[OPPONENT_Y], memory[OPPONENT_SHAPE]),
    ):
        if shape != PADDLE_SHAPE:
            raise RuntimeError("a paddle has a shape that the fast engine does not know")
        top = (wide(y) - FIRST_COUNT - FIELD_TOP + 1) >> 1
        _set_span(found, profile, max(top, 0), min(top + PADDLE_ROWS, PONG_SIZE))
    left, right = _ball_columns(memory)
    column = right if left & 1 != mirrored else left  # the screen keeps even columns and lines
    first, last = _lines_near_ball(memory)
    top, bottom = PONG_SIZE, 0
    for line in range((max(first, FIELD_TOP) + 1) & ~1, min(last, FIELD_BOTTOM), 2):
        if _ball_shows(memory, line, column):
            bottom = (line - FIELD_TOP) // 2 + 1
            top = min(top, bottom - 1)
    _set_span(found, screens.BALL_Y, top, bottom)
    place = (159 - column if mirrored else column) // 2
    _set_span(found, screens.BALL_X, place, place + (bottom > 0))


@helper
def _set_span(found: np.ndarray, profile: int, start: int, end: int) -> None:
    found[2 * profile], found[2 * profile + 1] = start * (end > start), max(end - start, 0)


@helper
def paint(found: np.ndarray, screen: np.ndarray) -> None:
    """Paint spans on a blank, flat screen, as `screens.pong_screen` gives it."""
    for profile, left, width, grey in (
        (screens.OPPONENT_Y, OPPONENT_X // 2, PADDLE_WIDTH // 2, OPPONENT),
        (screens.AGENT_Y, AGENT_X // 2, PADDLE_WIDTH // 2, AGENT),
        (screens.BALL_Y, wide(found[2 * screens.BALL_X]), 1, BALL),
    ):
        top = wide(found[2 * profile])
        for row in range(top, top + found[2 * profile + 1]):
            for column in range(left, left + width):
                screen[row * PONG_SIZE + column] = grey


@helper
def paint_whole(memory: np.ndarray, greys: np.ndarray) -> None:
    """Paint both paddles and the ball at full size, on `greys` (lines, 160)."""
    for line in range(FIELD_TOP, FIELD_BOTTOM):
        for column in range(PADDLE_WIDTH):
            if _opponent_on(memory, (line - 1) >> 1):
                greys[line, OPPONENT_X + column] = OPPONENT
            if _agent_on(memory, line >> 1):
                greys[line, AGENT_X + column] = AGENT
        for column in _ball_columns(memory):
            if _ball_shows(memory, line, column):
                greys[line, column] = BALL


@helper
def _ball_shows(memory: np.ndarray, line: int, column: int) -> bool:
    """Whether the ball is switched on as the beam crosses this pixel."""
    this_pass = line >> 1
    if memory[BALL_DELAYED] & 1:
        # A delayed ball takes this pass's decision only when the next one writes the agent's
        # paddle, near the end of this pass's second line.
        written_at = EARLIEST_AGENT_WRITE + PIXELS_PER_CYCLE * _late_cycles(memory, this_pass + 1)
        written = line & 1 == 1 and column >= written_at and this_pass + 1 < PASSES
    else:
        late = _late_cycles(memory, this_pass) + (not _opponent_on(memory, this_pass))
        written = line & 1 == 1 or column >= EARLIEST_BALL_WRITE + PIXELS_PER_CYCLE * late
    return _ball_on(memory, this_pass if written else this_pass - 1)


@helper
def _late_cycles(memory: np.ndarray, this_pass: int) -> int:
    """What a pass's slower branches have cost it, by the time that it writes the agent's paddle."""
    count = FIRST_COUNT + 2 * this_pass
    charging, spare = count <= memory[CHARGE_TIME], FIRST_COUNT < count <= memory[SPARE_CHARGE_TIME]
    return 2 * charging + 2 * spare + (not _agent_on(memory, this_pass))


@helper
def _agent_on(memory: np.ndarray, this_pass: int) -> bool:
    return _covers(this_pass, 0, memory[AGENT_Y], memory[AGENT_SHAPE])


@helper
def _opponent_on(memory: np.ndarray, this_pass: int) -> bool:
    return _covers(this_pass, 2, memory[OPPONENT_Y], memory[OPPONENT_SHAPE])


@helper
def _ball_on(memory: np.ndarray, this_pass: int) -> bool:
    return _covers(this_pass, 2, memory[BALL_Y], np.uint8(0xFC))


@helper
def _covers(this_pass: int, ahead: int, y: np.uint8, shape: np.uint8) -> bool:
    """An object is on while the line counter, less its y, has none of its shape's bits."""
    distance = FIRST_COUNT + 2 * this_pass + ahead - wide(y)
    return 0 <= this_pass < PASSES and bool(distance & wide(shape) == 0)


@helper
def _lines_near_ball(memory: np.ndarray) -> tuple[int, int]:
    top = wide(memory[BALL_Y]) - FIRST_COUNT - 2
    return max(top, 0), min(top + 8, 2 * PASSES)


@helper
def _ball_columns(memory: np.ndarray) -> tuple[int, int]:
    left = wide(memory[BALL_POSITION]) - 49
    return left % 160, (left + 1) % 160
