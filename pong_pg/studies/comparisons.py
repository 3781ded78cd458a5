"""Compares each variant with its baseline, on one task or over several, and words the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any

from pong_pg.maths.intervals import ALPHA
from pong_pg.settings.values import Settings
from pong_pg.studies import statistics
from pong_pg.studies.results import SMALL_SHARE, Group, TaskResults, differing_settings
from pong_pg.studies.scores import ScoreSheet
from pong_pg.studies.statistics import Interval, Standard, seeds_in


@dataclass(frozen=True)
class Comparison:
    variant: str
    baseline: str
    seeds: int
    judged_on: str
    """Either score or score_sticky."""
    differences: dict[str, tuple[Any, Any]]
    """The variant's value and the baseline's, for each setting that both read and that differs."""
    verdict: str = "undecided"
    """One of better, worse and undecided."""
    provisional: bool = False
    """Whether it was tested on so few runs that a rare kind, such as a collapse, may be unseen."""
    seeds_to_be_firm: int = 0
    p: float | None = None
    score: float | None = None
    baseline_score: float | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    probability_of_improvement: float | None = None
    ruled_out: float | None = None
    """A difference larger than this, in either direction, lies outside the interval."""
    normalised: bool = False
    """Whether the scores are on a scale from 0 to 1, and not in the game's own points."""
    summary: str = "not compared"
    """The verdict, or words that say more than undecided, such as "within 1.5 points"."""
    sentence: str = ""
    task: Settings | None = None
    by_task: list["Comparison"] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """The record that --json prints."""
        left_out = ("seeds_to_be_firm", "summary", "sentence", "task", "by_task")
        record = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}
        if self.task is not None:
            record["task"] = self.task
        if self.by_task:
            record["by_task"] = [one.as_dict() for one in self.by_task]
        return record

    @property
    def p_text(self) -> str:
        if self.p is None:
            return ""
        # Rounding to the nearest would show 0.0496 as 0.050, which is too large for its verdict.
        return "< 0.001" if self.p < 0.001 else f"{math.floor(self.p * 1000) / 1000:.3f}"


def pairs_of(names: Sequence[str], against: str) -> list[tuple[str, str]]:
    """Each variant after the first, with the one that it is judged against."""
    if against == "previous":
        return [(name, previous) for previous, name in pairwise(names)]
    return [(name, names[0]) for name in names[1:]]


def compare_within_games(
    tasks: Sequence[TaskResults], against: str, in_batches: bool
) -> list[Comparison]:
    """The comparisons of a study without --across.

    If the variants play several games, each is judged against one that plays the same game.
    """
    sheets = [ScoreSheet([task]) for task in tasks]
    matches = [(sheet, *pair) for sheet in sheets for pair in pairs_of(sheet.names, against)]
    standard = Standard(len(matches), in_batches)
    judged = [compare(*match, standard) for match in matches]
    return judged + [_not_judged(task, tasks[0]) for task in tasks[1:]]


def compare_across_tasks(
    overall: ScoreSheet, task_values: Sequence[Settings], against: str, in_batches: bool
) -> list[Comparison]:
    """The comparisons of a study with --across. Those on single tasks allow for one another."""
    pairs = pairs_of(overall.names, against)
    sheets = [ScoreSheet([task]) for task in overall.tasks]
    of_a_cell = Standard(len(pairs) * len(sheets), in_batches)
    comparisons = []
    for pair in pairs:
        by_task = [
            replace(compare(sheet, *pair, of_a_cell), task=values)
            for sheet, values in zip(sheets, task_values, strict=True)
        ]
        one = compare(overall, *pair, Standard(len(pairs), in_batches))
        sentence = f"Over all tasks, {one.sentence}"
        comparisons.append(replace(one, by_task=by_task, sentence=sentence))
    return comparisons


