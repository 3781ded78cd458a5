import errno
import logging
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import pong_pg
from benchmarks.kills import kill_once, outcome, short_run
from pong_pg.support.files import locked
from pong_pg.support.workers import Worker
from pong_pg.training.folder import RunFolder
from pong_pg.training.trainer import Budget, open_trainer
from tests.helpers import ALGORITHMS, NO_CLOSING, ROOT, TINY, Stop, flags, stop_after, wait_until

posix = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
LONGER = TINY | {"steps": 64 * 20, "sticky": 0.25}


def broken_off(settings, update):
    with pytest.raises(Stop):
        pong_pg.train(settings | {"out": "broken"}, on_update=stop_after(update))
    return Path("broken")


@pytest.mark.parametrize(
    "changes",
    [
        *({"algo": algo} for algo in ALGORITHMS),
        {"surrogate": "kl-penalty", "rewards": "scaled"},
        {"algo": "eppo", "context": True, "rollout_steps": 70},
        {"preset": "course", "steps": 64 * 12},
    ],
    ids=str,
)
def test_a_resumed_run_equals_an_unbroken_one(changes):
    whole = pong_pg.train(LONGER | changes | {"out": "whole"})
    resumed = pong_pg.resume(broken_off(LONGER | changes, 8))
    assert outcome(resumed.out) == outcome(whole.out)


def test_the_seed_and_the_checkpoint_cover_numpy_and_random():
    Path("noisy.py").write_text(
        "import numpy, random\ndef f(ratio, advantage):\n"
        "    return ratio * (advantage + numpy.random.randn() + random.gauss(0, 1))"
    )
    settings = TINY | {"env": "CartPole-v1", "fresh_rollouts": True, "surrogate": "noisy.py:f"}
    before = random.getstate()
    whole = pong_pg.train(settings | {"out": "whole"})
    assert random.getstate() == before
    random.random(), np.random.random()
    assert outcome(pong_pg.resume(broken_off(settings, 3)).out) == outcome(whole.out)


def test_both_engines_train_to_the_same_weights_even_when_resumed():
    settings = LONGER | {"steps": 64 * 12, "network": "correlation"}
    fast = pong_pg.train(settings | {"out": "fast", "engine": "fast"})
    ale = pong_pg.resume(broken_off(settings | {"engine": "ale", "workers": 2}, 7), workers=1)
    assert (fast.summary["engine"], ale.summary["engine"]) == ("fast", "ale")
    assert outcome(fast.out) == outcome(ale.out)


def test_another_task_resumes_on_whichever_engine_it_began(monkeypatch):
    settings = LONGER | {"network": "correlation", "steps": 64 * 6, "mode": 1, "difficulty": 3}
    fast = pong_pg.resume(broken_off(settings, 4).rename("fast"))
    with monkeypatch.context() as patch:
        patch.setattr("pong_pg.fast.envs.checked_start", lambda *task: "it lacks this task")
        began_on_ale = broken_off(settings, 4)
    ale = pong_pg.resume(began_on_ale)
    assert (fast.summary["engine"], ale.summary["engine"]) == ("fast", "ale")
    assert outcome(fast.out) == outcome(ale.out)
    assert RunFolder(ale.out).read_settings()["engine"] == "auto"


@pytest.mark.slow
def test_sigkill_loses_nothing():
    settings, rng = short_run("ppo", "fast", updates=60), random.Random(0)
    whole, broken = pong_pg.train(settings | {"out": "whole"}).out, Path("broken").resolve()
    assert all(kill_once(settings, broken, rng, share) for share in (0.2, 0.5))
    assert outcome(pong_pg.resume(broken).out) == outcome(whole)


