"""`play --tournament`: holds a round robin, prints its ranking, and records its final."""

import argparse
import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from pong_pg.classroom.entrants import find_entrants
from pong_pg.classroom.tournament import Conditions, GameResult, Standing, Tournament, rank
from pong_pg.cli.progress import progress_display
from pong_pg.games.rules import STANDARD_STICKY
from pong_pg.support.errors import InputError, RunError, duration, printable
from pong_pg.support.tables import aligned
from pong_pg.support.workers import available_cores

log = logging.getLogger(__name__)
TOO_FEW = "fewer than two entrants can play, so there is no tournament."


def play_tournament(
    options: argparse.Namespace, say: Callable[[str], None], print_json: Callable[[Any], None]
) -> None:
    withdrawn: list[dict[str, str]] = []

    def note_withdrawal(name: str, reason: str) -> None:
        withdrawn.append({"name": name, "reason": reason})
        log.warning("%s", printable(f"{name} is withdrawn: {reason}"))

    entrants, refused = find_entrants(options.sources, options.allow_code)
    for name, reason in refused.items():
        note_withdrawal(name, reason)
    if len(entrants) < 2:
        raise InputError(TOO_FEW)

    # The default does not come from the entrants, or one of them could choose it for all.
    sticky = STANDARD_STICKY if options.sticky is None else options.sticky
    rounds = math.ceil((options.games or 2) / 2)
    conditions = Conditions(rounds, options.seed, sticky, options.greedy)
    workers = min(options.workers or available_cores(), math.comb(len(entrants), 2))
    tournament = Tournament(entrants, conditions, workers, note_withdrawal)
    with contextlib.closing(tournament):
        tournament.try_entrants()
        if len(tournament.entrants) < 2:
            raise InputError(TOO_FEW)
        say(
            f"{len(tournament.entrants)} entrants. Each pair plays {2 * rounds} games, half from "
            f"each side, with sticky actions {sticky:g}."
        )
        _play_with_progress(tournament)
        if len(tournament.entrants) < 2:
            raise RunError(TOO_FEW)

        games = tournament.games
        ranking = rank(list(tournament.entrants), games)
        say("\n".join(["", *aligned(_table(ranking))]))
        if withdrawn:
            say(printable(f"Withdrawn: {', '.join(entry['name'] for entry in withdrawn)}."))
        # The results are printed first, so that a failure of the video cannot lose them.
        print_json(
            {
                "ranking": [asdict(standing) for standing in ranking],
                "games": [game._asdict() for game in games],
                "withdrawn": withdrawn,
                "sticky": sticky,
                "seed": options.seed,
            }
        )
        if options.video:
            final = _final(ranking, games)
            score = f"{final.left} {final.left_points}, {final.right} {final.right_points}"
            say("\n" + printable(f"Recording the final: {score}."))
            tournament.record(final, options.video, options.seconds, options.panel)


def _play_with_progress(tournament: Tournament) -> None:
    began = time.perf_counter()
    with progress_display() as show:

        def on_progress(done: int, total: int) -> None:
            text = f"{done} of {total} pairs done"
            if done < total:
                text += f", {duration((time.perf_counter() - began) * (total - done) / done)} left"
            show(done / total, text)

        tournament.play(on_progress)


def _table(ranking: Sequence[Standing]) -> list[list[str]]:
    table = [["place", "entrant", "won", "lost", "points for", "against"]]
    for one in ranking:
        place = 1 + sum(other.merit > one.merit for other in ranking)  # A tie shares its place.
        cells = (place, one.name, one.won, one.lost, one.points_for, one.points_against)
        table.append([str(cell) for cell in cells])
    return table


def _final(ranking: Sequence[Standing], games: Sequence[GameResult]) -> GameResult:
    """The first game that the best two played with the winner on the right, beside the panel."""
    first, second = ranking[0].name, ranking[1].name
    return next(game for game in games if (game.left, game.right) == (second, first))
