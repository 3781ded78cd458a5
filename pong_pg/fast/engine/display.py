"""Works out what the ROM's drawing routine would have done, without running it.

An Atari has no picture in memory. A television's beam sweeps the screen one line at a time, and
the program switches the ball and the paddles on and off as it goes. Pong's routine makes 91
passes of two lines each, and decides in each pass which objects are on. The beam keeps moving
meanwhile, so the line on which the ball appears depends on its column, and on how long the pass
took. That matters, because the game detects a collision when two objects share a pixel.
docs/engine.md has the timing.

Here, `line` counts from the top of the upper wall, so pass k begins on line 2k.
"""

import numpy as np

from pong_pg.fast.compiler import helper, wide
from pong_pg.games import screens
from pong_pg.games.screens import AGENT, BALL, OPPONENT, PONG_SIZE

# The addresses of the game's variables.
PADDLE_READ_NOW = 0x80  # The routine reads the two knobs in turn, one on each frame.
CHARGE_TIME = 0x84  # A knob is read by timing how long a capacitor takes to charge through it.
SPARE_CHARGE_TIME = 0x85  # This is for a second pair of controllers, which nobody turns.
OPPONENT_SHAPE = 0xA5
AGENT_SHAPE = 0xA6
OPPONENT_Y = 0xB2
AGENT_Y = 0xB3
BALL_Y = 0xB6
SMOOTHED_READINGS = 0xBB
# The addresses of the video chip's registers.
BALL_DELAYED = 0x27
OPPONENT_HIT = 0x32
AGENT_HIT = 0x33
WALL_HIT = 0x36
POSITIONS = 0x40  # We keep the columns of the five movable objects here. A real console does not.
BALL_POSITION = POSITIONS + 4

PASSES = 91
FIRST_COUNT = 0x26  # the routine's line counter in pass 0
FIELD_TOP = 10  # the first line below the upper wall
FIELD_BOTTOM = 170  # the first line of the lower wall
OPPONENT_X = 16
AGENT_X = 140
PADDLE_WIDTH = 4
# A paddle's shape is the mask that `_covers` uses. A difficulty switch changes it to the half one.
WHOLE_PADDLE = 0xF0
HALF_PADDLE = 0xF8
# The columns that the beam has reached when the quickest pass switches the ball, and the agent's
# paddle. Each extra processor cycle delays the switch by a few pixels.
EARLIEST_BALL_WRITE = 127
EARLIEST_AGENT_WRITE = 149
PIXELS_PER_CYCLE = 3
CENTRED_RESISTANCE = 408_823


