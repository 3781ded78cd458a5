"""The picture that `train.py --live` shows: a game beside the run's curve, in large type."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from torch import nn

from pong_pg.games.game import Game
from pong_pg.playing.panel import (
    BACKGROUND,
    BANNER_HEIGHT,
    DIM_TEXT,
    GRID,
    RIGHT_PADDLE,
    TEXT,
    banner,
    players,
    write,
)
from pong_pg.playing.stages import stage_of

# Sizes and places, in pixels. A box is (left, top, right, bottom).
SIZE = (1280, 720)
GAME_BOX = (24, 24 + BANNER_HEIGHT, 504, 690)
LEFT, RIGHT = 540, 1256  # of everything besides the game
CURVE_BOX = (LEFT + 70, 150, RIGHT, 410)
VIEW_BOX = (LEFT, 510, LEFT + 180, 690)
FILTERS_BOX = (LEFT + 220, 510, RIGHT, 640)
HEADLINE_TYPE = 48
TYPE = 28
FILTER_COLUMNS, FILTER_ROWS, FILTER_GAP = 8, 2, 6


@dataclass(frozen=True)
class Standing:
    """How far a run has come. `curve` holds a (steps, score) for each score that it has logged."""

    steps: int
    end: int
    seconds: float
    curve: list[tuple[int, float]]

    def stage(self, game: Game) -> str:
        if not self.curve:
            return "Starting"
        return stage_of(self.curve[-1][1]) if game.has_rallies else "Learning"


class Board:
    """Only the game and the policy's view are drawn for each frame, so that frames are cheap."""

    def __init__(self, game: Game) -> None:
        self._game = game

    def update(self, standing: Standing, network: nn.Module) -> None:
        """Draws all that changes only when the policy does."""
        board = Image.new("RGB", SIZE, BACKGROUND)
        pen = ImageDraw.Draw(board)
        left, top, right, _ = GAME_BOX
        names = banner(right - left, *players(self._game))
        board.paste(Image.fromarray(names), (left, top - BANNER_HEIGHT))

        write(pen, standing.stage(self._game), LEFT, 66, HEADLINE_TYPE)
        write(pen, f"{standing.steps:,} steps", RIGHT, 66, 36, align=1)
        write(pen, f"{standing.seconds:.0f} seconds", RIGHT, 118, TYPE, DIM_TEXT, align=1)
        measure = "Expected score" if self._game.has_rallies else "Recent score"
        score = f"{standing.curve[-1][1]:+.1f}" if standing.curve else "not known yet"
        write(pen, f"{measure} {score}", LEFT, 118, 36, RIGHT_PADDLE)
        self._draw_curve(pen, standing)

        write(pen, "What it sees", VIEW_BOX[0], VIEW_BOX[1] - 14, TYPE)
        _draw_filters(board, network)
        self._board = np.array(board)

    def around(self, picture: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """Returns the board with this frame on it. The next call draws over it."""
        self._put(Image.fromarray(picture), GAME_BOX)
        seen = self._game.glimpse(observation)
        if seen.ndim > 1:
            self._put(Image.fromarray(seen), VIEW_BOX)
        else:  # The observation is a list of numbers, and not a screen.
            left, top, right, bottom = VIEW_BOX
            view = Image.new("RGB", (right - left, bottom - top), BACKGROUND)
            for line, number in enumerate(seen[:5], start=1):
                write(ImageDraw.Draw(view), f"{number:+.2f}", 0, 34 * line, TYPE)
            self._put(view, VIEW_BOX)
        return self._board

    def _put(self, picture: Image.Image, box: tuple[int, int, int, int]) -> None:
        """Draws the picture as large as fits in the box."""
        left, top, right, bottom = box
        zoom = min((right - left) / picture.width, (bottom - top) / picture.height)
        width, height = round(zoom * picture.width), round(zoom * picture.height)
        method = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
        fitted = picture.convert("RGB").resize((width, height), method)
        self._board[top : top + height, left : left + width] = np.asarray(fitted)

    def _draw_curve(self, pen: ImageDraw.ImageDraw, standing: Standing) -> None:
        left, top, right, bottom = CURVE_BOX
        scores = [score for _, score in standing.curve]
        low, high = self._game.score_range or (min([0, *scores]), max([1, *scores]))
        low, high = math.floor(low), math.ceil(high)
        end = max(standing.end, standing.steps)

        def place(steps: float, score: float) -> tuple[float, float]:
            height = (score - low) / (high - low)
            return left + (right - left) * steps / end, bottom - (bottom - top) * height

        for score in (low, (low + high) / 2, high):
            row = round(place(0, score)[1])
            pen.line([(left, row), (right, row)], GRID, 2)
            write(pen, f"{score:g}", left - 10, row + 9, TYPE, DIM_TEXT, align=1)
        write(pen, "0", left, bottom + 36, TYPE, DIM_TEXT)
        write(pen, f"{standing.end:,} steps", right, bottom + 36, TYPE, DIM_TEXT, align=1)
        points = [place(*point) for point in standing.curve]
        if points:
            thinned = points[:: math.ceil(len(points) / (right - left))]
            pen.line([*thinned, points[-1]], RIGHT_PADDLE, 4)
            pen.circle(points[-1], 8, TEXT)


def _draw_filters(board: Image.Image, network: nn.Module) -> None:
    """Draws the weights that the first filters give to the newest screen, on one scale."""
    pen = ImageDraw.Draw(board)
    left, top, right, bottom = FILTERS_BOX
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    if not layers:
        write(pen, "This network has no filters to show", left, top - 14, TYPE, DIM_TEXT)
        return
    # The layer that reads the screens has the fewest inputs, wherever its class defines it.
    first = min(layers, key=lambda layer: layer.in_channels)
    weights = first.weight.detach()[: FILTER_COLUMNS * FILTER_ROWS, -1].numpy()
    weights = weights / (abs(weights).max() or 1)
    count = (
        "" if len(weights) == first.out_channels else f" ({len(weights)} of {len(first.weight)})"
    )
    write(pen, f"Its first filters{count}", left, top - 14, TYPE)
    write(pen, "Red weights are above 0, and blue below", left, bottom + 36, 24, DIM_TEXT)

    above, below = weights.clip(min=0), (-weights).clip(min=0)
    tiles = 255 * (1 - np.stack([below, above + below, above], axis=-1))
    pitch = (right - left + FILTER_GAP) // FILTER_COLUMNS
    for number, tile in enumerate(tiles.astype(np.uint8)):
        row, column = divmod(number, FILTER_COLUMNS)
        large = Image.fromarray(tile).resize((pitch - FILTER_GAP,) * 2, Image.Resampling.NEAREST)
        board.paste(large, (left + column * pitch, top + row * pitch))
