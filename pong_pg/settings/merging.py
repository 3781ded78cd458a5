"""Merges settings: a command's recipe, its config file and its flags.

recipes.py says which value wins. Everything here works on plain dicts of values that have been
read already. Whether they can work together is checked afterwards, in training/config.py.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from pong_pg import recipes
from pong_pg.settings.declared import DECLARED_DEFAULTS
from pong_pg.settings.values import Settings
from pong_pg.support.errors import InputError

OWN_ALGORITHM = "your own"
# A saved config lists every setting, and then this key. It names the preset and the surrogate that
# the others were worked out for, so that we can tell if either has been edited since.
SPELLED_OUT = "spelled_out"
# Every recipe for Pong has these. training/config.py lowers them where they would take too long.
SCORING_OF_PONG: Settings = {"eval_on": "engine", "eval_games": 100}
# A config that an earlier release saved lacks some of these settings, and has all the others.
_ADDED_SINCE_RELEASE_1 = (
    *("algo_options", "credit_options", "curve", "eval_on", "init", "max_pool", "measure"),
    *("optimiser", "same_starts", "search_narrowing", "self_play"),
    *("compiled", "final_discount", "screens", "weight_decay"),
)
# Giving a setting on the left sets the one on the right to 0, unless that is given too. Someone who
# asks for a number of steps wants all of them, and someone who asks for a discount wants that one.
TURNS_OFF = {"steps": "stop_at_points", "discount": "final_discount"}
_WITHOUT_CLIPPING = {"clip": "logprob", "course-clip": "course-ratio"}

FillIn = Callable[[Settings], Settings]
"""Gives every setting of the run that some settings ask for."""


class RecipeKey(NamedTuple):
    game: str
    family: str
    algorithm: str
    preset: str

    def __str__(self) -> str:
        return "/".join(self)


class Recipe(NamedTuple):
    """The row that a command asks for, and the row that it gets. They differ if it borrows."""

    wanted: RecipeKey
    used: RecipeKey
    for_own_network: bool = False

    def values(self) -> Settings:
        values = recipes.RECIPES[self.used] | recipes.NETWORK_NEEDS.get(self.wanted.family, {})
        if self.used.game == "pong":
            values = SCORING_OF_PONG | values
        if self.for_own_network and self.used.game == "pong" and "screens" not in values:
            values |= recipes.OWN_NETWORK_ON_PONG
        if self.for_own_network and self.used == ("pong", "cnn", "ppo", "quick"):
            values |= recipes.OWN_NETWORK_IN_QUICK_PPO
        if self.wanted.algorithm == OWN_ALGORITHM:
            del values["epochs"]
            values["surrogate"] = _WITHOUT_CLIPPING[values["surrogate"]]
        return merge([values])


def find_recipe(game: str, network: str | None, algorithm: str, preset: str) -> Recipe:
    """Find a command's row as recipes.py describes. `network` is None if the command names none."""
    lender = "ppo" if algorithm == OWN_ALGORITHM else algorithm
    keys = [RecipeKey(*key) for key in recipes.RECIPES]
    keys = [key for key in keys if key.game == game and key.algorithm == lender]
    by_family = {key.family: key for key in keys if key.preset == preset}
    if not by_family:
        by_family = {key.family: key for key in keys if key.preset == "default"}
    first = next(iter(by_family.values()))

    if network is None:
        family = first.family
    else:
        family = recipes.FAMILIES.get(network, "mlp" if game == "vector" else "cnn")
    used = by_family.get(family) or by_family.get("cnn") or first
    is_own = network is not None and network not in recipes.FAMILIES
    return Recipe(RecipeKey(game, family, algorithm, preset), used, is_own)


def over_defaults(
    given: Settings, recipe: Recipe, algorithm_defaults: Settings, said_by_id: Settings
) -> Settings:
    """Every setting of a run: those that were `given`, and a default for each of the others."""
    settings = DECLARED_DEFAULTS | recipe.values() | merge([algorithm_defaults])
    if given.get("surrogate") in recipes.NAMED_SURROGATES:
        settings |= merge([recipes.WITH_A_NAMED_SURROGATE])
        if recipe.used.game == "pong" and not (settings | given)["fresh_rollouts"]:
            settings |= recipes.WITH_A_NAMED_SURROGATE_ON_PONG
    settings |= said_by_id | given
    settings.pop(SPELLED_OUT, None)
    return _with_matching_surrogate(settings)


def completed(saved: Mapping[str, Any]) -> Settings:
    """A saved run's settings. One that was added since takes its declared default."""
    settings = {name: saved.get(name, default) for name, default in DECLARED_DEFAULTS.items()}
    del settings["out"]
    return _with_matching_surrogate(settings)


