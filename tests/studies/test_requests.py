"""From what is asked to what is planned, for a new study and for one that is added to."""

import pickle
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from pong_pg import InputError, recipes
from pong_pg.studies import request
from pong_pg.studies.plan import plan_study
from pong_pg.studies.request import make_request, read_entries, read_study_file
from pong_pg.studies.study import Range, with_values
from pong_pg.usercode.objects import _pickled, fingerprint
from tests.helpers import write


def plan(earlier=None, **asked):
    return plan_study(make_request(read_entries(asked)), earlier)


def weighted(ratio, advantage, weight=1.0, times=1):
    return weight * times * ratio * advantage


def test_options_can_be_varied_and_functions_of_one_name_told_apart():
    study = plan(surrogates=[weighted], vary="weight=1,2.5", surrogate_options={"times": 3})
    options = [variant.settings["surrogate_options"] for variant in study.variants]
    assert options == ["times=3, weight=1", "times=3, weight=2.5"]
    study = plan(
        surrogates=[partial(weighted, weight=2), lambda ratio: ratio, lambda ratio: -ratio]
    )
    assert [v.name for v in study.variants] == ["weighted weight=2", "function", "function 2"]
    with pytest.raises(InputError, match="Did you mean 'lr'"):
        plan(vary="lrr=1,2")


def test_a_section_adds_to_the_listed_variant_of_its_name():
    _, spo = plan(surrogates=["clip", "spo"], variants={"spo": {"epochs": 2}}).variants
    assert (spo.settings["objective"], spo.settings["epochs"]) == ("spo", 2)


def test_options_that_count_are_searched_in_whole_numbers():
    write("mine.py", "def f(ratio, weight: float = 1, *, times=1): return ratio")
    for surrogate in (weighted, "mine.py:f"):
        (variant,) = plan(surrogate=surrogate, tune=["weight=1..4", "times=1..4"]).variants
        assert [span.whole for span in variant.ranges.values()] == [False, True]
    assert Range(0.999, 0.9999).rounded(0.99951234) == 0.999512
    assert Range(1e-5, 1).rounded(0.00012345) == 0.000123


def test_a_new_variant_is_tuned_as_the_others_were():
    study = plan(plan(surrogates=["clip"], tune="lr=1e-3..1e-2"), surrogates=["ratio"])
    assert study.variants[1].ranges == study.variants[0].ranges != {}


def test_what_has_run_cannot_change():
    asked = dict(surrogates=["sapo"], tune="tau=0.5..2", surrogate_options="tau_negative=1.05")
    (variant,) = (study := plan(**asked)).variants
    won = replace(variant, tuned={"tau": 1}, settings=with_values(variant.settings, {"tau": 1}))
    for earlier in (study, replace(study, variants=[won])):
        assert plan(earlier, **asked) == earlier
        with pytest.raises(InputError, match="another --out"):
            plan(earlier, **asked | {"surrogate_options": "tau_negative=9"})
    earlier = plan(variants={"a": {"steps": 512, "epochs": 2}})
    for changed in ({"steps": 5120, "epochs": 2}, {"steps": 512}):
        with pytest.raises(InputError, match="another --out"):
            plan(earlier, variants={"a": changed})


def test_the_way_of_testing_cannot_change_unnoticed():
    fixed, auto = (plan(surrogates=["clip", "spo"], seeds=seeds) for seeds in (5, "auto"))
    assert fixed.name != auto.name
    again = [plan(fixed, surrogates=["clip"], seeds=seeds) for seeds in (5, 6, "auto")]
    assert [study.extended for study in again] == [False, True, True]
    with pytest.raises(InputError, match="adds its own seeds"):
        plan(auto, surrogates=["clip"], seeds=25)


@pytest.mark.parametrize("wrap", [np.vectorize, cache])
def test_an_edit_inside_a_decorated_helper_is_other_code(wrap):
    def using(helper):
        return lambda x: helper(x)

    plain, negated = using(wrap(lambda x: x)), using(wrap(lambda x: -x))
    assert fingerprint(plain) == fingerprint(using(wrap(lambda x: x))) != fingerprint(negated)
    assert pickle.loads(_pickled(negated))(2) == -2


