"""Puts the results of a study into tables and sentences, with notes on what to doubt."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import fmean

from pong_pg.algorithms.surrogate import flaws_of
from pong_pg.settings.values import Settings, flag
from pong_pg.studies.comparisons import (
    Comparison,
    compare_across_tasks,
    compare_within_games,
    known,
)
from pong_pg.studies.results import (
    MILESTONES,
    Group,
    RunResult,
    TaskResults,
    differing_settings,
    split_into_tasks,
)
from pong_pg.studies.scores import RULES, ScoreSheet
from pong_pg.studies.statistics import BATCH, LOOKS, POCOCK_LEVEL
from pong_pg.studies.study import SEEDS_IN_A_TRIAL, Study, label_of
from pong_pg.studies.tables import Table
from pong_pg.studies.tuning import Search


class Analysis:
    """`searches` are the study's tuning. No comparison uses their runs.

    `against` is first or previous. `in_batches` says that seeds were added until a verdict came.
    """

    def __init__(
        self,
        runs: Sequence[RunResult],
        study: Study | None = None,
        searches: Sequence[Search] = (),
        against: str = "first",
        in_batches: bool = False,
    ) -> None:
        self.runs = runs
        self.study = study
        self.searches = {search.variant.label: search for search in searches}
        self.against = against
        self.in_batches = in_batches
        self.tasks = split_into_tasks(runs)
        self.groups = [group for task in self.tasks for group in task.groups]
        self.variant_names = list(dict.fromkeys(run.variant for run in runs))
        self.overall: ScoreSheet | None = None
        self.tasks_are_rates = False
        if study and study.tasks:
            self.overall = ScoreSheet(self.tasks)
            values = [task.values for task in study.tasks]
            self.tasks_are_rates = len(values) > 1 and all(list(one) == ["lr"] for one in values)
            comparisons = compare_across_tasks(self.overall, values, against, in_batches)
        else:
            comparisons = compare_within_games(self.tasks, against, in_batches)
        places = {name: place for place, name in enumerate(self.variant_names)}
        self.comparisons = sorted(comparisons, key=lambda one: places[one.variant])

    def seeds_wanted(self) -> dict[str, int]:
        """With --seeds auto: the seeds that each variant should have for the next look."""
        planned = {group.name: len(group.runs) for group in self.groups}
        wanted = dict(planned)
        for one in self.comparisons:
            if one.verdict == "undecided" and one.probability_of_improvement is not None:
                sides = one.variant, one.baseline
                seeds = min(min(planned[name] for name in sides) + BATCH, BATCH * LOOKS)
                wanted |= {name: max(wanted[name], seeds) for name in sides}
        return wanted

    def tuned(self, group: Group) -> Settings:
        """The values that tuning chose for this variant, if it was tuned."""
        search = self.searches.get(group.label)
        return (search.variant.tuned or {}) if search else {}

    def _comparison(self, name: str, task: TaskResults | None = None) -> Comparison | None:
        """How a variant was judged, on one task or over all of them. A baseline was not."""
        one = next((one for one in self.comparisons if one.variant == name), None)
        return one.by_task[self.tasks.index(task)] if one and one.by_task and task else one

    # Tables

    def table(self) -> Table:
        """A row for each variant on each task, with the best variant of a task first."""
        return [row for task in self.tasks for row in self._rows(task)]

    def grid(self) -> Table:
        """With --across: a row for each variant, best first, and a column for each task."""
        if self.overall is None:
            return []
        decimals = self.overall.decimals
        scale = "normalised " if self.overall.normalised else ""
        rows = []
        for name in self.overall.ranking():
            row = {"variant": name}
            for task in self.tasks:
                cell = ScoreSheet([task]).mean(name).text(task.decimals)
                one = self._comparison(name, task)
                verdict = one.verdict if one else ""
                row[task.name] = f"{cell} {verdict}" if verdict in ("better", "worse") else cell
            row[f"{scale}mean [95%]"] = self.overall.mean(name).text(decimals)
            row[f"{scale}IQM [95%]"] = self.overall.iqm(name).text(decimals)
            rows.append(row)
        return rows

    def verdict_table(self) -> Table:
        signed = f"+z.{(self.overall or self.tasks[0]).decimals}f"
        rows = []
        for one in self.comparisons:
            chance = one.probability_of_improvement
            row = {"variant": one.variant, "against": one.baseline, "verdict": one.summary}
            row["difference"] = "" if one.difference is None else format(one.difference, signed)
            row["interval"] = " to ".join(format(end, signed) for end in one.interval or ())
            row["probability of improvement"] = "" if chance is None else f"{chance:.0%}"
            rows.append(row | {"p": one.p_text})
        return rows

    def settings_table(self) -> Table:
        names = differing_settings([group.settings for group in self.groups])
        return [
            {"variant": group.label}
            | {flag(name): "" if name in group.unread else group.settings[name] for name in names}
            for group in self.groups
            if names
        ]

    def summary_rows(self) -> Table:
        """The scores and verdicts as plain numbers. The rows over all tasks come last."""
        rows = []
        for task in self.tasks:
            sheet = ScoreSheet([task])
            for name in sheet.names:
                rows.append(_summary_row(task.name, name, sheet, self._comparison(name, task)))
        if self.overall:
            everywhere = "all, normalised" if self.overall.normalised else "all"
            for name in self.variant_names:
                rows.append(_summary_row(everywhere, name, self.overall, self._comparison(name)))
        return rows

    def trial_rows(self) -> list[Settings]:
        """A row for each run of the tuning, with the values that it tried."""
        rows = []
        for search in self.searches.values():
            for number, trial in enumerate(search.trials):
                for run in trial.runs:
                    names = {key: value for key, value in run.identity.items() if key != "seed"}
                    rows.append(
                        names | dict(trial=number, seed=run.seed) | trial.values | run.figures
                    )
        return rows

    def _rows(self, task: TaskResults) -> Iterator[dict[str, str]]:
        judged = ScoreSheet([task])
        plain, sticky = (ScoreSheet([task], kind) for kind in ("score", "score_sticky"))
        by_expected = task.progress_metric == "expected_score"
        area_style = ".1%" if task.progress_metric == "points_won" else f".{task.decimals}f"
        for group in task.ranking:
            finished, planned = len(group.finished), len(group.runs)
            area = group.expected_score_area if by_expected else group.area
            row = {
                "task": task.name if len(self.tasks) > 1 else "",
                "variant": group.name,
                "tuned": self._tuned_text(group),
                "seeds": str(planned) if finished == planned else f"{finished} of {planned}",
                "score [95%]": plain.mean(group.name).text(task.decimals),
                "sticky [95%]": sticky.mean(group.name).text(task.decimals),
                "IQM [95%]": judged.iqm(group.name).text(task.decimals),
                "area under curve": "" if area is None else format(area, area_style),
            }
            for score in MILESTONES:
                row[f"steps to {score}"] = _median_steps(group, score) if task.has_rallies else ""
            yield row

    def _tuned_text(self, group: Group) -> str:
        parts = []
        for name, value in self.tuned(group).items():
            arbitrary = name in self.searches[group.label].arbitrary_settings()
            parts.append(f"{name}={value:g}" + (" (no winner)" if arbitrary else ""))
        return ", ".join(parts)

    # Sentences

    def failures_to_learn(self) -> list[str]:
        """A warning for each task on which no variant learned. It goes before the verdicts."""
        warnings = []
        for task in self.tasks:
            scored = [group for group in task.groups if group.finished]
            if scored and all(map(task.learned_nothing, scored)):
                warnings.append(
                    f"No variant learned on {task.name}: none ended clearly above the score that "
                    "it began with. Try more --steps, or another --lr."
                )
        return warnings

    def verdicts(self) -> list[str]:
        if not self.comparisons:
            return ["There is one variant, so there is nothing to compare it with."]
        return [one.sentence for one in self.comparisons]

    def verdicts_by_task(self) -> list[str]:
        return [
            f"On {task.name}, {on_task.sentence}"
            for one in self.comparisons
            for task, on_task in zip(self.tasks, one.by_task, strict=False)
        ]

    def ranking_changes(self) -> list[str]:
        """With --across: whether the variants come in the same order on every task."""
        if self.overall is None or len(self.tasks) < 2 or not self.comparisons:
            return []
        said = []
        for one in self.comparisons:
            verdicts = [(t.name, c.verdict) for t, c in zip(self.tasks, one.by_task, strict=True)]
            wins = [task for task, verdict in verdicts if verdict == "better"]
            losses = [task for task, verdict in verdicts if verdict == "worse"]
            if wins and losses:
                said.append(
                    f"The ranking changes with the task: {one.variant} is better than "
                    f"{one.baseline} on {', '.join(wins)}, and worse on {', '.join(losses)}."
                )
        tasks_by_order: dict[str, list[str]] = {}
        for task in self.tasks:
            tasks_by_order.setdefault(_order(task), []).append(task.name)
        if len(tasks_by_order) == 1:
            return said or [f"The ranking by mean score is {_order(self.tasks[0])} on every task."]
        if not said:
            said.append("The ranking by mean score changes with the task, perhaps only by luck.")
        for order, names in tasks_by_order.items():
            said.append(f"On {' and '.join(names)}, the order of the means is {order}.")
        return said

    def what_the_rates_show(self) -> list[str]:
        """With --across lr=LOW,HIGH: what each variant's two verdicts mean together."""
        if not self.tasks_are_rates or len(self.tasks) != 2 or len(self.failures_to_learn()) == 2:
            return []
        lessons = []
        for one in self.comparisons:
            low, high = sorted(one.by_task, key=lambda on_task: (on_task.task or {})["lr"])
            if None not in (low.p, high.p, low.difference, high.difference):
                lesson = _lesson_of_two_rates(low, high, self.tasks[0].decimals)
                lessons.append(f"Taken together: {lesson}")
        return lessons

    def differences(self) -> Iterator[str]:
        for one in self.comparisons:
            each = [f"{flag(n)} ({a!r} against {b!r})" for n, (a, b) in one.differences.items()]
            by_task = {name: None for on_task in one.by_task for name in on_task.differences}
            each += [f"{flag(n)} (by task)" for n in by_task if n not in one.differences]
            yield f"{one.variant} differs from {one.baseline} in {', '.join(each) or 'no setting'}."

    def method(self) -> str:
        """A paragraph for a paper, which says how these runs were made and compared."""
        said = ["Each run of a variant had its own random seed."]
        said += [self._how_trained(task) for task in self.tasks]
        if self.study and self.searches:
            ranges = {
                f"{name} from {span.low:g} to {span.high:g}": None
                for search in self.searches.values()
                for name, span in search.variant.ranges.items()
            }
            tuned = dict.fromkeys(search.variant.name for search in self.searches.values())
            where = " on each task" if self.overall else ""
            said.append(
                f"We tuned {', '.join(tuned)} separately{where} ({'; '.join(ranges)}), with "
                f"{self.study.trials} trials of {SEEDS_IN_A_TRIAL} seeds, and report new seeds."
            )
        if any(run.broke for run in self.runs):
            said.append(
                "A run that diverged or failed was given the lowest score that its game allows. "
                "Where that is unknown, it was put last, and ranks were tested in place of scores."
            )
        left_out = sum(not run.counts for run in self.runs)
        if left_out:
            said.append(f"{left_out} of {len(self.runs)} runs had no score, and were left out.")
        if any(one.p is not None for one in self.comparisons):
            said += self._how_tested()
        else:
            said.append("No difference was tested.")
        return " ".join(said)

    def _how_trained(self, task: TaskResults) -> str:
        runs = [run for group in task.groups for run in group.runs if run.trained]
        if not runs:
            return f"On {task.name}, no run finished."
        seeds = _span([len(task.by_seed(group)) for group in task.groups], "run")
        steps = _span([run.summary["steps"] for run in runs], "step")
        games = _span([run.settings["eval_games"] for run in runs], "game")
        sticky = " with sticky actions" if task.judged_on == "score_sticky" else ""
        return (
            f"On {task.name}, each variant had {seeds} of {steps}, and a run's score is the mean "
            f"of {games}{sticky}, played by its final policy."
        )

    def _how_tested(self) -> Iterator[str]:
        baseline = "the one before it" if self.against == "previous" else "the baseline"
        yield (
            f"Each variant's mean score was compared with that of {baseline} by a two-sided Welch "
            "test at the 0.05 level, with Bonferroni's correction for the number of comparisons, "
            "which the intervals of differences share. A mean has Student's 95% interval."
        )
        yield (
            "Standard errors were of the type HC3, or pooled where that was larger. Each interval "
            "was lengthened on the side to which the scores were skewed, by the first term of the "
            "Cornish-Fisher expansion. No p was taken as less than the least that a permutation "
            "test could give. A difference was also called if all of one side's runs beat all of "
            "the other's on each task, and a sign test found that significant."
        )
        if self.in_batches:
            yield (
                f"Seeds were added {BATCH} at a time, up to {BATCH * LOOKS}, while a comparison "
                f"was undecided. Each look used Pocock's level of {POCOCK_LEVEL}, for which "
                "p-values and the intervals of differences are adjusted."
            )
        if self.study and self.study.extended:
            yield "Seeds were added after the study began, for which p-values are not adjusted."
        if self.overall:
            if self.overall.normalised:
                yield (
                    "Each task's scores were normalised from 0 to 1, between the lowest and the "
                    "highest that the game allows or, where those are unknown, that any run got."
                )
            if self.overall.tasks_share_seeds:
                yield "The tasks shared their seeds, so each seed's mean over them was one score."
            else:
                yield (
                    "Each task had seeds of its own, and the test over all tasks was stratified by "
                    "task. So was the bootstrap of the interquartile mean (IQM; Agarwal et al., "
                    "2021), whose interval was widened to allow for few seeds."
                )

    # Notes

    @cached_property
    def notes(self) -> list[str]:
        """Everything that should make a reader careful with the verdicts."""
        notes = list(self._notes_on_seeds())
        for task in self.tasks:
            for group in task.groups:
                notes += _notes_on_runs("Seed", group.runs, math.isfinite(task.worst_score))
        for search in self.searches.values():
            notes += _notes_on_runs("Tuning seed", search.runs, has_worst_score=False)
            notes += search.notes()
        for task in self.tasks:
            notes += _notes_on_fairness(task)
        if self.tasks_are_rates and self.comparisons:
            notes.append(
                "A mean over learning rates favours the variant that works at all of them. It does "
                "not say which is better at its own best rate."
            )
        if 0 < len(self.searches) < len(self.groups):
            notes.append("Some variants were tuned and others were not, which favours the tuned.")
        if self.study:
            notes += self.study.notes_on_reach()
        if self.study and self.study.extended:
            notes.append("Seeds were added by hand. If a result prompted that, p is too small.")
        for group in self.groups:
            if len({run.seed for run in group.runs}) < len(group.runs):
                notes.append(f"{group.label} has the same seed more than once. Repeats count once.")
            for flaw in flaws_of(group.runs[0].settings):
                notes.append(f"{group.name} is flawed on purpose: {flaw}.")
        return list(dict.fromkeys(notes))

    def _notes_on_seeds(self) -> Iterator[str]:
        on_tasks = [on_task for one in self.comparisons for on_task in one.by_task]
        needed = [one.seeds_to_be_firm for one in (*self.comparisons, *on_tasks) if one.provisional]
        if needed:
            yield (
                "These verdicts are provisional. So few runs can miss a rarer kind of run, such as "
                "a collapse, and a variant that wins most runs may then still lose on average. "
                f"Firm verdicts take {max(needed)} seeds."
            )


