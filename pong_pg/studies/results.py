"""What a study's run folders hold, read without running or needing any user's code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pong_pg.studies.execute import read_failure
from pong_pg.studies.study import PlannedRun, load_study
from pong_pg.support.errors import InputError
from pong_pg.support.files import NewerFormat
from pong_pg.training.code import identified
from pong_pg.training.config import FIELDS
from pong_pg.training.folder import RunFolder

# These change neither what is learned nor what a score means.
INCIDENTAL = {"seed", "out", "workers", "engine", "device", "tensorboard", "threads"}
INCIDENTAL |= {"evaluate", "eval_games", "eval_on", "curve", "measure"}
INCIDENTAL |= {"video", "video_seconds", "progress_video"}
# A share of the points won, and the score of a game played at that rate.
MILESTONES = {0: 0.5, 18: 21 / 24}


@dataclass(frozen=True, eq=False)
class RunResult:
    variant: str
    settings: dict[str, Any]
    folder: RunFolder
    status: str
    """finished, diverged, failed, lost, or unfinished (which includes finished without a score)"""
    reason: str
    summary: dict[str, Any]
    metrics: dict[str, np.ndarray]
    trial: int | None = None

    @property
    def milestones(self) -> dict[int, int | None]:
        """On Pong, the steps after which training first went at the pace of each score."""
        if "points_won" not in self.metrics:
            return {}
        steps = self.metrics["steps"]
        share = np.where(steps > 10_000, self.metrics["points_won"], 0)  # early wins can be luck
        reached = {score: steps[share >= needed] for score, needed in MILESTONES.items()}
        return {score: int(at[0]) if at.size else None for score, at in reached.items()}

    @property
    def area(self) -> float | None:
        """Under the learning curve, over its length: of the share of points won, or the score."""
        name = next((n for n in ("points_won", "window_score", "score") if n in self.metrics), "")
        if not name or not (known := np.isfinite(self.metrics[name])).any():
            return None
        steps = self.metrics["steps"]
        curve = np.interp(steps, steps[known], self.metrics[name][known])
        return float(np.average(curve, weights=np.diff(steps, prepend=0)))

    @property
    def figures(self) -> dict[str, Any]:
        scores = {name: self.summary.get(name) for name in ("score", "score_sticky")}
        costs = {name: self.summary.get(name) for name in ("steps", "frames", "train_seconds")}
        reached = {f"steps_to_{score}": self.milestones.get(score) for score in MILESTONES}
        rest = {"reason": self.reason, "area": self.area}
        return scores | {"status": self.status} | costs | reached | rest

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    @property
    def counts(self) -> bool:
        """Only a variant's own failure counts against it."""
        return self.status not in ("unfinished", "lost")

    @property
    def essence(self) -> dict[str, Any]:
        """Its settings, with users' files told apart by their code."""
        return identified(self.settings, self.folder.path)


def read_run(run: PlannedRun) -> RunResult:
    """One damaged run is shown as such, and does not keep the others from a report."""
    try:
        return _read_run(run)
    except NewerFormat:
        raise
    except InputError as error:
        return RunResult(
            run.variant, run.settings, run.folder, "unfinished", str(error), {}, {}, run.trial
        )


def _read_run(run: PlannedRun) -> RunResult:
    summary = run.folder.read_summary() if run.folder.finished else {}
    status, reason = (read_failure(run.folder) or ("finished", ""))[:2]
    if status == "finished" and summary.get("score") is None:
        status, reason = "unfinished", "it was not scored" if summary else "it has not ended"
    metrics = {name: np.array(cells, float) for name, cells in run.folder.read_metrics().items()}
    return RunResult(*run[:3], status, reason, summary, metrics, run.trial)


def find_runs(places: Sequence[Path]) -> list[PlannedRun]:
    """The runs in run folders, studies, or folders of runs, grouped into variants by settings."""
    runs: list[PlannedRun] = []
    groups: dict[tuple[Any, ...], list[PlannedRun]] = defaultdict(list)
    for place in dict.fromkeys(places):
        if study := load_study(place):
            prefix = f"{place}: " if len(places) > 1 else ""
            runs += [run._replace(variant=prefix + run.variant) for run in study.runs(place)]
            continue
        folders = sorted(file.parent for file in place.rglob("config.toml"))
        if not folders:
            raise InputError(f"there are no runs in {place}. Name run folders, or their parent.")
        for folder in map(RunFolder, folders):
            settings = folder.read_settings()
            collection = "" if folder.path == place else str(place)
            essence = tuple(
                item
                for item in identified(settings, folder.path).items()
                if item[0] not in INCIDENTAL
            )
            groups[collection, essence].append(PlannedRun(collection, settings, folder))
    telling = _telling_settings([dict(essence) for _, essence in groups])
    several_places = len({collection for collection, _ in groups}) > 1
    taken = {run.variant for run in runs}
    for (collection, essence), members in groups.items():
        settings = dict(essence)
        words = [f"{name}={Path(str(settings[name])).name}" for name in telling]
        words = [Path(collection).name] * several_places + words
        name = " ".join(words).strip() or settings["algo"]
        while name in taken:
            name += "'"
        taken.add(name)
        runs += [run._replace(variant=name) for run in members]
    return runs


def _telling_settings(all_settings: Sequence[dict[str, Any]]) -> list[str]:
    """As few as tell the variants apart. Most others follow from the env and the algorithm."""
    names: list[str] = []

    def kinds(*chosen: str) -> int:
        return len({tuple(settings[name] for name in chosen) for settings in all_settings})

    for name in sorted(differing_settings(all_settings), key=lambda n: n not in ("env", "algo")):
        if kinds(*names, name) > kinds(*names):
            names.append(name)
    return names


def differing_settings(all_settings: Sequence[dict[str, Any]]) -> list[str]:
    names = [
        name
        for name in FIELDS
        if name not in INCIDENTAL and len({settings.get(name) for settings in all_settings}) > 1
    ]
    same_thing = all(s.get("surrogate") == s.get("objective") for s in all_settings)
    return [name for name in names if name != "objective" or not same_thing]
