"""Draws a policy's preprocessing: a real frame, each stage, and then what the network gets."""

import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from pong_pg.games.consoles import frames_of_play
from pong_pg.games.game import Game
from pong_pg.games.rules import Rules
from pong_pg.preprocessing.pipeline import as_picture
from pong_pg.support.errors import InputError
from pong_pg.support.files import replacing

FEWEST_COLUMNS, MOST_COLUMNS = 3, 6
MOST_TILES = 18
MOMENT = 88  # On this frame of Pong the ball is in mid-court, and both paddles are moving.
Tiles = list[tuple[str, np.ndarray]]


def draw_pipeline(game: Game, path: Path) -> None:
    if path.suffix.lower() != ".png" or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot draw to {path}. Name a .png file in a folder that exists.")
    if not isinstance(game, Rules):
        raise InputError(f"{game.env} gives the network its numbers as they are, with no frames.")
    stages, observed = pipeline_tiles(game)
    if len(stages) > MOST_TILES:  # A loop in a user's function can make any number of stages.
        stages = [*stages[: MOST_TILES - 1], stages[-1]]
    shape = "x".join(map(str, game.observation_shape))
    parts = {
        f"From a frame to a screen, with --screens {game.screens_name}": stages,
        f"What the network gets: {shape} numbers": observed[-MOST_TILES:],
    }
    columns = min(max(FEWEST_COLUMNS, len(stages), len(observed)), MOST_COLUMNS)
    rows = [math.ceil(len(tiles) / columns) for tiles in parts.values()]
    heights = [0.5 + 3.9 * count for count in rows]
    figure = Figure(figsize=(2.6 * columns, sum(heights)), layout="constrained")
    panels = figure.subfigures(2, 1, squeeze=False, height_ratios=heights).flat
    for panel, (title, tiles) in zip(panels, parts.items(), strict=True):
        _draw_part(panel, title, tiles, columns)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def pipeline_tiles(game: Rules) -> tuple[Tiles, Tiles]:
    """Returns each stage's name and result, and then the parts of the observation."""
    stacking = game.stacking
    kept = stacking.stack_shape[0]
    skip = game.frames_per_step // game.skips_per_step
    frames = frames_of_play(game, max(MOMENT, kept * skip) + 1)
    shown = range(len(frames) - 1, 0, -skip)[:kept][::-1]
    pools = game.pools_frames and skip > 1
    pairs = [(frames[t], frames[t - 1] if pools else None) for t in shown]
    stages = [("The frame", frames[-1]), *stacking.pipeline.steps(*pairs[-1])]

    stack = np.stack([stacking.pipeline(*pair) for pair in pairs])
    (observation,) = stacking.observations(stack[None])
    if observation.dtype == np.uint8:
        observation = observation / np.float32(255)
    if stacking.difference:
        return stages, [("The newest screen less the one before", observation)]
    ages = [f"The screen of {skip * age} frames before" for age in range(kept - 1, 0, -1)]
    return stages, list(zip([*ages, "The newest screen"], np.split(observation, kept), strict=True))


def _draw_part(panel: SubFigure, title: str, tiles: Tiles, columns: int) -> None:
    panel.suptitle(title, fontweight="bold", x=0.01, ha="left", parse_math=False)
    grid = list(panel.subplots(math.ceil(len(tiles) / columns), columns, squeeze=False).flat)
    for axes, (name, array) in zip(grid, tiles, strict=False):
        _draw_tile(axes, name, array)
    for axes in grid[len(tiles) :]:
        axes.set_axis_off()


def _draw_tile(axes: Axes, name: str, array: np.ndarray) -> None:
    low, high = float(array.min()), float(array.max())
    caption = textwrap.wrap(name, 32, max_lines=3, placeholder="...")
    axes.set_title("\n".join(caption), fontsize=10, parse_math=False)
    axes.set_xlabel(f"{array.shape} {array.dtype}\nfrom {low:.3g} to {high:.3g}", fontsize=10)
    picture = as_picture(array)
    if picture is None:
        axes.plot(array.reshape(-1), "." if array.size < 100 else "-")
        return
    axes.set(xticks=[], yticks=[])
    picture = picture.astype(np.float32)
    if picture.ndim == 3:
        low, high = (0, 255) if array.dtype == np.uint8 else (low, high)
        axes.imshow(((picture - low) / (high - low or 1)).clip(0, 1), interpolation="nearest")
    elif low < 0:  # Red is above 0, and blue is below.
        reach = max(-low, high)
        axes.imshow(picture, "RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
    else:
        axes.imshow(picture, "gray", vmin=0, vmax=high or 1, interpolation="nearest")