def merge(layers: Iterable[Settings]) -> Settings:
    """Merge some dicts of settings, so that the later ones win."""
    merged: Settings = {}
    for layer in layers:
        if "surrogate" in layer:
            merged |= surrogate_settings(layer["surrogate"])
        elif "objective" in layer:
            merged["surrogate"] = layer["objective"]
        merged |= {off: 0.0 for name, off in TURNS_OFF.items() if name in layer}
        merged |= layer
    return merged


def merge_given(layers: Iterable[Settings], fill_in: FillIn) -> Settings:
    """`merge` for what a person gave, which may include a saved config.

    A saved config lists the values that came with its preset and its surrogate. If either is
    changed, by an edit or by a later layer, those values must make way for the new one's.
    """
    merged: Settings = {}
    for layer in layers:
        later_settings = _settings_added_since(layer)
        if SPELLED_OUT in layer:
            layer = _follow_edits(later_settings | layer, fill_in)
            later_settings = {}
        elif is_complete(layer) and not _surrogate_matches(layer):
            raise InputError(
                f"surrogate is {layer['surrogate']!r} but objective is {layer['objective']!r}. "
                "Remove the one that you did not mean."
            )
        elif SPELLED_OUT in merged and "preset" in layer:
            merged = _follow_edits(merged | {"preset": layer["preset"]}, fill_in)
        merged = merge([merged, later_settings, layer])
        if SPELLED_OUT in merged:
            merged[SPELLED_OUT] = spelled_out_for(merged)
    return merged


def surrogate_settings(surrogate: str) -> Settings:
    """The settings that a value of --surrogate stands for."""
    if surrogate in recipes.NAMED_SURROGATES:
        values = recipes.NAMED_SURROGATES[surrogate]
        return dict(zip(recipes.SURROGATE_SETTINGS, values, strict=True))
    return {"objective": surrogate}


def is_complete(settings: Settings) -> bool:
    return all(name in settings for name in DECLARED_DEFAULTS if name != "out")


def _settings_added_since(layer: Settings) -> Settings:
    """What an older saved config lacks. The declared defaults, unlike a recipe, repeat its run."""
    added = {name: DECLARED_DEFAULTS[name] for name in _ADDED_SINCE_RELEASE_1 if name not in layer}
    return added if is_complete(added | layer) else {}


def spelled_out_for(settings: Settings) -> str:
    """The value of SPELLED_OUT for these settings, such as "default clip"."""
    settings = DECLARED_DEFAULTS | settings
    return f"{settings['preset']} {_end_of_path(settings['surrogate'])}"


def _follow_edits(saved: Settings, fill_in: FillIn) -> Settings:
    """A saved config, without the values that came with a preset or surrogate that it has lost."""
    old_preset, _, old_surrogate = saved[SPELLED_OUT].partition(" ")
    outdated: set[str] = set()
    if _end_of_path(saved.get("surrogate", old_surrogate)) != old_surrogate:
        outdated |= _replaced_by_new_surrogate(saved, old_surrogate)
    if saved.get("preset", old_preset) != old_preset:
        outdated |= _replaced_by_new_preset(saved, old_preset, fill_in)
    return {name: value for name, value in saved.items() if name not in outdated}


def _replaced_by_new_surrogate(saved: Settings, old_surrogate: str) -> set[str]:
    names = set(surrogate_settings(saved["surrogate"]))
    old_objective = surrogate_settings(old_surrogate)["objective"]
    if _end_of_path(saved.get("objective", "")) != old_objective:
        names.remove("objective")  # it was edited too, so it stays
    return names


def _replaced_by_new_preset(saved: Settings, old_preset: str, fill_in: FillIn) -> set[str]:
    """The settings that still have the old preset's value, where the new preset has another."""
    command: Settings = {name: saved[name] for name in ("env", "algo") if name in saved}
    usual_network = fill_in(command | {"preset": old_preset})["network"]
    if saved.get("network", usual_network) != usual_network:
        command["network"] = saved["network"]
    old = fill_in(command | {"preset": old_preset})
    new = fill_in(command | {"preset": saved["preset"]})
    unedited = {name for name in old if saved.get(name) == old[name]}
    replaced = {name for name in unedited if old[name] != new[name]}
    # A setting that stayed would count as given, and so turn off the new preset's other one.
    return replaced | {name for name in unedited if TURNS_OFF.get(name) in replaced}


def _surrogate_matches(settings: Settings) -> bool:
    """A surrogate is either a named one, whose objective may be changed, or just its objective."""
    surrogate = settings["surrogate"]
    return surrogate in recipes.NAMED_SURROGATES or surrogate == settings["objective"]


def _with_matching_surrogate(settings: Settings) -> Settings:
    if _surrogate_matches(settings):
        return settings
    return settings | {"surrogate": settings["objective"]}


def _end_of_path(surrogate: str) -> str:
    """The end of the path to a user's file, which stays the same when its run is moved."""
    return "/".join(PureWindowsPath(surrogate).parts[-2:])
