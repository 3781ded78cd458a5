"""What a person asks of a study, from flags, a study file or Python, read into one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pong_pg.settings.files import read_config_file
from pong_pg.settings.values import Settings, canonical, is_one_line, read_number
from pong_pg.studies.study import Range, load_study, name_in, read_ranges, with_values
from pong_pg.support.errors import InputError
from pong_pg.support.workers import PATIENCE
from pong_pg.training.code import relocated
from pong_pg.training.config import FIELDS, SPELLED_OUT, Config, overlay, read_settings
from pong_pg.usercode.loading import read_options, write_options
from pong_pg.usercode.objects import name_of

MAX_RUNS = 10_000
AUTO = "auto"
# With nothing named, on Pong. Objectives part ways only when a rollout is used again and again.
# These are the atlas's settings, a little shorter, at a learning rate that suits the baseline.
DEFAULT_SURROGATES = ("clip", "ratio")
DEFAULT_STUDY: Settings = {"epochs": 4, "steps": 400_000, "num_envs": 256, "minibatch_size": 1024}
DEFAULT_STUDY |= {
    "lr": 0.02,
    "actions": "three",
    "discount": 0.97,
    "entropy": 0.03,
    "value_weight": 2,
}
_LISTS = {"algos": "algo", "surrogates": "surrogate", "credits": "credit"}
KEYS = (*_LISTS, "vary", "tune", "trials", "seeds", "variants")
Choices = list[tuple[str, Settings]]


@dataclass(frozen=True)
class Request:
    shared: Settings
    variants: Mapping[str, Settings]
    ranges: Mapping[str, dict[str, Range]] = field(default_factory=dict)
    """What to tune, by variant."""
    seeds: int | str | None = None
    trials: int | None = None
    out: Path | None = None
    command: str = ""
    workers: int = 0
    cluster: str | None = None
    patience: float = PATIENCE


def read_study_file(path: Path) -> Settings:
    """A config file that may also hold any of KEYS."""
    entries = read_config_file(path, read_entries, tables=("variants", "tune", "vary"))
    return relocated(entries, path.parent)


def read_entries(entries: Mapping[str, Any]) -> Settings:
    read: Settings = {}
    for key, value in entries.items():
        match name := canonical(key):
            case "seeds" if str(value).strip().lower() == AUTO:
                read[name] = AUTO
            case "seeds" | "trials":
                read[name] = read_number(f"--{name}", value, True, 1, MAX_RUNS)
            case "tune":
                read[name] = read_ranges(_several(name, value))
            case "vary":
                read[name] = _varied(_several(name, value))
            case "variants":
                read[name] = _read_variants(value)
            case _ if name in _LISTS:
                read[name] = [_choices(_LISTS[name], _several(name, value), label="")]
            case _:
                read |= read_settings({key: value})
    return read


def make_request(*layers: Settings, **where: Any) -> Request:
    """`layers` are from `read_entries`, later ones winning."""
    asked = {name: layer[name] for layer in layers for name in KEYS if name in layer}
    shared = overlay(*({k: v for k, v in layer.items() if k not in KEYS} for layer in layers))
    out = Path(text).expanduser() if (text := shared.pop("out", "")) else None
    where["workers"] = shared.pop("workers", 0)
    variants, ranges = {}, {}
    for name, own in asked.get("variants", {}).items():
        settings = {k: v for k, v in own.items() if k not in KEYS}
        for label, changes in _cross([[(name, settings)], *own.get("vary", [])]).items():
            variants[label], ranges[label] = changes, own.get("tune", {})
    listed = _cross([axis for key in (*_LISTS, "vary") for axis in asked.get(key, [])])
    if variants.keys() & listed.keys():  # such a section adds to the listed variant of its name
        variants = listed | {n: listed.get(n, {}) | own for n, own in variants.items()}
    variants = {
        name: _with_options(shared, own) for name, own in (variants | listed | variants).items()
    }
    seeds, earlier = asked.get("seeds"), load_study(out) if out else None
    if not variants and not earlier:
        if alone := shared.get("surrogate") or shared.get("algo") or shared.get("credit"):
            variants = {Path(alone).name: {}}
        elif "tune" in asked:
            variants = {Config(**shared).surrogate: {}}
        else:
            variants = _cross([_choices("surrogate", DEFAULT_SURROGATES, label="")])
            if Config(**shared).recipe == Config().recipe:
                shared, seeds = overlay(DEFAULT_STUDY, shared), seeds or AUTO
    known = [variant.name for variant in earlier.variants] if earlier else []
    for name in variants or known:
        ranges[name] = asked.get("tune", {}) | ranges.get(name, {})
    return Request(shared, variants, ranges, seeds, asked.get("trials"), out, **where)


def _with_options(shared: Settings, changes: Settings) -> Settings:
    """With any varied option put beside the function's other options."""
    options = {name: value for name, value in changes.items() if name not in (*FIELDS, SPELLED_OUT)}
    before = {f"{owner}_options": "" for owner in _LISTS.values()} | shared | changes
    edited = {n: text for n, text in with_values(before, options).items() if text != before[n]}
    return {name: value for name, value in changes.items() if name not in options} | edited


