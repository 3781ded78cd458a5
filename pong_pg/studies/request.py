"""Reads what a person asks of a study, from flags, a study file or Python, into one Request."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.settings.declared import FIELDS
from pong_pg.settings.files import read_config_file
from pong_pg.settings.values import Settings, canonical, flag, is_one_line, read_number, read_value
from pong_pg.studies.study import Range, Task, load_study, split_option
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.workers import PATIENCE
from pong_pg.training import saved
from pong_pg.training.code import read_settings
from pong_pg.training.config import settle
from pong_pg.usercode.loading import read_options, write_options
from pong_pg.usercode.objects import name_of

MAX_RUNS = 10_000
AUTO = "auto"
# Each of these lists makes one variant for each value of the setting beside it.
LISTS = {"algos": "algo", "surrogates": "surrogate", "credits": "credit"}
# A study takes these entries besides the settings of a run.
STUDY_KEYS = (*LISTS, "vary", "across", "against", "tune", "trials", "seeds", "variants")
AGAINST = ("first", "previous")
UNTUNABLE = ("steps", "seed", "workers", "threads", "eval_games", "video_seconds", "stop_at_points")

# A study that names no variant compares these.
DEFAULT_SURROGATES = ("clip", "ratio")


class Choice(NamedTuple):
    """A named change of settings, such as one value of --vary."""

    name: str
    changes: Settings
    values: Settings
    """The changes as a person knows them, with a function's name in place of its file."""


Axis = list[Choice]


@dataclass(frozen=True)
class Request:
    shared: Settings
    variants: Mapping[str, Settings]
    """What sets each variant apart. This may include options of its functions."""
    ranges: Mapping[str, dict[str, Range]]
    """What to tune, for each variant."""
    shared_ranges: Collection[str]
    """Those of them that were asked for the whole study."""
    tasks: list[Task]
    against: str | None
    seeds: int | str | None
    trials: int | None
    out: Path | None
    workers: int
    command: str
    cluster: str | None
    patience: float


def read_study_file(path: Path) -> Settings:
    """A study file is a config file that may also hold any of STUDY_KEYS."""
    tables = ("variants", "tune", "vary", "across", saved.SAVED)
    return saved.opened(read_config_file(path, read_entries, tables), path.parent)


def read_entries(entries: Mapping[str, Any]) -> Settings:
    """Check each entry by itself, whether it is a setting or one of STUDY_KEYS."""
    read: Settings = {}
    for key, value in entries.items():
        name = canonical(key)
        if name == "seeds" and str(value).strip().lower() == AUTO:
            read[name] = AUTO
        elif name in ("seeds", "trials"):
            read[name] = read_number(f"--{name}", value, True, 1, MAX_RUNS)
        elif name == "against":
            read[name] = str(value).strip().lower()
            if read[name] not in AGAINST:
                raise unknown("--against", value, AGAINST)
        elif name == "tune":
            read[name] = _read_ranges(_several(name, value))
        elif name in ("vary", "across"):
            read[name] = _read_axes(flag(name), _several(name, value))
        elif name == "variants":
            read[name] = _read_sections(value)
        elif name in LISTS:
            read[name] = [_axis(LISTS[name], _several(name, value))]
        else:
            read |= saved.read_entries({key: value})
    return read


def make_request(
    *sources: Settings, command: str = "", cluster: str | None = None, patience: float = PATIENCE
) -> Request:
    """Each of `sources` comes from `read_entries`. Where they disagree, the later one wins."""
    asked = {name: source[name] for source in sources for name in STUDY_KEYS if name in source}
    shared = {name: value for source in sources for name, value in _settings_in(source).items()}
    folder = shared.pop("out", "")
    out = Path(folder).expanduser() if folder else None
    workers = shared.pop("workers", 0)

    _check_count(asked)
    tasks = _tasks(asked.get("across", []))
    variants, own_ranges = _named_variants(asked)
    earlier = load_study(out) if out else None
    if not variants and not earlier:
        of_a_run = shared.get(saved.SAVED, {}).get("supplied", {}) | shared
        choices = [of_a_run.get(name) for name in ("surrogate", "objective", "algo", "credit")]
        alone = next(filter(None, choices), None)
        if alone:
            variants = {Path(alone).name: {}}
        elif "tune" in asked:
            # A task may name the game, on which the default surrogate depends.
            of_first_task = _only_settings(tasks[0].changes) if tasks else {}
            variants = {settle(shared | of_first_task)[0]["surrogate"]: {}}
        else:
            variants = {name: {"surrogate": name} for name in DEFAULT_SURROGATES}

    names = earlier.variant_names if earlier and not variants else list(variants)
    return Request(
        shared=shared,
        variants=variants,
        ranges={name: asked.get("tune", {}) | own_ranges.get(name, {}) for name in names},
        shared_ranges=list(asked.get("tune", {})),
        tasks=tasks,
        against=asked.get("against"),
        seeds=asked.get("seeds"),
        trials=asked.get("trials"),
        out=out,
        workers=workers,
        command=command,
        cluster=cluster,
        patience=patience,
    )