@pytest.mark.parametrize(("seconds", "most_lost"), [(45, 4), (0, 1)])
def test_a_kill_would_cost_a_tenth_of_the_run_or_the_time_allowed(monkeypatch, seconds, most_lost):
    monkeypatch.setattr("pong_pg.training.run.SAVE_EVERY_SECONDS", seconds)
    checkpoint, lost = Path("run/checkpoint.pt"), []

    def count_unsaved(row, _):
        saved = torch.load(checkpoint)["trainer"]["budget"]["updates"] if checkpoint.exists() else 0
        lost.append(row["update"] - saved)

    pong_pg.train(TINY | {"steps": 64 * 40, "out": "run"}, on_update=count_unsaved)
    assert max(lost) == most_lost


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGKILL", 9)])
@pytest.mark.slow
def test_a_signal_leaves_no_worker_and_all_but_sigkill_save(number):
    settings = TINY | {"steps": "1M", "engine": "ale", "workers": 2, "out": "run"}
    settings["compiled"] = False  # which saves loading numba
    command = [sys.executable, ROOT / "train.py", *flags(settings)]
    process, run = psutil.Popen(command, stderr=subprocess.PIPE, text=True), RunFolder(Path("run"))
    wait_until(run.steps_so_far)
    (worker,) = process.children()
    if number == signal.SIGTERM:  # as a job scheduler does
        worker.send_signal(number)
    process.send_signal(number)
    said = process.communicate(timeout=60)[1]
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert said.endswith("--resume run\n")
        assert torch.load("run/policy.pt")["steps"] == run.steps_so_far()


@posix
def test_ctrl_c_saves_the_run():
    def interrupt(row, _):
        if row["update"] == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="Saved at 192 steps"):
        pong_pg.train(TINY | {"steps": "1M", "out": "run"}, on_update=interrupt)
    assert torch.load("run/policy.pt")["steps"] == 192


def test_a_finished_run_can_be_extended_but_not_changed(tiny_run, cli):
    before = outcome(tiny_run)
    assert "finished" in cli("train", "--resume", tiny_run, "--out", tiny_run).err
    assert cli("train", "--resume", tiny_run, "--lr", 1).status == 2
    assert cli("train", "--resume", tiny_run, "--steps", 64).status == 2
    assert outcome(tiny_run) == before
    assert pong_pg.resume(tiny_run, steps=512).steps == 512
    assert outcome(tiny_run)[1][:4] == before[1]


def test_other_envs_resume_with_new_episodes_and_no_lost_row():
    resumed = pong_pg.resume(broken_off(TINY | {"env": "CartPole-v1", "steps": 640}, 6))
    assert RunFolder(resumed.out).read_metrics()["steps"] == list(range(64, 641, 64))


