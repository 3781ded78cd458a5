"""A study as it is saved in study.json: its variants, their seeds, and what is tuned."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.algorithms.choose import declared_algorithm
from pong_pg.settings.merging import completed
from pong_pg.settings.values import Settings, canonical, fields_of, flag, read_number, read_value
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.files import read_json, write_json
from pong_pg.training.code import relocated
from pong_pg.training.config import FIELDS, read_settings
from pong_pg.training.folder import RunFolder
from pong_pg.usercode.loading import read_options, write_options
from pong_pg.usercode.objects import placeless
from pong_pg.usercode.references import is_reference, is_whole, parameters_of

_FIXED = ("steps", "seed", "workers", "threads", "eval_games", "video_seconds", "stop_at_points")


class Range(NamedTuple):
    low: float
    high: float
    whole: bool = False

    @property
    def logarithmic(self) -> bool:
        return self.high >= 10 * self.low > 0

    def fitted_to(self, name: str, settings: Settings) -> "Range":
        """Whole, if its ends are, and it is for an option of the user's that counts something."""
        holder, option = _option(name)
        owner = settings[holder.removesuffix("_options").replace("surrogate", "objective")]
        if name in FIELDS or not is_reference(owner) or self.low % 1 or self.high % 1:
            return self
        if holder == "algo_options":
            declared = fields_of(declared_algorithm(owner).Options)
            whole = option in declared and is_whole(None, declared[option].type)
        else:
            whole = parameters_of(owner).get(option, False)
        return Range(int(self.low), int(self.high), True) if whole else self

    def rounded(self, value: float) -> float:
        """To about three digits of the scale that is searched."""
        scale = value if self.logarithmic else self.high - self.low
        return min(max(round(value, 2 - math.floor(math.log10(scale))), self.low), self.high)

    def place_of(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`, on the scale that is searched."""
        scale = math.log if self.logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def read_ranges(asked: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Range]:
    """From texts such as lr=1e-3..1e-2, or from a dict such as {"lr": (1e-3, 1e-2)}."""
    texts = [asked] if isinstance(asked, str) else asked
    pairs = (
        texts.items() if isinstance(texts, Mapping) else (str(t).partition("=")[::2] for t in texts)
    )
    ranges = {}
    for key, ends in pairs:
        name = name_in(key)
        ends = ends.split("..") if isinstance(ends, str) else ends
        if (
            not isinstance(ends, list | tuple)
            or len(ends) != 2
            or not _option(name)[1].isidentifier()
        ):
            raise InputError(f"--tune takes NAME=LOW..HIGH, such as lr=1e-3..1e-2. Check {key!r}.")
        if name in ranges:
            raise InputError(f"{name} is tuned twice. Keep one range.")
        if name not in FIELDS:
            found = Range(*(read_number(name, end, False, -1e18, 1e18) for end in ends))
        elif FIELDS[name].type in (int, float) and name not in _FIXED:
            low, high = (read_value(FIELDS[name], end) for end in ends)
            found = Range(low, high, FIELDS[name].type is int)
        else:
            raise InputError(f"{flag(name)} cannot be tuned. To compare its values, use --vary.")
        if found.low >= found.high:
            raise InputError(f"the range of {name} must go from low to high.")
        ranges[name] = found
    return ranges


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """A name that is no setting is an option: of the surrogate, or as credit.NAME or algo.NAME."""
    settings = dict(settings)
    for name, value in values.items():
        if name in FIELDS:
            settings[name] = value
        else:
            holder, option = _option(name)
            known = read_options(settings[holder], flag(holder))
            settings[holder] = write_options(known | {option: value})
    return settings


def name_in(key: str) -> str:
    """A setting's name, or else an option's, unless it looks like a slip for a setting's."""
    name = canonical(key)
    if name in FIELDS:
        return name
    if any(not near.endswith(f"_{name}") for near in get_close_matches(name, FIELDS, cutoff=0.8)):
        raise unknown("setting", key, FIELDS)
    return key.strip()


def _option(name: str) -> tuple[str, str]:
    for owner in ("surrogate", "credit", "algo"):
        for start in (f"{owner}.", f"{owner}_options.", f"{owner}-options."):
            if name.startswith(start):
                return f"{owner}_options", name.removeprefix(start)
    return "surrogate_options", name


STUDY_FORMAT = 1
_LATER_FIELDS: dict[str, Any] = {"in_batches": bool, "trials": int, "extended": bool}
SEEDS_IN_A_TRIAL, FIRST_TUNING_SEED = 2, 1_000_000  # counted from --seed, far past the study's own


class PlannedRun(NamedTuple):
    variant: str
    settings: Settings
    folder: RunFolder
    trial: int | None = None


@dataclass(frozen=True)
class Variant:
    name: str
    folder: str
    changes: Settings
    """What sets it apart, as it was asked for."""
    settings: Settings
    """All of them, resolved. `seed` is its first seed."""
    code: str
    """A digest of the user's files that it names, so that an edit is noticed."""
    seeds: int = 0
    """How many it has, where they are added in batches."""
    ranges: dict[str, Range] = field(default_factory=dict)
    trials: list[Settings] = field(default_factory=list)
    tuned: Settings | None = None
    """The trial that won, whose values are now in `settings`."""

    @property
    def is_being_tuned(self) -> bool:
        return bool(self.ranges) and self.tuned is None

    def trial_runs(self, out: Path) -> Iterator[list[PlannedRun]]:
        for number, values in enumerate(self.trials):
            first = self.settings["seed"] + FIRST_TUNING_SEED + number * SEEDS_IN_A_TRIAL
            place = out / self.folder / "tuning" / f"trial-{number}"
            seeds = (seed % 2**32 for seed in range(first, first + SEEDS_IN_A_TRIAL))
            settings = with_values(self.settings, values)
            folders = {seed: RunFolder(place / f"seed-{seed}") for seed in seeds}
            yield [
                PlannedRun(self.name, settings | {"seed": s}, f, number) for s, f in folders.items()
            ]


@dataclass(frozen=True)
class Study:
    """The first variant is the baseline."""

    shared: Settings
    variants: list[Variant]
    seeds: int
    frames: int
    commands: list[str]
    """Those that made it and added to it, in order."""
    in_batches: bool = False
    """Seeds are added until each comparison is decided."""
    trials: int = 0
    extended: bool = False
    """Seeds were added by hand, perhaps after a look at the result."""

    @property
    def name(self) -> str:
        """The same for the same request, so that running that again resumes."""
        names = "-vs-".join(variant.name for variant in self.variants)
        shared, *changes = map(_placeless, [self.shared, *(v.changes for v in self.variants)])
        request: list[Any] = [shared, *zip(changes, (v.code for v in self.variants), strict=True)]
        request += [(variant.ranges, self.trials) for variant in self.variants if variant.ranges]
        request += ["auto"] * self.in_batches
        return f"{_slug(names)}-{digest(json.dumps(request, sort_keys=True))}".lstrip("-")

    def made_by(self, command: str) -> "Study":
        return replace(self, commands=list(dict.fromkeys([*self.commands, command])))

    def runs(self, out: Path) -> list[PlannedRun]:
        """Seed by seed, so that a study cut short still has every variant."""
        runs = []
        counts = [variant.seeds or self.seeds for variant in self.variants]
        for offset, variant in product(range(max(counts)), self.variants):
            if offset >= (variant.seeds or self.seeds):
                continue
            seed = variant.settings["seed"] + offset
            folder = RunFolder(out / variant.folder / f"seed-{seed}")
            runs.append(PlannedRun(variant.name, variant.settings | {"seed": seed}, folder))
        return runs

    def with_seeds(self, counts: list[int]) -> "Study":
        """At least so many for each variant."""
        pairs = zip(self.variants, counts, strict=True)
        variants = [replace(v, seeds=n) if n > (v.seeds or self.seeds) else v for v, n in pairs]
        return replace(self, variants=variants)

    def most_runs_left(self, out: Path) -> int:
        """As many as could be under way at once."""
        tuning = sum(variant.is_being_tuned for variant in self.variants) * self.trials
        return tuning * SEEDS_IN_A_TRIAL + sum(not run.folder.finished for run in self.runs(out))

    def save(self, out: Path) -> None:
        write_json(out / "study.json", {"format_version": STUDY_FORMAT} | asdict(self))


def load_study(out: Path) -> Study | None:
    path = out / "study.json"
    if not path.exists():
        return None
    saved = read_json(path, STUDY_FORMAT)
    try:
        variants = [_read_variant(variant, out) for variant in saved["variants"]]
        if not variants or any(not re.fullmatch(r"[a-z0-9-]+", v.folder) for v in variants):
            raise ValueError
        later = {key: kind(saved.get(key, 0)) for key, kind in _LATER_FIELDS.items()}
        sizes = int(saved["seeds"]), int(saved["frames"])
        return Study(dict(saved["shared"]), variants, *sizes, list(saved["commands"]), **later)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it, or choose another --out.") from None


def _read_variant(saved: dict[str, Any], out: Path) -> Variant:
    settings = relocated(completed(read_settings(saved["settings"])), out)
    ranges = {name: Range(*ends) for name, ends in saved.get("ranges", {}).items()}
    return replace(Variant(**saved), settings=settings, ranges=ranges)


def _placeless(layer: Settings) -> Settings:
    return {name: placeless(value) for name, value in layer.items()}


def folder_name(name: str) -> str:
    """Safe on every file system, and different for different names."""
    slug = _slug(name)
    reserved = re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", slug)  # on Windows
    return slug if slug == name and not reserved else f"{slug}-{digest(name)}".lstrip("-")


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
