"""Reads run folders, and groups their runs by variant and by task. No user's code is run."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pong_pg.games.choose import game_class
from pong_pg.games.rules import parse_atari_id
from pong_pg.settings.declared import FIELDS
from pong_pg.settings.files import RUN_FORMAT
from pong_pg.settings.values import Settings
from pong_pg.studies.study import PlannedRun, label_of, load_study
from pong_pg.support.errors import InputError, MachineError
from pong_pg.support.files import NewerFormat, read_json, write_json
from pong_pg.training.code import code_references, identified
from pong_pg.training.expected import has_expected_scores
from pong_pg.training.folder import RunFolder
from pong_pg.training.resolving import unread

FAILURE_FILE = "failure.json"
MOST_SETTINGS_IN_A_NAME = 3  # A variant that would need more is named after its folder.
# These settings change neither what is learned nor what a score means.
INCIDENTAL = {"seed", "out", "workers", "engine", "device", "tensorboard", "threads", "compiled"}
INCIDENTAL |= {"evaluate", "eval_games", "eval_on", "curve", "measure"}
INCIDENTAL |= {"video", "video_seconds", "progress_video"}
# Each is a score at Pong, with the share of the points that a player must win to get it.
MILESTONES = {0: 0.5, 18: 21 / 24}
# A run without expected scores has the first of these as its learning curve. Whole games of Pong
# end too late in a short run to make one.
PROGRESS_METRICS = ("points_won", "window_score", "score")
# The lowest and highest scores that Gymnasium's classic games allow.
SCORE_RANGES = {
    "CartPole-v0": (0.0, 200.0),
    "CartPole-v1": (0.0, 500.0),
    "Acrobot-v1": (-500.0, 0.0),
    "MountainCar-v0": (-200.0, 0.0),
    "Pendulum-v1": (-3255.0, 0.0),
}
SMALL_SHARE = 0.05  # A difference or a gain is small if it is within this share of a score's scale.


class Failure(NamedTuple):
    status: str
    """One of diverged and failed, which are the variant's fault, and lost, the machine's."""
    reason: str
    worth_retrying: bool = False


def read_failure(folder: RunFolder) -> Failure | None:
    if folder.finished or not (folder / FAILURE_FILE).exists():
        return None
    saved = read_json(folder / FAILURE_FILE, RUN_FORMAT)
    return Failure(str(saved.get("status")), str(saved.get("reason")))


def record_failure(folder: RunFolder, failure: Failure | None) -> None:
    """If even this cannot be written, the run simply shows as unfinished."""
    with contextlib.suppress(MachineError, OSError):
        if failure is None:
            (folder / FAILURE_FILE).unlink(missing_ok=True)
        else:
            facts = {"status": failure.status, "reason": failure.reason}
            write_json(folder / FAILURE_FILE, {"format_version": RUN_FORMAT} | facts)


@dataclass(frozen=True, eq=False)
class RunResult:
    variant: str
    settings: Settings
    folder: RunFolder
    trial: int | None
    task: str
    given: Collection[str]
    status: str
    """finished, diverged, failed, lost, or unfinished, which includes a run without a score."""
    reason: str
    summary: dict[str, Any]
    metrics: dict[str, np.ndarray]

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    @property
    def trained(self) -> bool:
        """Whether its training came to an end, with or without a closing score."""
        return bool(self.summary)

    @property
    def broke(self) -> bool:
        """Whether it failed by its variant's own fault."""
        return self.status in ("diverged", "failed")

    @property
    def counts(self) -> bool:
        """Whether it tells us something about its variant's score."""
        return self.status == "finished" or self.broke

    @property
    def comparable_settings(self) -> Settings:
        """Its settings, with users' files told apart by their code and not by their paths."""
        return identified(self.settings, self.folder.path)

    @property
    def milestones(self) -> dict[int, int | None]:
        """On Pong, the steps after which training first won points at the rate of each score."""
        if "points_won" not in self.metrics:
            return {}
        steps = self.metrics["steps"]
        share = np.where(steps > 10_000, self.metrics["points_won"], 0)  # early wins can be luck
        reached = {score: steps[share >= needed] for score, needed in MILESTONES.items()}
        return {score: int(at[0]) if at.size else None for score, at in reached.items()}

    @property
    def score_metric(self) -> str | None:
        """The metric that best shows its score through training, if it has any."""
        if has_expected_scores(self.metrics):
            return "expected_score"
        return "score" if "score" in metrics_with_values([self]) else None

    @property
    def training_scores(self) -> np.ndarray:
        """Its score at each update. It is NaN where there is none yet."""
        return self.metrics[self.score_metric] if self.score_metric else np.zeros(0)

    @property
    def first_score(self) -> float | None:
        """Its first score in training, if that came early enough to show where it began."""
        early = self.training_scores[: math.ceil(len(self.training_scores) / 10)]
        return next((float(score) for score in early if math.isfinite(score)), None)

    @property
    def area(self) -> float | None:
        """The mean height of the first of its PROGRESS_METRICS."""
        names = [name for name in PROGRESS_METRICS if name in self.metrics]
        return self.area_under(names[0]) if names else None

    @property
    def expected_score_area(self) -> float | None:
        return self.area_under("expected_score") if has_expected_scores(self.metrics) else None

    def area_under(self, metric: str) -> float | None:
        """The area under a metric's curve, divided by the run's steps: the curve's mean height."""
        steps, values = self.metrics["steps"], self.metrics[metric]
        known = np.isfinite(values)
        if not known.any():
            return None
        curve = np.interp(steps, steps[known], values[known])
        return float(np.average(curve, weights=np.diff(steps, prepend=0)))

    @property
    def identity(self) -> dict[str, Any]:
        """The columns that say which run a row of a table is."""
        if self.task:
            return {"variant": self.variant, "task": self.task, "seed": self.seed}
        return {"variant": self.variant, "seed": self.seed}

    @property
    def figures(self) -> dict[str, Any]:
        """The other columns of its row in results.csv."""
        row = {name: self.summary.get(name) for name in ("score", "score_sticky")}
        row["status"] = self.status
        row |= {name: self.summary.get(name) for name in ("steps", "frames", "train_seconds")}
        row |= {f"steps_to_{score}": self.milestones.get(score) for score in MILESTONES}
        row |= {"reason": self.reason, "area": self.area}
        return row | {"expected_score_area": self.expected_score_area}


