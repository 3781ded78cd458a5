"""Compares each variant with its baseline, on one task or over several, and words the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from statistics import fmean
from typing import Any

from pong_pg.maths.intervals import ALPHA, Estimate
from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.settings.values import Settings
from pong_pg.studies import statistics
from pong_pg.studies.results import Group, TaskResults, differing_settings
from pong_pg.studies.statistics import Pair, Scores, Significance, present

# These settings change the rules under which a score is made.
RULES = GAME_FIELDS.keys() - {"frame_stack", "actions"}
# An undecided difference is called small if it is bounded by this share of the scores' scale.
SMALL_SHARE = 0.05


@dataclass(frozen=True)
class Comparison:
    variant: str
    baseline: str
    seeds: int
    judged_on: str
    """Either score or score_sticky."""
    differences: dict[str, tuple[Any, Any]]
    """For every setting that differs, the variant's value and then the baseline's."""
    verdict: str = "undecided"
    """One of better, worse and undecided."""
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
    closeness: str = ""
    """Words such as "within 1.5 points", if it is undecided and the difference must be small."""
    too_few_seeds: bool = False
    """Whether the seeds are so few that even the widest gap would stay undecided."""
    sentence: str = ""
    task: Settings | None = None
    by_task: list["Comparison"] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """The record that --json prints."""
        left_out = ("closeness", "too_few_seeds", "sentence", "task", "by_task")
        record = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}
        if self.task is not None:
            record["task"] = self.task
        if self.by_task:
            record["by_task"] = [one.as_dict() for one in self.by_task]
        return record


class AllTasks:
    """The scores of a study with --across, where every task has the same variants in one order."""

    def __init__(self, tasks: Sequence[TaskResults]) -> None:
        self.tasks = tasks
        self.names = [group.name for group in tasks[0].groups]
        # Points can be averaged as they are if they are worth the same on every task.
        scales = {task.score_range or _rules_of(task.baseline) for task in tasks}
        self.normalised = len(scales) > 1
        self.decimals = 2 if self.normalised else max(task.decimals for task in tasks)
        by_sticky = all(task.judged_on == "score_sticky" for task in tasks)
        self.judged_on = "score_sticky" if by_sticky else "score"

    def scores(self, seeds: int | None = None) -> list[list[Scores]]:
        """For each variant and then each task, the scores of the first `seeds`, on one scale."""
        by_task = []
        for task in self.tasks:
            scores: list[Scores] = [task.by_seed(group)[:seeds] for group in task.groups]
            if self.normalised:
                scores = statistics.normalised(scores, task.score_range)
            by_task.append(scores)
        return [list(of_variant) for of_variant in zip(*by_task, strict=True)]

    def pairs(self, seeds: int | None = None) -> list[Pair]:
        baseline, *others = map(statistics.mean_over_tasks, self.scores(seeds))
        return [(other, baseline) for other in others]

    def estimates(self) -> dict[str, tuple[list[float], Estimate | None]]:
        """For each variant, best first: every seed's mean over the tasks, and the IQM."""
        found = {}
        for name, by_task in zip(self.names, self.scores(), strict=True):
            means = present(statistics.mean_over_tasks(by_task))
            found[name] = means, statistics.iqm_estimate([present(s) for s in by_task])
        return dict(sorted(found.items(), key=lambda item: -fmean(item[1][0] or [-math.inf])))


def compare_within_games(
    tasks: Sequence[TaskResults], in_batches: bool
) -> tuple[list[Comparison], dict[str, int]]:
    """The comparisons of a study without --across, and the seeds that each variant should have.

    If the variants play several games, the first variant on each game is that game's baseline.
    """
    matches = [(task, group) for task in tasks for group in task.groups[1:]]

    def pairs(seeds: int | None = None) -> list[Pair]:
        return [_pair(task, group, seeds) for task, group in matches]

    results = statistics.decide_in_batches(pairs) if in_batches else statistics.decide_once(pairs())
    level = _level(in_batches)
    comparisons = [
        _on_one_task(task, group, result, level, len(matches))
        for (task, group), result in zip(matches, results, strict=True)
    ]
    wanted = _seeds_wanted(comparisons, results)
    return comparisons + [_not_judged(task, tasks[0]) for task in tasks[1:]], wanted


