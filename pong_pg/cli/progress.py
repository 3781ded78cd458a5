"""Progress: a live bar on a terminal, and a plain line now and then anywhere else."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from pong_pg.studies.study import PlannedRun
from pong_pg.support.errors import duration

SECONDS_BETWEEN_LINES = 3.0
_SHOWN = dict(expected_score=".1f", score=".1f", window_score=".1f")
_SHOWN |= dict(points_won=".0%", rally_steps=".0f", entropy=".2f")
Show = Callable[[float, str], None]
"""Takes the share of the work that is done, and a line about it."""


@contextlib.contextmanager
def progress_display() -> Iterator[Show]:
    """Give a function that shows progress. It skips calls that come too soon after the last."""
    first = time.perf_counter()
    last = -SECONDS_BETWEEN_LINES

    def show(done: float, text: str) -> None:
        nonlocal last
        now = time.perf_counter() - first
        pause = 0.2 if live else max(SECONDS_BETWEEN_LINES, min(now / 20, 60))
        if done < 1 and now - last < pause:
            return
        last = now
        if live:
            live.update(Group(Text(text), ProgressBar(1, min(done, 1), width=60)), refresh=True)
        else:
            print(f"{min(done, 1):4.0%}  " + text.replace("\n", "  "), flush=True)

    with Live(auto_refresh=False) if sys.stdout.isatty() else contextlib.nullcontext() as live:
        yield show


class TrainingProgress:
    """Turns each update's row into words."""

    def __init__(self, show: Show, may_stop_early: bool) -> None:
        self.show = show
        self.may_stop_early = may_stop_early
        self.rate = 0.0  # a running mean of the steps in a second
        self.first_end = 0
        self.updates = 0
        self.expected_score: float | None = None  # the latest, since not every row has one

    def __call__(self, row: dict[str, Any], end: int) -> None:
        self.first_end = self.first_end or end
        self.updates += 1
        # The first update also compiles, so its pace says nothing about the others'.
        if self.updates <= 2:
            self.rate = row["steps_per_second"]
        else:
            self.rate = 0.9 * self.rate + 0.1 * row["steps_per_second"]
        pace = f"{row['steps']:,} steps"
        if self.updates > 1:
            at_most = "at most " if self.may_stop_early and end == self.first_end else ""
            left = duration(max(end - row["steps"], 0) / self.rate)
            pace += f"  {self.rate:,.0f} steps/s  {at_most}{left} left"

        if "expected_score" in row:
            if row["expected_score"] is not None:
                self.expected_score = row["expected_score"]
            row = row | {"expected_score": self.expected_score}
            del row["score"]  # the training games that have ended lag far behind the policy
        figures = []
        for name, style in _SHOWN.items():
            if name in row:
                value = "unknown" if row[name] is None else format(row[name], style)
                figures.append(f"{name.replace('_', ' ')} {value}")
        self.show(row["steps"] / end, f"{'  '.join(figures)}\n{pace}")


class StudyProgress:
    """Shows how many of a study's runs have ended, and how long the rest may take."""

    TRAINING_SHARE = 0.9  # of a run's time. Scoring its final policy takes the rest

    def __init__(self, show: Show, news: str, total: int) -> None:
        print(news)
        self.show = show
        self.total = total
        self.first_seen: tuple[float, float] | None = None  # a time, and the share done by then

    def __call__(self, under_way: list[PlannedRun], ended: int) -> None:
        trained = sum(min(1, r.folder.steps_so_far() / r.settings["steps"]) for r in under_way)
        done = (ended + self.TRAINING_SHARE * trained) / self.total
        now = time.perf_counter()
        self.first_seen = self.first_seen or (now, done)
        began, done_at_first = self.first_seen
        text = f"{ended} of {self.total} runs done"
        if done_at_first < done < 1:
            text += f", {duration((now - began) * (1 - done) / (done - done_at_first))} left"
        self.show(done, text)
