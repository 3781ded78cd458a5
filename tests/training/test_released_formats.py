"""tests/data/release-N holds what release N saved. Those files are never made again."""

import json
import shutil
from pathlib import Path

import gymnasium
import pytest

import pong_pg
from pong_pg.settings.files import format_config
from pong_pg.studies.plan import plan_study
from pong_pg.studies.request import make_request, read_entries
from pong_pg.studies.study import load_study
from pong_pg.training.folder import RunFolder
from tests.helpers import DATA


@pytest.fixture(params=sorted(DATA.glob("release-*")), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def test_its_policy_acts_as_it_did(release):
    agent = pong_pg.load(release / "policy.pt", greedy=True)
    env = gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=0.0)
    observation = env.reset(seed=0)[0]
    for action in json.loads((release / "actions.json").read_text()):
        assert agent.act(observation) == action
        observation = env.step(action)[0]


def test_its_run_goes_on(release):
    before = RunFolder(release / "run").read_metrics()["steps"]
    resumed = pong_pg.resume(release / "run", steps=before[-1] + 64)
    assert RunFolder(resumed.out).read_metrics()["steps"] == [*before, before[-1] + 64]


def test_its_study_opens_with_nothing_left_to_run(release, cli):
    status, out, _ = cli("compare", "--out", release / "study")
    assert status == 0
    assert "0 runs to do" in out


def test_a_setting_added_since_does_not_take_its_presets_value():
    study = plan_study(make_request(read_entries({"env": "Pendulum-v1", "algos": ["reinforce"]})))
    settings = study.variants[0].settings
    assert settings.pop("same_starts")
    study.save(Path())
    Path("config.toml").write_text(
        format_config(pong_pg.Config(**settings).as_dict()).replace("same_st", "#")
    )
    for saved in (RunFolder(Path()).read_settings(), load_study(Path()).variants[0].settings):
        assert not pong_pg.Config(**saved).same_starts


@pytest.mark.parametrize("file", ["study/study.json", "study/clip/seed-0/summary.json"])
def test_a_newer_format_is_refused(release, cli, file):
    (release / file).write_text(json.dumps({"format_version": 99}))
    status, _, err = cli("compare", release / "study")
    assert status == 2
    assert "Upgrade" in err