def compare_across_tasks(
    overall: AllTasks, task_values: Sequence[Settings], in_batches: bool
) -> tuple[list[Comparison], dict[str, int]]:
    """The comparisons of a study with --across, and the seeds that each variant should have.

    Seeds are added until the comparison over all tasks is decided. The tests on single tasks use
    those same seeds, and are corrected for one another.
    """
    tasks, level = overall.tasks, _level(in_batches)
    if in_batches:
        results = statistics.decide_in_batches(overall.pairs)
    else:
        results = statistics.decide_once(overall.pairs())
    cells = [
        _pair(task, task.groups[place], result.seeds)
        for place, result in enumerate(results, start=1)
        for task in tasks
    ]
    cell_results = iter(statistics.decide_once(cells, level))

    comparisons = []
    for place, result in enumerate(results, start=1):
        by_task = []
        for task, values in zip(tasks, task_values, strict=True):
            one = _on_one_task(task, task.groups[place], next(cell_results), level, len(cells))
            by_task.append(replace(one, task=values))
        comparisons.append(_over_all_tasks(overall, place, result, level, by_task))
    return comparisons, _seeds_wanted(comparisons, results)


def _level(in_batches: bool) -> float:
    return statistics.POCOCK_LEVEL if in_batches else ALPHA


def _rules_of(group: Group) -> tuple[Any, ...]:
    return tuple(group.settings[name] for name in sorted(RULES))


def _pair(task: TaskResults, group: Group, seeds: int | None) -> Pair:
    return task.by_seed(group)[:seeds], task.by_seed(task.baseline)[:seeds]


def _seeds_wanted(comparisons: list[Comparison], results: list[Significance]) -> dict[str, int]:
    wanted: dict[str, int] = {}
    for comparison, result in zip(comparisons, results, strict=True):
        seeds = result.seeds + statistics.BATCH if result.wants_more else result.seeds
        for name in (comparison.variant, comparison.baseline):
            wanted[name] = max(wanted.get(name, 0), seeds)
    return wanted


def _differences(group: Group, baseline: Group) -> dict[str, tuple[Any, Any]]:
    names = differing_settings([group.settings, baseline.settings])
    return {name: (group.settings[name], baseline.settings[name]) for name in names}


def _not_judged(task: TaskResults, first: TaskResults) -> Comparison:
    group, baseline = task.baseline, first.baseline
    sentence = (
        f"{group.name} is not judged against {baseline.name}, because a score on {task.name} says "
        f"nothing about one on {first.name}. To run every variant on each game, use --across."
    )
    seeds, differences = len(task.scores(group)), _differences(group, baseline)
    return Comparison(
        group.name, baseline.name, seeds, task.judged_on, differences, sentence=sentence
    )


def _on_one_task(
    task: TaskResults, group: Group, result: Significance, level: float, tests: int
) -> Comparison:
    ours, theirs = map(present, _pair(task, group, result.seeds))
    differences = _differences(group, task.baseline)
    one = Comparison(group.name, task.baseline.name, len(ours), task.judged_on, differences)
    sides = [group, task.baseline]
    one = _with_figures(one, ours, theirs, result.p, level, sides)
    one = replace(one, too_few_seeds=_too_few_seeds(one, len(theirs), level, tests))
    return _with_words(one, task.decimals, task.score_range, sides)


def _over_all_tasks(
    overall: AllTasks, place: int, result: Significance, level: float, by_task: list[Comparison]
) -> Comparison:
    """`place` is the variant's place in the list of variants, where the baseline has 0."""
    tasks, names = overall.tasks, overall.names
    ours, theirs = map(present, overall.pairs(result.seeds)[place - 1])
    # A difference that is not the same on every task is listed only with each task.
    common = {
        name: values
        for name, values in by_task[0].differences.items()
        if all(one.differences.get(name) == values for one in by_task)
    }
    one = Comparison(names[place], names[0], len(ours), overall.judged_on, common)
    sides = [group for task in tasks for group in (task.groups[place], task.baseline)]
    one = _with_figures(one, ours, theirs, result.p, level, sides)
    one = replace(one, normalised=overall.normalised, by_task=by_task)
    if one.difference is not None:
        chances = present([on_task.probability_of_improvement for on_task in by_task])
        one = replace(one, probability_of_improvement=fmean(chances))
    score_range = (0.0, 1.0) if overall.normalised else tasks[0].score_range
    one = replace(one, too_few_seeds=_too_few_seeds(one, len(theirs), level, len(names) - 1))
    one = _with_words(one, overall.decimals, score_range, sides)
    return replace(one, sentence=f"Over all tasks, {one.sentence}")


