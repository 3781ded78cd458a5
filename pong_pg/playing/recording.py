"""Plays games for people to watch, in a file or a window: alone, side by side, or as a match."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pong_pg.games.game import Episode, EpisodeId
from pong_pg.playing.agent import Decision
from pong_pg.playing.match import AgentPlayer, Match
from pong_pg.playing.panel import (
    BACKGROUND,
    DIM_TEXT,
    LEFT_PADDLE,
    RIGHT_PADDLE,
    Label,
    Panel,
    banner,
    enlarged,
    players,
    under,
)
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.desktop import opening_a_window
from pong_pg.support.errors import InputError, printable
from pong_pg.support.torchstate import one_thread
from pong_pg.support.video import write_video

LONGEST_NAME = 21  # A longer name would need small type to fit above its half of the picture.
DIVIDER_WIDTH = 16
COURTS_IN_A_ROW = 4
OPENING_SECONDS = 9  # A run's own videos show points being scored within this time.
FASTEST_TO_FOLLOW = 4  # At a higher speed, the eye loses the ball.


class Exhibit(NamedTuple):
    """One of several policies that are shown side by side. `score` is the mean of its games."""

    title: str
    saved: SavedPolicy
    which: EpisodeId
    score: float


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


def _labelled_game(
    saved: SavedPolicy, episode: Episode, which: EpisodeId, greedy: bool, with_panel: bool
) -> Iterator[np.ndarray]:
    """Yields the game's pictures, enlarged, under a banner that says which player is the agent."""
    for picture in play_episode(saved, episode, which, greedy, with_panel):
        width = episode.pictures[0].shape[1] * saved.game.zoom
        large = picture if with_panel else enlarged(picture, saved.game.zoom)
        yield under(banner(width, *players(saved.game)), large)


def record(
    saved: SavedPolicy,
    which: EpisodeId,
    path: Path,
    seconds: float,
    greedy: bool = False,
    with_panel: bool = False,
    speed: float | None = None,
) -> None:
    """Writes a video of one game, of at most `seconds`. By default, it has a `lively_speed`."""
    speed = speed or lively_speed(saved, which, greedy)
    episode = Episode(saved.game, which, "rgb_array")
    pictures = _labelled_game(saved, episode, which, greedy, with_panel)
    write_pictures(pictures, path, episode.fps, seconds, speed)


def lively_speed(saved: SavedPolicy, which: EpisodeId, greedy: bool = False) -> int:
    """The lowest speed at which a video opens with two points, or one if the rallies are long."""
    if not saved.game.has_rallies:
        return 1
    episode = Episode(saved.game, which, "rgb_array")
    speeds: list[int] = []  # that each point needs, to come within the opening
    score = episode.score
    with one_thread():
        for shown, _ in enumerate(play_episode(saved, episode, which, greedy), start=1):
            if episode.score != score:
                score = episode.score
                speeds.append(math.ceil(shown / episode.fps / OPENING_SECONDS))
            if len(speeds) == 2:
                return max(speeds[0], min(speeds[1], FASTEST_TO_FOLLOW))
    return max(speeds, default=1)


def side_by_side(
    exhibits: Sequence[Exhibit], greedy: bool = False
) -> tuple[Iterator[np.ndarray], float]:
    """Returns the pictures of several games at once, and how many of them make a second."""
    episodes = [Episode(exhibit.saved.game, exhibit.which, "rgb_array") for exhibit in exhibits]
    if len({episode.fps for episode in episodes}) > 1:
        envs = " and ".join(sorted({exhibit.saved.game.env for exhibit in exhibits}))
        raise InputError(f"{envs} run at different speeds, so they cannot be shown side by side.")
    games = [
        play_episode(exhibit.saved, episode, exhibit.which, greedy)
        for exhibit, episode in zip(exhibits, episodes, strict=True)
    ]

    def pictures() -> Iterator[np.ndarray]:
        latest: dict[int, np.ndarray] = {}  # A game that has ended keeps its last picture.
        for moment in zip_longest(*games):
            for place, picture in enumerate(moment):
                if picture is not None:
                    latest[place] = _captioned(exhibits[place], picture)
            yield _in_a_grid(list(latest.values()))

    return pictures(), episodes[0].fps


