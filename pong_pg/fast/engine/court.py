"""One game of the cartridge's two-player Pong, which ale-py does not offer."""

import numpy as np

from pong_pg.fast.compiler import Array, kernel
from pong_pg.fast.engine import console, display, frames
from pong_pg.fast.engine.consoles import FastConsoles

LEFT = 0
RIGHT = 1
SIDES = (LEFT, RIGHT)
CENTRED_ROW = 104  # where a paddle rests when its knob is centred
OHMS_IN_A_ROW = 3992  # how much more resistance moves a paddle down by one row


class Court:
    """For each frame, set both controllers with `press` or `aim`, and then call `play_frame`.

    `start_ram` is ALE's RAM after a reset.
    """

    def __init__(self, start_ram: Array) -> None:
        self.memory = console.new_game(start_ram)
        console.seat_second_player(self.memory)
        self.resistances = [display.CENTRED_RESISTANCE, display.CENTRED_RESISTANCE]
        self.buttons = [False, False]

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
        if side == RIGHT:
            return frames.paint(self.memory)
        import cv2  # It mirrors a frame many times faster than NumPy, but is slow to import.

        return np.asarray(cv2.flip(frames.paint(self.memory, "swapped"), 1))


@kernel
def _play_frame(memory: Array, left: int, right: int, pressed: int) -> None:
    console.run_controllers(memory, left, right, pressed)
