"""The parts that a run is put together from, each with its own settings and tuned defaults."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, fields
from operator import attrgetter
from typing import Any, ClassVar, Self, TypeVar

from pong_pg.settings.values import Settings, flag, setting
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.plugins import discover

Group = TypeVar("Group")
Condition = tuple[tuple[str, object], ...]
Defaults = Mapping[Condition, Settings]
_NAMED: list[type["Part"]] = []


def when(**facts: object) -> Condition:
    """A key of `Part.defaults`, such as when(game="pong", preset="quick"). when() always holds.

    It may name the game, network, algorithm and preset, or the value of any setting.
    """
    return tuple(facts.items())


class Part:
    """A game, network, algorithm, preset or surrogate. `class X(Game, name="x")` offers one."""

    name: ClassVar[str]
    found_in: ClassVar[str]
    """See `discover`."""
    defaults: ClassVar[Defaults] = {}
    """What it changes in any setting's default. Later entries, and subclasses, win."""

    def __init_subclass__(cls, name: str = "", **others: Any) -> None:
        super().__init_subclass__(**others)
        if name:
            cls.name = name
        if name and cls.__module__.startswith("pong_pg."):  # a user's class takes no name from ours
            _NAMED.append(cls)

    @classmethod
    def offered(cls) -> dict[str, type[Self]]:
        discover(cls.found_in)
        return {p.name: p for p in sorted(_NAMED, key=attrgetter("name")) if issubclass(p, cls)}

    @classmethod
    def claims(cls, choice: str) -> bool:
        return choice == cls.name

    @classmethod
    def find(cls, what: str, choice: str) -> type[Self]:
        """The most specialised part that claims a setting's value."""
        claiming = [part for part in cls.offered().values() if part.claims(choice)]
        if not claiming:
            raise unknown(what, choice, cls.choices())
        return max(claiming, key=lambda part: len(part.__mro__))

    @classmethod
    def choices(cls) -> list[str]:
        return [name for name, part in cls.offered().items() if part.claims(name)]

    @classmethod
    def tuned(cls, parts: Mapping[str, Any], settings: Settings) -> Iterator[Settings]:
        """The `defaults` that hold among these parts. A part also answers to its parents' names."""
        names = {(k, vars(c).get("name")) for k, part in parts.items() for c in part.__mro__}
        names |= {fact for fact in settings.items() if fact[0] not in parts}
        for ancestor in reversed(cls.__mro__):
            entries = vars(ancestor).get("defaults", {}).items()
            yield from (layer for condition, layer in entries if names.issuperset(condition))

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """The reasons, if any, why it cannot work with the rest of a run's Config."""
        yield from ()


def declared_in(groups: Iterable[Any]) -> dict[str, Field[Any]]:
    """The settings of these dataclasses, by name. Each one's `title` is its heading in --help."""
    declared = {}
    for group in (ancestor for last in groups for ancestor in reversed(last.__mro__)):
        for field in fields(group) if "__dataclass_fields__" in vars(group) else ():
            if field.name not in declared:
                facts = field.metadata or setting(field.default, "", low=-math.inf).metadata
                field.metadata = type(facts)({**facts, "group": group.title})
                declared[field.name] = field
    return declared


def take(group: type[Group], settings: Mapping[str, Any]) -> Group:
    """The dataclass `group`, from those of `settings` that it declares."""
    return group(**{name: settings[name] for name in declared_in([group]) if name in settings})


def refuse_others(group: Any, groups: Iterable[Any], settings: Settings, chosen: str) -> None:
    """An `exclusive` setting that only the rivals of `group` declare must be left alone."""
    own = declared_in([group])
    for name, field in declared_in(groups).items():
        changed = settings.get(name, field.default) != field.default
        if changed and name not in own and field.metadata.get("exclusive"):
            owner = field.metadata["group"]
            raise InputError(f"{flag(name)} is for {owner}, not {chosen}. Leave it out.")


class Preset(Part, name="default"):
    """It changes many settings at once, by name. Any part can have defaults for one."""

    found_in = "presets"
