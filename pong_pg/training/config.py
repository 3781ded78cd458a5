"""Every setting of one run, resolved: what was given, over the defaults of the run's parts."""

from collections.abc import Mapping
from dataclasses import InitVar, asdict, field, make_dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from pong_pg.algorithms.base import Algorithm, declared_algorithm
from pong_pg.algorithms.optimiser import Optimisation
from pong_pg.algorithms.surrogate import NamedSurrogate, Surrogate, SurrogateOptions
from pong_pg.fast.envs import Engine
from pong_pg.games.game import Game
from pong_pg.networks.network import Network
from pong_pg.rollouts.collector import RolloutOptions
from pong_pg.rollouts.credit import Credit
from pong_pg.settings.files import read_config_file
from pong_pg.settings.parts import Preset, declared_in
from pong_pg.settings.values import Settings, canonical, read_values
from pong_pg.support.errors import InputError
from pong_pg.training.code import NAMES_CODE, anchored, code_references, relocated
from pong_pg.training.conflicts import refuse_conflicts
from pong_pg.training.init import inherited
from pong_pg.training.options import Outputs, RunOptions
from pong_pg.usercode.loading import write_options
from pong_pg.usercode.objects import reference_to
from pong_pg.usercode.references import is_reference

_GROUPS: list[Any] = [RunOptions, *Game.offered().values(), Engine, RolloutOptions, Credit]
_GROUPS += [SurrogateOptions, Optimisation, *(a.Options for a in Algorithm.offered().values())]
FIELDS = declared_in([*_GROUPS, Outputs])
_UNTUNED = {name: declared.default for name, declared in FIELDS.items()}
# Not a setting: it says which preset and surrogate a complete set of them was worked out for.
SPELLED_OUT = "spelled_out"
_Flat: Any = make_dataclass(
    "Settings",
    [(name, FIELDS[name].type, field(default=value)) for name, value in _UNTUNED.items()]
    + [(SPELLED_OUT, InitVar[str], field(default=""))],  # so that dataclasses.replace passes it on
    frozen=True,
    init=False,
)


class Config(_Flat):  # type: ignore[misc]
    """`Config(algo="vpg", steps="2M")`: any of train.py's flags, over that algorithm's defaults.

    Raises InputError for a value or a combination that cannot work.
    """

    def __init__(self, **settings: Any) -> None:
        given = anchored(overlay(settings))
        given = Surrogate.find("surrogate", given.get("objective", "")).implies | given
        if given.get("init") and not given.keys() >= _UNTUNED.keys() - {"out"}:
            given = inherited(given) | given
        resolved = _resolved(given)
        self.__dict__.update(resolved, spelled_out=_marker(resolved))
        refuse_conflicts(self)

    @property
    def parts(self) -> dict[str, Any]:
        """The class of its game, network, algorithm, preset and surrogate."""
        surrogate = Surrogate.find("surrogate", self.objective)
        return _parts(self.as_dict(), self.network) | {"surrogate": surrogate}

    @property
    def game(self) -> Game:
        return Game.of(self.as_dict())

    def as_dict(self) -> Settings:
        return asdict(self)


def _parts(settings: Settings, network: str | None) -> dict[str, Any]:
    """Weakest first, as their defaults go."""
    algo = settings["algo"]
    return {
        "game": Game.find("environment", settings["env"]),
        "network": Network if network is None else Network.find("--network", network),
        "algorithm": declared_algorithm(algo)
        if is_reference(algo)
        else Algorithm.find("--algo", algo),
        "preset": Preset.find("--preset", settings["preset"]),
    }


def _resolved(given: Settings) -> Settings:
    given = {name: value for name, value in given.items() if name != SPELLED_OUT}
    if "surrogate" in given and _disagrees(given):
        given["surrogate"] = given["objective"]
    # Which network's defaults apply is itself a default of the other parts.
    return _over_defaults(given, _over_defaults(given, None)["network"])


def _over_defaults(given: Settings, network: str | None) -> Settings:
    merged, env = dict(_UNTUNED), (_UNTUNED | given)["env"]
    parts = _parts(merged | given, network)
    named = NamedSurrogate.offered().get(given.get("surrogate", ""), NamedSurrogate)
    for part in (*parts.values(), named):
        merged |= overlay(*part.tuned(parts, merged | given))
    return merged | overlay(parts["game"].said_by_id(env), given)


