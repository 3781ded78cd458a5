"""Games played to be watched: in a file, side by side, or in a window."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import torch

from pong_pg.envs.gym import has_display
from pong_pg.envs.stock import Game, StockGame
from pong_pg.policies.actor import Decision
from pong_pg.policies.files import SavedPolicy
from pong_pg.replay.player import Player
from pong_pg.support.errors import InputError
from pong_pg.support.threads import one_thread
from pong_pg.support.video import video_writer

ATARI_ZOOM = 3


class Showing:
    """One game. Iterating plays it, and gives each picture."""

    def __init__(
        self, saved: SavedPolicy, game: Game, greedy: bool = False, live: bool = False
    ) -> None:
        self._pictures: list[np.ndarray] = []
        on_frame, mode = (None, "human") if live else (self._pictures.append, None)
        self.saved, self.game = saved, StockGame(saved.task, game, on_frame, mode)
        self.zoom = 1 if saved.task.family == "vector" else ATARI_ZOOM
        self._player = Player(saved, [None if greedy else game.rng(1)])

    def __iter__(self) -> Iterator[np.ndarray]:
        with contextlib.closing(self.game.env):
            while not self.game.over:
                self._seen = self.game.viewer.observation.copy()
                self._decision: Decision = self._player.act(self._seen[None])
                self._panel: np.ndarray | None = None  # drawn once for a decision's frames
                self.game.step(self.saved.policy.spaces.to_env(self._decision.actions)[0])
                yield from self._pictures
                self._pictures.clear()

    def with_panel(self, picture: np.ndarray) -> np.ndarray:
        from pong_pg.replay.panel import draw_panel, enlarged

        large = enlarged(picture, self.zoom)
        if self._panel is None:
            policy, decision = self.saved.policy, self._decision
            if policy.critic == "separate":
                values = policy.value(torch.from_numpy(decision.inputs)).detach().numpy()
                decision = decision._replace(values=values)
            self._panel = draw_panel(self.saved, self._seen, decision, len(large))
        return np.hstack([large, self._panel])


def record(
    saved: SavedPolicy,
    game: Game,
    path: Path,
    seconds: float = math.inf,
    greedy: bool = False,
    panel: bool = False,
) -> None:
    """Record a game, or its first `seconds`."""
    showing = Showing(saved, game, greedy)
    pictures = map(showing.with_panel, showing) if panel else iter(showing)
    _write(pictures, path, showing.game.fps, 1 if panel else showing.zoom, seconds)


def record_side_by_side(
    policies: Mapping[str, SavedPolicy], game: Game, path: Path, seconds: float
) -> None:
    """The same game by several policies of one task. A finished one keeps its last picture."""
    from pong_pg.replay.panel import enlarged, labelled

    showings = {
        f"{name}: {saved.steps:,} steps": Showing(saved, game) for name, saved in policies.items()
    }
    first = next(iter(showings.values()))

    def pictures() -> Iterator[np.ndarray]:
        latest: dict[str, np.ndarray] = {}
        for moment in zip_longest(*showings.values()):
            for label, picture in zip(showings, moment, strict=True):
                if picture is not None:
                    latest[label] = labelled(enlarged(picture, min(first.zoom, 2)), label)
            yield np.hstack(list(latest.values()))

    _write(pictures(), path, first.game.fps, 1, seconds)


def _write(
    pictures: Iterator[np.ndarray], path: Path, fps: float, zoom: int, seconds: float
) -> None:
    most = None if seconds == math.inf else math.ceil(seconds * fps)
    with one_thread(), video_writer(path, fps, zoom) as write:
        for picture in islice(pictures, most):
            write(picture)


def watch(saved: SavedPolicy, game: Game, greedy: bool = False) -> float:
    """Play one game in a window, at its real speed, and return the score."""
    if not has_display():
        raise InputError("--live needs a display, and there is none. Use --video FILE.mp4.")
    try:
        showing = Showing(saved, game, greedy, live=True)
    except RuntimeError as error:
        raise InputError(f"cannot open a window: {error}. Use --video FILE.mp4.") from error
    with one_thread():
        for _ in showing:
            pass
    return showing.game.score
