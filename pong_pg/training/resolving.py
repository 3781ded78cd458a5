"""`resolve` turns the settings that a person gave into every setting of a run.

`unread` then says which settings no part of that run reads.
"""

import inspect
import math
from typing import Any

from pong_pg import recipes
from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.choose import (
    ALGORITHMS,
    built_in_parent,
    declared_algorithm,
    own_methods,
    own_words,
)
from pong_pg.algorithms.surrogate import has_course_signature, surrogate_class
from pong_pg.games.choose import game_class
from pong_pg.games.rules import parse_atari_id
from pong_pg.maths.advantages import CREDIT_INPUTS, CREDITS
from pong_pg.networks.network import RECENT_ACTIONS, Spaces
from pong_pg.networks.own import written_for
from pong_pg.networks.policy import network_class
from pong_pg.rollouts.rollout import NAMES
from pong_pg.settings.choosing import Recipe, find_recipe, with_implied
from pong_pg.settings.declared import DECLARED_DEFAULTS, FIELDS, CreditOptions, Optimisation
from pong_pg.settings.readers import OWN_ALGORITHM, Reader, Run
from pong_pg.settings.values import Settings, fields_of, take
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.internals import numba_obstacle
from pong_pg.training.code import code_references, read_settings
from pong_pg.training.init import inherited
from pong_pg.usercode.loading import read_options
from pong_pg.usercode.references import is_reference
from pong_pg.usercode.signatures import inputs_asked_by

MAX_ROLLOUT_BYTES = 2 * 2**30
LONG_RUN = 1_000_000  # steps; twice 100 games of Pong take about half as many


def resolve(given: Settings, opens_files: bool = True) -> Settings:
    """Every setting of a run. A value that was given always stands, and the others are supplied.

    Without `opens_files`, nothing is taken from a user's algorithm, function or policy, so this
    is safe to ask about someone else's run.
    """
    algo = (DECLARED_DEFAULTS | given)["algo"]
    algorithm = declared_algorithm(algo) if opens_files or not is_reference(algo) else Algorithm
    of_algorithm = read_settings(algorithm.all_defaults())
    of_files = _brought_by_files(given) if opens_files else {}
    asked = of_algorithm | of_files | given
    recipe = recipe_for(asked, algorithm)
    env = (DECLARED_DEFAULTS | asked)["env"]

    # Each line overrides the ones above it.
    settings = DECLARED_DEFAULTS | recipe.values()
    settings |= with_implied(of_algorithm)
    if given.get("surrogate") in recipes.NAMED_SURROGATES:
        settings |= with_implied(recipes.WITH_A_NAMED_SURROGATE)
        if game_class(env).has_rallies and not (settings | given)["fresh_rollouts"]:
            settings |= recipes.WITH_A_NAMED_SURROGATE_ON_PONG
    settings |= game_class(env).said_by_id(env)
    settings |= of_files
    settings |= with_implied(given)
    if opens_files and not {"actions", "frame_stack"} <= asked.keys():
        settings |= {k: v for k, v in _needed_by_own_network(settings).items() if k not in asked}
    is_black = settings["screens"] in recipes.SCREENS_WITH_A_BLACK_BACKGROUND
    if settings["optimiser"] == "muon" and not (is_black or settings["frame_difference"]):
        settings["centring"] = True
    if opens_files:
        settings |= _affordable_rollout(settings, given)
    return settings | _affordable_scoring(settings) | given


def recipe_for(asked: Settings, algorithm: type[Algorithm]) -> Recipe:
    settings = DECLARED_DEFAULTS | asked
    env, preset = settings["env"], settings["preset"]
    game = game_class(env).kind
    if not any(key[0] == game and key[-1] == preset for key in recipes.RECIPES):
        raise InputError(f"--preset {preset} is for Pong, not {env}. Leave out one of them.")
    network = asked.get("network")
    has_other_screens = settings["screens"] != DECLARED_DEFAULTS["screens"]
    has_other_screens |= settings["frame_difference"] and game_class(env).has_rallies
    if network is None and has_other_screens and preset != "standard":
        network = recipes.NETWORK_FOR_OTHER_SCREENS
    if network is not None and not is_reference(network):
        network_class(network)  # refuses an unknown name
    return find_recipe(game, network, built_in_parent(algorithm) or OWN_ALGORITHM, preset)


def _brought_by_files(given: Settings) -> Settings:
    """An --init policy brings its network and rules, and a course's function needs its preset.

    Whether screens are flat, and so need a dense network, is known only by making one.
    """
    brought = inherited(given) if given.get("init") else {}
    if "screens" in given and "network" not in brought | given:
        settings = DECLARED_DEFAULTS | given
        game = take(game_class(settings["env"]), settings)
        if game.emulated and "screens" not in game.observes:
            brought["network"] = recipes.NETWORK_FOR_FLAT_SCREENS
    if has_course_signature(with_implied(given).get("objective", "")):
        brought["preset"] = "course"
    return brought


