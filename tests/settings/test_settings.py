import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from pong_pg import Config, InputError
from pong_pg.settings.declared import FIELDS
from pong_pg.settings.files import format_config, read_config_file
from pong_pg.settings.values import flag
from pong_pg.training.config import overlay, read_config, read_settings
from pong_pg.training.folder import RunFolder
from tests.helpers import ALGORITHMS, ROOT

CLEAN = 'algo = "vpg"\nsteps = 2000000\nnum_envs = 8\nvideo = false\n'


def read(content):
    Path("run.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config_file(Path("run.toml"), read_settings)


def saved(config):
    return read(format_config(config.as_dict()))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("num_envs", "Num-Envs").replace("vpg", "VPG"),
        CLEAN.replace(" ", "\xa0").replace("\n", "\xa0#\xa0note\n"),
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
        ("seed = 300.000", "could mean 300 or 300000"),
        ("lr = 1" + " " * 100_000 + "2", "line 5: over the limit"),
        ("a" + ".a" * 900 + " = 1", "line 5: no setting's name"),
        ("[variants" + '."a"' * 400 + "]", "line 5: no setting's name"),
        ("lr = " + "[" * 400 + "]" * 400, "run.toml"),
        ("seed = true", "whole number"),
        ("Steps = 5", "line 5: steps is set twice"),
        ("[ppo]", "line 5: settings have no sections"),
        ("lr: 0.1", "line 5"),
        ("format_version = 2", "Upgrade"),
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
    assert read(format_config({name: inside, "out": ""})) == {name: inside}
    too_high = [facts["high"] + 1] * (facts["high"] < 1e15)
    for outside in (low - 1, *too_high, "nan", "seven", None, True, *[0] * facts["positive"]):
        with pytest.raises(InputError, match=flag(name)):
            read_settings({name: outside})


@given(st.text(max_size=12).filter(str.isprintable))
def test_any_line_of_text_survives_a_file(text):
    assert read(format_config({"surrogate_options": text, "out": ""})) == {
        "surrogate_options": text
    }


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", ["Pong", "ALE/Pong-v5", "CartPole-v1"])
def test_a_resolved_config_reads_back_the_same(algo, env):
    config = Config(algo=algo, env=env)
    assert Config(**saved(config)) == config


def test_flags_beat_the_file_which_beats_the_preset():
    file = saved(Config(preset="course", lr=0.5, clip=0.3))
    config = Config(**overlay(file, {"lr": 0.25, "surrogate": "ratio"}))
    assert (config.lr, config.clip, config.rollout_steps) == (0.25, 0.3, 320)
    assert (config.objective, config.credit) == ("ratio", "from-start")


def test_a_named_variant_sets_every_axis_that_is_not_given():
    config = Config(surrogate="clip-sum", regulariser="entropy")
    assert (config.reduction, config.critic, config.regulariser) == ("sum", "none", "entropy")
    assert (config.discount, config.clip, config.entropy) == (0.995, 0.1, 0.01)


def test_asking_for_steps_turns_the_early_stop_off():
    saved = Config(stop_at_points=0.9).as_dict()
    assert Config(**saved).stop_at_points == 0.9
    assert Config(**overlay(saved, {"steps": 1000})).stop_at_points == 0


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


OWN = {
    "algo": f"{ROOT}/examples/algorithm.py:AWR",
    "surrogate": f"{ROOT}/examples/surrogate.py:leaky_clip",
    "credit": f"{ROOT}/examples/surrogate.py:leaky_clip",  # a Config does not call it
}
# The run that each edit is made to, where the default run would refuse it.
STARTS = {
    "algo_options": {"algo": OWN["algo"]},
    "credit_options": {"credit": OWN["credit"]},
    "negate": {"surrogate": OWN["surrogate"]},
    "critic": {"credit": "future"},
    "same_starts": {"env": "CartPole-v1"},
    "screens": {"network": "nature"},
    "context": {"algo": "eppo"},
    "final_discount": {"discount": 0.4},
    "noop_max": {"noop_max": 30},
    "algo": {"algo": "trpo"},
    "objective": {"surrogate": "clip-sum"},
}
WORDS = {"algo": "vpg", "env": "Pong-v4", "network": "pong", "objective": "spo", "credit": "future"}
WORDS["init"] = str(ROOT / "tests" / "data" / "release-1" / "policy.pt")


def another_value(name, now):
    kind, choices = FIELDS[name].type, FIELDS[name].metadata["choices"]
    if kind is bool:
        return not now
    if kind is int:
        return now + 1
    if kind is float:
        return 0.9 * now if now else 0.5
    return (
        next(choice for choice in choices if choice != now) if choices else WORDS.get(name, "c=2")
    )


# An edited preset or surrogate brings others with it, and has its own tests below.
@pytest.mark.parametrize("name", [n for n in FIELDS if n not in ("out", "preset", "surrogate")])
def test_editing_one_setting_changes_it_and_no_other(name):
    config = Config(**STARTS.get(name, {}))
    value = another_value(name, getattr(config, name))
    assert value != getattr(config, name)
    expected = config.as_dict() | {name: value}
    assert edited(config, name, value).as_dict() == expected
    assert replace(config, **{name: value}).as_dict() == expected


def test_an_edited_objective_takes_a_plain_surrogate_with_it():
    assert edited(Config(), "objective", "spo").as_dict() == Config(surrogate="spo").as_dict()


@pytest.mark.parametrize("before", ["clip", "ratio", "clip-sum"])
@pytest.mark.parametrize("after", ["spo", "clip", "course-ratio"])
def test_an_edited_surrogate_brings_its_axes_as_its_flag_would(before, after):
    config = Config(surrogate=before)
    expected = Config(**overlay(config.as_dict(), {"surrogate": after}))
    assert edited(config, "surrogate", after) == replace(config, surrogate=after) == expected
    assert expected.objective == after.removeprefix("course-")


def test_an_edited_preset_brings_its_values_but_spares_those_that_were_chosen():
    config, expected = Config(entropy=0.5), Config(preset="quick", entropy=0.5)
    assert edited(config, "preset", "quick") == replace(config, preset="quick") == expected
    RunFolder(Path()).write_config(config)
    assert Config(**overlay(read_config(Path("config.toml")), {"preset": "quick"})) == expected


def test_an_edited_preset_brings_the_values_of_the_runs_own_network():
    expected = Config(network="pong", preset="quick")
    assert edited(Config(network="pong"), "preset", "quick") == expected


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
