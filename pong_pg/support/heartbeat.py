"""Lets long work show that it is still making progress, to whoever would otherwise stop it."""

import time
from collections.abc import Callable

listeners: list[Callable[[], None]] = []
_last = 0.0


def beat() -> None:
    """Cheap enough for an inner loop: listeners hear of it a few times a second at most."""
    global _last
    if listeners and (now := time.monotonic()) - _last > 0.25:
        _last = now
        for listener in listeners:
            listener()
