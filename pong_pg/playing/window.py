"""A resizable window that shows pictures at their real speed, and listens to keys and the mouse.

A person at the left paddle, with the keys or the mouse.
"""

import time
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import pygame

from pong_pg.games.screens import FIELD
from pong_pg.playing.match import LEVELS, PolicyPlayer
from pong_pg.playing.panel import BACKGROUND, BANNER, TEXT
from pong_pg.support.desktop import opening_a_window

TITLE, KEYS = "pong_pg", "P: pause.   R: restart.   Esc: quit."
HELP_LINE, MARGIN, IDLE_FPS = 20, 8, 30


class Window:
    """`keys` are lines of help, besides the window's own."""

    def __init__(self, *keys: str) -> None:
        with opening_a_window():
            pygame.display.init()
        pygame.font.init()
        self._help = [pygame.Font(size=22).render(line, True, TEXT) for line in (*keys, KEYS)]
        self._due = 0.0
        self.closed = self.restarted = self.paused = False
        self.pointer: float | None = None
        """The picture's row that the mouse has just moved to, if it has."""

    def show(
        self, pictures: Iterable[np.ndarray], fps: float, message: str = ""
    ) -> Iterator[np.ndarray]:
        """Passes each picture on once it is shown. Ends early if `closed` or `restarted`."""
        self.restarted = self.paused = False
        pygame.display.init()  # again, since some envs shut all of pygame when they close
        pygame.font.init()
        pygame.display.set_caption(TITLE)
        for self._picture in pictures:
            self._turn(fps, message)
            while self.paused and not self.interrupted:
                self._turn(IDLE_FPS, "Paused")
            yield self._picture
            if self.interrupted:
                return

    def wait(self, message: str) -> None:
        """On the last picture, until it is closed or restarted."""
        for _ in self.show(repeat(self._picture), IDLE_FPS, message):
            pass

    @property
    def interrupted(self) -> bool:
        return self.closed or self.restarted

    def close(self) -> None:
        pygame.display.quit()

    def _turn(self, fps: float, message: str) -> None:
        place, self.pointer = self._draw(message), None
        # By the clock, since pygame's own pacing rounds a frame down to 16 ms.
        self._due = max(self._due + 1 / fps, time.perf_counter() - 0.1)
        time.sleep(max(0, self._due - time.perf_counter()))
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            self.closed |= event.type == pygame.QUIT or key == pygame.K_ESCAPE
            self.restarted |= key == pygame.K_r
            self.paused ^= key == pygame.K_p
            if event.type == pygame.MOUSEMOTION:
                self.pointer = (
                    (event.pos[1] - place.top) * len(self._picture) / max(place.height, 1)
                )

    def _draw(self, message: str) -> pygame.Rect:
        """Returns where the picture went."""
        picture = pygame.image.frombuffer(self._picture.data, self._picture.shape[1::-1], "RGB")
        footer = HELP_LINE * len(self._help) + 2 * MARGIN
        if (screen := pygame.display.get_surface()) is None:
            tallest = 0.85 * pygame.display.get_desktop_sizes()[0][1] - footer
            width, height = picture.get_rect().scale_by(min(1, tallest / picture.height)).size
            width = max(width, *(line.width + 2 * MARGIN for line in self._help))
            screen = pygame.display.set_mode((width, height + footer), pygame.RESIZABLE)
        screen.fill(BACKGROUND)
        room = pygame.Rect(0, 0, screen.width, max(screen.height - footer, 1))
        place = picture.get_rect().fit(room)
        scale = pygame.transform.smoothscale if place.w < picture.width else pygame.transform.scale
        screen.blit(scale(picture, place.size), place)
        for number, line in enumerate(self._help):
            screen.blit(
                line, line.get_rect(midtop=(room.centerx, room.h + MARGIN + HELP_LINE * number))
            )
        if message:
            words = pygame.Font(size=40).render(f" {message} ", True, TEXT, BACKGROUND)
            screen.blit(words, words.get_rect(center=place.center))
        pygame.display.flip()
        return place


if TYPE_CHECKING:
    from pong_pg.fast.engine.court import Court

HELP = (
    "Up and Down, W and S, or the mouse: move.",
    "Hold Space or click as you hit: a faster ball.",
    "   ".join(f"{number}: {level}." for number, level in enumerate(LEVELS, start=1)),
)
ROWS_IN_A_FRAME = 3.5  # while a key is held. An agent's 6 would be too fast to aim with
TOP, BOTTOM = FIELD[0].start, FIELD[0].stop


class Person:
    """They also choose the level of their `rival`, which can change in the middle of a game."""

    rival: PolicyPlayer

    def __init__(self, window: Window, level: str) -> None:
        self.window, self.level, self._row = window, level, (TOP + BOTTOM) / 2

    def move(self, court: "Court", side: int) -> None:
        held, tapped = pygame.key.get_pressed(), pygame.key.get_just_pressed()

        def pressed(*keys: int) -> bool:
            return any(held[key] or tapped[key] for key in keys)

        if self.window.pointer is not None:
            self._row = (self.window.pointer - BANNER) / self.rival.saved.game.zoom
        down = pressed(pygame.K_DOWN, pygame.K_s) - pressed(pygame.K_UP, pygame.K_w)
        self._row = min(max(self._row + down * ROWS_IN_A_FRAME, TOP), BOTTOM)
        court.aim(side, self._row)
        court.buttons[side] = pressed(pygame.K_SPACE) or pygame.mouse.get_pressed()[0]
        for key, level in enumerate(LEVELS, start=pygame.K_1):
            self.level = level if pressed(key) else self.level
        self.rival.handicap = LEVELS[self.level]
