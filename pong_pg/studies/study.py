"""A study: variants by seeds, on one budget of frames. Saved as study.json."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.settings.values import Settings
from pong_pg.studies.ranges import Range, with_values
from pong_pg.support.errors import InputError
from pong_pg.support.files import read_json, write_json
from pong_pg.training.code import relocated
from pong_pg.training.config import completed, read_settings
from pong_pg.training.folder import RunFolder
from pong_pg.usercode.objects import placeless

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