def check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(
            f"this asks for at least {min(runs, 10**15):,} runs, which is over a study's limit of "
            f"{MAX_RUNS:,}. Split it into several studies."
        )


def _check_count(asked: Settings) -> None:
    """Refuse a huge study by counting its combinations, before any of them is built."""
    sections = asked.get("variants", {}).values()
    in_sections = sum(_combinations(section.get("vary", [])) for section in sections)
    # A section can share its name with a listed variant, so the two counts cannot be added.
    variants = max(in_sections, _combinations(_listed_axes(asked)))
    check_size(variants * _combinations(asked.get("across", [])))


def _combinations(axes: Sequence[Axis]) -> int:
    return prod(len(axis) for axis in axes if axis)


def _named_variants(asked: Settings) -> tuple[dict[str, Settings], dict[str, dict[str, Range]]]:
    """Each variant's changes, with the baseline first, and the ranges that its section gives."""
    in_sections, ranges = {}, {}
    for name, section in asked.get("variants", {}).items():
        itself = [Choice(name, _settings_in(section), {})]
        for choice in _cross([itself, *section.get("vary", [])]):
            in_sections[choice.name] = choice.changes
            ranges[choice.name] = section.get("tune", {})
    listed = {choice.name: choice.changes for choice in _cross(_listed_axes(asked))}
    if not in_sections.keys() & listed.keys():
        return in_sections | listed, ranges
    # A section with a listed variant's name adds to that variant, and the list gives the order.
    added_to = {
        name: _together(name, listed.get(name, {}), changes)
        for name, changes in in_sections.items()
    }
    return listed | added_to, ranges


def _listed_axes(asked: Settings) -> list[Axis]:
    return [axis for key in (*LISTS, "vary") for axis in asked.get(key, [])]


def _cross(axes: Sequence[Axis]) -> list[Choice]:
    """Every way to take one choice from each axis."""
    axes = [axis for axis in axes if axis]
    if not axes:
        return []
    crossed = []
    for choices in product(*axes):
        name = " ".join(choice.name for choice in choices)
        changes: Settings = {}
        values: Settings = {}
        for choice in choices:
            changes = _together(name, changes, choice.changes)
            values |= choice.values
        crossed.append(Choice(name, changes, values))
    return crossed


def _together(name: str, first: Settings, second: Settings) -> Settings:
    """Join two sets of changes. If one overrode the other, the name would tell a lie."""
    for setting in first.keys() & second.keys():
        if first[setting] != second[setting]:
            raise InputError(
                f"{name!r} would have {setting} {first[setting]} and also {second[setting]}. "
                "Leave one of the two out."
            )
    return first | second


def _tasks(axes: Sequence[Axis]) -> list[Task]:
    return [Task(one.name, one.values, one.changes) for one in _cross(axes)]


def _settings_in(entries: Settings) -> Settings:
    return {name: value for name, value in entries.items() if name not in STUDY_KEYS}


def _only_settings(changes: Settings) -> Settings:
    return {name: value for name, value in changes.items() if name in FIELDS}