def read_run(run: PlannedRun) -> RunResult:
    """A damaged run is shown as unfinished, so that it does not keep the others from a report."""
    try:
        summary = run.folder.read_summary() if run.folder.finished else {}
        failure = read_failure(run.folder)
        metrics = {name: np.array(row, float) for name, row in run.folder.read_metrics().items()}
    except NewerFormat:
        raise
    except InputError as error:
        return RunResult(*run, status="unfinished", reason=str(error), summary={}, metrics={})
    if failure:
        status, reason = failure.status, failure.reason
    elif not summary:
        status, reason = "unfinished", "it has not ended"
    elif summary["score"] is None:
        status, reason = "unfinished", "it was not scored"
    else:
        status, reason = "finished", ""
    return RunResult(*run, status=status, reason=reason, summary=summary, metrics=metrics)


@dataclass(eq=False)
class Group:
    """The runs of one variant on one task."""

    name: str
    runs: list[RunResult]

    @property
    def label(self) -> str:
        return label_of(self.name, self.runs[0].task)

    @property
    def finished(self) -> list[RunResult]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def area(self) -> float | None:
        return _mean_area([run.area for run in self.runs if run.trained])

    @property
    def expected_score_area(self) -> float | None:
        return _mean_area([run.expected_score_area for run in self.runs if run.trained])

    @cached_property
    def settings(self) -> Settings:
        return self.runs[0].comparable_settings

    @cached_property
    def unread(self) -> set[str]:
        """The settings that its runs are known not to read. A user's code is not run to ask it."""
        settings = self.runs[0].settings
        try:
            return set() if code_references(settings) else set(unread(settings))
        except InputError:  # it names a part that this release lacks
            return set()


def _mean_area(areas: list[float | None]) -> float | None:
    """None unless every run has a curve, since those without are the slowest."""
    known = [area for area in areas if area is not None]
    return fmean(known) if areas and known == areas else None