def _captioned(exhibit: Exhibit, picture: np.ndarray) -> np.ndarray:
    large = enlarged(picture, min(exhibit.saved.game.zoom, 2))
    title = [Label(exhibit.title)]
    facts = [Label(f"{exhibit.saved.steps:,} steps, score {exhibit.score:+.1f}", DIM_TEXT)]
    lines = [banner(large.shape[1], *line) for line in (title, facts, players(exhibit.saved.game))]
    return np.vstack([*lines, large])


def _in_a_grid(pictures: list[np.ndarray]) -> np.ndarray:
    """Lays the pictures out in rows, with dividers, so that no two courts read as one."""
    rows = math.ceil(len(pictures) / COURTS_IN_A_ROW)
    columns = math.ceil(len(pictures) / rows)
    height = max(picture.shape[0] for picture in pictures) + DIVIDER_WIDTH
    width = max(picture.shape[1] for picture in pictures) + DIVIDER_WIDTH
    one_row = np.full((1, columns * width + DIVIDER_WIDTH, 3), BACKGROUND, np.uint8)
    grid = one_row.repeat(rows * height, axis=0)
    for place, picture in enumerate(pictures):
        top, left = place // columns * height, place % columns * width + DIVIDER_WIDTH
        grid[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return grid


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
        width = picture.shape[1] * zoom
        decision = first.agent.decision
        if panel is not None and decision is not None:
            picture = panel.beside(picture, decision, match.points, mirrored=match.swapped)
        else:
            picture = enlarged(picture, zoom)
        right, left = short_names(*names())
        if match.swapped:
            left, right = right, left
        yield under(banner(width, Label(left, LEFT_PADDLE), Label(right, RIGHT_PADDLE)), picture)


@lru_cache(maxsize=8)
def short_names(*names: str) -> tuple[str, ...]:
    """Shortens long paths, by leaving out the folders that they all share at each end."""
    if max(map(len, names)) > LONGEST_NAME:
        paths = [list(Path(name).parts) for name in names]
        for end in (0, -1):
            while min(map(len, paths)) > 1 and len({parts[end] for parts in paths}) == 1:
                for parts in paths:
                    del parts[end]
        names = tuple(str(Path(*parts)) for parts in paths)
    return tuple(map(printable, names))


def write_pictures(
    pictures: Iterator[np.ndarray], path: Path, fps: float, seconds: float, speed: float = 1
) -> None:
    """Writes a video of at most `seconds`, and leaves the rest of the pictures unplayed.

    `fps` pictures make a second of play. A video at another `speed` says so, under the game.
    """
    count = None if seconds == math.inf else math.ceil(seconds * fps * speed)
    pictures = islice(pictures, count)
    if speed != 1:
        note = Label(f"{speed:g}x speed", DIM_TEXT)
        pictures = (np.vstack([picture, banner(picture.shape[1], note)]) for picture in pictures)
    with one_thread():
        write_video(path, pictures, fps * speed)


def watch(saved: SavedPolicy, games: Iterable[EpisodeId], greedy: bool) -> Iterator[float]:
    """Plays each game in the env's own window, which has sound, and yields its score."""
    for which in games:
        with opening_a_window():
            episode = Episode(saved.game, which, "human")
        with one_thread():
            for _ in play_episode(saved, episode, which, greedy):
                pass
        yield episode.score


def watch_in_our_window(
    saved: SavedPolicy, games: Iterable[EpisodeId], greedy: bool, with_panel: bool, speed: float
) -> Iterator[float]:
    """Plays each game in our window, and yields its score. Closing the window ends the games."""
    from pong_pg.playing.window import Window  # It imports pygame, which videos do not need.

    with contextlib.closing(Window()) as window, one_thread():
        for which in games:
            while True:
                episode = Episode(saved.game, which, "rgb_array")
                pictures = _labelled_game(saved, episode, which, greedy, with_panel)
                for _ in window.show(pictures, episode.fps * speed):
                    pass
                if window.closed:
                    return
                if not window.restarted:
                    break
            yield episode.score


def watch_side_by_side(exhibits: Sequence[Exhibit], greedy: bool, speed: float) -> None:
    """Plays the games in our window, until they have all ended or it is closed."""
    from pong_pg.playing.window import Window

    with contextlib.closing(Window()) as window, one_thread():
        while True:
            pictures, fps = side_by_side(exhibits, greedy)
            for _ in window.show(pictures, fps * speed):
                pass
            if window.closed or not window.restarted:
                return