def _notes_on_runs(kind: str, runs: Sequence[RunResult], has_worst_score: bool) -> Iterator[str]:
    for run in runs:
        if run.status != "finished":
            effect = "is left out"
            if run.broke:
                effect = (
                    "counts as the worst score" if has_worst_score else "counts as the worst run"
                )
            cause = f"{run.status} ({run.reason.rstrip('.')})"
            if run.trained:
                effect, cause = "is left out of the scores", run.reason
            yield f"{kind} {run.seed} of {label_of(run.variant, run.task)} {effect}: {cause}."


def _notes_on_fairness(task: TaskResults) -> Iterator[str]:
    differing = differing_settings([group.settings for group in task.groups])
    rules = [flag(name) for name in differing if name in RULES]
    if rules:
        yield f"The protocols differ ({', '.join(rules)}), so the scores may not be comparable."
    frames = [run.summary["frames"] for group in task.groups for run in group.finished]
    if frames and max(frames) > 1.1 * min(frames):
        yield f"The budgets differ: from {min(frames):,} to {max(frames):,} frames."
    baseline_scores = task.by_seed(task.baseline)
    for group in task.groups[1:]:
        if task.by_seed(group) == baseline_scores and len(set(baseline_scores.values())) > 1:
            yield (
                f"{group.label} scored exactly as {task.baseline.name} did with every seed, so "
                "what sets it apart may have had no effect at all."
            )


