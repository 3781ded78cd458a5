"""Searches each variant's ranges with Optuna, in rounds of trials, and says what that showed.

Nothing is kept but the trials' values and their run folders, and a round's values depend only on
the rounds before it. So a search can be resumed, and is the same on any number of workers.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import scipy

from pong_pg.maths.intervals import ALPHA
from pong_pg.settings.values import Settings
from pong_pg.studies.results import RunResult, TaskResults, read_run
from pong_pg.studies.study import Study, Variant, with_values
from pong_pg.support.errors import MachineError

TRIALS_IN_A_ROUND = 4
# These metrics depend on a run's policy alone. Others, such as clip_fraction, also use settings.
POLICY_METRICS = ("entropy", "kl", "games", "score", "window_score", "points_won")


class Trial(NamedTuple):
    values: Settings
    runs: list[RunResult]
    scores: list[float]

    @property
    def score(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def merit(self) -> tuple[float, float]:
        """Trials are ranked by this. One that broke less often wins, whatever the scores."""
        unbroken = fmean(not run.broke for run in self.runs if run.counts)
        return unbroken, fmean([score for score in self.scores if math.isfinite(score)] or [0.0])


class Search:
    """The trials that one variant has had so far."""

    def __init__(self, variant: Variant, out: Path) -> None:
        self.variant = variant
        self.out = out
        self.runs = [read_run(run) for run in variant.trial_runs(out)]
        self.trials = []
        if self.runs:
            task = TaskResults(variant.task, self.runs)
            self.judged_on = task.judged_on
            for number, values in enumerate(variant.trials):
                runs = [run for run in self.runs if run.trial == number]
                scores = [task.score_of(run) for run in runs if run.counts]
                self.trials.append(Trial(values, runs, scores))
        # A trial whose runs the machine lost says nothing, for or against its values.
        self.judged = [trial for trial in self.trials if any(run.counts for run in trial.runs)]

    def best(self) -> Trial:
        if not self.judged:
            raise MachineError(
                f"every trial of {self.variant.label} was lost. Run the same command again."
            )
        return max(self.judged, key=lambda trial: trial.merit)

    def notes(self) -> Iterator[str]:
        """Every reason to doubt that the chosen values are the best ones."""
        variant, chosen = self.variant, self.variant.tuned
        if chosen is None:
            return
        unused = self.unused_settings()
        for name in unused:
            yield (
                f"{name} made no difference to {variant.label}: with the same seed and another "
                "value, training went exactly alike. It may never be read, so no value of it won."
            )
        obstacle = self.obstacle_to_a_winner()
        if obstacle:
            values = ", ".join(f"{name}={value:g}" for name, value in chosen.items())
            yield f"Tuning {variant.label} found no winner: {obstacle}. Its runs use {values}."
        elif len(unused) < len(chosen):
            if not self.trials_differ():
                yield (
                    f"The trials of {variant.label} differ by no more than luck with seeds could "
                    "explain, so its tuned values may be no better than the others."
                )
            for name, value in chosen.items():
                if name not in unused and not 0.1 < variant.ranges[name].place_of(value) < 0.9:
                    yield f"The best {name} for {variant.label} is at the edge of its range."

    def trials_differ(self) -> bool:
        """Whether some broke, or they differ by more than their seeds do (an F test)."""
        if any(run.broke for run in self.runs):
            return True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # SciPy warns if a trial's scores are all equal
            test = scipy.stats.f_oneway(*(trial.scores for trial in self.judged))
        return bool(test.pvalue < ALPHA)

    def arbitrary_settings(self) -> list[str]:
        """The tuned settings whose chosen value did not beat the others."""
        return list(self.variant.ranges) if self.obstacle_to_a_winner() else self.unused_settings()

    def obstacle_to_a_winner(self) -> str | None:
        if not any(run.status == "finished" for run in self.runs):
            return "none of its trials finished"
        if all(trial.values == self.judged[0].values for trial in self.judged):
            return "it has scores for only one set of values"
        best = self.best()
        if best.merit[0] < 1:
            return "every trial had a run that diverged or failed"
        tied = [trial for trial in self.judged if trial.merit == best.merit]
        if any(trial.values != best.values for trial in tied):
            return f"{len(tied)} of its {len(self.judged)} trials tied for the best score"
        return None

    def unused_settings(self) -> list[str]:
        unused = []
        for name, planned in self.variant.control_runs(self.out).items():
            control = read_run(planned)
            original = next(run for run in self.runs if run.seed == control.seed)
            if _trained_alike(original, control):
                unused.append(name)
        return unused


def next_round(study: Study, out: Path) -> Study:
    """The study with more trials for each variant that is being tuned, or with its final values."""
    variants = []
    for variant in study.variants:
        if variant.is_being_tuned:
            search = Search(variant, out)
            count = min(TRIALS_IN_A_ROUND, study.trials - len(variant.trials))
            if count:
                in_first_half = 2 * len(variant.trials) < study.trials
                values = _suggest(search, count, spread_evenly=in_first_half)
                variant = replace(variant, trials=variant.trials + values)
            else:
                best = search.best().values
                variant = replace(variant, tuned=best, settings=with_values(variant.settings, best))
        variants.append(variant)
    return replace(study, variants=variants)


def _suggest(search: Search, count: int, spread_evenly: bool) -> list[Settings]:
    """Values for the next trials. Those that are spread evenly are the same for all variants."""
    import optuna
    from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

    ranges = search.variant.ranges
    space: dict[str, BaseDistribution] = {}
    for name, span in ranges.items():
        if span.whole:
            space[name] = IntDistribution(int(span.low), int(span.high), span.logarithmic)
        else:
            space[name] = FloatDistribution(span.low, span.high, span.logarithmic)
    done = len(search.trials)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Optuna warns that these samplers are experimental
            if spread_evenly:
                sampler = optuna.samplers.QMCSampler(scramble=True, seed=0)
                optimiser = optuna.create_study(sampler=sampler)
                optimiser.tell(optimiser.ask(space), 0)  # it learns the space from a first trial
                asked = [optimiser.ask(space) for _ in range(done + count)][done:]
            else:
                tpe = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, seed=done)
                optimiser = optuna.create_study(direction="maximize", sampler=tpe)
                optimiser.add_trials(
                    optuna.create_trial(params=trial.values, distributions=space, value=trial.score)
                    for trial in search.trials
                    if trial.score is not None
                )
                asked = [optimiser.ask(space) for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [{name: ranges[name].rounded(x) for name, x in one.params.items()} for one in asked]


def _trained_alike(a: RunResult, b: RunResult) -> bool:
    if a.status != "finished" or b.status != "finished" or a.summary["score"] != b.summary["score"]:
        return False
    logged = [name for name in POLICY_METRICS if name in a.metrics and name in b.metrics]
    return all(np.array_equal(a.metrics[name], b.metrics[name], equal_nan=True) for name in logged)
