"""Lists run folders one by one, so that a person can find a run again.

The rest of a report joins the runs that have the same settings into variants. Here each run stands
by itself, under its folder's name. No user's code is run.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from pong_pg.settings.values import Settings
from pong_pg.studies.results import (
    INCIDENTAL,
    RunResult,
    game_played,
    metrics_with_values,
    read_run,
    run_name,
)
from pong_pg.studies.study import PlannedRun
from pong_pg.support.errors import InputError
from pong_pg.training.code import identified
from pong_pg.training.config import as_flag
from pong_pg.training.folder import RunFolder
from pong_pg.training.saved import CHOOSE_THE_RECIPE

# These flags say the most about a run, so they come first.
MOST_TELLING = (*CHOOSE_THE_RECIPE, "surrogate")
MOST_FLAGS_SHOWN = 5
MOST_LINES = 40


@dataclass(frozen=True)
class ListedRun:
    name: str
    folder: Path
    date: datetime
    """When it last trained."""
    result: RunResult | None
    """None if it cannot be read."""
    reason: str
    """Why it has no score, if it has none."""
    game: str
    apart: Settings
    """The settings that set it apart from the others, with the most telling first."""

    @property
    def status(self) -> str:
        if self.result is None:
            return "unreadable"
        if self.result.status == "unfinished" and self.result.trained:
            return "not scored"
        if self.result.status == "unfinished" and self.result.folder.finished:
            return "damaged"  # It has a summary, but that or its metrics could not be read.
        return self.result.status

    @property
    def steps(self) -> int | None:
        """The steps that it has taken so far."""
        if self.result is None:
            return None
        if self.result.trained:
            return int(self.result.summary["steps"])
        return int(np.nanmax(self.result.metrics.get("steps", np.zeros(0)), initial=0))

    def as_dict(self) -> dict[str, Any]:
        """What `compare.py --json` prints of it."""
        summary = self.result.summary if self.result else {}
        return {
            "name": self.name,
            "folder": str(self.folder),
            "date": self.date.isoformat(timespec="seconds"),
            "game": self.game or None,
            "status": self.status,
            "steps": self.steps,
            "score": summary.get("score"),
            "score_sticky": summary.get("score_sticky"),
            "apart": self.apart,
        }


def unreadable_runs(places: Sequence[Path]) -> dict[Path, str]:
    """Returns the reason for each run whose settings are damaged, or whose format is too new."""
    reasons = {}
    for place in places:
        for config in sorted(place.rglob("config.toml")):
            folder = RunFolder(config.parent)
            try:
                settings = folder.read_settings()
                identified(settings, folder.path)
                read_run(PlannedRun("", settings, folder))
            except InputError as error:
                reasons[folder.path] = str(error)
    return reasons


def list_runs(
    places: Sequence[Path], runs: Sequence[RunResult], unreadable: Mapping[Path, str]
) -> list[ListedRun]:
    """Returns the runs that were found in `places`, oldest first."""
    # A run is found twice if both it and its parent were named.
    runs = list({run.folder.path.resolve(): run for run in runs}.values())
    listed = []
    for run, apart in zip(runs, _what_sets_apart(runs), strict=True):
        path, game = run.folder.path, game_played(run.comparable_settings)
        listed.append(
            ListedRun(run_name(path, places), path, _date(path), run, run.reason, game, apart)
        )
    for path, reason in unreadable.items():
        listed.append(ListedRun(run_name(path, places), path, _date(path), None, reason, "", {}))
    return sorted(listed, key=lambda run: (run.date, run.name))


def _date(folder: Path) -> datetime:
    """A run saves no date, so we take that of the file that its training wrote last."""
    for name in ("history.json", "metrics.csv", "config.toml"):
        if (folder / name).exists():
            return datetime.fromtimestamp((folder / name).stat().st_mtime)
    return datetime.now()  # This is a study's run that has not begun.


# What sets a run apart


def _what_sets_apart(runs: Sequence[RunResult]) -> list[Settings]:
    """Returns, for each run, those of its flags that the runs do not all agree on."""
    all_settings = [run.comparable_settings for run in runs]
    runs_with = Counter(item for settings in all_settings for item in settings.items())
    games_and_envs = {(game_played(settings), settings["env"]) for settings in all_settings}
    envs_of_game = Counter(game for game, _ in games_and_envs)

    result = []
    for run, settings in zip(runs, all_settings, strict=True):
        sharers = {name: runs_with[name, settings[name]] for name in _flags_of(run)}
        names = [name for name in sharers if sharers[name] < len(runs)]
        if "env" in names and envs_of_game[game_played(settings)] == 1:
            names.remove("env")  # The table's column for the game says as much.
        first = [name for name in MOST_TELLING if name in names]
        rarest_first = sorted(
            (name for name in names if name not in first), key=sharers.__getitem__
        )
        result.append({name: settings[name] for name in first + rarest_first})
    return result


def _flags_of(run: RunResult) -> list[str]:
    """Returns the names of the settings that were given to make this run."""
    given = run.given or run.folder.read_given()
    return [name for name in given if name == "seed" or name not in INCIDENTAL]


# The table


def listing_table(runs: Sequence[ListedRun]) -> list[dict[str, str]]:
    several_games = len({run.game for run in runs if run.game}) > 1
    rows = []
    for run in runs:
        summary = run.result.summary if run.result else {}
        rows.append(
            {
                "run": run.name,
                "date": f"{run.date:%Y-%m-%d %H:%M}",
                "game": run.game if several_games else "",
                "steps": "" if run.steps is None else f"{run.steps:,}",
                "score": _score_text(summary.get("score")) or _score_in_training(run),
                "sticky": _score_text(summary.get("score_sticky")),
                "status": "" if run.status == "finished" else run.status,
                "what sets it apart": _as_flags(run.apart),
            }
        )
    return rows


def listing_notes(runs: Sequence[ListedRun]) -> list[str]:
    notes = []
    if any(_score_in_training(run) and run.status != "finished" for run in runs):
        notes.append("A score with ~ is the last one seen in training, since the run has no other.")
    if len([run for run in runs if lines_of(run)]) > MOST_LINES:
        notes.append(f"Only the latest {MOST_LINES} runs are drawn. Name the ones that you want.")
    for run in runs:
        has_ordinary_reason = run.reason in ("", "it has not ended", "it was not scored")
        if not has_ordinary_reason:
            notes.append(f"{run.name}: {run.reason}")
    return notes


def _score_text(score: float | None) -> str:
    if score is None:
        return ""
    return f"{score:.3f}" if 0 < abs(score) < 0.1 else f"{score:.1f}"


def _score_in_training(run: ListedRun) -> str:
    if run.result is None or run.result.score_metric is None:
        return ""
    scores = run.result.training_scores
    return "~" + _score_text(scores[np.isfinite(scores)][-1])


def _as_flags(settings: Settings) -> str:
    flags = [as_flag(name, value) for name, value in settings.items()]
    if len(flags) > MOST_FLAGS_SHOWN + 1:
        flags[MOST_FLAGS_SHOWN:] = [f"and {len(flags) - MOST_FLAGS_SHOWN} more"]
    return " ".join(flags)


# The lines, which plots.py draws


def lines_of(run: ListedRun) -> dict[str, str]:
    """Returns the metric that the run draws in each plot, by what the plot shows.

    A short run may end no game, and so have no score. Its points still make a line.
    """
    if run.result is None:
        return {}
    known = metrics_with_values([run.result])
    lines = {"score": run.result.score_metric} if run.result.score_metric else {}
    if "points_won" in known:
        lines["share of points won"] = "points_won"
    elif "window_score" in known:
        lines["score in one rollout"] = "window_score"
    return lines