def test_a_damaged_checkpoint_falls_back_on_the_one_before(caplog):
    whole, broken = pong_pg.train(LONGER | {"out": "whole"}).out, broken_off(LONGER, 14)
    raw = bytearray((broken / "checkpoint.pt").read_bytes())
    raw[len(raw) // 2] ^= 1
    (broken / "checkpoint.pt").write_bytes(raw)
    with caplog.at_level(logging.WARNING):
        assert outcome(pong_pg.resume(broken).out) == outcome(whole)
    assert "checkpoint.pt is damaged" in caplog.text


@pytest.mark.parametrize("harm", ["both damaged", "newer"])
def test_without_a_usable_checkpoint_nothing_is_overwritten(tiny_run, cli, harm):
    if harm == "newer":
        path = tiny_run / "checkpoint.pt"
        torch.save(torch.load(path) | {"format_version": 2}, path)
    else:
        for path in tiny_run.glob("checkpoint*"):
            path.write_bytes(b"")
    before = {path: path.read_bytes() for path in tiny_run.glob("[a-z]*")}
    assert cli("train", "--resume", tiny_run, "--steps", 512).status == 2
    assert {path: path.read_bytes() for path in tiny_run.glob("[a-z]*")} == before


def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    whole, broken = pong_pg.train(LONGER | {"out": "whole"}).out, broken_off(LONGER, 8)
    write = Path.write_bytes

    def fill_up(path, content):
        write(path, content if "checkpoint" not in path.name else content[:100])
        if "checkpoint" in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(pong_pg.RunError, match="No space left"):
        patch.setattr(Path, "write_bytes", fill_up)
        pong_pg.resume(broken)
    assert not list(broken.glob(".partial*"))
    assert outcome(pong_pg.resume(broken).out) == outcome(whole)


@pytest.mark.parametrize(("harm", "message"), [("kill", "died"), ("suspend", "made no progress")])
def test_a_dead_or_hung_worker_is_ended_and_the_run_can_go_on(monkeypatch, harm, message):
    others = set(psutil.Process().children())

    def harm_worker(row, _):
        if row["update"] == 2:
            # Only now, because starting up can take longer than this.
            monkeypatch.setattr(Worker, "patience", property(lambda _: 2.0), raising=False)
            (worker,) = set(psutil.Process().children()) - others
            getattr(worker, harm)()

    with pytest.raises(pong_pg.RunError, match=f"worker {message}.*--resume"):
        pong_pg.train(TINY | {"engine": "ale", "workers": 2, "out": "run"}, on_update=harm_worker)
    assert set(psutil.Process().children()) <= others
    whole = pong_pg.train(TINY | {"engine": "ale", "out": "whole"})
    assert outcome(pong_pg.resume("run", workers=1).out) == outcome(whole.out)


def test_a_nan_loss_stops_the_run_with_its_checkpoint_intact(cli):
    Path("nan.py").write_text(
        "calls = []\ndef f(ratio):\n    calls.append(1)\n"
        "    return ratio * (1 if len(calls) < 6 else float('nan'))"
    )
    settings = TINY | {"epochs": 2, "surrogate": "nan.py:f", "out": "run"}
    status, _, said = cli("train", *flags(settings))
    assert status == 1
    assert "diverged in update 3" in said
    assert all(
        w.isfinite().all() for w in torch.load("run/checkpoint.pt")["trainer"]["policy"].values()
    )


def test_two_commands_cannot_share_a_folder(tiny_run, cli):
    with locked(tiny_run):
        status, _, said = cli("train", "--resume", tiny_run, "--steps", 512)
    assert status == 2
    assert "another command" in said


def test_a_solved_run_winds_its_schedules_down_early():
    at = [Budget(1000, steps=steps, solved_at=200) for steps in (200, 210, 220)]
    assert [budget.progress(1).fraction for budget in at] == pytest.approx([0.2, 0.6, 1])
    assert [budget.spent for budget in at] == [False, False, True]


def test_the_early_stop_survives_a_resume(monkeypatch):
    monkeypatch.setattr("pong_pg.training.trainer.RECENT_POINTS", 100)
    settings = {"stop_at_points": 0.01, "steps": "100k", "num_envs": 8} | NO_CLOSING
    whole = pong_pg.train(settings | {"out": "whole"})
    assert whole.steps < 50_000
    resumed = pong_pg.resume(broken_off(settings, whole.summary["updates"] - 1))
    assert outcome(resumed.out) == outcome(whole.out)


def test_the_best_policy_is_the_one_with_the_best_score_even_across_a_resume():
    settings = {"env": "CartPole-v1", "num_envs": 4, "rollout_steps": 64, "steps": 256 * 12}
    run = pong_pg.resume(broken_off(settings | {"lr": 0.3, "seed": 1} | NO_CLOSING, 11)).out
    metrics = RunFolder(run).read_metrics()
    _, steps = max(zip(metrics["score"], metrics["steps"], strict=True))
    best, last = (torch.load(run / name) for name in ("policy-best.pt", "policy.pt"))
    assert best["steps"] == steps < last["steps"]
    assert not torch.equal(*(saved["weights"]["action_head.bias"] for saved in (best, last)))


def test_on_pong_the_best_policy_goes_by_the_share_of_points():
    with open_trainer(pong_pg.Config(**TINY)) as trainer:
        row = trainer.step() | {"score": 21}
        trainer.scoreboard.won.extend([True, False, False] * 200)
        assert trainer.merit(row) == pytest.approx(1 / 3)