class TaskResults:
    """The runs whose scores can be compared with one another, because they are on one task."""

    def __init__(self, name: str, runs: Sequence[RunResult]) -> None:
        self.name = name
        by_variant = defaultdict(list)
        for run in runs:
            by_variant[run.variant].append(run)
        self.groups = [Group(variant, its_runs) for variant, its_runs in by_variant.items()]

        game = game_class(runs[0].settings["env"])
        self.has_rallies = game.has_rallies
        scored = [run.summary for run in runs if run.status == "finished"]
        self.has_sticky = bool(scored) and all(s["score_sticky"] is not None for s in scored)
        # Training with sticky actions aims at the sticky score. Each run measures that score at
        # its own stickiness, so it can be judged only if all runs have the same.
        stickiness = {run.settings["sticky"] for run in runs}
        by_sticky = self.has_sticky and len(stickiness) == 1 and stickiness != {0}
        self.judged_on = "score_sticky" if by_sticky else "score"

        scores = [summary[self.judged_on] for summary in scored]
        self.score_range = game.score_range or SCORE_RANGES.get(runs[0].settings["env"])
        low, high = self.score_range or (-math.inf, math.inf)
        if not all(low <= score <= high for score in scores):
            self.score_range = None  # the env has been changed, and has kept its name
        # A broken run gets this score. Leaving it out would reward a variant for breaking, and the
        # lowest score of the other runs might be a good one.
        self.worst_score = self.score_range[0] if self.score_range else -math.inf
        small_scores = not self.score_range and max(map(abs, scores), default=0) < 5
        self.decimals = 3 if small_scores else 1

    @property
    def baseline(self) -> Group:
        return self.groups[0]

    def group(self, name: str) -> Group:
        return next(group for group in self.groups if group.name == name)

    @cached_property
    def ranking(self) -> list[Group]:
        return sorted(self.groups, key=lambda group: -fmean(self.scores(group) or [-math.inf]))

    @cached_property
    def progress_metric(self) -> str | None:
        """The metric that its learning curves show."""
        runs = [run for group in self.groups for run in group.runs]
        trained = [run for run in runs if run.trained] or [run for run in runs if run.metrics]
        if trained and all(has_expected_scores(run.metrics) for run in trained):
            return "expected_score"
        known = metrics_with_values(runs)
        return next((name for name in PROGRESS_METRICS if name in known), None)

    def score_of(self, run: RunResult, kind: str = "") -> float:
        """The score of a run that counts. By default, `kind` is the one that is judged."""
        return self.worst_score if run.broke else run.summary[kind or self.judged_on]

    def by_seed(self, group: Group, kind: str = "") -> dict[int, float]:
        """The scores in the order of their seeds. A seed that is there twice counts once."""
        if kind == "score_sticky" and not self.has_sticky:
            return {}
        runs = sorted((run for run in group.runs if run.counts), key=lambda run: run.seed)
        return {run.seed: self.score_of(run, kind) for run in runs}

    def scores(self, group: Group) -> list[float]:
        return list(self.by_seed(group).values())

    def learned_nothing(self, group: Group) -> bool:
        """Whether its finished runs are known to have ended about where they began, or lower."""
        starts = [run.first_score for run in group.finished if run.first_score is not None]
        start = fmean(starts) if starts else self.worst_score
        if not group.finished or not math.isfinite(start):
            return False
        low, high = self.score_range or (0, abs(start))
        end = fmean(map(self.score_of, group.finished))
        return end <= start + SMALL_SHARE * (high - low)

    def median_run(self, group: Group) -> RunResult | None:
        ranked = sorted(group.finished, key=lambda run: run.summary[self.judged_on])
        return ranked[(len(ranked) - 1) // 2] if ranked else None


def split_into_tasks(runs: Sequence[RunResult]) -> list[TaskResults]:
    """Split by the tasks of --across. Without those, split by the game that each variant plays."""
    games: dict[str, str] = {}
    by_task = defaultdict(list)
    for run in runs:
        if not run.task and run.variant not in games:
            games[run.variant] = game_played(run.comparable_settings)
        by_task[run.task or games[run.variant]].append(run)
    return [TaskResults(name, its_runs) for name, its_runs in by_task.items()]


def game_played(settings: Settings) -> str:
    """A name that is the same wherever a score means the same, as for all the ids of Pong."""
    atari = parse_atari_id(settings["env"])
    words = [atari.rom.replace("_", " ").title() if atari else settings["env"]]
    words += [f"{name} {settings[name]}" for name in ("mode", "difficulty") if settings[name]]
    return ", ".join(words)


def metrics_with_values(runs: Sequence[RunResult]) -> list[str]:
    names = (name for run in runs for name, x in run.metrics.items() if np.isfinite(x).any())
    return list(dict.fromkeys(names))


def differing_settings(all_settings: Sequence[Settings]) -> list[str]:
    names = []
    for name in FIELDS:
        if name not in INCIDENTAL and len({settings.get(name) for settings in all_settings}) > 1:
            names.append(name)
    only_repeats_surrogate = all(s.get("surrogate") == s.get("objective") for s in all_settings)
    if "objective" in names and only_repeats_surrogate:
        names.remove("objective")
    return names


def find_runs(places: Sequence[Path], leave_out: Collection[Path] = ()) -> list[PlannedRun]:
    """The runs in some studies, run folders, or parents of run folders.

    Outside a study, the runs in one parent that have the same settings make one variant. Tuning
    runs are left out, because the best of them owes part of its score to having been picked.
    """
    runs: list[PlannedRun] = []
    alike: dict[tuple[str, tuple[Any, ...]], list[PlannedRun]] = defaultdict(list)
    for place in dict.fromkeys(places):
        study = load_study(place)
        if study:
            prefix = f"{place}: " if len(places) > 1 else ""
            for run in study.runs(place):
                runs.append(run._replace(variant=prefix + label_of(run.variant, run.task), task=""))
            continue
        folders = sorted(file.parent for file in place.rglob("config.toml"))
        if not folders:
            raise InputError(f"there are no runs in {place}. Name run folders, or their parent.")
        folders = [folder for folder in folders if not _is_of_tuning(folder)]
        if not folders:
            raise InputError(
                f"{place} holds only tuning runs, which are no evidence. Their scores are in their "
                "study's trials.csv."
            )
        for folder in (RunFolder(path) for path in folders if path not in leave_out):
            settings = folder.read_settings()
            parent = "" if folder.path == place else str(place)
            known = identified(settings, folder.path)
            key = tuple((name, value) for name, value in known.items() if name not in INCIDENTAL)
            alike[parent, key].append(PlannedRun("", settings, folder))

    telling = _telling_settings([dict(key) for _, key in alike])
    several_parents = len({parent for parent, _ in alike}) > 1
    taken = {run.variant for run in runs}
    for (parent, key), members in alike.items():
        settings = dict(key)
        words = [Path(parent).name] if several_parents else []
        words += [f"{name}={Path(str(settings[name])).name}" for name in telling]
        name = " ".join(words).strip() or settings["algo"]
        if len(telling) > MOST_SETTINGS_IN_A_NAME:
            name = run_name(members[0].folder.path, places)
            if len(members) > 1:
                name += f" and {len(members) - 1} more"
        while name in taken:
            name += "'"
        taken.add(name)
        runs += [run._replace(variant=name) for run in members]
    return runs


def _is_of_tuning(folder: Path) -> bool:
    where = folder.resolve().as_posix()
    return bool(re.search(r"/tuning/(trial-\d+/seed-\d+|control-[a-z0-9-]+)$", where))


def run_name(folder: Path, places: Sequence[Path]) -> str:
    """The path of a run's folder, without its parent if that is the only place that was named."""
    if len(places) == 1 and folder != places[0]:
        return str(folder.relative_to(places[0]))
    return str(folder)


def _telling_settings(all_settings: Sequence[Settings]) -> list[str]:
    """As few settings as tell the variants apart. Most follow from the env and the algorithm."""

    def count_kinds(names: list[str]) -> int:
        return len({tuple(settings[name] for name in names) for settings in all_settings})

    telling: list[str] = []
    for name in sorted(differing_settings(all_settings), key=lambda n: n not in ("env", "algo")):
        if count_kinds([*telling, name]) > count_kinds(telling):
            telling.append(name)
    return telling