def _needed_by_own_network(settings: Settings) -> Settings:
    """A user's network for Pong may have a fixed number of actions, and of screens."""
    kind = game_class(settings["env"])
    if not is_reference(settings["network"]) or not kind.action_counts:
        return {}
    game: Any = take(kind, settings)
    shape = game.observation_shape
    ours = Spaces(shape, len(shape) == 3, kind.action_counts[settings["actions"]])
    theirs = written_for(settings["network"], ours)
    names = {count: name for name, count in kind.action_counts.items()}
    needed: Settings = {"actions": names.get(theirs.actions, settings["actions"])}
    stack, *screen = theirs.observation_shape
    # With one screen it could not see the ball move, so it was written for a difference.
    if stack > 1 and (game.frame_stack, *screen) == shape:
        needed["frame_stack"] = stack
    return needed


def _affordable_rollout(settings: Settings, given: Settings) -> Settings:
    """Recipes are tuned on small screens of bytes. Larger ones get as much rollout as fits."""
    sizes = {name: settings[name] for name in ("num_envs", "rollout_steps")}
    if not network_class(settings["network"]).keeps_observations:
        return {}
    each = take(game_class(settings["env"]), settings).observation_bytes
    each += 4 * RECENT_ACTIONS  # which a network may store beside its screens
    while each * math.prod(sizes.values()) > MAX_ROLLOUT_BYTES:
        free = [name for name in sizes if name not in given and sizes[name] > 1]
        if not free:
            break
        sizes[max(free, key=sizes.__getitem__)] //= 2
    return sizes


def _affordable_scoring(settings: Settings) -> Settings:
    """Where and how often to play the closing games, if the recipe's way would take too long."""
    if not game_class(settings["env"]).emulated:
        return {}
    is_long = settings["steps"] >= LONG_RUN
    if settings["eval_on"] == "stock" or not uses_fast_engine(settings):
        return {"eval_on": "stock", "eval_games": 10 if is_long else 3}
    has_quick_network = settings["network"] in ("cnn", "correlation", "correlation-wide")
    if is_long or has_quick_network:
        return {}
    return {"eval_games": 10}


def uses_fast_engine(settings: Settings) -> bool:
    """Whether a run can expect to, as far as that is known before the engine has been tried."""
    game = take(game_class(settings["env"]), settings)
    if settings["engine"] == "ale" or game.obstacle_to_fast_engine:
        return False
    return numba_obstacle() is None


def unread(settings: Settings) -> dict[str, Reader]:
    """The settings that no part of this run reads, each with a reader that the run lacks."""
    algorithm = declared_algorithm(settings["algo"])
    run = _parts_of(settings, algorithm)
    ours = ALGORITHMS.get(run.algorithm, Algorithm)  # its options have readers of their own
    # An algorithm gets the settings that its Options name, and it can look at these two groups.
    read_by_name = fields_of(Optimisation, CreditOptions).keys() & set(run.own_words)
    read_by_name -= {"optimiser", "credit"}  # to an algorithm, these words mean two of its parts
    read_by_name -= {"value_weight"}  # its reader also knows when there is no value to weigh
    read_by_name |= fields_of(algorithm.Options).keys() - fields_of(ours.Options).keys()
    lacking = {}
    for name, declared in FIELDS.items():
        missing = [reader for reader in declared.metadata["only_for"] if not reader.is_in(run)]
        if missing and name not in read_by_name:
            lacking[name] = missing[0]
    for name in read_options(settings["algo_options"], "--algo-options").keys() & FIELDS.keys():
        lacking[name] = Reader("a run whose --algo-options do not set it too", lambda _: False)
    return lacking


def _parts_of(settings: Settings, algorithm: type[Algorithm]) -> Run:
    words, methods = own_words(algorithm), own_methods(algorithm)
    # A user's method that never names the parent's, as super().loss does, has replaced it.
    replaced = methods - words
    running = None if "update" in replaced else built_in_parent(algorithm)
    objective = settings["objective"]
    surrogate_options = read_options(settings["surrogate_options"], "--surrogate-options")
    atari_id = parse_atari_id(settings["env"])
    return Run(
        settings=settings,
        game=game_class(settings["env"]).kind,
        skips_at_random=atari_id is not None and atari_id.env_frame_skip is None,
        has_maps=network_class(settings["network"]).has_maps,
        algorithm=running or OWN_ALGORITHM,
        has_built_in_loss=running is not None and "loss" not in replaced,
        own_words=words,
        own_code=code_references(settings).keys(),
        surrogate_inputs=surrogate_class(objective).asks_for(objective, surrogate_options),
        credit_inputs=_credit_inputs(settings),
        has_course_surrogate=has_course_signature(objective),
    )


def _credit_inputs(settings: Settings) -> set[str]:
    credit = settings["credit"]
    if is_reference(credit):
        options = read_options(settings["credit_options"], "--credit-options")
        return inputs_asked_by(credit, CREDIT_INPUTS) - options.keys()
    if credit not in NAMES:
        raise unknown("--credit", credit, NAMES)
    if credit in CREDITS:
        return set(inspect.signature(CREDITS[credit]).parameters)
    return set(CREDIT_INPUTS) if credit == "gae" else {"rewards", "continues", "discount"}