def _lesson_of_two_rates(low: Comparison, high: Comparison, decimals: int) -> str:
    if low.verdict == high.verdict == "undecided":
        return "these runs do not tell the two apart at either rate."
    if low.verdict == high.verdict:
        return f"{low.variant} is {low.verdict} than {low.baseline} at both rates."
    if high.verdict == "undecided":
        return (
            f"{low.variant} is {low.verdict} at the low rate only, so a verdict at one rate would "
            "have said as much about that rate as about the variant."
        )
    robust, fragile = low.baseline, low.variant
    if high.verdict == "better":
        robust, fragile = fragile, robust
    best = {
        low.variant: max(low.score or 0, high.score or 0),
        low.baseline: max(low.baseline_score or 0, high.baseline_score or 0),
    }
    return (
        f"{fragile} falls behind {robust} at the high rate, but was not shown to at the low one. "
        f"So what {robust} buys here is that it bears larger steps. At the better of its two "
        f"rates, {robust} scores {best[robust]:.{decimals}f} and {fragile} "
        f"{best[fragile]:.{decimals}f}."
    )


def _summary_row(task: str, variant: str, sheet: ScoreSheet, one: Comparison | None) -> Settings:
    row: Settings = dict(task=task, variant=variant, seeds=len(sheet.seed_means(variant)))
    row["score"], row["score_low"], row["score_high"] = map(known, sheet.mean(variant))
    row["iqm"], row["iqm_low"], row["iqm_high"] = map(known, sheet.iqm(variant))
    judged = one.as_dict() if one and one.probability_of_improvement is not None else {}
    row |= {name: judged.get(name) for name in ("baseline", "difference")}
    row["difference_low"], row["difference_high"] = judged.get("interval") or (None, None)
    return row | {name: judged.get(name) for name in ("probability_of_improvement", "p", "verdict")}


def _median_steps(group: Group, score: int) -> str:
    """A run that ended without reaching the score counts as the slowest."""
    ended = [run for run in group.runs if run.trained or run.broke]
    reached = sorted(filter(None, (run.milestones.get(score) for run in ended)))
    if not reached:
        return ""
    middle = len(ended) // 2
    median = f"{reached[middle]:,}" if middle < len(reached) else "not reached"
    return f"{median} ({len(reached)}/{len(ended)})"


def _order(task: TaskResults) -> str:
    """The variants that have scores, by their means, as in "a > b = c"."""
    means = [(g.name, fmean(task.scores(g))) for g in task.ranking if task.scores(g)]
    if not means:
        return "unknown"
    text = means[0][0]
    for (_, higher), (name, lower) in pairwise(means):
        text += f" {'>' if higher > lower else '='} {name}"
    return text


def _span(counts: list[int], noun: str) -> str:
    low, high = min(counts), max(counts)
    if low < high:
        return f"{low:,} to {high:,} {noun}s"
    return f"one {noun}" if low == 1 else f"{low:,} {noun}s"