def test_a_study_notices_edited_code():
    Path("mine.py").write_text("def f(ratio): return ratio")
    study = plan(surrogates=["mine.py:f"], steps=9)
    Path("mine.py").write_text("def f(ratio): return -ratio")
    with pytest.raises(InputError, match="has changed"):
        plan(study, surrogates=["mine.py:f"])


def test_each_task_has_its_own_budget_and_may_set_an_option():
    study = plan(surrogates=["dual-clip"], across={"steps": [512, 1024], "c": [2]})
    assert [task.values for task in study.tasks] == [
        {"steps": 512, "c": 2},
        {"steps": 1024, "c": 2},
    ]
    settings = [(v.settings["steps"], v.settings["surrogate_options"]) for v in study.variants]
    assert settings == [(512, "c=2"), (1024, "c=2")]
    assert plan(study, surrogates=["dual-clip"]) == study


@pytest.mark.parametrize(
    "asked",
    [
        {
            "variants": {
                name: {"vary": {"epochs": range(1, 100), "seed": range(99)}} for name in "ab"
            }
        },
        {"vary": {"epochs": range(1, 200)}, "across": {"seed": range(200)}},
        {"vary": {"seed": range(10**12)}},
        {"across": {f"option{number}": [1, 2] for number in range(100)}},
    ],
)
def test_a_huge_study_is_refused_before_it_is_built(asked, monkeypatch):
    monkeypatch.delattr(request, "_cross")
    with pytest.raises(InputError, match="limit of 10,000"):
        plan(**asked)


def test_variants_get_equal_frames():
    study = plan(steps=1000, vary="preset=default,course")
    assert [variant.settings["steps"] for variant in study.variants] == [1000, 500]


def test_a_variant_in_a_file_has_its_own_vary_and_tune():
    Path("s.toml").write_text(
        "tune = ['lr=1e-3..1e-2']\n[variants.plain]\n[variants.dual]\nsurrogate = 'dual-clip'\n"
        "vary = ['epochs=2,4']\n[variants.dual.tune]\nc = [1.5, 5]\n"
    )
    variants = plan_study(make_request(read_study_file(Path("s.toml")))).variants
    assert [(v.name, v.settings["epochs"], list(v.ranges)) for v in variants] == [
        ("plain", 2, ["lr"]),
        ("dual epochs=2", 2, ["lr", "c"]),
        ("dual epochs=4", 4, ["lr", "c"]),
    ]


@pytest.mark.parametrize(
    ("asked", "presets"),
    [
        (dict(algos=["ppo", "vpg"]), ["study", "study"]),
        (dict(surrogates=["clip"], network="cnn"), ["study"]),
        (dict(surrogates=["clip"], preset="default"), ["default"]),
        (dict(vary="env=Pong,CartPole-v1"), ["study", "default"]),
    ],
)
def test_a_study_on_pong_uses_the_study_preset_unless_told_otherwise(asked, presets):
    variants = plan_study(make_request(read_entries(asked))).variants
    assert [variant.settings["preset"] for variant in variants] == presets


def test_a_variant_that_joins_an_older_study_on_pong_gets_that_studys_preset():
    older = replace(plan(surrogates=["clip"], env="Pong", preset="default"), shared={"env": "Pong"})
    joined = plan_study(make_request(read_entries({"surrogates": ["spo"]})), older)
    assert joined.variants[1].settings["preset"] == "default"


def test_a_variant_that_joins_a_study_gets_the_defaults_of_that_studys_day(monkeypatch):
    row = "pong", "correlation", "ppo", "study"
    with monkeypatch.context() as then:
        then.setitem(recipes.DEFAULT_NETWORKS["pong", "ppo"], "study", "correlation")
        then.setitem(recipes.RECIPES, row, recipes.RECIPES[row] | dict(lr=0.123, discount=0.9))
        older = plan(surrogates=["clip"])
    variants = {"spo": {"surrogate": "spo"}, "slow": {"lr": 1e-4}}
    clip, spo, slow = (variant.settings for variant in plan(older, variants=variants).variants)
    assert (clip["network"], clip["lr"]) == ("correlation", 0.123)
    assert spo == clip | {"surrogate": "spo", "objective": "spo"}
    assert slow == clip | {"lr": 1e-4}
