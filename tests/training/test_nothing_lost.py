"""No result is replaced before its successor is safe, and nothing optional costs a run."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pong_pg
from benchmarks.kills import outcome
from pong_pg.support.workers import Worker
from pong_pg.training.folder import RunFolder
from tests.helpers import ROOT, Stop, flags, stop_after

SCORED = dict(env="CartPole-v1", num_envs=2, rollout_steps=8, steps=48, eval_games=2)
SCORED |= dict(video=False, curve=False)


def refusing(monkeypatch, part, number):
    opened = Path.open

    def refuse(path, mode="r", *arguments, **options):
        if part in path.name and mode[0] in "wa":
            raise OSError(number, os.strerror(number))
        return opened(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", refuse)


def test_without_checkpoints_the_policy_is_left_alone(tiny_run):
    before = outcome(tiny_run)
    for path in [*tiny_run.glob("checkpoint*"), tiny_run / "summary.json"]:
        path.unlink()
    with pytest.raises(pong_pg.InputError, match="left as it is"):
        pong_pg.resume(tiny_run)
    assert outcome(tiny_run) == before


def test_a_score_outlives_a_resume_that_trains_no_further_or_cannot_write(monkeypatch):
    run = pong_pg.train(SCORED)
    assert pong_pg.resume(run.out, evaluate=False).score == run.score
    with monkeypatch.context() as patch, pytest.raises(pong_pg.RunError, match="No space"):
        refusing(patch, "checkpoint", errno.ENOSPC)
        pong_pg.resume(run.out, steps=96, evaluate=True)
    assert RunFolder(run.out).read_summary()["score"] == run.score
    with pytest.raises(Stop):
        pong_pg.resume(run.out, on_update=stop_after(5))
    assert json.loads((run.out / "summary-previous.json").read_text())["score"] == run.score
    assert pong_pg.resume(run.out).steps == 96


@pytest.mark.parametrize("saved_as", [b"", b'"update";"steps"\r\n1;0,5\r\n', "é".encode("utf-16")])
def test_the_csv_is_only_output(tiny_run, saved_as):
    before = outcome(tiny_run)[1]
    (tiny_run / "metrics.csv").write_bytes(saved_as)
    assert RunFolder(tiny_run).read_metrics()["steps"] == [64, 128, 192, 256]
    assert outcome(pong_pg.resume(tiny_run, steps=320).out)[1][:-1] == before


def test_a_locked_csv_and_a_missing_ffmpeg_cost_only_themselves(monkeypatch, caplog, cli):
    refusing(monkeypatch, "metrics.csv", errno.EACCES)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "no-such-program")
    run = pong_pg.train(SCORED | {"video": True})
    assert RunFolder(run.out).read_metrics()["steps"] == [16, 32, 48]
    assert (caplog.text.count("no row is lost"), caplog.text.count("No video")) == (1, 1)
    assert "ffmpeg" in cli("play", "--video", "game.mp4").err


@pytest.mark.slow
def test_a_reader_that_goes_away_costs_nothing():
    command = [sys.executable, ROOT / "train.py", *flags(SCORED), "--out=run"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    process.stdout.close()
    assert process.wait() == 0
    assert RunFolder(Path("run")).finished


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_time_spent_suspended_is_not_held_against_a_worker():
    code = f"from {Worker.__module__} import Worker\nimport threading\n"
    code += "w = Worker(threading.Event); w.call('is_set'); w.patience = 1.5; print(flush=True)\n"
    code += "w.call('wait', 2.5)"
    process = subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE)
    process.stdout.readline()
    for pause, number in ((0.2, signal.SIGSTOP), (2, signal.SIGCONT)):
        time.sleep(pause)
        process.send_signal(number)
    assert process.wait() == 0


def test_a_checkpoint_named_for_its_folder_is_explained(tiny_run, cli):
    assert "Name its run folder" in cli("train", "--resume", tiny_run / "checkpoint.pt").err