def _with_figures(
    blank: Comparison,
    ours: list[float],
    theirs: list[float],
    p: float | None,
    level: float,
    sides: list[Group],
) -> Comparison:
    if not ours or not theirs or not any(side.finished for side in sides):
        return blank
    gap, low, high = statistics.difference_estimate(ours, theirs, level)
    # Equal scores, or the stand-ins for broken runs, say nothing of how far a seed can stray.
    spread_is_known = len(set(ours)) > 1 or len(set(theirs)) > 1
    spread_is_known &= all(side.finished for side in sides)
    interval = (low, high) if spread_is_known and low is not None and high is not None else None
    verdict = "undecided"
    if p is not None and p <= ALPHA:
        verdict = "better" if gap > 0 else "worse"
    return replace(
        blank,
        verdict=verdict,
        p=p,
        score=fmean(ours),
        baseline_score=fmean(theirs),
        difference=gap,
        interval=interval,
        probability_of_improvement=statistics.probability_of_improvement(ours, theirs),
        ruled_out=max(map(abs, interval)) if interval else None,
    )


def _with_words(
    one: Comparison, decimals: int, score_range: tuple[float, float] | None, sides: list[Group]
) -> Comparison:
    one = replace(one, closeness=closeness_of(one, decimals, score_range))
    return replace(one, sentence=_sentence(one, decimals) + _caveats(one, sides))


def _rounded_up(bound: float, decimals: int) -> str:
    """A bound that was rounded down would claim more than the interval does."""
    return f"{math.ceil(bound * 10**decimals) / 10**decimals:.{decimals}f}"


def closeness_of(one: Comparison, decimals: int, score_range: tuple[float, float] | None) -> str:
    if one.verdict != "undecided" or one.ruled_out is None or one.baseline_score is None:
        return ""
    scale = score_range[1] - score_range[0] if score_range else abs(one.baseline_score)
    if one.ruled_out > SMALL_SHARE * scale:
        return ""
    unit = "" if one.normalised else " points"
    return f"within {_rounded_up(one.ruled_out, decimals)}{unit}"


def _sentence(one: Comparison, decimals: int) -> str:
    name, base = one.variant, one.baseline
    if one.difference is None or one.baseline_score is None:
        return f"{name} cannot be compared with {base}: there are no scores to compare."
    scores = f"{one.score:.{decimals}f} against {one.baseline_score:.{decimals}f}"
    if one.normalised:
        scores += " in normalised score"
    elif one.judged_on == "score_sticky":
        scores += " with sticky actions"
    if one.p is None:
        return f"{name} and {base}: a single seed cannot tell them apart. The scores are {scores}."

    gap = Estimate(one.difference, *(one.interval or ())).text(decimals)
    p = "p < 0.001" if one.p < 0.001 else f"p = {one.p:.3f}"
    chance = f"probability of improvement {one.probability_of_improvement:.0%}"
    figures = f"{scores}, a difference of {gap} ({p}, {chance})."
    if one.verdict != "undecided":
        return f"{name} is {one.verdict} than {base}: {figures}"
    if one.closeness:
        return f"{name} is {one.closeness} of {base}: {figures}"
    undecided = f"{name} and {base}: these seeds cannot tell them apart. {figures}"
    if one.ruled_out is None:
        return undecided
    bound = _rounded_up(one.ruled_out, decimals)
    return f"{undecided} A difference of more than {bound} is ruled out."


def _too_few_seeds(one: Comparison, baseline_seeds: int, level: float, tests: int) -> bool:
    undecided = one.p is not None and one.p > ALPHA
    return undecided and statistics.smallest_p(one.seeds, baseline_seeds) * tests > level


def _caveats(one: Comparison, sides: list[Group]) -> str:
    caveats = ""
    if one.difference is not None and any(run.broke for side in sides for run in side.runs):
        caveats += " Broken runs count as the worst score."
    if one.too_few_seeds:
        caveats += " That is too few seeds to call any difference."
    return caveats
