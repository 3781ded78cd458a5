"""Games of Pong that are drawn in full size, with the walls and the score.

A `Court` is one game of the cartridge's two-player Pong, which ale-py does not offer.
`StandardConsoles` play against the computer, and paint the greys of `--screens standard`.
"""

from functools import cache

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.games.atari import STANDARD_SIZE, shrunk
from pong_pg.games.consoles import IDLE, NOOP, open_ale, push_screen
from pong_pg.games.pong import Pong
from pong_pg.games.screens import AGENT, BALL, OPPONENT

LEFT = 0
RIGHT = 1
SIDES = (LEFT, RIGHT)
BANDS = 42  # Each is five rows of the picture, which shrink to two rows of a standard screen.
WALL_ROW = 24  # the row of the picture at which the upper wall begins
CENTRED_ROW = 104  # where a paddle rests when its knob is centred
OHMS_IN_A_ROW = 3992  # how much more resistance moves a paddle down by one row
# The ROM holds the shapes of the score's digits here. Each is five bytes, one for each row. A
# byte's high four bits draw the digit in the tens' place, and its low four in the units' place.
_DIGITS = 0x7CA
# The RGB colour of each grey, and the same with the two players' colours swapped.
_COLOURS = np.full((256, 3), (144, 72, 17), np.uint8)
_COLOURS[[OPPONENT, AGENT, BALL]] = (213, 130, 74), (92, 186, 92), (236, 236, 236)
_SWAPPED = _COLOURS.copy()
_SWAPPED[[OPPONENT, AGENT]] = _COLOURS[[AGENT, OPPONENT]]


class Court:
    """For each frame, set both controllers with `press` or `aim`, and then call `play_frame`.

    `start_ram` is ALE's RAM after a reset.
    """

    def __init__(self, start_ram: Array) -> None:
        self.memory = np.zeros(console.STATE_SIZE, np.uint8)
        self.memory[console.RAM :] = start_ram
        console.seat_second_player(self.memory)
        self.resistances = [display.CENTRED_RESISTANCE, display.CENTRED_RESISTANCE]
        self.buttons = [False, False]
        self._shown = self.scores

    def press(self, side: int, action: int) -> None:
        """Works a controller as one of Gymnasium's six actions would, for one frame."""
        action = FastConsoles.minimal_actions[action]
        self.turn(side, self.resistances[side] + console.TURNS[action])
        self.buttons[side] = bool(console.FIRES[action])

    def turn(self, side: int, resistance: float) -> None:
        """Sets a knob. More resistance puts the paddle further down."""
        limited = min(max(resistance, console.MIN_RESISTANCE), console.MAX_RESISTANCE)
        self.resistances[side] = int(limited)

    def aim(self, side: int, row: float) -> None:
        """Turns the knob so that the paddle's middle comes to rest on this row of the picture."""
        self.turn(side, display.CENTRED_RESISTANCE + (row - CENTRED_ROW) * OHMS_IN_A_ROW)

    def play_frame(self) -> None:
        self._shown = self.scores  # The digits on the screen lag a frame behind the score.
        pressed = 0
        if self.buttons[LEFT]:
            pressed += console.OPPONENT_BUTTON
        if self.buttons[RIGHT]:
            pressed += console.AGENT_BUTTON
        _play_frame(self.memory, self.resistances[LEFT], self.resistances[RIGHT], pressed)

    def serve_again(self, after_frames: int = 63) -> None:
        """Takes the ball out of play, without giving anybody a point."""
        self.memory[console.SERVE_TIMER] = after_frames

    @property
    def serving(self) -> bool:
        """Whether the ball is out of play. It stays so until the last point's winner presses."""
        return bool(self.memory[console.SERVE_TIMER])

    @property
    def over(self) -> bool:
        return console.WINNING_SCORE in self.scores

    @property
    def scores(self) -> tuple[int, int]:
        """The left player's points, and the right player's."""
        return int(self.memory[console.OPPONENT_SCORE]), int(self.memory[console.AGENT_SCORE])

    def picture(self, side: int = RIGHT) -> Array:
        """Returns the last frame as ALE would give it, (210, 160, 3).

        For the left player, it is mirrored and the colours change places. So a policy always sees
        itself as it did in training: in green, on the right.
        """
        picture = np.empty((210, 160, 3), np.uint8)
        colours = _COLOURS if side == RIGHT else _SWAPPED
        _paint(self.memory, backdrop_for(self._shown).copy(), colours, side == LEFT, picture)
        return picture


