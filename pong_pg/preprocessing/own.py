"""A user's own preprocessing, --screens FILE.py:NAME, which is tried on real frames before use."""

import inspect
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from pong_pg.preprocessing.pipeline import FRAME_SHAPE, Pipeline
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.loading import UserCode

MOST_COLOURS = 4  # A last axis of up to this length holds colours, and not columns.
HIGHEST_LABEL = 15  # Bytes that stay this low are labels, such as 0 and 1, and not brightness.
MOST_NUMBERS = 2**20
CONTRACT = f"It must take one frame, {FRAME_SHAPE} bytes, and return an array of a fixed shape."


class OwnPipeline(Pipeline):
    """The function's results keep their values. Only their layout and type are made regular."""

    def __init__(self, reference: str, trial_frames: Sequence[np.ndarray]) -> None:
        self.code = UserCode(reference)
        try:
            self._try_out(trial_frames)
        except RunError as error:
            raise InputError(f"{error}. {CONTRACT}") from error

    def __call__(self, frame: np.ndarray, frame_before: np.ndarray | None = None) -> np.ndarray:
        return self.screens([frame.copy()], 1)[0]  # Many such functions write into their frame.

    def screens(self, frames: Iterable[np.ndarray], count: int) -> np.ndarray:
        screens = np.empty((count, *self._given_shape), self.dtype)
        with self.code.running():
            for screen, frame in zip(screens, frames, strict=True):
                result = self._result(frame)
                if result.shape != self._given_shape:
                    raise RunError(
                        f"{self.code.name} returned the shape {self._given_shape} for one frame, "
                        f"and {result.shape} for another"
                    )
                np.copyto(screen, result, casting="same_kind")
        if self.dtype != np.uint8 and not np.isfinite(screens).all():
            raise RunError(f"{self.code.name} returned NaN or infinity")
        return _regular(screens)

    def steps(
        self, frame: np.ndarray, frame_before: np.ndarray | None = None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each line of the function that makes or changes an array counts as a stage."""
        watch = _LineWatch(self.code.target)
        with self.code.running():
            tracer_before = sys.gettrace()
            sys.settrace(watch.on_event)
            try:
                self.code.target(frame.copy())
            finally:
                sys.settrace(tracer_before)
        yield from watch.stages
        yield f"The screen that {self.code.name} returns", self(frame)

    def _result(self, frame: np.ndarray) -> np.ndarray:
        returned = self.code.target(frame)
        result = _numbers(returned)
        if result is None or result.ndim == 0:
            raise RunError(f"{self.code.name} returned {type(returned).__name__}")
        return result

    def _try_out(self, frames: Sequence[np.ndarray]) -> None:
        """Finds the screens' shape and type, and refuses a function that would mislead."""
        name = self.code.name
        with self.code.running():
            results = [self._result(frame.copy()).copy() for frame in frames]
        self._given_shape = results[0].shape
        self.shape = _regular(results[0][None]).shape[1:]
        if len(self.shape) > 3 or not 0 < math.prod(self.shape) <= MOST_NUMBERS:
            raise InputError(
                f"{name} returned the shape {self._given_shape}. A screen must have one to three "
                f"axes, and from 1 to {MOST_NUMBERS:,} numbers."
            )
        is_picture_of_bytes = len(self.shape) > 1 and all(r.dtype == np.uint8 for r in results)
        is_brightness = is_picture_of_bytes and results[-1].max() > HIGHEST_LABEL
        self.dtype = np.dtype(np.uint8 if is_brightness else np.float32)

        screens = self.screens((frame.copy() for frame in frames), len(frames))
        backwards = self.screens((frame.copy() for frame in reversed(frames)), len(frames))
        if not np.array_equal(screens, backwards[::-1]):
            raise InputError(
                f"{name} gives another screen each time for the same frame. It serves many games "
                "at once, so it can neither remember frames nor be random. To subtract the frame "
                "before, use --frame-difference."
            )
        if (screens[1:] == screens[-1]).all():  # The first frame has colours of its own.
            raise InputError(
                f"{name} gives the same screen wherever the ball and the paddles are, so nothing "
                "could be learned. Check its crop and its threshold."
            )
        self.is_scaled = bool(is_brightness or abs(screens).max() <= 1)
        # A policy keeps these two numbers, to tell whether it is later given the same function.
        numbers = screens.reshape(len(screens), -1).astype(float)
        weights = 2 + np.cos(np.arange(numbers.shape[1]))
        moving = abs(numbers[1:] - numbers[-1]).sum(axis=0)
        self.fingerprint = [float(abs(numbers[-1]) @ weights), float(moving @ weights)]


def _numbers(value: Any) -> np.ndarray | None:
    """An array, a tensor, an image or a list of numbers, as an array. Anything else is None."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" else None


def _regular(results: np.ndarray) -> np.ndarray:
    """Drops a screen's axes of length 1, and puts colours first, where torch expects them."""
    shape = [length for length in results.shape[1:] if length != 1] or [1]
    screens = results.reshape(len(results), *shape)
    if len(shape) == 3 and shape[-1] <= MOST_COLOURS < shape[0]:
        return np.ascontiguousarray(np.moveaxis(screens, -1, 1))
    return screens


class _LineWatch:
    """Follows a call of `function` as a debugger would, and keeps what each line did."""

    def __init__(self, function: Any) -> None:
        self.stages: list[tuple[str, np.ndarray]] = []
        self._code = getattr(inspect.unwrap(function), "__code__", None)
        self._arrays: dict[str, np.ndarray] = {}
        self._line = ""

    def on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        """Python calls this before each line, and so just after the line before it."""
        if frame.f_code is not self._code:
            return None
        for name, value in frame.f_locals.items():
            is_array = hasattr(value, "__array_interface__") or hasattr(value, "detach")
            array = _numbers(value) if is_array else None
            if array is None or array.ndim == 0:
                continue
            if self._line and not np.array_equal(array, self._arrays.get(name, ())):
                self.stages.append((self._line, array.copy()))
            self._arrays[name] = array.copy()
        if event == "line":
            source = inspect.getframeinfo(frame).code_context
            self._line = source[0].strip() if source else f"line {frame.f_lineno}"
        return self.on_event
