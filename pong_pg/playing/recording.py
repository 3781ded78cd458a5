"""Games played to be watched: in a file, side by side, or in a window."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from pong_pg.games.episode import Episode, EpisodeId
from pong_pg.playing.agent import Decision
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.desktop import opening_a_window
from pong_pg.support.torchstate import one_thread
from pong_pg.support.video import write_video


class Showing:
    """One episode. Iterating plays it, and gives each picture."""

    def __init__(
        self, saved: SavedPolicy, which: EpisodeId, greedy: bool = False, live: bool = False
    ) -> None:
        self.saved, self.zoom = saved, saved.game.zoom
        self.episode = Episode(saved.game, which, "human" if live else "rgb_array")
        self._actor = saved.actor([None if greedy else which.rng(1)])

    def __iter__(self) -> Iterator[np.ndarray]:
        with contextlib.closing(self.episode.env):
            while not self.episode.over:
                self.decision = Decision(self.saved, self._actor, self.episode.viewer.observation)
                self._score_then = self.episode.score
                self.episode.step(self.decision.action)
                yield from self.episode.pictures

    def with_panel(self) -> Iterator[np.ndarray]:
        from pong_pg.playing.panel import Panel  # OpenCV is slow to import

        panel = Panel(self.saved)
        return (panel.beside(picture, self.decision, self._score_then) for picture in self)


def record(
    saved: SavedPolicy,
    which: EpisodeId,
    path: Path,
    seconds: float,
    greedy: bool = False,
    panel: bool = False,
) -> None:
    """Record a game, or its first `seconds`."""
    showing = Showing(saved, which, greedy)
    pictures = showing.with_panel() if panel else iter(showing)
    write_pictures(pictures, path, showing.episode.fps, seconds, 1 if panel else showing.zoom)


def record_side_by_side(
    policies: Mapping[str, SavedPolicy], which: EpisodeId, path: Path, seconds: float
) -> None:
    """The same episode by several policies of one game. A finished one keeps its last picture."""
    from pong_pg.playing.panel import banner, enlarged

    showings = {
        f"{name}: {saved.steps:,} steps": Showing(saved, which) for name, saved in policies.items()
    }
    first = next(iter(showings.values()))

    def pictures() -> Iterator[np.ndarray]:
        latest: dict[str, np.ndarray] = {}
        for moment in zip_longest(*showings.values()):
            for label, picture in zip(showings, moment, strict=True):
                if picture is not None:
                    large = enlarged(picture, min(first.zoom, 2))
                    latest[label] = np.vstack([banner(large.shape[1], {8: label}), large])
            yield np.hstack(list(latest.values()))

    write_pictures(pictures(), path, first.episode.fps, seconds)


def write_pictures(
    pictures: Iterator[np.ndarray], path: Path, fps: float, seconds: float, zoom: int = 1
) -> None:
    most = None if seconds == math.inf else math.ceil(seconds * fps)
    with one_thread():
        write_video(path, islice(pictures, most), fps, zoom)


def watch(saved: SavedPolicy, games: Iterable[EpisodeId], greedy: bool) -> Iterator[float]:
    """Each game's score, after playing it in the env's own window, which has its sound."""
    for which in games:
        with opening_a_window():
            showing = Showing(saved, which, greedy, live=True)
        with one_thread():
            for _ in showing:
                pass
        yield showing.episode.score


def watch_with_panel(
    saved: SavedPolicy, games: Iterable[EpisodeId], greedy: bool
) -> Iterator[float]:
    """The same in our window, until that is closed."""
    from pong_pg.playing.window import Window

    with contextlib.closing(Window()) as window, one_thread():
        for which in games:
            while True:
                showing = Showing(saved, which, greedy)
                for _ in window.show(showing.with_panel(), showing.episode.fps):
                    pass
                if window.closed:
                    return
                if not window.restarted:
                    break
            yield showing.episode.score
