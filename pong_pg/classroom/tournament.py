"""A round robin of two-player Pong, in which each entrant plays each of the others.

The games run in worker processes, because an entrant's own network may crash or hang. Such an
entrant is withdrawn, and the others play on.
"""

import contextlib
import mmap
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import combinations, count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pong_pg.classroom.entrants import Entrant
from pong_pg.games.atari import ATARI_FPS
from pong_pg.games.game import EpisodeId
from pong_pg.playing.match import AgentPlayer, Handicap, Match, two_player_start
from pong_pg.playing.policy_file import open_policy
from pong_pg.playing.recording import match_pictures, write_pictures
from pong_pg.support.errors import InputError, RunError
from pong_pg.support.torchstate import one_thread
from pong_pg.support.workers import PATIENCE, WorkerPool

if TYPE_CHECKING:  # Importing it would import numba, which is slow.
    from pong_pg.fast.engine.court import Court

WORKER_IMPORTS = (__name__, "pong_pg.fast.engine.court")
TRIAL_FRAMES = 30  # Before the games, each entrant has to play this many frames.
NOBODY = 255


class Conditions(NamedTuple):
    """What is the same in all the games."""

    rounds: int
    """How often each pair plays its two games, one from each side."""
    seed: int
    sticky: float
    greedy: bool


class GameResult(NamedTuple):
    left: str
    right: str
    left_points: int
    right_points: int


@dataclass
class Standing:
    name: str
    won: int = 0
    lost: int = 0
    points_for: int = 0
    points_against: int = 0

    def add_game(self, own_points: int, other_points: int) -> None:
        if own_points > other_points:
            self.won += 1
        elif own_points < other_points:
            self.lost += 1
        self.points_for += own_points
        self.points_against += other_points

    @property
    def merit(self) -> tuple[int, int, int]:
        """What the ranking goes by, with the most important figure first."""
        return self.won, self.points_for - self.points_against, self.points_for


def rank(names: Sequence[str], games: Sequence[GameResult]) -> list[Standing]:
    """Returns the standings, best first. Entrants that tie come in the order of their names."""
    standings = {name: Standing(name) for name in sorted(names)}
    for game in games:
        standings[game.left].add_game(game.left_points, game.right_points)
        standings[game.right].add_game(game.right_points, game.left_points)
    return sorted(standings.values(), key=lambda standing: standing.merit, reverse=True)


class Job(NamedTuple):
    """Something that a worker does with one or two entrants."""

    entrants: Sequence[Entrant]
    turn_file: Path
    future: Future[Any]


class Tournament:
    """Call `try_entrants`, `play` and perhaps `record`, and then `close`.

    `on_withdrawal` is told the name of each entrant that fails, and the reason.
    """

    def __init__(
        self,
        entrants: Sequence[Entrant],
        conditions: Conditions,
        workers: int,
        on_withdrawal: Callable[[str, str], None],
    ) -> None:
        self.entrants = {entrant.name: entrant for entrant in entrants}
        """Those that are still in."""
        self._conditions = conditions
        self._on_withdrawal = on_withdrawal
        self._games: list[GameResult] = []
        self._job_numbers = count()
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._pool = WorkerPool(workers, *WORKER_IMPORTS, patience=PATIENCE)

    @property
    def games(self) -> list[GameResult]:
        """The games that count. Nobody gains or loses by having met an entrant that failed."""
        still_in = self.entrants
        return [game for game in self._games if game.left in still_in and game.right in still_in]

    def try_entrants(self) -> None:
        """Withdraws the entrants that cannot be loaded, or cannot make their first moves."""
        for job in [self._submit(_try_entrant, [entrant]) for entrant in self.entrants.values()]:
            self._result_of(job)

    def play(self, on_progress: Callable[[int, int], None]) -> None:
        """Plays all the games. `on_progress` is told how many pairs are done, and of how many."""
        jobs = [self._submit(_play_pair, pair) for pair in combinations(self.entrants.values(), 2)]
        for done, job in enumerate(jobs, start=1):
            if self._is_wanted(job):
                self._games += self._result_of(job) or []
            for later in jobs[done:]:
                if not self._is_wanted(later):
                    later.future.cancel()
            on_progress(done, len(jobs))

    def record(self, game: GameResult, path: Path, seconds: float, with_panel: bool) -> None:
        """Writes a video of a game of the first round, by playing it again."""
        pair = [self.entrants[game.left], self.entrants[game.right]]
        self._submit(_record_game, pair, path.resolve(), seconds, with_panel).future.result()

    def close(self) -> None:
        self._pool.close()
        self._scratch.cleanup()

    def _is_wanted(self, job: Job) -> bool:
        return all(entrant.name in self.entrants for entrant in job.entrants)

    def _submit(self, function: Any, entrants: Sequence[Entrant], *arguments: Any) -> Job:
        turn_file = Path(self._scratch.name, str(next(self._job_numbers)))
        turn_file.write_bytes(bytes([NOBODY]))
        referee = Referee(entrants, self._conditions, turn_file)
        # Whatever an entrant's code does to its process must not reach the games of other pairs.
        apart = any(entrant.code for entrant in entrants)
        future = self._pool.submit(function, referee, *arguments, apart=apart)
        return Job(entrants, turn_file, future)

    def _result_of(self, job: Job) -> Any:
        """Waits for the job. If it fails, the entrant whose turn it was is withdrawn."""
        try:
            return job.future.result()
        except (InputError, RunError) as error:
            turn = job.turn_file.read_bytes()[0]
            if turn == NOBODY:
                raise
            name = job.entrants[turn].name
            del self.entrants[name]
            self._on_withdrawal(name, str(error))
            return None


