"""A person who reads recipes.py or the manual learns what a command really does."""

import re

import pytest

from pong_pg import Config, InputError
from pong_pg.networks.policy import NETWORKS
from pong_pg.recipes import DEFAULT_NETWORKS, FAMILIES, PRESETS, RECIPES
from pong_pg.training.config import describe_recipe
from tests.helpers import ALGORITHMS, ROOT

ENVS = {"pong": "Pong", "atari": "ALE/Breakout-v5", "vector": "CartPole-v1"}
# These rows say that they need further flags.
NEEDS = {
    ("pong", "course", "vpg", "course"): {"critic": "shared", "credit": "future"},
    ("atari", "cnn", "eppo", "default"): {"network": f"{ROOT}/examples/network.py:SmallConv"},
}


@pytest.mark.parametrize("key", RECIPES, ids="/".join)
def test_a_command_gets_the_values_that_its_row_states(key):
    (game, family, algo, preset), row = key, RECIPES[key]
    network = next(name for name in reversed(FAMILIES) if FAMILIES[name] == family)
    network = {"course": "course", "cnn": "nature"}.get(family, network)
    flags = {"network": network} | NEEDS.get(key, {})
    config = Config(env=ENVS[game], algo=algo, preset=preset, **flags)
    assert config.recipe.used == key
    assert config.as_dict().items() >= (row | flags).items()


def test_the_tables_cover_every_network_preset_and_algorithm():
    assert FAMILIES.keys() == NETWORKS.keys()
    assert {preset for *_, preset in RECIPES} == PRESETS.keys()
    defaults = {(game, algo) for game, _, algo, preset in RECIPES if preset == "default"}
    assert (
        defaults
        == DEFAULT_NETWORKS.keys()
        == {(game, algo) for game in ENVS for algo in ALGORITHMS}
    )


@pytest.mark.parametrize(
    ("asked", "borrowed"),
    [
        ({"algo": "eppo", "preset": "best"}, "pong/pong-tiny/eppo/default"),
        ({"network": "pong-tiny", "preset": "quick"}, "pong/cnn/ppo/quick"),
        ({"network": "correlation", "preset": "course"}, "pong/course/ppo/course"),
        ({"algo": f"{ROOT}/examples/algorithm.py:AWR"}, "pong/[a-z]+/ppo/default"),
        (
            {"algo": "trpo", "network": "correlation", "preset": "best"},
            "pong/correlation/trpo/default",
        ),
    ],
)
def test_a_run_without_a_recipe_says_which_it_borrows(asked, borrowed):
    said = describe_recipe(Config(**asked))
    assert re.fullmatch(f"There is no recipe for .*, so this run borrows {borrowed}, unch.*", said)


def test_a_run_says_which_values_differ_from_its_recipe():
    assert describe_recipe(Config(seed=3)).endswith("/ppo/default, unchanged.")
    said = describe_recipe(Config(preset="quick", env="ALE/Pong-v5", cut_at_points=False, lr=0.5))
    assert said.endswith("ppo/quick, but with --sticky 0.25, --no-cut-at-points, --lr 0.5.")


def test_the_course_network_brings_its_actions_and_screens():
    config = Config(network="course", preset="best")
    assert (config.actions, config.frame_stack) == ("two", 2)


@pytest.mark.parametrize(("game", "algo"), [key for key in DEFAULT_NETWORKS if key[0] != "atari"])
def test_a_command_without_a_network_gets_the_one_in_the_table(game, algo):
    for preset, network in DEFAULT_NETWORKS[game, algo].items():
        needs = NEEDS.get((game, network, algo, preset), {})
        assert Config(env=ENVS[game], algo=algo, preset=preset, **needs).network == network


def test_a_discount_that_is_asked_for_stays_constant_unless_a_final_one_is_given():
    assert Config().final_discount > Config().discount
    assert Config(discount=0.9).final_discount == 0
    assert Config(surrogate="course-clip").final_discount == 0
    assert Config(discount=0.9, final_discount=0.95).final_discount == 0.95
    with pytest.raises(InputError, match="must lie between --discount"):
        Config(discount=0.9, final_discount=0.8)
