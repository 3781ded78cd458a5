"""A study as it is saved in study.json: its variants, tasks and seeds, and what is tuned."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.settings.choosing import with_implied
from pong_pg.settings.declared import FIELDS
from pong_pg.settings.files import SETTINGS_FORMAT
from pong_pg.settings.values import Settings, flag
from pong_pg.support.errors import InputError
from pong_pg.support.files import read_json, write_json
from pong_pg.training.code import read_settings
from pong_pg.training.folder import RunFolder
from pong_pg.training.saved import SAVED, as_it_runs, opened
from pong_pg.usercode.loading import read_options, write_options
from pong_pg.usercode.objects import placeless

SEEDS_IN_A_TRIAL = 2
FIRST_TUNING_SEED = 1_000_000  # this is added to --seed, so that tuning has seeds of its own
OPTION_OWNERS = ("surrogate", "credit", "algo")


class Range(NamedTuple):
    """The values that --tune searches for one setting."""

    low: float
    high: float
    whole: bool = False

    @property
    def logarithmic(self) -> bool:
        return self.high >= 10 * self.low > 0

    def rounded(self, value: float) -> float:
        """The value to about three digits of the scale that is searched."""
        scale = value if self.logarithmic else self.high - self.low
        decimals = 2 - math.floor(math.log10(scale))
        return min(max(round(value, decimals), self.low), self.high)

    def place_of(self, value: float) -> float:
        """Where the value lies, from 0 at `low` to 1 at `high`, on the scale that is searched."""
        scale = math.log if self.logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def far_end(self, value: float) -> float:
        return self.low if self.place_of(value) > 0.5 else self.high


class PlannedRun(NamedTuple):
    variant: str
    settings: Settings
    folder: RunFolder
    trial: int | None = None
    task: str = ""
    given: Collection[str] = ()
    """The names of the settings that a person chose. Without them, its folder has them."""


@dataclass(frozen=True)
class Task:
    """One combination of the values of --across. Every variant runs on every task."""

    name: str
    values: Settings
    """The values as they were asked for, such as {"difficulty": 1}."""
    changes: Settings
    """The same values in the form that runs take, in which a user's code is named by its path."""
    frames: int = 0
    """The budget of each run on this task."""
    seed_offset: int = 0
    """This is added to its seeds, so that no run shares its luck with one on another task."""


@dataclass(frozen=True)
class Variant:
    """One of the things that are compared. A study with tasks has it once for each task."""

    name: str
    folder: str
    changes: Settings
    """The settings that set it apart, as they were asked for."""
    settings: Settings
    """Every setting of its runs. `seed` is its first seed."""
    code: str
    """A digest of the user's files that it names, so that an edit is noticed."""
    seeds: int = 0
    """Its number of seeds, if --seeds auto has given it more than the study began with."""
    ranges: dict[str, Range] = field(default_factory=dict)
    trials: list[Settings] = field(default_factory=list)
    tuned: Settings | None = None
    """The values of the trial that was chosen, which are now in `settings` too."""
    task: str = ""
    given: list[str] = field(default_factory=list)
    """The names of the settings that a person chose, for it, for its task or for the study."""
    not_reached_by: list[str] = field(default_factory=list)
    """The settings of its task or of the study that it does not read, or has its own value of."""

    @property
    def label(self) -> str:
        return label_of(self.name, self.task)

    @property
    def is_being_tuned(self) -> bool:
        return bool(self.ranges) and self.tuned is None

    def trial_runs(self, out: Path) -> list[PlannedRun]:
        runs = []
        for number, values in enumerate(self.trials):
            first = self.settings["seed"] + FIRST_TUNING_SEED + number * SEEDS_IN_A_TRIAL
            for offset in range(SEEDS_IN_A_TRIAL):
                seed = (first + offset) % 2**32
                path = out / self.folder / "tuning" / f"trial-{number}" / f"seed-{seed}"
                settings = with_values(self.settings, values) | {"seed": seed}
                runs.append(self.run(settings, path, number))
        return runs

    def run(self, settings: Settings, path: Path, trial: int | None = None) -> PlannedRun:
        given = [*self.given, *with_values({}, dict.fromkeys(self.ranges, 0)), "seed"]
        return PlannedRun(self.name, settings, RunFolder(path), trial, self.task, given)

    def control_runs(self, out: Path) -> dict[str, PlannedRun]:
        """For each tuned setting, the chosen trial's first run again, with another value of it.

        If the two runs train exactly alike, then that setting made no difference.
        """
        if self.tuned is None:
            return {}
        original = self.trial_runs(out)[self.trials.index(self.tuned) * SEEDS_IN_A_TRIAL]
        runs = {}
        for name, span in self.ranges.items():
            settings = with_values(original.settings, {name: span.far_end(self.tuned[name])})
            folder = RunFolder(out / self.folder / "tuning" / f"control-{folder_name(name)}")
            runs[name] = original._replace(settings=settings, folder=folder)
        return runs


