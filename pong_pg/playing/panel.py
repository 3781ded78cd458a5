"""What is drawn around a game: a banner of names above it, and a panel that explains the policy.

It draws with Pillow. OpenCV would clash with our window on macOS, where OpenCV and pygame each
bring their own copy of the SDL library.
"""

import math
from collections import deque
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from pong_pg.games.game import Game
from pong_pg.games.pong import Pong
from pong_pg.playing.agent import Decision
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.errors import printable

Colour = tuple[int, int, int]
BACKGROUND = (24, 24, 28)
TEXT = (235, 235, 235)
DIM_TEXT = (150, 150, 160)
GRID = (60, 60, 68)
BAR = (110, 120, 140)
CHOSEN = (92, 186, 92)
GLOW = (40, 200, 255)
LEFT_PADDLE = (213, 130, 74)
RIGHT_PADDLE = (92, 186, 92)

# Sizes, in pixels.
LARGE_TYPE = 24
SMALL_TYPE = 19
SMALLEST_TYPE = 14
LINE_HEIGHT = 30
BANNER_HEIGHT = 36
PANEL_WIDTH = 340
LEAST_HEIGHT = 480
MARGIN = 16
VIEW_SIZE = 160
GRAPH_HEIGHT = 110
BAR_LEFT = 170
BAR_LENGTH = 105

VALUES_SHOWN = 150  # The graph shows the values of this many decisions.
# What each of Gymnasium's actions does in Pong, in the order that the panel lists them. Atari's own
# names would mislead: its controller is a knob, so RIGHT moves the paddle up.
PADDLE_MOVES = {2: "up", 4: "up", 0: "stay", 1: "stay", 3: "down", 5: "down"}
FIRING_ACTIONS = (1, 4, 5)


def action_labels(saved: SavedPolicy) -> dict[int, str]:
    """Returns what the panel calls each of the policy's actions, from the top row down."""
    spaces = saved.policy.spaces
    if not isinstance(saved.game, Pong):
        return dict(enumerate(saved.game.action_names(spaces.choices)))
    stock_actions = saved.game.stock_actions(spaces.actions)
    always_fires = all(action in FIRING_ACTIONS for action in stock_actions)
    labels = {}
    for action, label in PADDLE_MOVES.items():
        if action in FIRING_ACTIONS and not always_fires:
            label += " + fire"
        if action in stock_actions:
            labels[stock_actions.index(action)] = label
    return labels


def enlarged(picture: np.ndarray, zoom: int) -> np.ndarray:
    """Turns each pixel into a square of `zoom` by `zoom`."""
    return picture.repeat(zoom, axis=1).repeat(zoom, axis=0)


class Label(NamedTuple):
    text: str
    colour: Colour = TEXT


@lru_cache(maxsize=64)
def banner(width: int, *labels: Label) -> np.ndarray:
    """Returns a strip to go above a picture, with each label in the middle of an equal share."""
    strip = Image.new("RGB", (width, BANNER_HEIGHT), BACKGROUND)
    share = width // len(labels)
    for place, label in enumerate(labels):
        text, size = _fitted(label.text, share - MARGIN)
        middle = place * share + share // 2
        write(ImageDraw.Draw(strip), text, middle, BANNER_HEIGHT - 10, size, label.colour, 0.5)
    return np.asarray(strip)


def _fitted(text: str, room: int) -> tuple[str, int]:
    """Returns the text and a size at which it fits. Only in the smallest type is its start cut."""
    for size in range(LARGE_TYPE, SMALLEST_TYPE - 1, -1):
        if _lettering(text, size).width <= room:
            return text, size
    endings = (f"...{text[start:]}" for start in range(len(text)))
    fitting = (ending for ending in endings if _lettering(ending, SMALLEST_TYPE).width <= room)
    return next(fitting, ""), SMALLEST_TYPE


