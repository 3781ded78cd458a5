"""A `Pipeline` turns frames into screens, and `Stacking` turns recent screens into observations.

A screen is (height, width) or (channels, height, width) if it is a picture, and else (numbers,).
It holds float32, or it is a picture of bytes, which a network sees scaled from 0 to 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from pong_pg.preprocessing.stages import PIPELINES

FRAME_SHAPE = (210, 160, 3)  # a few games are taller


class Pipeline:
    """One of the built-in `PIPELINES`. own.py has the subclass for a user's function."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_scaled = True
    """Whether a network gets numbers between -1 and 1."""
    fingerprint: list[float] | None = None

    def __init__(self, name: str) -> None:
        self.stages = PIPELINES[name]
        blank = self(np.zeros(FRAME_SHAPE, np.uint8))
        self.shape, self.dtype = blank.shape, blank.dtype

    def __call__(self, frame: np.ndarray, frame_before: np.ndarray | None = None) -> np.ndarray:
        """Returns the screen for this frame, which is left as it was."""
        *_, (_, screen) = self.steps(frame, frame_before)
        return screen

    def steps(
        self, frame: np.ndarray, frame_before: np.ndarray | None = None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the name and the result of each stage.

        Some games draw an object on every second frame only. With `frame_before`, the first stage
        gets both frames, and each pixel keeps the brighter of its two results.
        """
        first, *others = self.stages
        picture = first(frame)
        yield first.__name__, picture
        if frame_before is not None:
            picture = np.maximum(picture, first(frame_before))
            yield "keep_the_brighter_of_two_frames", picture
        for stage in others:
            picture = stage(picture)
            yield stage.__name__, picture

    def screens(self, frames: Iterable[np.ndarray], count: int) -> np.ndarray:
        """Returns the screens of `count` frames, in one array. It may spoil the frames."""
        screens = np.empty((count, *self.shape), self.dtype)
        for number, frame in enumerate(frames):
            screens[number] = self(frame)
        return screens


built_in_pipeline = cache(Pipeline)


@dataclass(frozen=True)
class Stacking:
    """One screen shows no movement. So a policy gets the last few, or the difference of two."""

    pipeline: Pipeline
    frame_stack: int
    difference: bool

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """That of the recent screens which must be kept, oldest first."""
        return (2 if self.difference else self.frame_stack, *self.pipeline.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of an observation. Screens are joined along their first axis, so flat stays flat."""
        screen = self.pipeline.shape
        first, *rest = (1, *screen) if len(screen) == 2 else screen
        return (first if self.difference else first * self.frame_stack, *rest)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.difference else self.pipeline.dtype

    def observations(self, stacks: np.ndarray) -> np.ndarray:
        """(envs, *stack_shape) to (envs, *shape). The result may be a view of `stacks`."""
        if not self.difference:
            return stacks.reshape(-1, *self.shape)
        change = np.subtract(stacks[:, 1], stacks[:, 0], dtype=np.float32)
        if stacks.dtype == np.uint8:
            change /= 255
        return change.reshape(-1, *self.shape)


def push_screen(stack: np.ndarray, screen: np.ndarray) -> None:
    """Drop the oldest screen of a stack, and put `screen` last."""
    for place in range(len(stack) - 1):
        stack[place] = stack[place + 1]
    stack[-1] = screen


def as_picture(array: np.ndarray) -> np.ndarray | None:
    """A screen or a stage's result as greys or colours to look at, or None if it is no picture."""
    array = array.squeeze()
    side = round(array.size**0.5)
    if array.ndim == 1 and side >= 16 and side**2 == array.size:  # It was probably flattened.
        return array.reshape(side, side)
    if array.ndim == 3 and array.shape[-1] != 3:  # The channels go side by side.
        return np.hstack(list(array if array.shape[-1] > 4 else np.moveaxis(array, -1, 0)))
    return array if array.ndim in (2, 3) else None
