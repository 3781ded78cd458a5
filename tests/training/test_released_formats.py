"""tests/data/release-N holds what release N saved. Those files are never made again."""

import io
import json
import shutil
import sys
import tomllib
from pathlib import Path

import gymnasium
import pytest
import torch

import pong_pg
from pong_pg.playing.policy_file import open_policy, pack_policy, save_policy
from pong_pg.settings.declared import BEFORE_IT_EXISTED, FIELDS
from pong_pg.studies.study import load_study
from pong_pg.training.folder import RunFolder
from pong_pg.training.saved import read_config
from pong_pg.usercode.objects import _Unpickler
from tests.helpers import DATA
from tests.studies.conftest import no_workers, only_tables  # noqa: F401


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


@pytest.mark.parametrize("name", ["run-init", "run-self-play", "run-function", "run-class"])
def test_each_kind_of_run_of_the_second_release_opens_resumes_and_extends(name):
    if name in ("run-function", "run-class") and sys.version_info[:2] != (3, 11):
        pytest.skip("its code was pickled by Python 3.11")
    run = shutil.copytree(DATA / "release-2" / name, Path(name))
    before = RunFolder(run).read_metrics()["steps"]
    weights = (run / "policy.pt").read_bytes()
    assert pong_pg.load(run)
    assert pong_pg.resume(run).steps == before[-1]
    assert (run / "policy.pt").read_bytes() == weights
    assert pong_pg.resume(run, steps=before[-1] + 64).steps == before[-1] + 64
    assert RunFolder(run).read_metrics()["steps"] == [*before, before[-1] + 64]
    assert (run / "policy.pt").read_bytes() != weights


def test_a_pickle_finds_our_public_names_in_the_modules_that_they_have_left():
    def found(module, name):
        return _Unpickler(io.BytesIO(f"c{module}\n{name}\n.".encode())).load()

    assert found("pong_pg.learning.algorithm", "Algorithm") is pong_pg.Algorithm
    assert found("pong_pg.runs.config", "Config") is pong_pg.Config
    assert found("pong_pg.course.gone", "preprocess_batch") is pong_pg.pong_utils.preprocess_batch
    with pytest.raises(ImportError):
        found("not_ours", "Config")


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_the_tuned_study_of_the_second_release_takes_another_seed(cli):
    out = shutil.copytree(DATA / "release-2" / "study", Path("study"))
    before = load_study(out).variants
    assert all(variant.tuned for variant in before)
    status, said, _ = cli("compare", "--out", out, "--seeds=3", "--workers=1")
    assert status == 0
    assert "2 runs to do" in said  # those that it had are not run again
    for variant in before:
        added = RunFolder(out / variant.folder / "seed-2")
        assert added.finished
        assert added.read_settings().items() >= variant.tuned.items()


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_the_first_releases_study_opens_with_nothing_left_to_run(cli):
    study = shutil.copytree(DATA / "release-1" / "study", Path("study"))
    status, out, _ = cli("compare", "--out", study)
    assert status == 0
    assert "0 runs to do" in out


def test_a_setting_added_since_does_not_take_its_recipes_value():
    assert pong_pg.Config().optimiser == "muon"
    old_run = RunFolder(DATA / "release-1" / "run").read_settings()
    old_variant = load_study(DATA / "release-1" / "study").variants[0].settings
    assert old_run["optimiser"] == old_variant["optimiser"] == "adam"


def test_every_setting_has_a_value_for_the_runs_that_were_saved_before_it():
    """If this fails, add the new setting to BEFORE_IT_EXISTED."""
    first = tomllib.loads((DATA / "release-1" / "run" / "config.toml").read_text())
    assert BEFORE_IT_EXISTED.keys() == FIELDS.keys() - first.keys() - {"out"}


@pytest.mark.parametrize("file", ["study/study.json", "study/clip/seed-0/summary.json"])
def test_a_newer_format_is_refused(release, cli, file):
    (release / file).write_text(json.dumps({"format_version": 99}))
    status, _, err = cli("compare", release / "study")
    assert status == 2
    assert "Upgrade" in err


def entries_of(path):
    """A file's format, and the names of all its entries."""
    if path.suffix == ".pt":
        content = torch.load(path)
        return content["format_version"], {*content, *content["task"]}
    if path.suffix == ".toml":
        content = tomllib.loads(path.read_text())
        return content["format_version"], set(content)
    content = json.loads(path.read_text())
    variant = content["variants"][0]
    return content["format_version"], {*content, *variant, *variant["settings"]}


@pytest.mark.parametrize("name", ["config.toml", "study.json", "policy.pt"])
def test_a_file_with_entries_that_no_release_wrote_has_a_higher_format(name):
    RunFolder(Path()).write_config(pong_pg.Config())
    load_study(DATA / "release-1" / "study").save(Path())
    save_policy(Path("policy.pt"), pack_policy(open_policy(DATA / "release-1" / "policy.pt")))
    version, entries = entries_of(Path(name))
    versions, known = zip(*map(entries_of, DATA.rglob(name)), strict=True)
    assert entries <= set().union(*known) or version > max(versions)


@pytest.mark.parametrize("run", ["release-1/run", "release-2/run-init", "release-2/run"])
def test_an_old_config_starts_the_same_run_whatever_the_recipes_have_gained(run):
    again = pong_pg.Config(**read_config(DATA / run / "config.toml")).as_dict()
    assert again.items() >= RunFolder(DATA / run).read_settings().items()


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_a_study_with_tasks_is_found_by_its_command_and_takes_another_seed(cli):
    shutil.copytree(DATA / "format-2" / "studies", "studies")
    (out,) = Path("studies").iterdir()
    before = load_study(out)
    assert [task.name for task in before.tasks] == ["epochs=1", "epochs=2"]
    status, said, _ = cli(*before.commands[0].split()[1:], "--seeds=2")
    assert status == 0
    assert f"4 runs to do, in {out}" in said
    for variant in before.variants:
        old, new = (RunFolder(out / variant.folder / f"seed-{seed}") for seed in (0, 1))
        assert new.read_settings() == old.read_settings() | {"seed": 1}
    assert pong_pg.resume(old.path, steps=96).steps == 96


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('surrogate = "clip"', 'surrogate = "spo"', {"objective": "spo"}),
        ('objective = "clip"', 'objective = "spo"', {"surrogate": "spo"}),
        ('surrogate = "clip"', 'surrogate = "clip-sum"', {"reduction": "sum", "critic": "none"}),
        ('preset = "default"', 'preset = "quick"', {"preset": "quick", "sticky": 0}),
        ("max_kl = 0.01", "max_kl = 0.5", {"max_kl": 0.5}),  # which PPO never read
    ],
)
def test_an_old_config_may_be_edited(old, new, expected):
    text = (DATA / "release-2" / "run" / "config.toml").read_text()
    assert old in text
    Path("config.toml").write_text(text.replace(old, new))
    config = pong_pg.Config(**read_config(Path("config.toml")))
    assert config.as_dict().items() >= (expected | {"num_envs": 2}).items()
