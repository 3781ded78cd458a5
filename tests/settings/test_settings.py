import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from pong_pg import Config, InputError
from pong_pg.recipes import RECIPES
from pong_pg.settings.declared import FIELDS
from pong_pg.settings.files import format_config, read_config_file
from pong_pg.settings.values import flag
from pong_pg.training.code import read_settings
from pong_pg.training.folder import RunFolder
from pong_pg.training.saved import read_config
from pong_pg.usercode.loading import read_options
from tests.helpers import ALGORITHMS

CLEAN = 'algo = "vpg"\nsteps = 2000000\nnum_envs = 8\nvideo = false\n'


def read(content):
    Path("run.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config_file(Path("run.toml"), read_settings)


def saved(config):
    RunFolder(Path()).write_config(config)
    return read_config(Path("config.toml"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("num_envs", "Num-Envs").replace("vpg", "VPG"),
        CLEAN.replace(" ", "\xa0").replace("\n", "\xa0#\xa0note\n"),
        CLEAN.replace('"vpg"', "\u201cvpg\u201d"),
        CLEAN.replace("false", "False").replace('"vpg"', "vpg  # plain"),
        *(CLEAN.replace("2000000", steps) for steps in ("2e6", "2_000_000", "2M", '"2m"', "2000k")),
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == {"algo": "vpg", "steps": 2_000_000, "num_envs": 8, "video": False}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("learning_rate = 1", "line 5: unknown setting"),
        ("entropi = 1", "Did you mean 'entropy'"),
        ("lr = nan", "line 5: --lr must be a number"),
        ("lr = 0,001", "line 5: --lr must be a number"),
        ("seed = 1.5", "whole number"),
        ("seed = 300.000", "whole number"),
        ("lr = 1" + " " * 100_000 + "2", "line 5: --lr"),
        ("lr = " + "[" * 400 + "]" * 400, "run.toml"),
        ("seed = true", "whole number"),
        ("Steps = 5", "line 5: steps is set twice"),
        ("[ppo]", "line 5: settings have no sections"),
        ("lr: 0.1", "line 5"),
        ("format_version = 99", "Upgrade"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_line(line, said):
    with pytest.raises(InputError, match=said):
        read(CLEAN + line)


def test_an_empty_file_is_not_taken_for_the_defaults():
    with pytest.raises(InputError, match="is empty"):
        read("\n")


@given(
    st.integers(0, len(CLEAN)), st.integers(0, 9), st.binary(max_size=6) | st.text().map(str.encode)
)
def test_damaged_files_give_only_clear_errors(place, cut, junk):
    try:
        assert Config(**read(CLEAN.encode()[:place] + junk + CLEAN.encode()[place + cut :])).steps
    except InputError as error:
        assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize("name", [n for n, field in FIELDS.items() if field.type in (int, float)])
def test_a_number_is_kept_within_its_limits_and_refused_outside(name):
    declared, facts = FIELDS[name], FIELDS[name].metadata
    low, high = facts["low"], min(facts["high"], 1e9)
    inside = declared.type((low + high) / 2)
    assert read(format_config({"": {name: inside}})) == {name: inside}
    too_high = [facts["high"] + 1] * (facts["high"] < 1e15)
    for outside in (low - 1, *too_high, "nan", "seven", None, True, *[0] * facts["positive"]):
        with pytest.raises(InputError, match=flag(name)):
            read_settings({name: outside})


@given(st.text(max_size=12).filter(str.isprintable))
def test_any_line_of_text_survives_a_file(text):
    assert read(format_config({"": {"surrogate_options": text}})) == {"surrogate_options": text}


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", ["Pong", "ALE/Pong-v5", "CartPole-v1"])
def test_a_resolved_config_reads_back_the_same(algo, env):
    config = Config(algo=algo, env=env)
    assert Config(**saved(config)) == config


def test_flags_beat_the_file_which_beats_the_preset():
    file = saved(Config(preset="course", lr=0.5, clip=0.3))
    config = Config(**file | {"lr": 0.25, "surrogate": "spo"})
    assert (config.lr, config.clip, config.rollout_steps) == (0.25, 0.3, 320)
    assert (config.objective, config.credit) == ("spo", "from-start")


def test_a_named_variant_sets_every_axis_that_is_not_given():
    config = Config(surrogate="clip-sum", regulariser="entropy")
    assert (config.reduction, config.critic, config.regulariser) == ("sum", "none", "entropy")
    assert (config.discount, config.clip, config.entropy) == (0.995, 0.1, 0.01)


def test_a_given_setting_is_never_turned_off_by_another():
    file = saved(Config(stop_at_points=0.9, final_discount=0.995))
    config = Config(**file | {"steps": 1000, "discount": 0.9})
    assert (config.stop_at_points, config.final_discount) == (0.9, 0.995)


@pytest.mark.parametrize(
    ("asked", "sticky"),
    [
        *(({"algo": algo}, 0.25) for algo in ("ppo", "vpg", "trpo", "reinforce")),
        ({"preset": "best"}, 0.25),
        ({"preset": "quick"}, 0),
        ({"preset": "course"}, 0),
        ({"env": "PongNoFrameskip-v4"}, 0),
        ({"env": "ALE/Pong-v5", "preset": "quick"}, 0.25),
        ({"env": "ALE/Pong-v5", "sticky": 0.1}, 0.1),
    ],
)
def test_pong_is_sticky_unless_told_otherwise(asked, sticky):
    assert Config(**asked).sticky == sticky


def test_sticky_changes_nothing_else():
    assert Config(sticky=0).as_dict() == Config().as_dict() | {"sticky": 0}


def edited(config, name, value):
    RunFolder(Path()).write_config(config)
    line = f"{name} = {json.dumps(value)}"
    text = re.sub(rf"(?m)^{name} = .*", lambda _: line, Path("config.toml").read_text())
    Path("config.toml").write_text(text)
    return Config(**read_config(Path("config.toml")))


@pytest.mark.parametrize(
    "start", [{}, {"entropy": 0.5}, {"surrogate": "clip-sum"}, {"network": "pong"}], ids=str
)
@pytest.mark.parametrize(
    ("name", "value"),
    {
        "seed": 3,
        "lr": 0.5,
        "sticky": 0.1,
        "discount": 0.9,
        "preset": "quick",
        "network": "nature",
        "env": "Pong-v4",
        "surrogate": "spo",
        "normaliser": "none",
    }.items(),
)
def test_an_edit_or_a_flag_changes_a_saved_config_as_it_would_its_command(start, name, value):
    config, expected = Config(**start), Config(**start | {name: value})
    from_flag = Config(**saved(config) | {name: value})
    for changed in (edited(config, name, value), replace(config, **{name: value}), from_flag):
        assert changed == expected
        assert changed.given == start | {name: value}


def test_a_saved_config_keeps_its_values_when_the_recipe_is_retuned(monkeypatch):
    config = Config(seed=1)
    file = saved(config)
    monkeypatch.setitem(RECIPES[config.recipe.used], "lr", 0.123)
    assert Config().lr == 0.123
    again = Config(**file | {"seed": 2, "surrogate": "spo"})
    assert (again.lr, again.objective) == (config.lr, "spo")


def test_a_saved_config_keeps_what_was_given_apart():
    config = Config(algo="trpo", max_kl=0.5, num_envs=Config(algo="trpo").num_envs)
    assert saved(config).keys() == {"algo", "max_kl", "num_envs", "saved"}
    _, given, supplied, not_read, _ = Path("config.toml").read_text().split("\n\n")
    assert "max_kl = 0.5" in given
    assert "\ndiscount = " in supplied
    assert "\nlr = " in not_read
    with pytest.raises(InputError, match="TRPO has --max-kl"):
        edited(config, "lr", 0.5)


def test_an_edited_objective_takes_a_plain_surrogate_with_it():
    assert edited(Config(), "objective", "spo") == Config(surrogate="spo")


@pytest.mark.parametrize(
    "options", [{"cap": -math.inf}, {"weights": [0.99**t for t in range(400)]}]
)
def test_options_survive_a_saved_config(options):
    config = Config(**saved(Config(surrogate_options=options)))
    assert read_options(config.surrogate_options, "") == options


def test_options_may_be_a_table_that_holds_a_list():
    text = read("[surrogate_options]\nweights = [0.5, inf]")["surrogate_options"]
    assert read_options(text, "") == {"weights": [0.5, math.inf]}


def test_options_that_a_config_could_not_hold_are_refused():
    with pytest.raises(InputError, match="over the limit"):
        Config(surrogate_options={"weights": [0.123456789] * 100_000})


def test_a_disagreement_that_cannot_be_traced_to_an_edit_is_refused():
    with pytest.raises(InputError, match="surrogate is 'ratio' but objective is 'clip'"):
        Config(**Config().as_dict() | {"surrogate": "ratio"})


@pytest.mark.parametrize("name", ["a\xa0b", "می\u200cروم", "結果\u3000一"])
def test_a_folder_may_have_any_script_or_space(name):
    assert Config(out=name).out == name


@pytest.mark.parametrize("surrogate", ["course-clip", "clip-sum"])
@pytest.mark.parametrize("network", ["correlation", "nature"])
def test_a_named_surrogate_without_a_critic_gets_long_rollouts(surrogate, network):
    assert Config(surrogate=surrogate, network=network).rollout_steps == 128
