"""Puts the scores of one task, or of several, on one scale and in the form that is tested."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.studies import statistics
from pong_pg.studies.results import TaskResults
from pong_pg.studies.statistics import Interval, Sample

# These settings change the rules under which a score is made.
RULES = GAME_FIELDS.keys() - {"frame_stack", "frame_difference", "screens", "actions"}


class ScoreSheet:
    """The scores on some tasks, which all have the same variants.

    `kind` is score or score_sticky. By default it is the one that each task is judged on.
    """

    def __init__(self, tasks: Sequence[TaskResults], kind: str = "") -> None:
        self.tasks = tasks
        self.names = [group.name for group in tasks[0].groups]
        by_sticky = all(task.judged_on == "score_sticky" for task in tasks)
        self.judged_on = kind or ("score_sticky" if by_sticky else "score")
        # Points can be averaged as they are if they are worth the same on every task.
        self.normalised = len({task.score_range or _rules_of(task) for task in tasks}) > 1
        self.score_range = (0.0, 1.0) if self.normalised else tasks[0].score_range
        self.decimals = 2 if self.normalised else max(task.decimals for task in tasks)

        self._by_seed = []
        for task in tasks:
            scores = {group.name: task.by_seed(group, kind) for group in task.groups}
            self._by_seed.append(_normalised(scores, task) if self.normalised else scores)
        seeds = [{run.seed for group in task.groups for run in group.runs} for task in tasks]
        self.tasks_share_seeds = len(set().union(*seeds)) < sum(map(len, seeds))

    def sample(self, name: str) -> Sample:
        """A variant's scores, of which no two share their luck.

        Where the tasks have the same seeds, one seed's runs on similar tasks can be nearly alike.
        Counting each would count that luck several times, so they are averaged into one score.
        """
        by_task = [scores[name] for scores in self._by_seed]
        if not self.tasks_share_seeds:
            return [np.array(list(scores.values()), float) for scores in by_task]
        everywhere = [seed for seed in by_task[0] if all(seed in scores for scores in by_task)]
        return [np.array([fmean(scores[seed] for scores in by_task) for seed in everywhere])]

    def seed_means(self, name: str) -> list[float]:
        """The mean over the tasks of each one's first seed, then of its second, and so on."""
        return [fmean(scores) for scores in zip(*self.sample(name), strict=False)]

    def has_mean(self, name: str) -> bool:
        """The mean of only the runs that did not break would reward a variant for breaking."""
        return all(scores.size and np.isfinite(scores).all() for scores in self.sample(name))

    def mean(self, name: str) -> Interval:
        if not self.has_mean(name):
            return Interval()
        return statistics.mean_interval(self.sample(name)).within(self.score_range)

    def iqm(self, name: str) -> Interval:
        if not self.has_mean(name):
            return Interval()
        every_run = [np.array(list(scores[name].values())) for scores in self._by_seed]
        found = statistics.iqm_interval(every_run).within(self.score_range)
        # The bootstrap draws each task's seeds apart, and so would miss the luck that they share.
        return Interval(found.centre) if self.tasks_share_seeds else found

    def ranking(self) -> list[str]:
        """The variants by their means. Those that have none come last."""
        means = {n: statistics.mean(self.sample(n)) for n in self.names if self.has_mean(n)}
        return sorted(self.names, key=lambda name: -means.get(name, -math.inf))


def _rules_of(task: TaskResults) -> tuple[object, ...]:
    return tuple(task.baseline.settings[name] for name in sorted(RULES))


def _normalised(
    scores: dict[str, dict[int, float]], task: TaskResults
) -> dict[str, dict[int, float]]:
    """Scale a task's scores so that its lowest possible one is 0, and its highest 1.

    If those are unknown, the lowest and highest of any run are used. These do not depend on which
    variant made which score, so the scaling cannot favour one.
    """
    pooled = [x for by_seed in scores.values() for x in by_seed.values() if math.isfinite(x)]
    low, high = task.score_range or (min(pooled, default=0), max(pooled, default=0))
    if low == high:
        low, high = low - 1, high + 1
    return {
        name: {seed: (score - low) / (high - low) for seed, score in by_seed.items()}
        for name, by_seed in scores.items()
    }
