"""`play --against`: games of two-player Pong, against a person or against another policy."""

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pong_pg.cli.flags import user_path
from pong_pg.games.atari import ATARI_FPS
from pong_pg.games.game import EpisodeId
from pong_pg.playing.match import LEVELS, MOST_LETS, AgentPlayer, Handicap, Match
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from pong_pg.playing.recording import match_pictures, write_pictures
from pong_pg.playing.window import PLAYER_HELP, HumanPlayer, Window
from pong_pg.support.errors import InputError
from pong_pg.support.torchstate import one_thread

FRAMES_TO_GET_READY = 2 * ATARI_FPS  # The first serve comes this long after the person's key.

Say = Callable[[str], None]


def play_matches(options: argparse.Namespace, say: Say) -> dict[str, Any]:
    """Plays the games that the flags ask for, and returns what --json shows."""
    name = str(options.source or "shipped-self-play")
    saved = open_pong_policy(name, options.network, options.screens)
    with one_thread():
        if options.against == "human":
            matches, sticky = _against_human(saved, name, options, say)
        else:
            matches, sticky = _against_policy(saved, name, options, say)
    scores = [float(match.points[0] - match.points[1]) for match in matches]
    if len(matches) > 1:
        say(f"{name} won {sum(score > 0 for score in scores)} of {len(matches)}.")
    return {
        "scores": scores,
        "points": [match.points for match in matches],
        "sides": ["left" if match.swapped else "right" for match in matches],
        "against": options.against,
        "env": saved.game.env,
        "sticky": sticky,
    }


def open_pong_policy(source: str | Path, network: str | None, screens: str | None) -> SavedPolicy:
    saved = open_policy(source, network, screens)
    if not saved.game.has_two_players:
        raise InputError(f"--against is for Pong, but {source} plays {saved.game.env}.")
    return saved


def _against_policy(
    first: SavedPolicy, name: str, options: argparse.Namespace, say: Say
) -> tuple[list[Match], float]:
    """Returns the finished games, and the chance of sticky actions that both policies had."""
    second = open_pong_policy(
        user_path(options.against), options.against_network, options.against_screens
    )
    names = (name, options.against)
    sticky = options.sticky
    if sticky is None:
        sticky = max(first.game.stickiness or 0.0, second.game.stickiness or 0.0)
    count = options.games
    if count is None:
        count = 1 if options.video or options.live else 4

    matches: list[Match] = []
    with contextlib.closing(Window()) if options.live else contextlib.nullcontext() as window:
        say(f"{names[0]} against {names[1]}, sticky actions {sticky:g}.")
        while len(matches) < count:
            which = EpisodeId(options.seed, len(matches))
            player = AgentPlayer(first, which.rng(1), Handicap(sticky), options.greedy)
            rival = AgentPlayer(second, which.rng(2), Handicap(sticky), options.greedy)
            match = Match(player, rival, which, swapped=which.number % 2 == 1)
            pictures = match_pictures(match, player, lambda: names, options.panel)
            _play(match, pictures, window, None if matches else options.video, options)
            if window is not None and window.closed:
                break
            if window is not None and window.restarted:
                continue
            matches.append(match)
            say(f"Game {len(matches)}: {_outcome(match, names)}")
    return matches, sticky


def _against_human(
    saved: SavedPolicy, name: str, options: argparse.Namespace, say: Say
) -> tuple[list[Match], float]:
    """Returns the finished games, and the chance of sticky actions at the last level played."""
    count = options.games or math.inf
    matches: list[Match] = []
    with contextlib.closing(Window(PLAYER_HELP)) as window:
        human = HumanPlayer(window, options.level or "medium")
        say(f"{name} against you.")
        while len(matches) < count and not window.closed:
            which = EpisodeId(options.seed, len(matches))
            human.rival = AgentPlayer(saved, which.rng(1), LEVELS[human.level], options.greedy)
            match = Match(human.rival, human, which, swapped=False)
            match.court.serve_again(FRAMES_TO_GET_READY)
            pictures = match_pictures(
                match, human.rival, lambda: (f"The agent: {human.level}", "You"), options.panel
            )
            window.wait_for_key(next(pictures), "Press any key to start")
            _play(match, pictures, window, None if matches else options.video, options)
            if window.interrupted:
                continue
            matches.append(match)
            say(f"Game {len(matches)}: {_outcome(match, (name, 'You'))}")
            if len(matches) < count:
                agent_points, human_points = match.points
                result = "won" if human_points > agent_points else "lost"
                window.wait(f"You {result}. R plays again.")
    return matches, LEVELS[human.level].sticky


def _play(
    match: Match,
    pictures: Iterator[np.ndarray],
    window: Window | None,
    video: Path | None,
    options: argparse.Namespace,
) -> None:
    """Plays the match, and sends its pictures to the window and the video, if there are any."""
    if window is not None:
        pictures = window.show(pictures, ATARI_FPS * options.speed)
    if video is not None:
        write_pictures(pictures, video, ATARI_FPS, options.seconds, options.speed)
    if window is None:
        match.finish()  # Nobody sees the rest of the game, so it is not drawn.
    else:
        for _ in pictures:
            pass


def _outcome(match: Match, names: tuple[str, str]) -> str:
    first, second = match.points
    side = "left" if match.swapped else "right"
    outcome = f"{names[0]} (on the {side}) {first}, {names[1]} {second}"
    if not match.court.over:
        outcome += f", stopped after {MOST_LETS} endless rallies"
    return outcome