def compare(sheet: ScoreSheet, name: str, baseline: str, standard: Standard) -> Comparison:
    ours, theirs = sheet.sample(name), sheet.sample(baseline)
    sides = [(task.group(name), task.group(baseline)) for task in sheet.tasks]
    one = Comparison(
        name,
        baseline,
        min(seeds_in(ours)),
        sheet.judged_on,
        _common_differences(sides),
        normalised=sheet.normalised,
    )
    groups = [group for pair in sides for group in pair]
    if 0 in seeds_in([*ours, *theirs]) or not any(group.finished for group in groups):
        sentence = f"{name} cannot be compared with {baseline}: there are no scores to compare."
        return replace(one, sentence=sentence)

    has_means = sheet.has_mean(name) and sheet.has_mean(baseline)
    tested = (ours, theirs) if has_means else statistics.ranked(ours, theirs)
    gap, p = statistics.difference(*tested, standard)
    one = replace(
        one,
        p=known(p),
        seeds_to_be_firm=standard.seeds_to_be_firm(len(ours)),
        provisional=math.isfinite(p) and not all(standard.is_firm(seeds_in(s)) for s in tested),
        score=known(sheet.mean(name).centre),
        baseline_score=known(sheet.mean(baseline).centre),
        probability_of_improvement=statistics.probability_of_improvement(ours, theirs),
    )
    if p < ALPHA:
        one = replace(one, verdict="better" if gap.centre > 0 else "worse")
    if has_means:
        if sheet.score_range:
            width = sheet.score_range[1] - sheet.score_range[0]
            gap = gap.within((-width, width))
        ruled_out = max(map(abs, gap.ends)) if gap.ends else None
        one = replace(one, difference=float(gap.centre), interval=gap.ends, ruled_out=ruled_out)

    idle = all(
        task.learned_nothing(task.group(n)) for task in sheet.tasks for n in (name, baseline)
    )
    one = replace(one, summary=_summary(one, sheet, idle))
    sentence = _sentence(one, sheet, standard)
    if idle:
        sentence += " Neither learned, so this says little about them."
    if has_means and any(run.broke for group in groups for run in group.runs):
        sentence += " Broken runs count as the worst score."
    return replace(one, sentence=sentence)


def known(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _common_differences(sides: Sequence[tuple[Group, Group]]) -> dict[str, tuple[Any, Any]]:
    """A difference that is not the same on every task is listed only with each task."""
    by_task = []
    for group, baseline in sides:
        names = differing_settings([group.settings, baseline.settings])
        names = [name for name in names if name not in group.unread | baseline.unread]
        by_task.append({name: (group.settings[name], baseline.settings[name]) for name in names})
    return {
        name: values
        for name, values in by_task[0].items()
        if all(differences.get(name) == values for differences in by_task)
    }


def _not_judged(task: TaskResults, first: TaskResults) -> Comparison:
    group, baseline = task.baseline, first.baseline
    sentence = (
        f"{group.name} is not judged against {baseline.name}, because a score on {task.name} says "
        f"nothing about one on {first.name}. To run every variant on each game, use --across."
    )
    seeds, differences = len(task.by_seed(group)), _common_differences([(group, baseline)])
    return Comparison(
        group.name, baseline.name, seeds, task.judged_on, differences, sentence=sentence
    )


def _rounded_up(bound: float, decimals: int) -> str:
    """A bound that was rounded down would claim more than the interval does."""
    return f"{math.ceil(bound * 10**decimals) / 10**decimals:.{decimals}f}"


def _summary(one: Comparison, sheet: ScoreSheet, neither_learned: bool) -> str:
    if one.p is None:
        return "too few seeds"
    if one.verdict != "undecided":
        return one.verdict
    if neither_learned:
        return "neither learned"
    if one.ruled_out is None or one.baseline_score is None:
        return one.verdict
    low, high = sheet.score_range or (0, abs(one.baseline_score))
    if one.ruled_out > SMALL_SHARE * (high - low):
        return one.verdict
    unit = "" if one.normalised else " points"
    return f"within {_rounded_up(one.ruled_out, sheet.decimals)}{unit}"


def _sentence(one: Comparison, sheet: ScoreSheet, standard: Standard) -> str:
    name, base, decimals = one.variant, one.baseline, sheet.decimals
    if one.difference is None:
        figures = "The runs are compared by rank, with those that broke in last place"
    else:
        figures = f"{one.score:z.{decimals}f} against {one.baseline_score:z.{decimals}f}"
        if one.normalised:
            figures += " in normalised score"
        elif one.judged_on == "score_sticky":
            figures += " with sticky actions"
    if one.p is None:
        needed = standard.fewest_seeds(len(sheet.sample(name)))
        start = "" if one.difference is None else "The scores are "
        return (
            f"{name} and {base}: too few seeds to tell them apart. {start}{figures}, and a "
            f"verdict needs {needed} seeds of each."
        )

    if one.difference is not None:
        gap = Interval(one.difference, *(one.interval or ()))
        figures += f", a difference of {gap.text(decimals)}"
    p = f"p {one.p_text}" if one.p < 0.001 else f"p = {one.p_text}"
    figures += f" ({p}, probability of improvement {one.probability_of_improvement:.0%})."
    joint = "." if one.difference is None else ":"
    if one.verdict != "undecided":
        return f"{name} is {one.verdict} than {base}{joint} {figures}"
    if one.summary.startswith("within"):
        return f"{name} is {one.summary} of {base}: {figures}"
    undecided = f"{name} and {base}: these seeds cannot tell them apart. {figures}"
    low, high = sheet.score_range or (0, math.inf)
    if one.ruled_out is None or one.ruled_out >= high - low or one.summary == "neither learned":
        return undecided
    bound = _rounded_up(one.ruled_out, decimals)
    return f"{undecided} A difference of more than {bound} is ruled out."
