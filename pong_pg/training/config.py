"""`Config`: every setting of one run, checked against the code that they name.

settings/ reads and merges plain values. This module adds the steps that need more than that: it
finds the game, loads a user's algorithm, looks at a user's function, and opens the --init policy.
Then it refuses combinations that cannot work. Games, networks and algorithms add reasons of their
own, in a class method named `conflicts`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import InitVar, asdict, field, make_dataclass
from pathlib import Path
from typing import Any

from pong_pg.algorithms.choose import ALGORITHMS, declared_algorithm
from pong_pg.algorithms.surrogate import has_course_signature, surrogate_class
from pong_pg.fast.envs import numba_obstacle
from pong_pg.games.choose import game_class, game_for
from pong_pg.games.game import Game
from pong_pg.networks.policy import NETWORKS, network_class
from pong_pg.recipes import FAMILIES, RECIPES
from pong_pg.rollouts.rollout import NAMES
from pong_pg.settings.declared import (
    ALGORITHM_FIELDS,
    DECLARED_DEFAULTS,
    FIELDS,
    EngineOptions,
    Outputs,
)
from pong_pg.settings.files import read_config_file
from pong_pg.settings.merging import (
    OWN_ALGORITHM,
    SPELLED_OUT,
    Recipe,
    find_recipe,
    is_complete,
    merge_given,
    over_defaults,
    spelled_out_for,
)
from pong_pg.settings.values import Settings, canonical, fields_of, flag, read_values, refuse_unused
from pong_pg.support.errors import InputError, unknown
from pong_pg.training.code import NAMES_CODE, anchored, relocated
from pong_pg.training.init import inherited
from pong_pg.usercode.loading import write_options
from pong_pg.usercode.objects import reference_to
from pong_pg.usercode.references import is_reference

# These choose the recipe, or have no bearing on what is learned.
_NOT_OF_THE_RECIPE = {
    "algo",
    "env",
    "network",
    "preset",
    "seed",
    "out",
    "init",
    "device",
    "compiled",
}
_NOT_OF_THE_RECIPE |= fields_of(EngineOptions, Outputs).keys()

_AllSettings: Any = make_dataclass(
    "Settings",
    [(name, one.type, field(default=one.default)) for name, one in FIELDS.items()]
    # As an InitVar, this is passed on by dataclasses.replace, but is not one of the settings.
    + [(SPELLED_OUT, InitVar[str], field(default=""))],
    frozen=True,
    init=False,
)


class Config(_AllSettings):  # type: ignore[misc]
    """`Config(algo="vpg", steps="2M")` takes any of train.py's flags, and fills in the others.

    It raises InputError for a value or a combination that cannot work.
    """

    def __init__(self, **settings: Any) -> None:
        given = anchored(overlay(settings))
        if has_course_signature(given.get("objective", "")):
            given.setdefault("preset", "course")
        if given.get("init") and not is_complete(given):
            given = inherited(given) | given
        resolved = _fill_in(given)
        self.__dict__.update(resolved, spelled_out=spelled_out_for(resolved))
        refuse_conflicts(self)
        for name, value in _affordable_scoring(self).items():
            if name not in given:
                self.__dict__[name] = value

    @property
    def game(self) -> Game:
        return game_for(self.as_dict())

    @property
    def recipe(self) -> Recipe:
        return _recipe_for(self.as_dict())

    def as_dict(self) -> Settings:
        return asdict(self)


def read_settings(settings: Mapping[str, Any]) -> Settings:
    """Check each name and value by itself, and give them in their usual form."""
    typed = {key: _as_text(key, value) for key, value in settings.items() if key != SPELLED_OUT}
    read = read_values(FIELDS, typed)
    for name in NAMES_CODE:
        if name in read and not is_reference(read[name]):
            read[name] = read[name].strip().lower().replace("_", "-")
    if SPELLED_OUT in settings:
        read[SPELLED_OUT] = str(settings[SPELLED_OUT])
    return read


def read_config(path: Path) -> Settings:
    return relocated(read_config_file(path, read_settings), path.parent)


def overlay(*layers: Mapping[str, Any]) -> Settings:
    """Read some dicts of settings, and merge them so that the later ones win."""
    return merge_given(map(read_settings, layers), _fill_in)


def describe_recipe(config: Config) -> str:
    """Say which recipe a run uses, and which of its settings differ from that."""
    recipe, settings = config.recipe, config.as_dict()
    if recipe.used == recipe.wanted:
        text = f"Recipe: {recipe.used}"
    else:
        text = f"There is no recipe for {recipe.wanted}, so this run borrows {recipe.used}"
    usual = DECLARED_DEFAULTS | recipe.values()
    names = [name for name in FIELDS if name not in _NOT_OF_THE_RECIPE]
    if settings["objective"] == settings["surrogate"]:
        names.remove("objective")
    changes = [as_flag(name, settings[name]) for name in names if settings[name] != usual[name]]
    return f"{text}, but with {', '.join(changes)}." if changes else f"{text}, unchanged."


def as_flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if name in NAMES_CODE:
        value = Path(value).name
    return f"{flag(name)} {value}"


def _as_text(key: str, value: Any) -> Any:
    """In Python, a function or class may stand for its file, and a dict for its options."""
    if callable(value) and canonical(key) in NAMES_CODE:
        return reference_to(value)
    if isinstance(value, Mapping) and canonical(key).endswith("_options"):
        return write_options(value)
    return value


def _fill_in(given: Settings) -> Settings:
    """Every setting of the run that `given` asks for."""
    declared = DECLARED_DEFAULTS | given
    env, algo = declared["env"], declared["algo"]
    own_defaults = read_settings(declared_algorithm(algo).all_defaults())
    recipe = _recipe_for(own_defaults | given)
    return over_defaults(given, recipe, own_defaults, game_class(env).said_by_id(env))


def _recipe_for(given: Settings) -> Recipe:
    settings = DECLARED_DEFAULTS | given
    env, preset = settings["env"], settings["preset"]
    game = game_class(env).kind
    if not any(key[0] == game and key[-1] == preset for key in RECIPES):
        raise InputError(f"--preset {preset} is for Pong, not {env}. Leave out one of them.")
    network_class(settings["network"])  # refuses an unknown name
    algorithm = declared_algorithm(settings["algo"])
    ours = [name for name, built_in in ALGORITHMS.items() if issubclass(algorithm, built_in)]
    network = given.get("network")
    if network is None and settings["screens"] == "standard" and preset != "standard":
        network = "cnn"  # the usual network of Pong can read only the small screens
    return find_recipe(game, network, ours[0] if ours else OWN_ALGORITHM, preset)


LONG_RUN = 1_000_000  # steps; twice 100 games of Pong take about half as many


def _affordable_scoring(config: Config) -> Settings:
    """Where and how often to play the closing games, if the recipe's way would take too long."""
    if not config.game.emulated:
        return {}
    is_long = config.steps >= LONG_RUN
    if config.eval_on == "stock" or not uses_fast_engine(config):
        return {"eval_on": "stock", "eval_games": 10 if is_long else 3}
    has_quick_network = FAMILIES.get(config.network) == "correlation"
    if is_long or has_quick_network:
        return {}
    return {"eval_games": 10}