# The rest runs in the workers.


class Referee:
    """Starts the games of one job, and notes in a file whose turn it is.

    A process that dies or hangs cannot say which entrant caused that, but the file still shows it.
    """

    def __init__(
        self, entrants: Sequence[Entrant], conditions: Conditions, turn_file: Path
    ) -> None:
        self.entrants = entrants
        self.conditions = conditions
        self._turn_file = turn_file

    @contextlib.contextmanager
    def on_duty(self) -> Iterator[None]:
        """Loads the entrants. Their games can be played inside the `with` block."""
        two_player_start()  # If the engine fails, that is no entrant's fault.
        # The file is mapped to memory, since writing it on every move would be slow.
        with self._turn_file.open("r+b") as file, mmap.mmap(file.fileno(), 1) as turn, one_thread():
            self._turn = turn
            self._policies = []
            for index, entrant in enumerate(self.entrants):
                with self.turn_of(index):
                    saved = open_policy(entrant.policy, entrant.network, entrant.screens)
                    if not saved.game.has_two_players:
                        raise InputError(f"it plays {saved.game.env}, and not Pong.")
                self._policies.append(saved)
            yield

    @contextlib.contextmanager
    def turn_of(self, index: int) -> Iterator[None]:
        self._turn[0] = index
        yield
        self._turn[0] = NOBODY  # After an error, the file is left naming the entrant.

    def start_game(self, left: int, right: int, round_number: int) -> tuple[Match, AgentPlayer]:
        """Returns a game between the entrants at those indices, and its player on the right.

        The random numbers belong to the sides, and not to the entrants. So when a pair changes
        sides, each entrant gets exactly the luck that the other had.
        """
        _, seed, sticky, greedy = self.conditions
        which = EpisodeId(seed, round_number)
        players = []
        for stream, index in enumerate((right, left), start=1):
            rng = which.rng(stream)
            with self.turn_of(index):
                player = AgentPlayer(self._policies[index], rng, Handicap(sticky), greedy)
            players.append(RefereedPlayer(player, self, index))
        return Match(players[0], players[1], which, swapped=False), players[0].player


class RefereedPlayer:
    """An entrant at one paddle. It may not hold the tournament up by being very slow."""

    def __init__(self, player: AgentPlayer, referee: Referee, index: int) -> None:
        self.player = player
        self._referee = referee
        self._index = index
        self._seconds_left = PATIENCE

    def move(self, court: "Court", side: int) -> None:
        with self._referee.turn_of(self._index):
            start = time.perf_counter()
            self.player.move(court, side)
            # One move counts for a second at most, in case the computer slept in the middle of it.
            self._seconds_left += 1 / ATARI_FPS - min(time.perf_counter() - start, 1)
            if self._seconds_left < 0:
                raise RunError(f"it fell {PATIENCE:g} seconds behind the game's real speed.")


def _try_entrant(referee: Referee) -> None:
    with referee.on_duty():
        match, _ = referee.start_game(left=0, right=0, round_number=0)
        for _ in islice(match.frames(), TRIAL_FRAMES):
            pass


def _play_pair(referee: Referee) -> list[GameResult]:
    games = []
    with referee.on_duty():
        for round_number in range(referee.conditions.rounds):
            for left, right in ((0, 1), (1, 0)):
                match, _ = referee.start_game(left, right, round_number)
                match.finish()
                names = referee.entrants[left].name, referee.entrants[right].name
                games.append(GameResult(*names, *match.court.scores))
    return games


def _record_game(referee: Referee, path: Path, seconds: float, with_panel: bool) -> None:
    left, right = referee.entrants
    with referee.on_duty():
        match, player = referee.start_game(left=0, right=1, round_number=0)
        pictures = match_pictures(match, player, lambda: (right.name, left.name), with_panel)
        write_pictures(pictures, path, ATARI_FPS, seconds)
