"""Declaring a setting, and reading its value from whatever a person typed."""

import math
import numbers
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import Field, field
from decimal import Decimal
from reprlib import repr as brief
from typing import Any

from pong_pg.support.errors import InputError, unknown

Settings = dict[str, Any]
"""Some settings, by name."""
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
    exclusive: bool = False,
) -> Any:
    """A dataclass field that is also a flag. Numbers lie in [low, high], above 0 if `positive`.

    An `exclusive` one is refused, and not just ignored, by a game or algorithm that lacks it.
    A run saved before the setting existed takes `default`, so that must keep the old behaviour.
    """
    facts = {"help": help, "choices": choices, "exclusive": exclusive}
    return field(default=default, metadata=facts | {"low": low, "high": high, "positive": positive})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def canonical(key: str) -> str:
    """A setting's name, however its dashes and letter case were typed."""
    return key.strip().lstrip("-").replace("-", "_").lower()


def is_one_line(text: str) -> bool:
    """In any script, with any kind of space, but with nothing that a terminal would act on."""
    return not any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in text)


def read_values(declared: Mapping[str, Field[Any]], settings: Mapping[str, Any]) -> Settings:
    """Check each name and value by itself."""
    for key in settings:
        if canonical(key) not in declared:
            raise unknown("setting", key, declared)
    return {canonical(k): read_value(declared[canonical(k)], v) for k, v in settings.items()}


def read_value(declared: Field[Any], value: object) -> Any:
    """`value` as the setting's type, or an InputError that says what is allowed."""
    name, facts = flag(declared.name), declared.metadata
    if declared.type is bool:
        if str(value).strip().lower() not in _BOOLEANS:
            raise InputError(f"{name} must be true or false, not {brief(value)}.")
        return _BOOLEANS[str(value).strip().lower()]
    if declared.type is str:
        if not isinstance(value, str | os.PathLike) or not is_one_line(os.fspath(value)):
            raise InputError(f"{name} must be one line of text, not {brief(value)}.")
        text = os.fspath(value)
        if not facts["choices"]:
            return text
        if (choice := text.strip().lower().replace("_", "-")) not in facts["choices"]:
            raise unknown(name, text, facts["choices"])
        return choice
    number = read_number(name, value, declared.type is int, facts["low"], facts["high"])
    if facts["positive"] and number <= 0:
        raise InputError(f"{name} must be above 0, not {value}.")
    return number


def read_number(name: str, value: object, whole: bool, low: float, high: float) -> Any:
    """A number written as 2000000, 2_000_000, 2e6 or 2M, within [low, high]."""
    is_number = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    match = _NUMBER.fullmatch(str(value).strip().lower())
    if not match or not (is_number or isinstance(value, str)):
        examples = "a whole number, such as 50000, 2e6 or 2M" if whole else "a number, such as 0.25"
        raise InputError(f"{name} must be {examples}, not {brief(value)}.")
    if whole and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(value).strip()):
        both = f"{Decimal(str(value)).normalize():f} or {str(value).replace('.', '')}"
        raise InputError(f"{name} {value} could mean {both}. Write it without the dot.")
    number = Decimal(match[1].replace("_", "")) * _MULTIPLIERS[match[2]]
    if whole and number != number.to_integral_value():
        raise InputError(f"{name} must be a whole number, not {value}.")
    high = min(high, 1e18)
    if not low <= float(number) <= high:
        side, bound = ("least", low) if number < low else ("most", high)
        shown = f"{bound:,.0f}" if bound == int(bound) else f"{bound:g}"
        raise InputError(f"{name} must be at {side} {shown}, not {value}.")
    return int(number) if whole else float(number)
