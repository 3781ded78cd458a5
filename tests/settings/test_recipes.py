"""A person who reads recipes.py or the manual learns what a command really does."""

import re

import pytest

from pong_pg import Config, InputError
from pong_pg.cli.flags import shown_default
from pong_pg.networks.policy import NETWORKS
from pong_pg.recipes import FAMILIES, PRESETS, RECIPES
from pong_pg.settings.declared import FIELDS, SECTIONS
from pong_pg.settings.values import fields_of, flag
from pong_pg.training.config import describe_recipe
from tests.helpers import ALGORITHMS, ROOT

MANUAL = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
ENVS = {"pong": "Pong", "atari": "ALE/Breakout-v5", "vector": "CartPole-v1"}
ALWAYS_STATED = ["steps", "num_envs", "rollout_steps", "minibatch_size", "epochs"]
ALWAYS_STATED += ["lr", "entropy", "discount"]
# These rows say that they need further flags.
NEEDS = {
    ("pong", "course", "vpg", "course"): {"critic": "shared", "credit": "future"},
    ("atari", "cnn", "eppo", "default"): {"network": f"{ROOT}/examples/network.py:SmallConv"},
}


@pytest.mark.parametrize("key", RECIPES, ids="/".join)
def test_a_command_gets_the_values_that_its_row_states(key):
    (game, family, algo, preset), row = key, RECIPES[key]
    assert FAMILIES[row["network"]] == family
    assert row.keys() >= set(ALWAYS_STATED)
    flags = {"network": row["network"]} | NEEDS.get(key, {})
    config = Config(env=ENVS[game], algo=algo, preset=preset, **flags)
    assert config.recipe.used == key
    assert config.as_dict().items() >= (row | flags).items()


def test_the_tables_cover_every_network_preset_and_algorithm():
    assert FAMILIES.keys() == NETWORKS.keys()
    assert {preset for *_, preset in RECIPES} == PRESETS.keys()
    defaults = {(game, algo) for game, _, algo, preset in RECIPES if preset == "default"}
    assert defaults == {(game, algo) for game in ENVS for algo in ALGORITHMS}


@pytest.mark.parametrize(
    ("asked", "borrowed"),
    [
        ({"algo": "eppo", "preset": "best"}, "pong/pong-tiny/eppo/default"),
        ({"network": "pong-tiny", "preset": "quick"}, "pong/cnn/ppo/quick"),
        ({"network": "correlation", "preset": "course"}, "pong/course/ppo/course"),
        ({"algo": f"{ROOT}/examples/algorithm.py:AWR"}, "pong/correlation/ppo/default"),
    ],
)
def test_a_run_without_a_recipe_says_which_it_borrows(asked, borrowed):
    said = describe_recipe(Config(**asked))
    assert re.fullmatch(f"There is no recipe for .*, so this run borrows {borrowed}, unch.*", said)


def test_a_run_says_which_values_differ_from_its_recipe():
    assert describe_recipe(Config(seed=3)) == "Recipe: pong/correlation/ppo/default, unchanged."
    said = describe_recipe(Config(preset="quick", env="ALE/Pong-v5", cut_at_points=False, lr=0.5))
    assert said.endswith("ppo/quick, but with --sticky 0.25, --no-cut-at-points, --lr 0.5.")


def test_the_course_network_brings_its_actions_and_screens():
    config = Config(network="course", preset="best")
    assert (config.actions, config.frame_stack) == ("two", 2)


def test_the_manual_lists_every_flag_with_its_default_and_its_help():
    defaults, expected = Config().as_dict(), []
    for title, _, groups in SECTIONS:
        expected.append(f"### {title}")
        for name, declared in fields_of(*groups).items():
            if not any(line.startswith(f"| `{flag(name)}` ") for line in expected):
                shown = shown_default(defaults[name])
                expected.append(f"| `{flag(name)}` | {shown} | {declared.metadata['help']} |")
    section = MANUAL.partition("\n## Settings\n")[2]
    assert re.findall(r"(?m)^(?:### |\| `--).*", section) == expected
    assert len(expected) == len(FIELDS) + len(SECTIONS)


def test_the_manuals_examples_of_recipes_are_right():
    rows = re.findall(r"(?m)^\| `train.py ?(.*?)` \| `(.*?)` \| (.*) \|$", MANUAL)
    assert len(rows) >= 4
    for flags, recipe, cells in rows:
        config = Config(**dict(re.findall(r"--(\S+) (\S+)", flags)))
        assert str(config.recipe.used) == recipe
        assert cells.split(" | ") == [shown_default(getattr(config, n)) for n in ALWAYS_STATED]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_manuals_table_of_presets_is_right(preset):
    steps, sticky = re.search(rf"(?m)^\| `{preset}` \| .* \| (.*) \| (.*) \|$", MANUAL).groups()
    config = Config(preset=preset)
    assert float(steps.replace(",", "").replace(" million", "e6")) == config.steps
    assert float(sticky) == config.sticky


def test_a_discount_that_is_asked_for_stays_constant_unless_a_final_one_is_given():
    assert Config().final_discount > Config().discount
    assert Config(discount=0.9).final_discount == 0
    assert Config(surrogate="course-clip").final_discount == 0
    assert Config(discount=0.9, final_discount=0.95).final_discount == 0.95
    with pytest.raises(InputError, match="must lie between --discount"):
        Config(discount=0.9, final_discount=0.8)


@pytest.mark.parametrize(("old", "new"), [("quick", "default"), ("default", "quick")])
def test_a_saved_config_takes_the_final_discount_of_a_new_preset(old, new):
    saved = Config(preset=old).as_dict() | {"spelled_out": f"{old} clip"}
    edited = Config(**saved | {"preset": new})
    assert edited.final_discount == Config(preset=new).final_discount
