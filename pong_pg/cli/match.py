"""`play --against`: games of two-player Pong, against a person or another policy."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pong_pg.cli.flags import user_path
from pong_pg.games.atari import ATARI_FPS
from pong_pg.games.episode import EpisodeId
from pong_pg.playing.match import LEVELS, MOST_LETS, Handicap, Match, PolicyPlayer
from pong_pg.playing.panel import Panel, banner, enlarged
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from pong_pg.playing.recording import write_pictures
from pong_pg.playing.window import HELP, Person, Window
from pong_pg.support.errors import InputError
from pong_pg.support.torchstate import one_thread

TIME_TO_GET_READY = 3 * ATARI_FPS


def play_matches(options: argparse.Namespace, say: Callable[[str], None]) -> dict[str, Any]:
    source, by_hand = options.source or "shipped-self-play", options.against == "human"
    first = _open(source, options.network)
    second = None if by_hand else _open(user_path(options.against), options.against_network)
    trained = max(saved.game.stickiness or 0.0 for saved in (first, second) if saved)
    sticky = trained if options.sticky is None else options.sticky
    names = str(source), "You" if by_hand else options.against
    count = options.games or (10**9 if by_hand else 1 if options.video or options.live else 4)
    games: list[Match] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(one_thread())
        window = Window(*HELP * by_hand) if by_hand or options.live else None
        if window:
            stack.callback(window.close)
        person = Person(window, options.level or "medium") if window and by_hand else None
        say(f"{names[0]} against {'you' if by_hand else f'{names[1]}, sticky actions {sticky:g}'}.")
        while len(games) < count and not (window and window.closed):
            which = EpisodeId(options.seed, len(games))
            agent = PolicyPlayer(first, which.rng(1), Handicap(sticky), options.greedy)
            if person:
                match, person.rival = Match(agent, person, which, swapped=False), agent
                match.court.serve_again(TIME_TO_GET_READY)
            else:
                assert second
                rival = PolicyPlayer(second, which.rng(2), Handicap(sticky), options.greedy)
                match = Match(agent, rival, which, swapped=len(games) % 2 == 1)
            pictures = _pictures(match, agent, names, person, options.panel)
            pictures = window.show(pictures, ATARI_FPS) if window else pictures
            if options.video and not games:
                write_pictures(pictures, options.video, ATARI_FPS, options.seconds)
            for _ in pictures if window else match.frames():
                pass
            if not (window and window.interrupted):
                games.append(match)
                say(f"Game {len(games)}: {_outcome(match, names)}")
                if person and len(games) < count:
                    mine, theirs = match.points
                    person.window.wait(f"You {'won' if theirs > mine else 'lost'}. R plays again.")
    scores = [float(match.points[0] - match.points[1]) for match in games]
    if len(games) > 1:
        say(f"{names[0]} won {sum(score > 0 for score in scores)} of {len(games)}.")
    return {
        "scores": scores,
        "points": [match.points for match in games],
        "sides": ["left" if match.swapped else "right" for match in games],
        "against": options.against,
        "env": first.game.env,
        "sticky": LEVELS[person.level].sticky if person else sticky,
    }


def _open(source: str | Path, network: str | None) -> SavedPolicy:
    saved = open_policy(source, network)
    if not saved.game.has_two_players:
        raise InputError(f"--against is for Pong, but {source} plays {saved.game.env}.")
    return saved


def _pictures(
    match: Match, agent: PolicyPlayer, names: tuple[str, str], person: Person | None, explain: bool
) -> Iterator[np.ndarray]:
    panel, zoom = Panel(agent.saved) if explain else None, agent.saved.game.zoom
    for _ in match.frames():
        picture, decision = match.court.picture(), agent.agent.decision
        middle = picture.shape[1] * zoom // 2
        if panel and decision:
            picture = panel.beside(picture, decision, match.points, mirrored=match.swapped)
        else:
            picture = enlarged(picture, zoom)
        shown = [f"The agent: {person.level}" if person else names[0], names[1]]
        right, left = (name if len(name) < 22 else f"...{name[-19:]}" for name in shown)
        if match.swapped:
            left, right = right, left
        yield np.vstack([banner(picture.shape[1], {24: left, middle + 24: right}), picture])


def _outcome(match: Match, names: tuple[str, str]) -> str:
    first, second = match.points
    stopped = f", stopped after {MOST_LETS} endless rallies" * (not match.court.over)
    side = "left" if match.swapped else "right"
    return f"{names[0]} (on the {side}) {first}, {names[1]} {second}{stopped}"