def read_settings(settings: Mapping[str, Any]) -> Settings:
    """Check each name and value by itself."""
    marker = {key: str(value) for key, value in settings.items() if key == SPELLED_OUT}
    read = read_values(FIELDS, {k: _as_text(k, v) for k, v in settings.items() if k not in marker})
    names = read.keys() & NAMES_CODE - code_references(read).keys()
    return marker | read | {name: read[name].strip().lower().replace("_", "-") for name in names}


def _as_text(key: str, value: Any) -> Any:
    """In Python, a function or class may stand for its file, and a dict for its options."""
    if callable(value) and canonical(key) in NAMES_CODE:
        return reference_to(value)
    is_options = isinstance(value, Mapping) and canonical(key).endswith("_options")
    return write_options(value) if is_options else value


def read_config(path: Path) -> Settings:
    return relocated(read_config_file(path, read_settings), path.parent)


def overlay(*layers: Mapping[str, Any]) -> Settings:
    """Merge settings, later ones winning. `steps` turns off the early stop of earlier layers.

    A `surrogate` stands for some axes, and a `preset` for many defaults. Each brings those even
    where, as in a saved config, the ones of an earlier choice are spelled out.
    """
    merged: Settings = {}
    for layer in map(read_settings, layers):
        if SPELLED_OUT in layer:
            layer = _as_edited(layer)
        elif layer.keys() >= _UNTUNED.keys() - {"out"} and _disagrees(layer):
            names = f"surrogate is {layer['surrogate']!r} but objective is {layer['objective']!r}"
            raise InputError(f"{names}. Remove the one that you did not mean.")
        elif SPELLED_OUT in merged and "preset" in layer:
            merged = _as_edited(merged | {"preset": layer["preset"]})
        if "surrogate" in layer:
            merged |= _axes_of(layer["surrogate"])
        elif "objective" in layer:
            merged["surrogate"] = layer["objective"]
        merged |= {"stop_at_points": 0.0} | layer if "steps" in layer else layer
        if SPELLED_OUT in merged:
            merged[SPELLED_OUT] = _marker(merged)
    return merged


def completed(saved: Mapping[str, Any]) -> Settings:
    """A saved run's settings. One added since takes its declared default, never a tuned one."""
    settings = {name: saved.get(name, value) for name, value in _UNTUNED.items() if name != "out"}
    return settings | {"surrogate": settings["objective"]} if _disagrees(settings) else settings


def _axes_of(surrogate: str) -> Settings:
    named = NamedSurrogate.offered().get(surrogate)
    return named.axes if named else {"objective": surrogate}


def _disagrees(settings: Settings) -> bool:
    surrogate = settings["surrogate"]
    return surrogate != settings["objective"] and surrogate not in NamedSurrogate.offered()


def _marker(settings: Settings) -> str:
    preset, surrogate = (settings.get(name, _UNTUNED[name]) for name in ("preset", "surrogate"))
    return f"{preset} {_short(surrogate)}"


def _short(surrogate: str) -> str:
    """A user's file by the end of its path, which moving a run does not change."""
    return "/".join(PureWindowsPath(surrogate).parts[-2:])


def _as_edited(layer: Settings) -> Settings:
    """Without what was spelled out for a surrogate or preset that has since been changed."""
    preset, _, surrogate = layer[SPELLED_OUT].partition(" ")
    if _short(layer.get("surrogate", surrogate)) != surrogate:
        stale = set(_axes_of(layer["surrogate"]))
        if _short(layer.get("objective", "")) != _axes_of(surrogate)["objective"]:  # edited too
            stale -= {"objective"}
        layer = {name: value for name, value in layer.items() if name not in stale}
    if layer.get("preset", preset) != preset:
        parts = {name: layer[name] for name in ("env", "algo") if name in layer}
        old, new = (_resolved(parts | {"preset": name}) for name in (preset, layer["preset"]))
        layer = {k: v for k, v in layer.items() if not v == old.get(k) != new.get(k)}
    return layer