def under(strip: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """Returns the picture with a banner above its left part, or above all of it."""
    rest = np.full((len(strip), picture.shape[1] - strip.shape[1], 3), BACKGROUND, np.uint8)
    return np.vstack([np.hstack([strip, rest]), picture])


def players(game: Game) -> tuple[Label, ...]:
    """Says who plays where, in the colours of their paddles."""
    if game.has_two_players:
        return Label("Computer", LEFT_PADDLE), Label("Agent", RIGHT_PADDLE)
    return (Label(f"The agent plays {printable(game.env)}"),)


class Panel:
    """Shows what a policy sees, where it looks, what it expects and what it does, in one game."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._game = saved.game
        self._action_labels = action_labels(saved)
        self._values: deque[float] = deque(maxlen=VALUES_SHOWN)
        self._decision: Decision | None = None
        self._score: object = None

    def beside(
        self, picture: np.ndarray, decision: Decision, score: object, mirrored: bool = False
    ) -> np.ndarray:
        """Returns the enlarged picture, with the panel on its right.

        A change of `score` starts a new rally's graph. Set `mirrored` if the policy has the left
        paddle, since it then sees the picture mirrored.
        """
        height = max(len(picture) * self._game.zoom, LEAST_HEIGHT)
        if decision is not self._decision:  # Several pictures share a decision, and its drawing.
            if self._game.has_rallies and score != self._score:
                self._values.clear()
            if decision.value is not None:
                self._values.append(decision.value)
            self._decision = decision
            self._score = score
            self._panel = self._draw_panel(decision, height)
            self._glow = self._make_glow(decision, picture)
        if self._glow is not None:
            picture = self._with_glow(picture, self._glow[:, ::-1] if mirrored else self._glow)
        large = enlarged(picture, self._game.zoom)
        padding = np.full((height - len(large), *large.shape[1:]), BACKGROUND, np.uint8)
        return np.hstack([np.vstack([large, padding]), self._panel])

    def _make_glow(self, decision: Decision, picture: np.ndarray) -> np.ndarray | None:
        """Spreads the saliency into a soft halo. Returns how opaque that is at each pixel."""
        if decision.saliency is None:
            return None
        height, width = self._game.screen_area(picture).shape[:2]
        heat = Image.fromarray((255 * decision.saliency).round().astype(np.uint8))
        wider = heat.filter(ImageFilter.MaxFilter(5))
        halo = wider.resize((width, height)).filter(ImageFilter.GaussianBlur(2))
        return 0.8 * np.asarray(halo) / 255

    def _with_glow(self, picture: np.ndarray, glow: np.ndarray) -> np.ndarray:
        """Tints only the background, so that the ball and the paddles keep their colours."""
        picture = picture.copy()
        area = self._game.screen_area(picture)
        reds = area[..., 0]
        is_background = reds == np.bincount(reds.ravel()).argmax()
        lit = np.nonzero(is_background & (glow > 0.01))
        opacity = glow[lit][:, None]
        area[lit] = (1 - opacity) * area[lit] + opacity * np.array(GLOW)
        return picture

    def _draw_panel(self, decision: Decision, height: int) -> np.ndarray:
        """Draws the sections from top to bottom. Each returns the row at which it ended."""
        panel = Image.new("RGB", (PANEL_WIDTH, height), BACKGROUND)
        pen = ImageDraw.Draw(panel)
        y = self._draw_observation(panel, decision)
        if self._values:
            y = self._draw_values(pen, y + LINE_HEIGHT + 4)
        self._draw_actions(pen, decision, y + LINE_HEIGHT + 4, height)
        return np.asarray(panel)

    def _draw_observation(self, panel: Image.Image, decision: Decision) -> int:
        pen = ImageDraw.Draw(panel)
        y = LINE_HEIGHT
        write(pen, "What it sees", MARGIN, y)
        seen = self._game.glimpse(decision.observation)
        if seen.ndim == 1:  # The observation is a list of numbers, and not a screen.
            for number in seen[:4]:
                y += LINE_HEIGHT
                write(pen, f"{number:+.2f}", MARGIN, y)
            return y
        view = Image.fromarray(seen).resize((VIEW_SIZE, VIEW_SIZE), Image.Resampling.NEAREST)
        panel.paste(view, (MARGIN, y + 10))
        y += 10 + VIEW_SIZE
        if decision.saliency is None:
            return y
        y += LINE_HEIGHT
        pen.circle((MARGIN + 6, y - 7), 6, GLOW)
        write(pen, "Where it looks, on the game", MARGIN + 20, y, SMALL_TYPE)
        return y

    def _draw_values(self, pen: ImageDraw.ImageDraw, y: int) -> int:
        values = np.array(self._values)
        if self._game.has_rallies:
            period = "this rally"
            limit = 1
            labels = ["win", "0", "lose"]
        else:
            period = f"{len(values)} steps"
            limit = max(1, math.ceil(abs(values).max()))
            labels = [str(limit), "0", str(-limit)]
        write(pen, f"Value {values[-1]:+.2f}", MARGIN, y)
        write(pen, period, 220, y, SMALL_TYPE, DIM_TEXT)

        left = MARGIN + 46
        right = PANEL_WIDTH - MARGIN
        top = y + 14
        middle = top + GRAPH_HEIGHT // 2
        bottom = top + GRAPH_HEIGHT
        for row, label in zip((top, middle, bottom), labels, strict=True):
            pen.line([(left, row), (right, row)], GRID)
            write(pen, label, MARGIN, row + 6, SMALL_TYPE, DIM_TEXT)
        columns = left + np.arange(len(values)) * (right - left) / VALUES_SHOWN
        rows = middle - (values / limit).clip(-1.05, 1.05) * GRAPH_HEIGHT / 2
        points = list(zip(columns.tolist(), rows.tolist(), strict=True))
        pen.line(points, TEXT, 2)
        pen.circle(points[-1], 3, CHOSEN)
        return bottom

    def _draw_actions(
        self, pen: ImageDraw.ImageDraw, decision: Decision, y: int, height: int
    ) -> None:
        if decision.probabilities is None:  # The action is a list of numbers.
            for number in decision.action:
                write(pen, f"Action {number:+.2f}", MARGIN, y)
                y += LINE_HEIGHT
            return
        write(pen, "Action probabilities", MARGIN, y)
        room_for_each = (height - y - 6) // len(self._action_labels)
        spacing = max(1, min(LINE_HEIGHT, room_for_each))
        for action, label in self._action_labels.items():
            probability = decision.probabilities[action]
            y += spacing
            colour = CHOSEN if action == decision.output.actions[0] else BAR
            end = BAR_LEFT + round(probability * BAR_LENGTH)
            write(pen, label, MARGIN, y, SMALL_TYPE)
            pen.rectangle((BAR_LEFT, y - spacing // 2, end, y), colour)
            write(pen, f"{probability:.0%}", end + 6, y, SMALL_TYPE, DIM_TEXT)


def write(
    pen: ImageDraw.ImageDraw,
    text: str,
    x: int,
    y: int,
    size: int = LARGE_TYPE,
    colour: Colour = TEXT,
    align: float = 0,
) -> None:
    """Writes text that stands on row `y`. It starts at `x`, or ends there if `align` is 1."""
    shape = _lettering(text, size)
    pen.bitmap((x - round(align * shape.width), y - size), shape, colour)


@lru_cache(maxsize=1024)
def _lettering(text: str, size: int) -> Image.Image:
    """Returns the shape of some text. Drawing letters is slow, and most of ours recur."""
    font = _font(size, text.isascii())
    shape = Image.new("L", (math.ceil(font.getlength(text)) + 2, 2 * size))
    ImageDraw.Draw(shape).text((0, 0), text, 255, font)
    return shape


@cache
def _font(size: int, only_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has no accents, so a name such as José is written in matplotlib's."""
    if only_ascii:
        return ImageFont.load_default(size)
    import matplotlib  # It is slow to import.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
