"""Our window, which shows pictures at the game's real speed, and the person who plays in it.

pygame and pygame-ce install into the same folder, so a user may end up with either. This module
therefore uses only what both of them offer.
"""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import pygame

from pong_pg.games.screens import FIELD
from pong_pg.playing.match import LEVELS, AgentPlayer
from pong_pg.playing.panel import BACKGROUND, BANNER_HEIGHT, TEXT
from pong_pg.support.desktop import USE_A_VIDEO, opening_a_window
from pong_pg.support.heartbeat import beat

if TYPE_CHECKING:  # Importing it would import numba, which is slow.
    from pong_pg.fast.engine.court import Court

TITLE = "pong_pg"
WINDOW_HELP = "P: pause.   R: restart.   Esc: quit."
PLAYER_HELP = (
    "Up and Down, W and S, or the mouse: move.",
    "Hold Space or click as you hit: a faster ball.",
    "   ".join(f"{number}: {level}." for number, level in enumerate(LEVELS, start=1)),
    WINDOW_HELP,
)
# These keys do not start a game, because people press them to switch between windows.
SWITCHING_KEYS = {pygame.K_TAB, pygame.K_LALT, pygame.K_RALT, pygame.K_LGUI, pygame.K_RGUI}
HELP_LINE_HEIGHT = 20
MARGIN = 8
MAX_FPS = 60  # A game that is sped up has more pictures than a screen can show.
IDLE_FPS = 30  # How often a paused window is redrawn.
# How far a held key moves the paddle. An agent's 6 rows would be too fast for a person to aim.
ROWS_PER_FRAME = 3.5
TOP_ROW = FIELD[0].start
BOTTOM_ROW = FIELD[0].stop


