"""`Config`: every setting of one run, and which of them were given.

resolving.py supplies the settings that were not given. This module refuses a given setting that the
run would not read, and combinations that cannot work. Games, networks and algorithms add reasons of
their own, in a class method named `conflicts`.
"""

from collections.abc import Collection, Iterator
from dataclasses import InitVar, asdict, field, make_dataclass
from typing import Any

from pong_pg.algorithms.choose import declared_algorithm
from pong_pg.algorithms.surrogate import surrogate_class
from pong_pg.games.choose import game_class, game_for
from pong_pg.games.game import Game
from pong_pg.networks.policy import NETWORKS, network_class
from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.settings.choosing import Recipe
from pong_pg.settings.declared import DECLARED_DEFAULTS, FIELDS, EngineOptions, Outputs
from pong_pg.settings.readers import Reader
from pong_pg.settings.values import Settings, fields_of, flag, not_read
from pong_pg.support.errors import InputError
from pong_pg.training.code import NAMES_CODE, anchored
from pong_pg.training.resolving import MAX_ROLLOUT_BYTES, recipe_for, unread
from pong_pg.training.saved import SAVED, opened, read_entries, record_of, resolve_from
from pong_pg.usercode.references import without_folder

# These choose the recipe, or have no bearing on what is learned.
_NOT_OF_THE_RECIPE = {"algo", "env", "network", "preset", "seed", "out", "init"}
_NOT_OF_THE_RECIPE |= {"device", "compiled", *fields_of(EngineOptions, Outputs)}

_AllSettings: Any = make_dataclass(
    "Settings",
    [(name, one.type, field(default=one.default)) for name, one in FIELDS.items()]
    # As an InitVar, this is passed on by dataclasses.replace, but is not one of the settings.
    + [(SAVED, InitVar[Any], field(default=None))],
    frozen=True,
    init=False,
)


class Config(_AllSettings):  # type: ignore[misc]
    """`Config(algo="vpg", steps="2M")` takes any of train.py's flags, and supplies the others.

    It raises InputError for a value or a combination that cannot work, and for a setting that no
    part of the run would read.
    """

    def __init__(self, **settings: Any) -> None:
        asked = read_entries(settings)
        if FIELDS.keys() - {"out"} <= asked.keys() or SAVED not in asked:
            asked = opened(asked)  # every setting of a run, as dataclasses.replace passes them
        self._hold(*settle(asked))
        lacking = given_in_vain(asked, unread(self.as_dict()))
        if lacking:
            raise InputError(not_read(*next(iter(lacking.items())), "this run"))
        refuse_conflicts(self)

    @classmethod
    def restored(cls, settings: Settings, given: Collection[str]) -> "Config":
        """The Config of a run whose every setting is known already. No recipe is consulted."""
        config = cls.__new__(cls)
        config._hold(settings, given)
        refuse_conflicts(config)
        return config

    def _hold(self, settings: Settings, given: Collection[str]) -> None:
        self.__dict__.update(settings, **{SAVED: record_of(settings, given)})

    @property
    def given(self) -> Settings:
        """The settings that a person chose, besides `out`."""
        return dict(getattr(self, SAVED)["given"])

    @property
    def game(self) -> Game:
        return game_for(self.as_dict())

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.as_dict(), declared_algorithm(self.algo))

    def as_dict(self) -> Settings:
        return asdict(self)


def settle(asked: Settings) -> tuple[Settings, Settings]:
    """Every setting of the run that is `asked` for, and those of them that were given."""
    given = anchored({name: value for name, value in asked.items() if name != SAVED})
    settings = resolve_from(asked.get(SAVED), given)
    surrogate, objective = settings["surrogate"], settings["objective"]
    if surrogate not in NAMED_SURROGATES and surrogate != objective:
        raise InputError(
            f"surrogate is {surrogate!r} but objective is {objective!r}. Remove the one that you "
            "did not mean."
        )
    return settings, given


def given_in_vain(asked: Settings, lacking: dict[str, Reader]) -> dict[str, Reader]:
    """Of the settings that are `lacking` a reader, those that a person `asked` for."""
    # Nobody is blamed for what `migrate` only takes to have been given.
    inferred = asked.get(SAVED, {}).get("inferred", {})
    return {
        name: reader
        for name, reader in lacking.items()
        if name in asked and asked[name] not in (FIELDS[name].metadata["off"], inferred.get(name))
    }


