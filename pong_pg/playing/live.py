"""`train.py --live`: the newest policy plays beside its curve, in a window or in a notebook.

The game is played and drawn in a process of its own, on a copy of the weights. So it cannot change
what the run learns, keeps its pace during a long update, and can be closed or fail at any time.
"""

import contextlib
import io
import threading
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pong_pg.games.game import Episode, EpisodeId, Game
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Actor, Policy
from pong_pg.playing.agent import Decision
from pong_pg.playing.board import Board, Standing
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.desktop import in_a_notebook, opening_a_window
from pong_pg.support.errors import optional
from pong_pg.support.workers import IMPORT_PATIENCE, Worker

WINDOW_FPS = 20  # On a small machine, every frame takes time from the run.
FRAMES_BETWEEN_NEWS = 10  # in a window
NOTEBOOK_FPS = 12  # Each frame crosses the network, as a JPEG of about 50 kB.
NOTEBOOK_WIDTH = 960
LAST_FRAME_PATIENCE = 2.0  # seconds
HELP = "P: pause the picture.   R: a new game.   Esc: close.   Training goes on all the same."
INSTEAD = "Leave out --live, and watch afterwards with --progress-video."


class News(NamedTuple):
    """What the run tells the other process: a copy of its policy, and how it stands."""

    design: tuple[Spaces, str, str]
    weights: dict[str, Tensor]
    context: Tensor | None
    greedy: bool
    standing: Standing


class LiveView:
    """The run's side. It never waits for the picture, except for the window to open."""

    def __init__(self, game: Game, seed: int) -> None:
        self._in_a_notebook = in_a_notebook()
        with contextlib.nullcontext() if self._in_a_notebook else opening_a_window(INSTEAD):
            self._worker = Worker(Performer, game, seed, not self._in_a_notebook)
        self._score_name = "expected_score" if game.has_rallies else "score"
        self._curve: list[tuple[int, float]] = []
        self._news: list[News] = []  # the newest, until the thread takes it
        self._closing = False
        self._thread = threading.Thread(target=self._relay, daemon=True)

    def begin(self, saved: SavedPolicy, earlier: dict[str, list[Any]], end: int) -> None:
        """Raises an error if no window opened. `earlier` holds a resumed run's metrics so far."""
        self._worker.send("is_ready")
        self._worker.receive(IMPORT_PATIENCE)
        points = zip(earlier.get("steps", ()), earlier.get(self._score_name, ()), strict=False)
        self._curve = [(steps, score) for steps, score in points if score is not None]
        self._tell(saved, end, earlier.get("seconds", [0])[-1])
        if self._in_a_notebook:
            from IPython.display import display

            self._cell = display({"text/plain": "Starting"}, raw=True, display_id=True)
        self._thread.start()

    def update(self, saved: SavedPolicy, row: dict[str, Any], end: int) -> None:
        if row[self._score_name] is not None:
            self._curve.append((row["steps"], row[self._score_name]))
        is_wanted = not self._news or saved.steps >= end  # Copying weights takes time.
        if is_wanted and self._thread.is_alive():
            self._tell(saved, end, row["seconds"])

    def __enter__(self) -> "LiveView":
        return self

    def __exit__(self, *_: object) -> None:
        """A notebook is left with a picture of the run's end."""
        self._closing = True
        if self._in_a_notebook and self._thread.is_alive():
            self._thread.join(LAST_FRAME_PATIENCE)
        self._worker.close()

    def _tell(self, saved: SavedPolicy, end: int, seconds: float) -> None:
        policy = saved.policy
        weights = {name: one.to("cpu", copy=True) for name, one in policy.state_dict().items()}
        context = None if saved.context is None else saved.context.detach().to("cpu", copy=True)
        standing = Standing(saved.steps, end, seconds, self._curve.copy())
        design = policy.spaces, policy.network, policy.critic
        self._news[:] = [News(design, weights, context, saved.greedy, standing)]

    def _relay(self) -> None:
        """Passes news to the other process, and its frames to the notebook, until either ends."""
        with optional("further live view"):
            try:
                while not (self._closing and not self._news):
                    news = self._news.pop() if self._news else None
                    if self._in_a_notebook:
                        self._show_in_the_cell(self._worker.call("next_jpeg", news))
                    elif not self._worker.call("play_in_the_window", news):
                        break
            except Exception:
                if not self._closing:  # Closing ends the worker in the middle of a call.
                    raise
        self._worker.close()

    def _show_in_the_cell(self, jpeg: bytes) -> None:
        from IPython.display import Image as Picture

        self._cell.update(Picture(jpeg, format="jpeg", width=NOTEBOOK_WIDTH))


class Performer:
    """The other process's side, which plays at the game's real speed and draws the board."""

    def __init__(self, game: Game, seed: int, in_a_window: bool) -> None:
        torch.set_num_threads(1)
        self._game = game
        self._games = (EpisodeId(seed, number, game.stickiness or 0.0) for number in count())
        self._board = Board(game)
        self._saved: SavedPolicy | None = None
        self._frames = self._play(WINDOW_FPS if in_a_window else NOTEBOOK_FPS)
        self._next_frame_due = 0.0
        if in_a_window:
            from pong_pg.playing.window import Window  # A notebook does not need pygame.

            self._window = Window([HELP], INSTEAD)

    def is_ready(self) -> bool:
        return True

    def play_in_the_window(self, news: News | None) -> bool:
        """Plays for a moment. Returns whether the window is still open."""
        self._take(news)
        for _ in self._window.show(islice(self._frames, FRAMES_BETWEEN_NEWS), WINDOW_FPS):
            pass
        if self._window.restarted:
            self._frames = self._play(WINDOW_FPS)
        return not self._window.closed

    def next_jpeg(self, news: News | None) -> bytes:
        self._take(news)
        jpeg = io.BytesIO()
        Image.fromarray(next(self._frames)).save(jpeg, "jpeg", quality=70)
        time.sleep(max(0, self._next_frame_due - time.perf_counter()))
        self._next_frame_due = time.perf_counter() + 1 / NOTEBOOK_FPS
        return jpeg.getvalue()

    def _take(self, news: News | None) -> None:
        if news is None:
            return
        # The game in progress goes on with the same policy, whose weights change under it.
        policy = Policy(*news.design) if self._saved is None else self._saved.policy
        policy.load_state_dict(news.weights)
        self._saved = SavedPolicy(policy, self._game, greedy=news.greedy, context=news.context)
        self._stage = news.standing.stage(self._game)
        self._board.update(news.standing, policy.trunk)

    def _play(self, fps: float) -> Iterator[np.ndarray]:
        """Plays game after game, and yields `fps` pictures of the board for each second."""
        owed = 0.0
        for which in self._games:
            # The env is dropped without being closed, since closing some would shut our window.
            episode = Episode(self._game, which, "rgb_array")
            for picture in self._play_one(episode, which):
                owed += fps / episode.fps
                while owed >= 1:
                    owed -= 1
                    yield self._board.around(picture, episode.viewer.observation)

    def _play_one(self, episode: Episode, which: EpisodeId) -> Iterator[np.ndarray]:
        """Stops at the first point of a new stage, so that the score shown is this stage's own."""
        saved, stage = self._saved, self._stage
        assert saved is not None
        # It does without a compiled twin, which would take longer to load than it could save.
        actor = Actor(saved.policy, saved.forward(), 1, [None if saved.greedy else which.rng(1)])
        while not episode.over:
            score = episode.score
            episode.step(Decision(saved, actor, episode.viewer.observation).action)
            yield from episode.pictures
            if self._game.has_rallies and episode.score != score and self._stage != stage:
                return
