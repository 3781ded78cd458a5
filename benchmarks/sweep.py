"""Every placing of the ball around both paddles and both walls, tried on both engines.

The placings reach past both ends of a whole paddle, so they also serve for a half one.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from ale_py import ALEInterface

from pong_pg.fast.engine.consoles import BALL_X, BothEngines
from pong_pg.fast.engine.display import BALL_Y, SMOOTHED_READINGS
from pong_pg.games.consoles import NOOP

BALL_SPEEDS, OPPONENT_TARGET = (0xB8, 0xB9, 0xBA), 0x95
# The game overwrites this on any touch of a wall, even one too slight for it to bounce.
WALL_SCRATCH = 0x82
UP, DOWN = 3, 4
X_OFFSET = 49  # the game's x of the screen's first column


class Placing(NamedTuple):
    ball_x: int
    ball_y: int
    agent_y: int
    opponent_y: int
    knob: int
    """The way the controller was turned to its stop, which shifts the display's timing."""


def placings() -> Iterator[Placing]:
    by_walls = [*range(0x24, 0x36), *range(0xC8, 0xDE)]
    heights = [*range(0x2C, 0x32), *range(0x7E, 0x82), *range(0xCC, 0xD2)]
    for knob, level in product((UP, DOWN), (True, False)):
        for y, offset in product(heights, range(-8, 21)):
            near, other = y - offset, y - 8 if level else y ^ 0x40
            yield from (Placing(X_OFFSET + x, y, near, other, knob) for x in range(124, 157))
            yield from (Placing(X_OFFSET + x, y, other, near, knob) for x in range(11, 25))
        for y, x in product(by_walls, range(160)):
            paddles = y - 8 if level else 0x70
            yield Placing(X_OFFSET + x, y, paddles, paddles, knob)


def sweep(ale: ALEInterface, cases: Iterable[Placing]) -> Iterator[tuple[Placing, str]]:
    """The placings where the engines differ: in the frame, or in what the game makes of it."""
    starts = {}
    for knob in (UP, DOWN):
        ale.reset_game()
        both = BothEngines(ale)
        for _ in range(70):  # until the ball is in play, and the next frame reads our paddle
            both.frame(knob)
        while not both.memory[0x88] & 1:
            both.frame(knob)
        starts[knob] = ale.cloneState(), both.fast.state_dict()
    for case in cases:
        on_ale, on_fast = starts[case.knob]
        ale.restoreState(on_ale)
        both.fast.load_state_dict(on_fast)
        for address in BALL_SPEEDS:
            both.poke(address, 0)
        both.poke(WALL_SCRATCH, 0xFF)
        both.poke(BALL_X, case.ball_x)
        both.poke(BALL_Y, case.ball_y)
        both.poke(SMOOTHED_READINGS + 1, case.agent_y)
        both.poke(OPPONENT_TARGET, case.opponent_y)
        if difference := both.frame(NOOP) or both.frame(NOOP):
            yield case, difference