@dataclass(frozen=True)
class Study:
    shared: Settings
    variants: list[Variant]
    seeds: int
    frames: int
    """The budget of each run. In a study with tasks, each task has its own."""
    commands: list[str]
    """The commands that made it and added to it, in order."""
    in_batches: bool = False
    """Whether seeds are added until each comparison is decided, as --seeds auto asks."""
    trials: int = 0
    extended: bool = False
    """Whether seeds were added by hand, perhaps after a look at the result."""
    tasks: list[Task] = field(default_factory=list)
    against: str = "first"
    """Which variant each one is compared with: the first, or the previous."""

    @property
    def variant_names(self) -> list[str]:
        return list(dict.fromkeys(variant.name for variant in self.variants))

    @property
    def name(self) -> str:
        """Its default folder. The same request gives the same name, and so resumes the study."""
        request: list[Any] = [_placeless(_as_first_named(self.shared))]
        request += [(_placeless(variant.changes), variant.code) for variant in self.variants]
        request += [(variant.ranges, self.trials) for variant in self.variants if variant.ranges]
        if self.in_batches:
            request.append("auto")
        request += [_placeless(task.changes) for task in self.tasks]
        names = _slug("-vs-".join(self.variant_names))
        return f"{names}-{digest(json.dumps(request, sort_keys=True))}".lstrip("-")

    def notes_on_reach(self) -> list[str]:
        """Says which variants a setting reached, for each that did not reach them all."""
        notes = []
        for name in dict.fromkeys(n for variant in self.variants for n in variant.not_reached_by):
            missed = [variant for variant in self.variants if name in variant.not_reached_by]
            reached = [variant for variant in self.variants if variant not in missed]
            on_all_tasks = not {v.name for v in missed} & {v.name for v in reached}
            labels = dict.fromkeys(v.name if on_all_tasks else v.label for v in reached)
            notes.append(
                f"{flag(name)} reaches only {', '.join(labels)}. The other variants do not read "
                "it, or have a value of their own."
            )
        return notes

    def seeds_of(self, variant: Variant) -> int:
        return variant.seeds or self.seeds

    def runs(self, out: Path) -> list[PlannedRun]:
        """The runs seed by seed, so that a study that is cut short still has every variant."""
        runs = []
        task_offsets = {task.name: task.seed_offset for task in self.tasks}
        for offset in range(max(map(self.seeds_of, self.variants))):
            for variant in self.variants:
                if offset < self.seeds_of(variant):
                    seed = variant.settings["seed"] + task_offsets.get(variant.task, 0) + offset
                    settings = variant.settings | {"seed": seed}
                    runs.append(variant.run(settings, out / variant.folder / f"seed-{seed}"))
        return runs

    def with_seeds(self, wanted: Mapping[str, int]) -> "Study":
        """The study with at least this many seeds for each variant that is named."""
        variants = []
        for variant in self.variants:
            if wanted.get(variant.name, 0) > self.seeds_of(variant):
                variant = replace(variant, seeds=wanted[variant.name])
            variants.append(variant)
        return replace(self, variants=variants)

    def with_command(self, command: str) -> "Study":
        if command in self.commands:
            return self
        return replace(self, commands=[*self.commands, command])

    def save(self, out: Path) -> None:
        write_json(out / "study.json", {"format_version": SETTINGS_FORMAT} | asdict(self))


