"""A run is a function of its saved settings and its saved code."""

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import pong_pg
from benchmarks.kills import outcome
from pong_pg.studies.results import find_runs
from pong_pg.training.trainer import open_trainer
from pong_pg.usercode.loading import UserCode
from tests.helpers import NO_CLOSING, Stop, stop_after, write

SMALL = dict(env="CartPole-v1", num_envs=2, rollout_steps=8, steps=96, fresh_rollouts=True)
SMALL |= NO_CLOSING | {"epochs": 1, "critic_epochs": 1}
WAYS = {
    "plain": "from helper import SIGN\ndef f(ratio, advantage): return SIGN * ratio * advantage",
    "late": "def f(ratio, advantage):\n"
    "    import helper\n    return helper.SIGN * ratio * advantage",
    "package": "from lib.far import SIGN\ndef f(ratio, advantage): return SIGN * ratio * advantage",
    "by path": "import importlib, os, sys\n"
    "sys.path.insert(0, os.path.join(os.path.dirname(__file__), 'lib'))\n"
    "def f(ratio, advantage, m=importlib.import_module('near')): return m.SIGN * ratio * advantage",
}


def student(folder, way, sign):
    files = {"mine.py": WAYS[way], "lib/__init__.py": "", "lib/far.py": "from .near import SIGN"}
    for name, text in (
        files | dict.fromkeys(["helper.py", "lib/near.py"], f"SIGN = {sign}")
    ).items():
        write(f"{folder}/{name}", text)
    return f"{folder}/mine.py:f"


@pytest.mark.parametrize("way", WAYS)
def test_helpers_of_one_name_stay_apart_and_out_of_the_host(way, monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", pytest)
    codes = [UserCode(student(folder, way, sign)) for folder, sign in (("a", 1), ("b", -1))]
    for code, sign in [*zip(codes, (1, -1), strict=True)] * 2:
        with code.running():
            assert code.target(2, 3) == 6 * sign
    assert sys.modules["helper"] is pytest
    assert not {"near", "lib"} & sys.modules.keys()


@pytest.mark.parametrize("way", WAYS)
def test_a_moved_run_resumes_and_repeats_with_the_code_that_it_began_with(way, cli):
    settings = SMALL | {"surrogate": student("work", way, 1)}
    whole = pong_pg.train(settings | {"out": "whole"}).out
    with pytest.raises(Stop):
        pong_pg.train(settings | {"out": "broken"}, on_update=stop_after(4))
    student("work", way, -1)
    pong_pg.train(settings | {"out": "edited"})
    assert outcome(pong_pg.resume(Path("broken").rename("moved")).out) == outcome(whole)
    shutil.rmtree("work")
    assert cli("train", "--config", "moved/config.toml", "--out", "again").status == 0
    assert outcome(Path("again")) == outcome(whole) != outcome(Path("edited"))
    names = [run.variant for run in find_runs([*map(Path, ["whole", "again", "edited"])])]
    assert names[0] == names[1] != names[2]


def test_a_resume_takes_the_same_file_again_but_not_an_edited_one():
    run = pong_pg.train(SMALL | {"surrogate": student("work", "plain", 1)}).out
    assert pong_pg.resume(run, surrogate="work/mine.py:f", steps=112).steps == 112
    with pytest.raises(pong_pg.InputError, match="nor can its code"):
        pong_pg.resume(run, surrogate=student("work", "plain", -1), steps=128)


def test_an_envs_own_module_is_kept_too(monkeypatch):
    source = "import gymnasium, tests.probes\nclass Pay(tests.probes.Probe):\n"
    source += "    def judge(self, action): return {}, True\ngymnasium.register('Pay-v0', Pay)"
    write("pay.py", source.format(1.0))
    monkeypatch.syspath_prepend(".")
    run = pong_pg.train(SMALL | {"env": "pay:Pay-v0", "video": True}).out  # it cannot be drawn
    write("pay.py", source.format(22.0))
    assert pong_pg.resume(run, steps=112, evaluate=True).score == 1


def test_runs_in_threads_keep_their_own_seeds():
    def noisy(ratio, advantage):
        time.sleep(0.01)  # the other thread gets a turn
        return ratio * advantage * torch.rand_like(ratio)

    def run(seed):
        return outcome(pong_pg.train(SMALL | {"seed": seed, "surrogate": noisy}).out)

    alone = [run(0), run(1)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, (0, 1))) == alone


def test_the_kl_is_measured_on_every_env():
    with open_trainer(pong_pg.Config(**SMALL | {"num_envs": 7, "rollout_steps": 16})) as trainer:
        batch = trainer.algorithm.credit.batch(
            trainer.collector.collect(), trainer.policy.distribution
        )
        batch.old_logits.view(16, 7, 2)[:, 3] += torch.tensor([5.0, 0])
        assert trainer.algorithm.distance_moved(batch)["kl"] > 0.05