def uses_fast_engine(config: Config) -> bool:
    """Whether a run can expect to, as far as that is known before the engine has been tried."""
    if config.engine == "ale" or config.game.obstacle_to_fast_engine:
        return False
    return numba_obstacle() is None


MAX_ROLLOUT_SAMPLES = 2_000_000
MAX_ROLLOUT_BYTES = 2 * 2**30
MAX_BATCH_BYTES = 3 * 2**30
# A convolutional network needs about this much for each sample, besides copies of its screens.
BYTES_TO_LEARN = 200_000


def refuse_conflicts(config: Any) -> None:
    reason = next(_reasons(config), None)
    if reason is not None:
        raise InputError(reason)
    options = declared_algorithm(config.algo).Options
    refuse_unused(config.as_dict(), ALGORITHM_FIELDS, options, config.algo)


def refuse_large_batches(config: Any) -> None:
    """This is asked of a new run only, because one that has been training evidently fits."""
    size = config.game.observation_bytes
    if not size or not network_class(config.network).keeps_observations or config.device == "cuda":
        return
    batch = config.num_envs * config.rollout_steps
    to_lower = "--num-envs or --rollout-steps"
    if declared_algorithm(config.algo).reuses_samples:
        batch = min(config.minibatch_size or batch, batch)
        to_lower = "--minibatch-size"
    most = MAX_BATCH_BYTES // (BYTES_TO_LEARN + 8 * size)
    if batch > most:
        raise InputError(
            f"one step on {batch:,} samples is over the memory limit of {most:,} for this network. "
            f"Lower {to_lower}."
        )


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
        what = "--screens standard" if config.screens == "standard" else config.env
        yield f"--network {config.network} cannot read {what}. Choices: {fitting}."
    yield from network.conflicts(config)


def _run_conflicts(config: Any) -> Iterator[str]:
    game = config.game
    if config.stop_at_points and not game.has_rallies:
        yield f"--stop-at-points is for Pong, not {config.env}. Leave it out."
    if config.final_discount and not config.discount < config.final_discount < 1:
        yield f"--final-discount must lie between --discount {config.discount} and 1, or be 0."
    if config.algo_options and not is_reference(config.algo):
        yield "--algo-options is for your own --algo. Leave it out."
    if config.measure and config.num_envs == 1:
        yield "--measure compares envs with each other. Use --num-envs 2 or more."
    if config.negate and not is_reference(config.objective):
        yield "--negate is for your own function, when it returns a loss. Leave it out."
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
    if credit not in NAMES and not is_reference(credit):
        raise unknown("--credit", credit, NAMES)
    if credit in ("rloo", "grpo") and config.num_envs == 1:
        yield f"--credit {credit} compares envs with each other. Use --num-envs 2 or more."
    if config.credit_options and not is_reference(credit):
        yield "--credit-options is for your own --credit. Leave it out."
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