def check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"{runs:,} runs are over a study's limit of {MAX_RUNS:,}. Split it up.")


def _several(name: str, value: Any) -> Any:
    items = [value] if isinstance(value, str) or callable(value) else value
    if not isinstance(items, list | tuple | Mapping):
        raise InputError(f'{name} must be a list of text, such as ["a", "b"].')
    return items


def _read_variants(variants: Any) -> dict[str, Settings]:
    if not isinstance(variants, Mapping) or not all(
        isinstance(v, Mapping) for v in variants.values()
    ):
        raise InputError("give each variant a section, [variants.NAME], with its settings.")
    read = {}
    for name, entries in variants.items():
        if not isinstance(name, str) or not name.strip() or not is_one_line(name):
            raise InputError("a variant's name must be one line of text.")
        for key in {*map(canonical, entries)} & {*KEYS, "out"} - {"vary", "tune"}:
            raise InputError(f"{key} belongs to the whole study. Move it above the variants.")
        read[name] = read_entries(entries)
    return read


def _varied(asked: Any) -> list[Choices]:
    """From texts such as lr=1e-3,3e-3, or from a dict such as {"lr": [1e-3, 3e-3]}."""
    pairs = (
        asked.items() if isinstance(asked, Mapping) else (str(t).partition("=")[::2] for t in asked)
    )
    axes = []
    for key, values in pairs:
        values = (
            [value.strip() for value in values.split(",")] if isinstance(values, str) else values
        )
        if not key or not hasattr(values, "__len__") or not len(values) or "" in list(values):
            raise InputError(f"--vary takes FLAG=V1,V2, such as lr=1e-3,3e-3. Check {key!r}.")
        if canonical(key) == "out":
            raise InputError(
                "--vary cannot change --out: a study keeps its runs in its own folder."
            )
        label = canonical(key).replace("_", "-") + "="
        if (name := name_in(key)) in FIELDS:
            axes.append(_choices(name, values, label))
        else:
            read = (read_options(f"x={value}", "--vary")["x"] for value in values)
            axes.append([(f"{name}={value}", {name: value}) for value in read])
    return axes


def _choices(setting: str, values: Any, label: str) -> Choices:
    """A file goes without its folders, unless that would name two of them alike."""
    check_size(len(values))
    if isinstance(values, Mapping):
        return [(str(name), read_settings({setting: value})) for name, value in values.items()]
    names = [_called(value) if callable(value) else str(value) for value in values]
    for place, value in reversed(list(enumerate(values))):
        if callable(value) and (repeats := names[:place].count(names[place])):
            names[place] += f" {repeats + 1}"
    short = [Path(name).name for name in names]
    names = short if not label and len(set(short)) == len(set(names)) else names
    return [(label + n, read_settings({setting: v})) for n, v in zip(names, values, strict=True)]


def _called(function: Any) -> str:
    return f"{name_of(function)} {write_options(getattr(function, 'keywords', {}))[:60]}".strip()


def _cross(axes: Sequence[Choices]) -> dict[str, Settings]:
    """Every combination, by name."""
    axes = [axis for axis in axes if axis]
    check_size(prod(map(len, axes)))
    for axis in axes:
        if len(dict(axis)) < len(axis):
            raise InputError(f"a variant is named twice in {', '.join(dict(axis))}. Keep one.")
    return {
        " ".join(name for name, _ in choice): {k: v for _, part in choice for k, v in part.items()}
        for choice in (product(*axes) if axes else ())
    }
