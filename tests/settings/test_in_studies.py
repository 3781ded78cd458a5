"""A study runs what its labels say, and no setting of it is in vain."""

from pathlib import Path

import pytest

from pong_pg import Config, InputError
from pong_pg.studies.plan import plan_study
from pong_pg.studies.request import make_request, read_entries, read_study_file
from pong_pg.studies.study import load_study
from pong_pg.training.folder import RunFolder
from tests.helpers import write


def plan(*sources, earlier=None, **asked):
    return plan_study(make_request(*sources, read_entries(asked)), earlier)


def values(study, name):
    return [variant.settings[name] for variant in study.variants]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (dict(algos=["trpo"], lr=0.1), "TRPO has --max-kl"),
        (dict(algos=["ppo", "trpo"], vary="lr=0.1,0.2"), "'trpo lr=0.1': --lr is for"),
        (dict(algos=["trpo"], across="lr=0.1,0.2"), "--lr is for"),
        (dict(algos=["trpo"], tune="lr=0.1..0.2"), "--lr is for"),
        (dict(variants={"a": {}, "b": {"algo": "trpo", "tune": "lr=0.1..0.2"}}), "'b': --lr"),
        (dict(vary="lr=0.1,0.2", lr=0.3), "would reach no variant"),
        (dict(tune="lr=0.1..0.2", lr=0.3), "would reach no variant"),
        (dict(surrogates=["clip"], across="lr=0.1,0.2", lr=0.3), "also in --across"),
        (dict(surrogates=["clip", "ratio"], vary="surrogate=spo"), "and also spo"),
        (dict(surrogates=["clip"], vary="objective=spo"), "objective is 'spo'"),
        (dict(surrogates=["clip", "ratio"], objective="spo"), "stands for --objective clip"),
        (dict(surrogates=["clip", "clip-sum"], critic="shared"), "stands for --critic none"),
        (dict(surrogates=["clip-sum"], across="normaliser=none,per-step"), "stands for --norm"),
        (dict(vary="normaliser=none", across="surrogate=clip-sum,clip"), "stands for --norm"),
        (dict(surrogates=["clip"], variants={"clip": {"surrogate": "spo"}}), "and also spo"),
        (dict(surrogates=["clip"], stop_at_points=0.5), "same budget"),
        (dict(vary="stop_at_points=0.5,0.9"), "the same for every run"),
        (dict(surrogates=["clip"], across="workers=1,2"), "the same for every run"),
    ],
    ids=str,
)
def test_a_setting_that_is_in_vain_or_contradicts_a_label_is_refused(asked, said):
    with pytest.raises(InputError, match=said):
        plan(**asked)


def test_a_setting_goes_to_the_variants_that_read_it_and_the_report_says_which():
    asked = dict(algos=["ppo", "vpg"], env="CartPole-v1", epochs=3, lr=0.1)
    study = plan(**asked)
    assert (values(study, "epochs"), values(study, "lr")) == ([3, 1], [0.1, 0.1])
    (note,) = study.notes_on_reach()
    assert note.startswith("--epochs reaches only ppo.")
    assert plan(earlier=study, **asked) == study


def test_only_the_variants_that_read_a_setting_are_tuned_in_it():
    asked = dict(surrogates=["clip", "ratio"], tune=["clip=0.1..0.3", "lr=0.01..0.1"])
    study = plan(**asked)
    assert [list(variant.ranges) for variant in study.variants] == [["clip", "lr"], ["lr"]]
    assert plan(earlier=study, **asked) == study


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("clip", dict(tune="epochs=1..4", minibatch_size=0, preset="quick")),
        ("clip", dict(tune="minibatch_size=64..9000", epochs=1, env="CartPole-v1")),
        ("entropy_decay", dict(tune="entropy=0..1", entropy_schedule="exponential", algo="eppo")),
    ],
)
def test_a_setting_reaches_a_variant_if_some_of_its_trials_would_read_it(name, asked):
    assert values(plan(**asked, **{name: 0.75}), name) == [0.75]


def test_a_variant_does_not_turn_off_a_setting_of_the_study():
    study = plan(vary="discount=0.95,0.97", final_discount=0.999)
    assert values(study, "final_discount") == [0.999, 0.999]


@pytest.mark.parametrize("added", [["spo"], ["clip"]])
def test_a_setting_that_joins_a_study_must_be_read_too(added):
    with pytest.raises(InputError, match="--max-kl"):
        plan(earlier=plan(surrogates=["clip"]), surrogates=added, max_kl=0.1)


def test_a_run_of_a_study_knows_what_was_given():
    run = plan(algos=["vpg", "ppo"], env="CartPole-v1", epochs=3).runs(Path())[0]
    assert set(run.given) == {"algo", "env", "seed"}


def test_a_saved_study_reads_back_the_same():
    study = plan(algos=["vpg", "ppo"], env="CartPole-v1", epochs=3)
    study.save(Path())
    assert load_study(Path()) == study


def test_a_study_may_vary_what_a_saved_config_was_given():
    RunFolder(Path()).write_config(Config(env="CartPole-v1", lr=0.5, entropy=0.25))
    study = plan(read_study_file(Path("config.toml")), vary="lr=0.1,0.2")
    assert (values(study, "lr"), values(study, "entropy")) == ([0.1, 0.2], [0.25, 0.25])
    assert not study.notes_on_reach()
    assert study.name


def test_a_name_with_a_dot_is_told_to_take_quotes():
    write("study.toml", "[variants.clip-0.3]\nclip = 0.3")
    with pytest.raises(InputError, match=r'\[variants."clip-0.3"\]'):
        read_study_file(Path("study.toml"))