class Window:
    """A resizable window, with `help_lines` under the picture. It reads the keys and the mouse."""

    def __init__(
        self, help_lines: Iterable[str] = (WINDOW_HELP,), instead: str = USE_A_VIDEO
    ) -> None:
        with opening_a_window(instead):
            pygame.display.init()
            # If SDL cannot reach the display, it falls back on drawing where nobody can see it.
            if pygame.display.get_driver() == "offscreen":
                raise RuntimeError("the display does not answer")
        pygame.font.init()
        font = pygame.font.Font(None, 22)
        self._help = [font.render(line, True, TEXT) for line in help_lines]
        self._next_frame_due = 0.0
        self._tapped: set[int] = set()
        self._clicked = False
        self.closed = False
        self.restarted = False
        self.paused = False
        self.mouse_row: float | None = None
        """The row of the picture to which the mouse has just moved, or None if it lay still."""

    def show(
        self, pictures: Iterable[np.ndarray], fps: float, message: str = ""
    ) -> Iterator[np.ndarray]:
        """Shows each picture, and then yields it. Stops early if the user closes or restarts."""
        self.restarted = False
        self.paused = False
        # Some envs shut down all of pygame when they close, so we start it again.
        pygame.display.init()
        pygame.font.init()
        pygame.display.set_caption(TITLE)
        draw_one_in = math.ceil(fps / MAX_FPS)
        for number, picture in enumerate(pictures):
            self._picture = picture
            if number % draw_one_in == 0:
                self._show_frame(fps / draw_one_in, message)
            while self.paused and not self.interrupted:
                self._show_frame(IDLE_FPS, "Paused")
            yield picture
            if self.interrupted:
                return

    def wait(self, message: str) -> None:
        """Shows a message over the last picture, until the user closes or restarts."""
        for _ in self.show(repeat(self._picture), IDLE_FPS, message):
            pass

    def wait_for_key(self, picture: np.ndarray, message: str) -> None:
        """Shows a message over a still picture, until the user presses a key, clicks or closes."""
        self._picture = picture
        pygame.display.set_caption(TITLE)
        while not self.closed:
            self._show_frame(IDLE_FPS, message)
            if self._clicked or self._tapped - SWITCHING_KEYS:
                return

    def is_pressed(self, *keys: int) -> bool:
        """Whether any of the keys is held down, or was tapped since the last frame."""
        held = pygame.key.get_pressed()
        return any(held[key] or key in self._tapped for key in keys)

    @property
    def interrupted(self) -> bool:
        return self.closed or self.restarted

    def close(self) -> None:
        pygame.display.quit()

    def _show_frame(self, fps: float, message: str) -> None:
        place = self._draw(message)
        beat()
        # We keep time ourselves, because pygame's clock rounds a frame down to 16 ms. After a
        # hold-up, the game catches up by a tenth of a second at most.
        self._next_frame_due = max(self._next_frame_due + 1 / fps, time.perf_counter() - 0.1)
        time.sleep(max(0, self._next_frame_due - time.perf_counter()))
        self._read_events(place)

    def _read_events(self, place: pygame.Rect) -> None:
        self._tapped.clear()
        self._clicked = False
        self.mouse_row = None
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self.closed = True
            elif event.type == pygame.MOUSEMOTION:
                share_of_height = (event.pos[1] - place.top) / max(place.height, 1)
                self.mouse_row = share_of_height * len(self._picture)
            elif event.type == pygame.MOUSEBUTTONDOWN:
                self._clicked = True
            elif event.type == pygame.KEYDOWN:
                self._tapped.add(event.key)
                if event.key == pygame.K_ESCAPE:
                    self.closed = True
                elif event.key == pygame.K_r:
                    self.restarted = True
                elif event.key == pygame.K_p:
                    self.paused = not self.paused

    def _draw(self, message: str) -> pygame.Rect:
        """Draws the picture, the help and the message. Returns where the picture went."""
        height, width = self._picture.shape[:2]
        picture = pygame.image.frombuffer(self._picture.data, (width, height), "RGB")
        footer = HELP_LINE_HEIGHT * len(self._help) + 2 * MARGIN
        screen = pygame.display.get_surface() or self._open(width, height, footer)
        screen.fill(BACKGROUND)
        room = pygame.Rect(0, 0, screen.get_width(), max(screen.get_height() - footer, 1))
        place = picture.get_rect().fit(room)
        if place.size == (width, height):
            screen.blit(picture, place)
        elif place.width < width:  # Plain shrinking could drop the few pixels of the ball.
            screen.blit(pygame.transform.smoothscale(picture, place.size), place)
        else:
            screen.blit(pygame.transform.scale(picture, place.size), place)
        for number, line in enumerate(self._help):
            top = room.height + MARGIN + HELP_LINE_HEIGHT * number
            screen.blit(line, line.get_rect(midtop=(room.centerx, top)))
        if message:
            words = pygame.font.Font(None, 40).render(f" {message} ", True, TEXT, BACKGROUND)
            screen.blit(words, words.get_rect(center=place.center))
        pygame.display.flip()
        return place

    def _open(self, width: int, height: int, footer: int) -> pygame.Surface:
        """Opens the window at the picture's size, or smaller if the desktop is too small for it."""
        desktop_width, desktop_height = pygame.display.get_desktop_sizes()[0]
        scale = min(1, (0.85 * desktop_height - footer) / height, desktop_width / width)
        help_width = max(line.get_width() for line in self._help) + 2 * MARGIN
        size = (max(int(scale * width), help_width), int(scale * height) + footer)
        return pygame.display.set_mode(size, pygame.RESIZABLE)


class HumanPlayer:
    """A person at one paddle. They can change the level of their `rival` at any moment."""

    rival: AgentPlayer

    def __init__(self, window: Window, level: str) -> None:
        self.window = window
        self.level = level
        self._row = (TOP_ROW + BOTTOM_ROW) / 2

    def move(self, court: "Court", side: int) -> None:
        window = self.window
        if window.mouse_row is not None:
            self._row = (window.mouse_row - BANNER_HEIGHT) / self.rival.saved.game.zoom
        if window.is_pressed(pygame.K_DOWN, pygame.K_s):
            self._row += ROWS_PER_FRAME
        if window.is_pressed(pygame.K_UP, pygame.K_w):
            self._row -= ROWS_PER_FRAME
        self._row = min(max(self._row, TOP_ROW), BOTTOM_ROW)
        court.aim(side, self._row)
        court.buttons[side] = window.is_pressed(pygame.K_SPACE) or pygame.mouse.get_pressed()[0]
        for key, level in enumerate(LEVELS, start=pygame.K_1):
            if window.is_pressed(key):
                self.level = level
        self.rival.handicap = LEVELS[self.level]