@helper
def run_field(memory: np.ndarray, opponent_resistance: int, agent_resistance: int) -> None:
    """Writes to memory what the game learns by drawing a frame: a knob's reading, and any hits."""
    paddle = memory[PADDLE_READ_NOW] & 1
    resistance = agent_resistance if paddle else opponent_resistance
    # The charging time is 1.6 times resistance times capacitance, and the clock runs at 1.19 MHz.
    cycles_to_charge = int(1.6 * resistance * 0.01e-6 * 1.19e6)
    # The routine first looks at the capacitor after 2449 cycles, and a pass takes 152.
    passes = min(PASSES, max(0, (cycles_to_charge - 2449) // 152 + 1))
    memory[CHARGE_TIME] = FIRST_COUNT + 2 * passes
    # The game smooths each reading, by averaging it with the one before.
    reading = SMOOTHED_READINGS + paddle
    memory[reading] = (wide(memory[reading]) + memory[CHARGE_TIME]) >> 1
    memory[reading + 2] = (wide(memory[reading + 2]) + memory[SPARE_CHARGE_TIME]) >> 1

    memory[OPPONENT_HIT] = memory[AGENT_HIT] = memory[WALL_HIT] = 0
    first, last = _lines_near_ball(memory)
    by_wall = first < FIELD_TOP or last > FIELD_BOTTOM
    for column in _ball_columns(memory):
        by_opponent = OPPONENT_X <= column < OPPONENT_X + PADDLE_WIDTH
        by_agent = AGENT_X <= column < AGENT_X + PADDLE_WIDTH
        if not (by_wall or by_opponent or by_agent):
            continue
        for line in range(first, last):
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
    """Writes to `found` where the ball and paddles are, as `screens.spans_of` would report it.

    With `mirrored`, it is as the player on the left sees it, to whom the paddles have swapped.
    """
    # A screen has one row for each pass between the walls. The opponent's paddle is decided one
    # pass before it is drawn, so the same formula serves for both paddles.
    for profile, y, shape in (
        (screens.OPPONENT_Y if mirrored else screens.AGENT_Y, memory[AGENT_Y], memory[AGENT_SHAPE]),
        (
            screens.AGENT_Y if mirrored else screens.OPPONENT_Y,
            memory[OPPONENT_Y],
            memory[OPPONENT_SHAPE],
        ),
    ):
        if shape == WHOLE_PADDLE:
            rows = 8
        elif shape == HALF_PADDLE:
            rows = 4
        else:
            raise RuntimeError("a paddle has a shape that the fast engine does not know")
        top = (wide(y) - FIRST_COUNT - FIELD_TOP + 1) >> 1
        _set_span(found, profile, max(top, 0), min(top + rows, PONG_SIZE))
    left, right = _ball_columns(memory)
    # A screen keeps only even columns and lines. Mirroring makes the odd columns the even ones.
    kept_parity = 1 if mirrored else 0
    column = left if left & 1 == kept_parity else right
    first, last = _lines_near_ball(memory)
    top = PONG_SIZE
    bottom = 0
    first_even = (max(first, FIELD_TOP) + 1) & ~1
    for line in range(first_even, min(last, FIELD_BOTTOM), 2):
        if _ball_shows(memory, line, column):
            bottom = (line - FIELD_TOP) // 2 + 1
            top = min(top, bottom - 1)
    _set_span(found, screens.BALL_Y, top, bottom)
    place = (159 - column if mirrored else column) // 2
    _set_span(found, screens.BALL_X, place, place + 1 if bottom > 0 else place)


@helper
def _set_span(found: np.ndarray, profile: int, start: int, end: int) -> None:
    """Writes a start and a length. Both are 0 for an object that is not on the screen."""
    found[2 * profile] = start if end > start else 0
    found[2 * profile + 1] = max(end - start, 0)


@helper
def paint(found: np.ndarray, screen: np.ndarray) -> None:
    """Paints the spans on a blank, flattened screen, as --screens pong would have it."""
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
def paint_whole(memory: np.ndarray, frame: np.ndarray, colours: np.ndarray) -> None:
    """Paints the opponent, the agent and the ball at full size, in the first three `colours`.

    `frame` is (lines, 160, channels).
    """
    for line in range(FIELD_TOP, FIELD_BOTTOM):
        if _opponent_on(memory, (line - 1) >> 1):
            _fill(frame[line], OPPONENT_X, PADDLE_WIDTH, colours[0])
        if _agent_on(memory, line >> 1):
            _fill(frame[line], AGENT_X, PADDLE_WIDTH, colours[1])
    first, last = _lines_near_ball(memory)
    for line in range(max(first, FIELD_TOP), min(last, FIELD_BOTTOM)):
        for column in _ball_columns(memory):
            if _ball_shows(memory, line, column):
                _fill(frame[line], column, 1, colours[2])


@helper
def _fill(line: np.ndarray, left: int, width: int, colour: np.ndarray) -> None:
    for column in range(left, left + width):
        for channel in range(len(colour)):
            line[column, channel] = colour[channel]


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
        late = _late_cycles(memory, this_pass)
        if not _opponent_on(memory, this_pass):
            late += 1
        written = line & 1 == 1 or column >= EARLIEST_BALL_WRITE + PIXELS_PER_CYCLE * late
    return _ball_on(memory, this_pass if written else this_pass - 1)


@helper
def _late_cycles(memory: np.ndarray, this_pass: int) -> int:
    """Returns how many extra cycles a pass has taken, when it switches the agent's paddle."""
    count = FIRST_COUNT + 2 * this_pass
    late = 0
    if count <= memory[CHARGE_TIME]:  # The knob's capacitor is still charging.
        late += 2
    if FIRST_COUNT < count <= memory[SPARE_CHARGE_TIME]:
        late += 2
    if not _agent_on(memory, this_pass):
        late += 1
    return late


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
    """Whether an object is on in this pass, by the ROM's own test.

    The ROM subtracts the object's y from its line counter, and masks the result with `shape`. The
    object is on if no bit is left.
    """
    distance = FIRST_COUNT + 2 * this_pass + ahead - wide(y)
    return 0 <= this_pass < PASSES and bool(distance & wide(shape) == 0)


@helper
def _lines_near_ball(memory: np.ndarray) -> tuple[int, int]:
    """Returns the start and end of a range of lines outside which the ball cannot show."""
    top = wide(memory[BALL_Y]) - FIRST_COUNT - 2
    return max(top, 0), min(top + 8, 2 * PASSES)


@helper
def _ball_columns(memory: np.ndarray) -> tuple[int, int]:
    left = wide(memory[BALL_POSITION]) - 49
    return left % 160, (left + 1) % 160
