import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import pong_pg
from pong_pg.playing.policy_file import open_policy
from pong_pg.training.folder import RunFolder
from tests.helpers import DATA, TINY, Stop, flags, flatten, stop_after
from tests.studies.conftest import no_workers, only_tables  # noqa: F401

SHORT = TINY | {"steps": 64}


def weights(source, part="actor_parameters"):
    return flatten(getattr(open_policy(source).policy, part)())


@pytest.mark.parametrize(
    ("algo", "said"), [("ppo", "over: the optimiser"), ("reinforce", "its shared critic")]
)
def test_it_starts_from_the_policy_and_says_what_is_lost(cli, algo, said):
    status, _, err = cli("train", "--init=shipped", "--out=run", f"--algo={algo}", *flags(SHORT))
    assert (status, said in err) == (0, True), err
    assert torch.equal(weights("run/policy-untrained.pt"), weights("shipped"))
    assert not torch.equal(weights("run"), weights("shipped"))


def test_a_shared_critic_becomes_a_separate_one_with_the_same_values():
    run = pong_pg.train(SHORT | {"init": "shipped", "algo": "trpo"}).out
    old, new = (open_policy(source).policy for source in ("shipped", run / "policy-untrained.pt"))
    assert new.critic == "separate"
    assert new.value(new.blank_input()) == old.value(old.blank_input()) != 0


@pytest.mark.parametrize(
    "first", [{"preset": "quick"}, {"preset": "course"}, {"env": "Pendulum-v1"}, {"algo": "eppo"}]
)
def test_the_network_and_the_game_come_with_the_policy(first):
    before = pong_pg.train(SHORT | first).out
    after = pong_pg.train(SHORT | {"init": before}).out
    assert torch.equal(weights(after / "policy-untrained.pt"), weights(before))
    assert open_policy(after).game.stickiness == (None if "env" in first else 0.25)


def test_episodic_ppo_searches_around_the_policy():
    first = pong_pg.train(SHORT | {"algo": "eppo", "env": "CartPole-v1"}).out
    second = pong_pg.train(SHORT | {"algo": "eppo", "init": first, "seed": 1, "lr": 1e-9}).out
    torch.testing.assert_close(weights(second), weights(first))


def test_a_released_policy_will_do():
    source = next((DATA / "release-1").rglob("policy.pt"))
    run = pong_pg.train(SHORT | {"init": source}).out
    assert torch.equal(weights(run / "policy-untrained.pt"), weights(source))


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"actions": "three"}, "has 6 actions.*has 3 actions.*Leave out --actions"),
        ({"frame_stack": 2}, "Use --frame-stack 3"),
        ({"network": "correlation"}, "must keep its network"),
        ({"env": "CartPole-v1"}, "plays Pong, whose observations are of another kind"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_before_any_work(other, said):
    with pytest.raises(pong_pg.InputError, match=f"cannot be carried over.*{said}"):
        pong_pg.train(SHORT | {"init": "shipped", "out": "run"} | other)
    assert not Path("run").exists()


def test_a_refusal_names_the_difference_and_no_flag_that_was_not_given(monkeypatch):
    def gentle():
        bound = np.float32(1)
        return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -bound, bound)

    spec = gymnasium.envs.registration.EnvSpec("Gentle-v0", gentle)
    monkeypatch.setitem(gymnasium.registry, "Gentle-v0", spec)
    first = pong_pg.train(SHORT | {"env": "Pendulum-v1"}).out
    for env, said in (("Gentle-v0", r"bounds \[-2.0\].*bounds \[-1.0\]"), ("CartPole-v1", "shape")):
        with pytest.raises(pong_pg.InputError, match=said) as refusal:
            pong_pg.train(SHORT | {"init": first, "env": env})
        assert str(refusal.value).count("--") == 1


def test_a_network_with_the_same_shapes_is_still_another():
    course = pong_pg.train(SHORT | {"preset": "course"}).out
    with pytest.raises(pong_pg.InputError, match="must keep its network"):
        pong_pg.train(SHORT | {"init": course, "network": "course-binary"})


def test_the_run_needs_nothing_but_its_own_folder(tiny_run):
    settings = TINY | {"init": tiny_run, "seed": 1}
    whole = pong_pg.train(settings).out
    with pytest.raises(Stop):
        pong_pg.train(settings | {"out": "cut"}, on_update=stop_after(1))
    shutil.rmtree(tiny_run)
    assert torch.equal(weights(pong_pg.resume(Path("cut").rename("moved")).out), weights(whole))


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_a_study_compares_starts_and_notices_another_policy(tiny_run):
    def study():
        size = dict(num_envs=2, rollout_steps=32, steps=64, eval_games=1, seeds=1, workers=1)
        return pong_pg.compare(
            {"new": {}, "old": {"init": tiny_run}}, out="s", preset="default", measure=True, **size
        )

    assert list(study().comparisons[0]["differences"]) == ["init"]
    assert "gradient_variance" in RunFolder(Path("s/old/seed-0")).read_metrics()
    shutil.copy(tiny_run / "policy-untrained.pt", tiny_run / "policy.pt")
    with pytest.raises(pong_pg.InputError, match="Choose another --out"):
        study()