def describe_recipe(config: Config) -> str:
    """Say which recipe a run uses, and which of the settings that it reads differ from that."""
    recipe, settings = config.recipe, config.as_dict()
    if recipe.used == recipe.wanted:
        text = f"Recipe: {recipe.used}"
    else:
        text = f"There is no recipe for {recipe.wanted}, so this run borrows {recipe.used}"
    usual = DECLARED_DEFAULTS | recipe.values()
    left_out = _NOT_OF_THE_RECIPE | unread(settings).keys()
    if settings["objective"] == settings["surrogate"]:
        left_out.add("objective")
    names = [name for name in FIELDS if name not in left_out and settings[name] != usual[name]]
    changes = [as_flag(name, settings[name]) for name in names]
    return f"{text}, but with {', '.join(changes)}." if changes else f"{text}, unchanged."


def as_flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if name in NAMES_CODE:
        value = without_folder(value)
    return f"{flag(name)} {value}"


MAX_ROLLOUT_SAMPLES = 2_000_000


def refuse_conflicts(config: Any) -> None:
    reason = next(_reasons(config), None)
    if reason is not None:
        raise InputError(reason)


def _reasons(config: Any) -> Iterator[str]:
    yield from _network_conflicts(config)
    yield from game_class(config.env).conflicts(config)
    yield from declared_algorithm(config.algo).conflicts(config)
    yield from surrogate_class(config.objective).conflicts(config)
    yield from _run_conflicts(config)
    yield from _credit_conflicts(config)


def _network_conflicts(config: Any) -> Iterator[str]:
    network = network_class(config.network)
    offered = ("anything", *config.game.observes)
    if network.reads not in offered:
        fitting = ", ".join(name for name, other in NETWORKS.items() if other.reads in offered)
        names = ("screens", "frame_difference")
        changed = [name for name in names if getattr(config, name) != DECLARED_DEFAULTS[name]]
        what = " ".join(as_flag(name, getattr(config, name)) for name in changed) or config.env
        yield f"--network {config.network} cannot read {what}. Choices: {fitting}."
    yield from network.conflicts(config)


def _run_conflicts(config: Any) -> Iterator[str]:
    game = config.game
    if config.final_discount and not config.discount < config.final_discount < 1:
        yield f"--final-discount must lie between --discount {config.discount} and 1, or be 0."
    if config.measure and config.num_envs == 1:
        yield "--measure compares envs with each other. Use --num-envs 2 or more."
    samples, most = config.num_envs * config.rollout_steps, MAX_ROLLOUT_SAMPLES
    if network_class(config.network).keeps_observations and game.observation_bytes:
        most = min(most, MAX_ROLLOUT_BYTES // game.observation_bytes)
    if samples > most:
        yield (
            f"a rollout of {samples:,} samples is over the memory limit of {most:,} for this "
            "network. Lower --num-envs or --rollout-steps."
        )


def _credit_conflicts(config: Any) -> Iterator[str]:
    credit, normaliser = config.credit, config.normaliser
    if credit in ("rloo", "grpo") and config.num_envs == 1:
        yield f"--credit {credit} compares envs with each other. Use --num-envs 2 or more."
    if credit == "gae" and config.critic == "none":
        yield "--credit gae needs a critic. Use --credit future, or --critic shared."
    if credit == "from-start" and config.critic != "none":
        yield "--credit from-start is in other units than a critic's values. Use --critic none."
    if credit == "from-start" and normaliser != "per-step":
        yield (
            "--credit from-start shrinks late steps' credit, which only --normaliser per-step "
            "undoes. Use that, or --credit future."
        )
    if normaliser == "per-step" and config.num_envs == 1:
        yield (
            "--normaliser per-step compares envs with each other, so one env would learn "
            "nothing. Use --num-envs 2 or more, or --normaliser global-z."
        )
    if normaliser != "none" and config.num_envs * config.rollout_steps == 1:
        yield "a rollout of one sample normalises to 0. Raise --rollout-steps or --num-envs."
