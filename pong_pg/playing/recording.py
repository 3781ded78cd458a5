"""Plays games for people to watch: as a video file, side by side in one video, or in a window."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from pong_pg.games.game import Episode, EpisodeId
from pong_pg.playing.agent import Decision
from pong_pg.playing.panel import Panel, banner, enlarged
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.desktop import opening_a_window
from pong_pg.support.torchstate import one_thread
from pong_pg.support.video import write_video


def play_episode(
    saved: SavedPolicy,
    episode: Episode,
    which: EpisodeId,
    greedy: bool = False,
    with_panel: bool = False,
) -> Iterator[np.ndarray]:
    """Plays `episode` to its end, and yields each picture that it draws.

    `which` is the id that the episode was opened with. It also seeds the choice of actions, so
    that a video shows the very game that was scored.
    """
    actor = saved.actor([None if greedy else which.rng(1)])
    panel = Panel(saved) if with_panel else None
    with contextlib.closing(episode.env):
        while not episode.over:
            decision = Decision(saved, actor, episode.viewer.observation)
            score_before = episode.score
            episode.step(decision.action)
            for picture in episode.pictures:
                yield picture if panel is None else panel.beside(picture, decision, score_before)


def record(
    saved: SavedPolicy,
    which: EpisodeId,
    path: Path,
    seconds: float,
    greedy: bool = False,
    with_panel: bool = False,
) -> None:
    """Writes a video of one game, or of its first `seconds`."""
    episode = Episode(saved.game, which, "rgb_array")
    pictures = play_episode(saved, episode, which, greedy, with_panel)
    zoom = 1 if with_panel else saved.game.zoom  # The panel has already enlarged its pictures.
    write_pictures(pictures, path, episode.fps, seconds, zoom)


def record_side_by_side(
    policies: Mapping[str, SavedPolicy], which: EpisodeId, path: Path, seconds: float
) -> None:
    """Writes a video in which several policies play the same game, each under its name."""
    games = {}
    for name, saved in policies.items():
        episode = Episode(saved.game, which, "rgb_array")
        games[f"{name}: {saved.steps:,} steps"] = play_episode(saved, episode, which)
    write_pictures(_side_by_side(games, min(saved.game.zoom, 2)), path, episode.fps, seconds)


def _side_by_side(games: Mapping[str, Iterator[np.ndarray]], zoom: int) -> Iterator[np.ndarray]:
    """Joins the games' pictures. A game that has ended goes on showing its last picture."""
    latest: dict[str, np.ndarray] = {}
    for pictures in zip_longest(*games.values()):
        for label, picture in zip(games, pictures, strict=True):
            if picture is not None:
                large = enlarged(picture, zoom)
                latest[label] = np.vstack([banner(large.shape[1], (8, label)), large])
        yield np.hstack(list(latest.values()))


def write_pictures(
    pictures: Iterator[np.ndarray], path: Path, fps: float, seconds: float, zoom: int = 1
) -> None:
    """Writes the first `seconds` of the pictures as a video, and leaves the rest unplayed."""
    count = None if seconds == math.inf else math.ceil(seconds * fps)
    with one_thread():
        write_video(path, islice(pictures, count), fps, zoom)


def watch(saved: SavedPolicy, games: Iterable[EpisodeId], greedy: bool) -> Iterator[float]:
    """Plays each game in the env's own window, which has sound, and yields its score."""
    for which in games:
        with opening_a_window():
            episode = Episode(saved.game, which, "human")
        with one_thread():
            for _ in play_episode(saved, episode, which, greedy):
                pass
        yield episode.score


def watch_with_panel(
    saved: SavedPolicy, games: Iterable[EpisodeId], greedy: bool
) -> Iterator[float]:
    """Plays each game in our window, and yields its score. Closing the window ends the games."""
    from pong_pg.playing.window import Window  # It imports pygame, which videos do not need.

    with contextlib.closing(Window()) as window, one_thread():
        for which in games:
            while True:
                episode = Episode(saved.game, which, "rgb_array")
                pictures = play_episode(saved, episode, which, greedy, with_panel=True)
                for _ in window.show(pictures, episode.fps):
                    pass
                if window.closed:
                    return
                if not window.restarted:
                    break
            yield episode.score
