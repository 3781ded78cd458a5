"""Declaring a setting, and reading its value from whatever a person typed."""

import math
import numbers
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import Field, field, fields, is_dataclass
from decimal import Decimal
from reprlib import repr as brief
from typing import Any, TypeVar

from pong_pg.settings.readers import Reader
from pong_pg.support.errors import InputError, unknown

Settings = dict[str, Any]
"""Some settings, by name."""
Group = TypeVar("Group")
MAX_TEXT = 30_000  # so that a run's own config.toml is never too large to read
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
_NUMBER = re.compile(r"([+-]?(?:\d[\d_]*+\.?[\d_]*+|\.\d+)(?:e[+-]?\d{1,3})?) ?([km]?)", re.ASCII)


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    low: float = 0,
    high: float = math.inf,
    positive: bool = False,
    only_for: Reader | list[Reader] | None = None,
    off: object = None,
) -> Any:
    """Declare a dataclass field that is also a flag.

    A number must lie between `low` and `high`, and above 0 if it is `positive`.

    A run reads the setting only if it has each reader of `only_for`, and any other run refuses it.
    The exception is the value `off`, which describes a run without them, as one epoch does VPG.
    A default of 0, False or "" is such a value.
    """
    limits = {"choices": choices, "low": low, "high": high, "positive": positive}
    readers = [only_for] if isinstance(only_for, Reader) else only_for or []
    reading = {"only_for": readers, "off": default if off is None and not default else off}
    return field(default=default, metadata={"help": help, **reading, **limits})


def fields_of(*groups: Any) -> dict[str, Field[Any]]:
    """The fields of these dataclasses, by name."""
    return {one.name: one for group in groups if is_dataclass(group) for one in fields(group)}


def take(group: type[Group], settings: Mapping[str, Any]) -> Group:
    """Make the dataclass `group` from those of `settings` that are its fields."""
    return group(**{name: settings[name] for name in fields_of(group) if name in settings})


def refuse_unused(
    settings: Mapping[str, Any], among: Mapping[str, Field[Any]], group: Any, chosen: str
) -> None:
    """Refuse a changed setting of `among` that the `chosen` game does not have.

    `group` is the dataclass of the settings that it does have.
    """
    used = fields_of(group)
    for name, declared in among.items():
        changed = settings.get(name, declared.default) != declared.default
        if changed and name not in used:
            raise InputError(not_read(name, declared.metadata["only_for"][0], chosen))


def not_read(name: str, reader: Reader, by_whom: str) -> str:
    return f"{flag(name)} is for {reader.name}, so {by_whom} would not read it. Leave it out."


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def canonical(key: str) -> str:
    """A setting's name, however its dashes and letter case were typed."""
    return key.strip().lstrip("-").replace("-", "_").lower()


def is_one_line(text: str) -> bool:
    """Any alphabet and any kind of space will do, but nothing that a terminal would act on."""
    return not any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in text)


def read_values(declared: Mapping[str, Field[Any]], settings: Mapping[str, Any]) -> Settings:
    """Check each name and value by itself."""
    values = {}
    for key, value in settings.items():
        name = canonical(key)
        if name not in declared:
            raise unknown("setting", key, declared)
        values[name] = read_value(declared[name], value)
    return values


def read_value(declared: Field[Any], value: object) -> Any:
    """Give `value` the setting's type, or raise an InputError that says what is allowed."""
    name, limits = flag(declared.name), declared.metadata
    if declared.type is bool:
        return _read_boolean(name, value)
    if declared.type is str:
        return _read_text(name, value, limits["choices"])
    number = read_number(name, value, declared.type is int, limits["low"], limits["high"])
    if limits["positive"] and number <= 0:
        raise InputError(f"{name} must be above 0, not {value}.")
    return number


def _read_boolean(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _BOOLEANS:
        raise InputError(f"{name} must be true or false, not {brief(value)}.")
    return _BOOLEANS[word]


def _read_text(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str | os.PathLike) or not is_one_line(os.fspath(value)):
        raise InputError(f"{name} must be one line of text, not {brief(value)}.")
    text = os.fspath(value)
    if len(text) > MAX_TEXT:
        raise InputError(f"{name} is over the limit of {MAX_TEXT:,} characters. Shorten it.")
    if not choices:
        return text
    choice = text.strip().lower().replace("_", "-")
    if choice not in choices:
        raise unknown(name, text, choices)
    return choice


def read_number(name: str, value: object, whole: bool, low: float, high: float) -> Any:
    """Read a number written as 2000000, 2_000_000, 2e6 or 2M, within [low, high]."""
    is_number = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    match = _NUMBER.fullmatch(str(value).strip().lower())
    if not match or not (is_number or isinstance(value, str)):
        examples = "a whole number, such as 50000, 2e6 or 2M" if whole else "a number, such as 0.25"
        raise InputError(f"{name} must be {examples}, not {brief(value)}.")
    written = Decimal(match[1].replace("_", ""))
    number = written * _MULTIPLIERS[match[2]]
    # A whole number may end in .0, as a float prints it. More decimals mean something else.
    has_decimals = not match[2] and int(written.as_tuple().exponent) < -1
    if whole and (number != int(number) or has_decimals):
        raise InputError(f"{name} must be a whole number, not {value}.")
    high = min(high, 1e18)
    if not low <= float(number) <= high:
        side, bound = ("least", low) if number < low else ("most", high)
        shown = f"{bound:,.0f}" if bound == int(bound) else f"{bound:g}"
        raise InputError(f"{name} must be at {side} {shown}, not {value}.")
    return int(number) if whole else float(number)
