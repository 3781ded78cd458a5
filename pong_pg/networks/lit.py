"""Pong's screens as lists of their lit pixels, which are those that are not background.

At most 35 of a screen's 6,400 pixels are lit, so rollouts in this form take almost no room. A pixel
is stored as colour * 6400 + row * 80 + column, and each list is padded with UNLIT.
"""

import numpy as np
import torch
from torch import Tensor

from pong_pg.games.screens import GREYS, OPPONENT, PONG_SIZE, lit_pixels

COLOURS = 3
PIXELS = PONG_SIZE * PONG_SIZE
GREY_STEP = OPPONENT  # colour c is the grey (c + 1) * GREY_STEP
MAX_LIT = 40
UNLIT = -1
_Y, _X = np.linspace(-1, 1, PONG_SIZE)[np.indices((PONG_SIZE, PONG_SIZE))].reshape(2, -1)
SLOPES = np.stack([_Y, _X * _Y])


def list_lit(screens: np.ndarray) -> np.ndarray:
    """(B, frames, 80, 80) uint8 to (B, frames, MAX_LIT) int16."""
    screen, pixel, greys = lit_pixels(screens)
    counts = np.bincount(screen, minlength=screens.size // PIXELS)
    if counts.max() > MAX_LIT:
        raise ValueError(f"a screen has over {MAX_LIT} lit pixels, so it is not one of Pong's")
    lit = np.full((len(counts), MAX_LIT), UNLIT, np.int16)
    colours = greys.astype(np.int16) // GREY_STEP - 1
    lit[np.arange(MAX_LIT) < counts[:, None]] = colours * PIXELS + pixel
    return lit.reshape(len(screens), -1, MAX_LIT)


def colour_planes(lit: Tensor) -> Tensor:
    """(B, frames, MAX_LIT) to 0s and 1s, (B, frames, COLOURS, 80, 80)."""
    planes = torch.zeros(*lit.shape[:2], COLOURS * PIXELS, device=lit.device)
    planes.scatter_add_(2, lit.long().clamp(min=0), (lit != UNLIT).float())
    return planes.unflatten(2, (COLOURS, PONG_SIZE, PONG_SIZE))


def planes_of(screens: Tensor) -> Tensor:
    """The same planes, from the screens themselves: (B, frames, 80, 80)."""
    return torch.stack([screens == grey for grey in GREYS], 2).float()


def moments(lit: np.ndarray) -> np.ndarray:
    """Each colour's sums of y and of x y, where both run from -1 to 1: (B, frames, COLOURS, 2)."""
    places = np.flatnonzero(lit != UNLIT)
    colour, pixel = np.divmod(lit.reshape(-1)[places], PIXELS)
    plane = places // MAX_LIT * COLOURS + colour
    planes = lit.size // MAX_LIT * COLOURS
    sums = [np.bincount(plane, weights[pixel], planes) for weights in SLOPES]
    return np.stack(sums, -1).astype(np.float32).reshape(*lit.shape[:2], COLOURS, 2)