@cache
def backdrop_for(scores: tuple[int, int]) -> Array:
    """Returns the walls and these scores, in greys. Copy it before painting on it."""
    digits = np.frombuffer(console.pong_rom(), np.uint8, 50, _DIGITS).reshape(10, 5, 1)
    greys = np.zeros((210, 160), np.uint8)
    greys[WALL_ROW : WALL_ROW + display.FIELD_TOP] = BALL
    greys[WALL_ROW + display.FIELD_BOTTOM :] = BALL
    for score, left, grey in zip(scores, (16, 96), (OPPONENT, AGENT), strict=True):
        rows = digits[score // 10] & 0xF0 | digits[score % 10] & 0x0F
        large = np.unpackbits(rows, axis=1).repeat(4, axis=0).repeat(4, axis=1)
        greys[1:21, left : left + 32] = grey * large
    return greys


@kernel
def _play_frame(memory: Array, left: int, right: int, pressed: int) -> None:
    console.run_controllers(memory, left, right, pressed)


@kernel
def _paint(memory: Array, greys: Array, colours: Array, mirrored: bool, picture: Array) -> None:
    """Adds the paddles and the ball to `greys`, and writes the result to `picture` in colour."""
    display.paint_whole(memory, greys[WALL_ROW:])
    for row in range(210):
        for column in range(160):
            grey = greys[row, 159 - column if mirrored else column]
            for channel in range(3):
                picture[row, column, channel] = colours[grey, channel]


# The engine paints with the small screen's greys. These are the real brightness of each thing.
REAL_OPPONENT, REAL_AGENT, REAL_BALL, REAL_BACKGROUND = np.array([148, 147, 236, 87], np.uint8)


class StandardConsoles(FastConsoles):
    def __init__(self, start_ram: Array, count: int, threads: int, game: Pong) -> None:
        super().__init__(start_ram, count, threads)
        self._pools_frames = game.pools_frames
        scores = range(console.WINNING_SCORE + 1)
        self._backdrops = np.stack([backdrop_for((score, score)) for score in scores])
        self._pictures = np.zeros((3, 210, 160), np.uint8)
        self._last_bands = np.zeros((count, BANDS, 5 * 160), np.uint8)
        self._last_screens = np.zeros((count, BANDS, 2 * STANDARD_SIZE), np.uint8)
        # A game's first frame has colours of its own, and is always the same.
        ale = open_ale(game)
        ale.act(NOOP)
        self._first_picture = ale.getScreenGrayscale()

    def play(self, plans: Array, stacks: Array) -> tuple[Array, Array]:
        rewards, over = np.zeros(len(plans)), np.zeros(len(plans), bool)
        for game in np.flatnonzero(plans[:, 0] != IDLE):
            memory, plan = self.states[game], plans[game][plans[game] != IDLE]
            is_new = np.array_equal(memory, self.start)
            arrays = self.resistances[game:], self._backdrops, self._pictures
            rewards[game], over[game] = _play_and_paint(memory, plan, *arrays)
            pooled = self._pools_frames and len(plan) > 1 and not is_new
            last, before, picture = self._pictures
            _brightest(
                last.reshape(-1), (before if pooled else last).reshape(-1), picture.reshape(-1)
            )
            picture[0, :8] = 0  # the console blanks these pixels while it moves its objects
            if is_new and len(plan) == 1:
                picture = self._first_picture
            push_screen(stacks[game], self._screen_of(int(game), picture))
        return rewards, over

    def _screen_of(self, game: int, picture: Array) -> Array:
        """`standard_screen(picture)`, worked out only where this game's last picture differs."""
        bands, before = picture.reshape(BANDS, -1), self._last_bands[game]
        changed = np.flatnonzero((bands.view(np.uint64) != before.view(np.uint64)).any(axis=1))
        if len(changed):
            before[changed] = bands[changed]
            rows = shrunk(bands[changed].reshape(-1, 160), 2 * len(changed))
            self._last_screens[game, changed] = rows.reshape(len(changed), -1)
        return self._last_screens[game].reshape(STANDARD_SIZE, STANDARD_SIZE)


@kernel
def _play_and_paint(
    memory: Array, plan: Array, resistance: Array, backdrops: Array, pictures: Array
) -> tuple[int, bool]:
    """Paints the last frame, and the one before. Returns the reward, and whether the game ended."""
    lead = console.lead(memory)
    shown = memory[console.OPPONENT_SCORE], memory[console.AGENT_SCORE]
    for frame in range(len(plan)):
        if not console.is_over(memory):
            shown = memory[console.OPPONENT_SCORE], memory[console.AGENT_SCORE]  # digits lag
            resistance[0] = console.run_frame(memory, resistance[0], wide(plan[frame]))
        if frame >= len(plan) - 2:
            _paint_greys(
                memory, backdrops[shown[0]], backdrops[shown[1]], pictures[len(plan) - 1 - frame]
            )
    return console.lead(memory) - lead, console.is_over(memory)


@kernel
def _brightest(last: Array, before: Array, picture: Array) -> None:
    for i in range(len(picture)):
        picture[i] = max(_real_grey(last[i]), _real_grey(before[i]))


@helper
def _real_grey(grey: np.uint8) -> np.uint8:
    real = REAL_OPPONENT if grey == np.uint8(OPPONENT) else REAL_BACKGROUND
    real = REAL_AGENT if grey == np.uint8(AGENT) else real
    return REAL_BALL if grey == np.uint8(BALL) else real


@helper
def _paint_greys(memory: Array, left: Array, right: Array, picture: Array) -> None:
    """Each half of the backdrop shows one player's score."""
    for row in range(210):
        for column in range(80):
            picture[row, column] = left[row, column]
            picture[row, 80 + column] = right[row, 80 + column]
    display.paint_whole(memory, picture[WALL_ROW:])