def load_study(out: Path) -> Study | None:
    """The study in the folder `out`, or None if it holds none."""
    path = out / "study.json"
    if not path.exists():
        return None
    saved = read_json(path, SETTINGS_FORMAT)
    try:
        study = Study(
            shared=_read_shared(dict(saved["shared"])),
            variants=[_read_variant(variant, out) for variant in saved["variants"]],
            seeds=int(saved["seeds"]),
            frames=int(saved["frames"]),
            commands=list(saved["commands"]),
            in_batches=bool(saved.get("in_batches")),
            trials=int(saved.get("trials", 0)),
            extended=bool(saved.get("extended")),
            tasks=[Task(**task) for task in saved.get("tasks", [])],
            against=str(saved.get("against", "first")),
        )
        _check_saved(study)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it, or choose another --out.") from None
    return study


def _read_shared(shared: Settings) -> Settings:
    """Earlier releases kept every line of a run's config here, if the study began from one."""
    return shared if SAVED in shared else opened(shared)


def _read_variant(saved: dict[str, Any], out: Path) -> Variant:
    entries = read_settings(saved["settings"])
    if "given" in saved:  # earlier releases lack this
        given = {name: entries[name] for name in saved["given"]}
        supplied = {name: value for name, value in entries.items() if name not in given}
        entries[SAVED] = {"given": given, "supplied": supplied}
    entries = opened(entries, out)
    settings = as_it_runs(entries)
    saved = {"given": sorted(entries.keys() - {SAVED})} | saved
    ranges = {name: Range(*ends) for name, ends in saved.get("ranges", {}).items()}
    return replace(Variant(**saved), settings=settings, ranges=ranges)


def _check_saved(study: Study) -> None:
    tasks = [task.name for task in study.tasks] or [""]
    found = sorted((variant.name, variant.task) for variant in study.variants)
    if not found or found != sorted((n, task) for n in study.variant_names for task in tasks):
        raise ValueError("every variant must be there once for each task")
    for variant in study.variants:
        if not re.fullmatch(r"[a-z0-9-]+", variant.folder):
            raise ValueError("a variant's folder must lie inside the study's")
        if variant.tuned is not None and variant.tuned not in variant.trials:
            raise ValueError("tuned values must be those of a trial")


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """The settings with some changed. A name that is no setting is an option of a function."""
    settings = dict(settings)
    for name, value in values.items():
        if name in FIELDS:
            settings[name] = value
        else:
            owner, option = split_option(name)
            holder = f"{owner}_options"
            known = read_options(settings.get(holder, ""), flag(holder))
            settings[holder] = write_options(known | {option: value})
    return settings


def at_both_ends(settings: Settings, ranges: Mapping[str, Range]) -> list[Settings]:
    """The settings with all that is tuned at its lowest, and with all of it at its highest."""
    if not ranges:
        return [settings]
    lows = {name: span.low for name, span in ranges.items()}
    highs = {name: span.high for name, span in ranges.items()}
    return [with_values(settings, lows), with_values(settings, highs)]


def split_option(name: str) -> tuple[str, str]:
    """An option's owner and its bare name: credit.decay gives ("credit", "decay").

    An option that names no owner is the surrogate's.
    """
    for owner in OPTION_OWNERS:
        for start in (f"{owner}.", f"{owner}_options.", f"{owner}-options."):
            if name.startswith(start):
                return owner, name.removeprefix(start)
    return "surrogate", name


def label_of(variant: str, task: str) -> str:
    return f"{variant} on {task}" if task else variant


def folder_name(name: str) -> str:
    """A name that is safe on every file system, and differs for different names."""
    slug = _slug(name)
    reserved_on_windows = re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", slug)
    if slug == name and not reserved_on_windows:
        return slug
    return f"{slug}-{digest(name)}".lstrip("-")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")


def _as_first_named(shared: Settings) -> Settings:
    """A study's name has always been worked out from these, and an old one is found by its name."""
    return with_implied(shared) | ({"stop_at_points": 0.0} if "steps" in shared else {})


def _placeless(settings: Settings) -> Settings:
    return {name: placeless(value) for name, value in settings.items()}
