"""From runs' results to comparisons, a ranked table, and warnings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from pong_pg.algorithms.surrogate import flaws_of
from pong_pg.games.choose import game_class
from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.settings.values import Settings, flag
from pong_pg.studies import statistics
from pong_pg.studies.comparison import Comparison
from pong_pg.studies.results import MILESTONES, RunResult, differing_settings
from pong_pg.studies.statistics import (
    ALPHA,
    POCOCK_LEVEL,
    Decision,
    decide_in_batches,
    decide_once,
    present,
)
from pong_pg.studies.study import Study

_PROTOCOL = GAME_FIELDS.keys() - {"frame_stack", "actions"}


@dataclass
class Group:
    """A variant's runs."""

    name: str
    runs: list[RunResult]
    tuned: Settings

    @property
    def finished(self) -> list[RunResult]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def area(self) -> float | None:
        areas = present([run.area for run in self.finished])
        return fmean(areas) if areas else None

    @cached_property
    def essence(self) -> Settings:
        return self.runs[0].essence


class Analysis:
    """`trials` are the runs of a study's tuning, which no comparison uses."""

    def __init__(
        self,
        results: Sequence[RunResult],
        study: Study | None = None,
        trials: Sequence[RunResult] = (),
    ) -> None:
        self.results, self.study, self.trials = results, study, trials
        self.in_batches = bool(study and study.in_batches)
        games = {game_class(run.settings["env"]) for run in results}
        self.has_rallies = all(game.has_rallies for game in games)
        self.score_range = games.pop().score_range if len(games) == 1 else None
        scored = [run.summary for run in results if run.status == "finished"]
        self.has_sticky = bool(scored) and all(s["score_sticky"] is not None for s in scored)
        # Training with sticky actions aims at the sticky score, so that is the one to test.
        by_sticky = self.has_sticky and all(run.settings["sticky"] for run in results)
        self.judged_on = "score_sticky" if by_sticky else "score"
        # Leaving a broken run out would reward a variant for breaking.
        lowest = min((summary[self.judged_on] for summary in scored), default=None)
        self.worst = self.score_range[0] if self.score_range else lowest

        by_variant = defaultdict(list)
        for run in results:
            by_variant[run.variant].append(run)
        tuned = {variant.name: variant.tuned for variant in study.variants} if study else {}
        self.groups = [
            Group(name, runs, tuned.get(name) or {}) for name, runs in by_variant.items()
        ]
        self.baseline = self.groups[0]
        decide = decide_in_batches if self.in_batches else decide_once
        base, *others = map(self.by_seed, self.groups)
        self.decisions = decide(base, others)

    def by_seed(self, group: Group, key: str = "") -> list[float | None]:
        """None for a run that does not count. A seed that is there twice counts once."""
        runs = {run.seed: run for run in sorted(group.runs, key=lambda run: run.counts)}
        return [self.score_of(runs[seed], key) for seed in sorted(runs)]

    def score_of(self, run: RunResult, key: str = "") -> float | None:
        return run.summary.get(key or self.judged_on, self.worst) if run.counts else None

    def scores(self, group: Group, key: str = "") -> list[float]:
        if key == "score_sticky" and not self.has_sticky:
            return []
        return present(self.by_seed(group, key))

    def median_run(self, group: Group) -> RunResult | None:
        ranked = sorted(group.finished, key=lambda run: run.summary[self.judged_on])
        return ranked[(len(ranked) - 1) // 2] if ranked else None

    @cached_property
    def ranking(self) -> list[Group]:
        return sorted(self.groups, key=lambda group: -fmean(self.scores(group) or [-math.inf]))

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return list(map(self._compare, self.groups[1:], self.decisions))

    def verdicts(self) -> list[str]:
        if len(self.groups) == 1:
            return ["There is one variant, so there is nothing to compare it with."]
        return list(map(str, self.comparisons))

    def table(self) -> list[list[str]]:
        """A header, then a row for each variant, the best first."""
        rows = list(map(self._row, self.ranking))
        shown = [name for name in rows[0] if any(row[name] for row in rows)]
        return [shown, *([row[name] or "-" for name in shown] for row in rows)]

    def trial_rows(self) -> list[Settings]:
        tried = {v.name: v.trials for v in self.study.variants} if self.study else {}
        return [
            dict(variant=run.variant, trial=run.trial, seed=run.seed)
            | tried[run.variant][run.trial or 0]
            | run.figures
            for run in self.trials
        ]

    def differences(self) -> Iterator[str]:
        for one in self.comparisons:
            each = [
                f"{flag(name)} ({a!r} against {b!r})" for name, (a, b) in one.differences.items()
            ]
            yield f"{one.variant} differs from {one.baseline} in {', '.join(each) or 'no setting'}."

    def warnings(self) -> Iterator[str]:
        for run in (*self.results, *self.trials):
            if run.status != "finished":
                counted = run.counts and self.worst is not None
                effect = "counts as the worst score" if counted else "is left out"
                cause = f"{run.status} ({run.reason.rstrip('.')})"
                which = "Seed" if run in self.results else "Tuning seed"
                yield f"{which} {run.seed} of {run.variant} {effect}: {cause}."
        differing = differing_settings([group.essence for group in self.groups])
        if rules := [flag(name) for name in differing if name in _PROTOCOL]:
            yield f"The protocols differ ({', '.join(rules)}), so the scores may not be comparable."
        frames = [run.summary["frames"] for group in self.groups for run in group.finished]
        if frames and max(frames) > 1.1 * min(frames):
            yield f"The budgets differ: from {min(frames):,} to {max(frames):,} frames."
        for variant in self.study.variants if self.study else ():
            for name, value in (variant.tuned or {}).items():
                if not 0.1 < variant.ranges[name].place_of(value) < 0.9:
                    yield f"The best {name} for {variant.name} is at the edge of its range."
        if len({bool(group.tuned) for group in self.groups}) > 1:
            yield "Some variants were tuned and others were not, which favours the tuned ones."
        if self.study and self.study.extended:
            yield "Seeds were added by hand. If a result prompted that, p is too small."
        for group in self.groups:
            if len({run.seed for run in group.runs}) < len(group.runs):
                yield f"{group.name} has the same seed more than once. Repeats count once."
            for flaw in flaws_of(group.runs[0].settings):
                yield f"{group.name} is flawed on purpose: {flaw}."

    def _compare(self, group: Group, decision: Decision) -> Comparison:
        sides, p = (group, self.baseline), decision.p
        ours, theirs = (present(self.by_seed(side)[: decision.seeds]) for side in sides)
        names = differing_settings([side.essence for side in sides])
        differences = {name: (group.essence[name], self.baseline.essence[name]) for name in names}
        blank = Comparison(group.name, self.baseline.name, len(ours), self.judged_on, differences)
        if p is None or not any(side.finished for side in sides):
            return blank
        level = POCOCK_LEVEL if self.in_batches else ALPHA
        gap, low, high = statistics.difference_estimate(ours, theirs, level)
        # Equal scores, or stand-ins for broken runs, say nothing of how far a seed can stray.
        varied = any(len(set(side)) > 1 for side in (ours, theirs))
        measured = varied and all(side.finished for side in sides)
        interval = (low, high) if measured and low is not None and high is not None else None
        caveat = ""
        if any(run.counts and not run.summary for side in sides for run in side.runs):
            caveat += " Broken runs count as the worst score."
        best_possible = statistics.smallest_p(len(ours), len(theirs)) * len(self.decisions)
        if p > ALPHA and best_possible > level:
            caveat += " That is too few seeds to tell."
        return replace(
            blank,
            verdict="undecided" if p > ALPHA else "better" if gap > 0 else "worse",
            p=p,
            score=fmean(ours),
            baseline_score=fmean(theirs),
            difference=gap,
            interval=interval,
            probability_of_improvement=statistics.probability_of_improvement(ours, theirs),
            ruled_out=max(map(abs, interval)) if interval else None,
            caveat=caveat,
        )

    def _row(self, group: Group) -> dict[str, str]:
        def mean(scores: list[float]) -> str:
            return str(statistics.mean_estimate(scores)) if scores else ""

        ended, planned = len(group.finished), len(group.runs)
        area_style = ".1%" if self.has_rallies else ".1f"
        row = {
            "variant": group.name,
            "tuned": ", ".join(f"{name}={value:g}" for name, value in group.tuned.items()),
            "seeds": str(planned) if ended == planned else f"{ended} of {planned}",
            "score [95%]": mean(self.scores(group, "score")),
            "sticky [95%]": mean(self.scores(group, "score_sticky")),
            "IQM [95%]": str(statistics.iqm_estimate(self.scores(group)) or ""),
            "area under curve": "" if group.area is None else format(group.area, area_style),
        }
        for score in MILESTONES if self.has_rallies else ():
            reached = sorted(filter(None, (run.milestones.get(score) for run in group.runs)))
            # The median over all seeds: one that never got there counts as the slowest.
            median = f"{reached[planned // 2]:,}" if len(reached) > planned // 2 else "not reached"
            row[f"steps to {score}"] = f"{median} ({len(reached)}/{planned})" * bool(reached)
        return row
