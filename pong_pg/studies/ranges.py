"""What --tune searches: a range of a numeric setting, or of a function's option."""

import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from pong_pg.algorithms.base import declared_algorithm
from pong_pg.settings.parts import declared_in
from pong_pg.settings.values import Settings, canonical, flag, read_number, read_value
from pong_pg.support.errors import InputError, unknown
from pong_pg.training.config import FIELDS
from pong_pg.usercode.loading import read_options, write_options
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
            declared = declared_in([declared_algorithm(owner).Options])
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
