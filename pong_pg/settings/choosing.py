"""Finds a command's recipe, and its default network, in the tables of recipes.py."""

from typing import NamedTuple

from pong_pg import recipes
from pong_pg.settings.readers import OWN_ALGORITHM
from pong_pg.settings.values import Settings

_WITHOUT_CLIPPING = {"clip": "logprob", "course-clip": "course-ratio"}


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
    network: str

    def values(self) -> Settings:
        values = recipes.RECIPES[self.used] | recipes.NETWORK_NEEDS.get(self.wanted.family, {})
        if self.used.game == "pong":
            values = recipes.SCORING_OF_PONG | values
        if self.network not in recipes.FAMILIES and self.used == ("pong", "cnn", "ppo", "quick"):
            values |= recipes.OWN_NETWORK_IN_QUICK_PPO
        if self.wanted.algorithm == OWN_ALGORITHM:
            del values["epochs"]
            values["surrogate"] = _WITHOUT_CLIPPING[values["surrogate"]]
        return with_implied(values) | {"network": self.network}


def find_recipe(game: str, network: str | None, algorithm: str, preset: str) -> Recipe:
    """`network` is None if the command names none."""
    lender = "ppo" if algorithm == OWN_ALGORITHM else algorithm
    if network is None:
        by_preset = recipes.DEFAULT_NETWORKS[game, lender]
        network = by_preset.get(preset, by_preset["default"])
    family = recipes.FAMILIES.get(network, "mlp" if game == "vector" else "cnn")

    rows = [RecipeKey(*key) for key in recipes.RECIPES]
    rows = [row for row in rows if row.game == game and row.algorithm == lender]
    nearest = [(family, preset)]
    if preset == "best":  # it has the same aim as the default, which is therefore nearest
        nearest.append((family, "default"))
    for fallback in (preset, "default"):
        nearest += [(family, fallback), ("cnn", fallback)]
        nearest += [(row.family, fallback) for row in rows if row.preset == fallback]
    keys = (RecipeKey(game, its_family, lender, its_preset) for its_family, its_preset in nearest)
    used = next(key for key in keys if key in rows)
    return Recipe(RecipeKey(game, family, algorithm, preset), used, network)


def with_implied(settings: Settings) -> Settings:
    """These settings, and the values that they imply for others which are not among them."""
    implied: Settings = {}
    if "surrogate" in settings:
        implied |= surrogate_settings(settings["surrogate"])
    elif "objective" in settings:
        implied["surrogate"] = settings["objective"]
    if "discount" in settings:  # someone who asks for a discount wants that one throughout
        implied["final_discount"] = 0.0
    return implied | settings


def surrogate_settings(surrogate: str) -> Settings:
    """The settings that a value of --surrogate stands for."""
    if surrogate in recipes.NAMED_SURROGATES:
        values = recipes.NAMED_SURROGATES[surrogate]
        return dict(zip(recipes.SURROGATE_SETTINGS, values, strict=True))
    return {"objective": surrogate}
