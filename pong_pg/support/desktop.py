"""Helps code that opens windows to cope with a machine that has no screen, or no sound."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pong_pg.support.errors import InputError

USE_A_VIDEO = "Use --video FILE.mp4."


def has_display() -> bool:
    if sys.platform == "linux":
        return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    return True


def in_a_notebook() -> bool:
    if "IPython" not in sys.modules:
        return False
    shell = sys.modules["IPython"].get_ipython()
    return getattr(shell, "kernel", None) is not None


def has_sound() -> bool:
    if sys.platform == "linux":
        return Path("/dev/snd").exists() or "PULSE_SERVER" in os.environ
    return True


@contextlib.contextmanager
def opening_a_window(instead: str = USE_A_VIDEO) -> Iterator[None]:
    """Turns a failure to open a window into a message that says what to do `instead`."""
    if not has_display():
        raise InputError(f"a window needs a display, and there is none. {instead}")
    try:
        yield
    except RuntimeError as error:
        raise InputError(f"cannot open a window: {error}. {instead}") from error


def quieten_sdl(render_mode: str | None) -> None:
    """Keeps SDL, the library that envs draw with, from complaining of a missing screen or sound."""
    if render_mode == "rgb_array" and not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if render_mode is not None and not has_sound():
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