def _several(name: str, value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return [value]
    if not isinstance(value, list | tuple | Mapping):
        raise InputError(f'{name} must be a list of text, such as ["a", "b"].')
    return value


def _read_sections(variants: Any) -> dict[str, Settings]:
    """Read the [variants.NAME] sections of a study file, or the same as a dict from Python."""
    if not isinstance(variants, Mapping) or not all(
        isinstance(section, Mapping) for section in variants.values()
    ):
        raise InputError("give each variant a section, [variants.NAME], with its settings.")
    sections = {}
    count = 0
    for name, entries in variants.items():
        if not isinstance(name, str) or not name.strip() or not is_one_line(name):
            raise InputError("a variant's name must be one line of text.")
        for key, value in entries.items():
            if isinstance(value, Mapping) and canonical(key) not in (*STUDY_KEYS, *FIELDS):
                raise InputError(f'a name with a dot needs quotes: [variants."{name}.{key}"].')
        for key in map(canonical, entries):
            if key in (*STUDY_KEYS, "out") and key not in ("vary", "tune"):
                raise InputError(f"{key} belongs to the whole study. Move it above the variants.")
        sections[name] = read_entries(entries)
        count += _combinations(sections[name].get("vary", []))
        check_size(count)  # a huge file is refused before the rest of it is read
    return sections


def _keys_and_values(asked: Any) -> list[tuple[str, Any]]:
    """The items of a dict, or the two sides of each text in a list of KEY=VALUE texts."""
    if isinstance(asked, Mapping):
        return list(asked.items())
    parts = [str(text).partition("=") for text in asked]
    return [(key, value) for key, _, value in parts]


def _read_axes(source: str, asked: Any) -> list[Axis]:
    """Read --vary or --across: texts such as lr=1e-3,3e-3, or a dict {"lr": [1e-3, 3e-3]}."""
    axes = {}
    for key, values in _keys_and_values(asked):
        if isinstance(values, str):
            values = _split_at_commas(values)
        count = len(values) if hasattr(values, "__len__") else 0
        check_size(count)
        if not key or not count or "" in list(values):
            raise InputError(f"{source} takes FLAG=V1,V2, such as epochs=1,4. Check {key!r}.")
        name = _setting_or_option(key)
        if name == "out":
            raise InputError(f"{source} cannot change --out: a study keeps its runs in one folder.")
        if name in axes:
            raise InputError(f"{source} names {key} twice. Put all its values in one list.")
        if name in FIELDS:
            axes[name] = _axis(name, values, prefix=name.replace("_", "-") + "=")
        else:
            read = [read_options(f"x={value}", source)["x"] for value in values]
            axes[name] = _distinct([Choice(f"{name}={x}", {name: x}, {name: x}) for x in read])
    return list(axes.values())


def _split_at_commas(text: str) -> list[str]:
    """A comma among a network's arguments, as in net.py:Net(4, 6), is part of the value."""
    values: list[str] = []
    for part in text.split(","):
        if values and values[-1].count("(") > values[-1].count(")"):
            values[-1] += f",{part}"
        else:
            values.append(part)
    return [value.strip() for value in values]


def _axis(setting: str, values: Any, prefix: str = "") -> Axis:
    """A choice for each value of one setting. `values` may be a dict from names to values."""
    check_size(len(values))
    if isinstance(values, Mapping):
        names, values, prefix = list(map(str, values)), list(values.values()), ""
    else:
        names = _names_of(values, drop_folders=not prefix)
    axis = []
    for name, value in zip(names, values, strict=True):
        changes = read_settings({setting: value})
        axis.append(Choice(prefix + name, changes, {setting: name} if callable(value) else changes))
    return _distinct(axis)


def _names_of(values: Any, drop_folders: bool) -> list[str]:
    """Functions that share a name are numbered. Files keep their folders if they need them."""
    names = []
    seen: dict[str, int] = {}
    for value in values:
        if callable(value):
            keywords = write_options(getattr(value, "keywords", {}))  # of a functools.partial
            name = f"{name_of(value)} {keywords[:60]}".strip()
        else:
            name = str(value)
        seen[name] = seen.get(name, 0) + 1
        names.append(f"{name} {seen[name]}" if callable(value) and seen[name] > 1 else name)
    short = [Path(name).name for name in names]
    return short if drop_folders and len(set(short)) == len(set(names)) else names


def _distinct(axis: Axis) -> Axis:
    seen = set()
    for choice in axis:
        if choice.name in seen:
            raise InputError(f"{choice.name} is named twice. Keep one.")
        seen.add(choice.name)
    return axis


def _read_ranges(asked: Any) -> dict[str, Range]:
    """Read --tune: texts such as lr=1e-3..1e-2, or a dict such as {"lr": (1e-3, 1e-2)}."""
    ranges = {}
    for key, ends in _keys_and_values(asked):
        name = _setting_or_option(key)
        if isinstance(ends, str):
            ends = ends.split("..")
        has_two_ends = isinstance(ends, list | tuple) and len(ends) == 2
        if not has_two_ends or not split_option(name)[1].isidentifier():
            raise InputError(f"--tune takes NAME=LOW..HIGH, such as lr=1e-3..1e-2. Check {key!r}.")
        if name in ranges:
            raise InputError(f"{name} is tuned twice. Keep one range.")
        if name not in FIELDS:
            span = Range(*(read_number(name, end, False, -1e18, 1e18) for end in ends))
        elif FIELDS[name].type in (int, float) and name not in UNTUNABLE:
            low, high = (read_value(FIELDS[name], end) for end in ends)
            span = Range(low, high, whole=FIELDS[name].type is int)
        else:
            raise InputError(f"{flag(name)} cannot be tuned. To compare its values, use --vary.")
        if span.low >= span.high:
            raise InputError(f"the range of {name} must go from low to high.")
        ranges[name] = span
    return ranges


def _setting_or_option(key: str) -> str:
    """A key that is no setting names a function's option, unless it looks like a mistyped one."""
    name = canonical(key)
    if name in FIELDS:
        return name
    # An option such as `weight` resembles the setting `kl_weight`, but is no typing mistake.
    if any(not near.endswith(f"_{name}") for near in get_close_matches(name, FIELDS, cutoff=0.8)):
        raise unknown("setting", key, FIELDS)
    return key.strip()
