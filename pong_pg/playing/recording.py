"""Plays games for people to watch: as a video file, side by side in one video, or in a window."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from pong_pg.games.game import Episode, EpisodeId
from pong_pg.playing.agent import Decision
from pong_pg.playing.match import AgentPlayer, Match
from pong_pg.playing.panel import Panel, banner, enlarged
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.desktop import opening_a_window
from pong_pg.support.errors import printable
from pong_pg.support.torchstate import one_thread
from pong_pg.support.video import write_video

LONGEST_NAME = 21  # A longer name would not fit above its half of the picture.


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


def match_pictures(
    match: Match, first: AgentPlayer, names: Callable[[], tuple[str, str]], with_panel: bool
) -> Iterator[np.ndarray]:
    """Plays the match, and yields each frame's picture under the names of the two players.

    `names` is asked on every frame, because a name shows the level, which can change.
    """
    panel = Panel(first.saved) if with_panel else None
    zoom = first.saved.game.zoom
    for _ in match.frames():
        picture = match.court.picture()
        middle = picture.shape[1] * zoom // 2
        decision = first.agent.decision
        if panel is not None and decision is not None:
            picture = panel.beside(picture, decision, match.points, mirrored=match.swapped)
        else:
            picture = enlarged(picture, zoom)
        right, left = _short_names(*names())
        if match.swapped:
            left, right = right, left
        yield np.vstack([banner(picture.shape[1], (24, left), (middle + 24, right)), picture])


@lru_cache(maxsize=8)
def _short_names(first: str, second: str) -> tuple[str, str]:
    """Makes two long paths fit, by leaving out the folders that they share at each end."""
    if max(len(first), len(second)) > LONGEST_NAME:
        ours, theirs = list(Path(first).parts), list(Path(second).parts)
        for end in (0, -1):
            while len(ours) > 1 and len(theirs) > 1 and ours[end] == theirs[end]:
                del ours[end], theirs[end]
        first, second = str(Path(*ours)), str(Path(*theirs))
    return _shortened(first), _shortened(second)


def _shortened(name: str) -> str:
    if len(name) > LONGEST_NAME:
        half = (LONGEST_NAME - 3) // 2
        name = f"{name[:half]}...{name[-half:]}"
    return printable(name)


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
