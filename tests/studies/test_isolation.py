"""No run affects another, and only a variant's own failure counts against it."""

import contextlib
import csv
import os
import shutil
from pathlib import Path

import pytest

from pong_pg.support.workers import WorkerPool
from tests.helpers import write

SMALL = "--env CartPole-v1 --steps 64 --num-envs 2 --rollout-steps 8 --epochs 1 --eval-games 4"
MISBEHAVING = """import os, signal, time, torch
calls = []
def f(ratio, advantage):
    calls.append(1)
    if len(calls) > 2:
        {}
    return ratio * advantage
"""


def results(out):
    with Path(out, "results.csv").open(newline="", encoding="utf-8") as file:
        return {row["variant"]: row for row in csv.DictReader(file)}


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.usefixtures("only_tables")
@pytest.mark.slow
def test_each_failure_is_its_own_and_is_blamed_rightly(cli, monkeypatch):
    monkeypatch.setattr("pong_pg.studies.run.time_needed", lambda *_: [])
    ways = {
        "leak": "torch.minimum = None; os.chdir('/')",
        "hang": "time.sleep(99)",
        "exit": "os._exit(0)",
        "killed": "os.kill(os.getpid(), signal.SIGKILL)",
        "full": "raise OSError(28, 'No space left on device')",
        "once": "os.path.exists(mark) or (open(mark, 'w'), os.kill(os.getpid(), signal.SIGKILL))",
    }
    for name, action in ways.items():
        source = MISBEHAVING.format(action).replace("> 2", "> 1")
        write(f"{name}.py", f"mark = {str(Path('mark').resolve())!r}\n{source}")
    names = [*(f"{name}.py:f" for name in ways), "clip"]
    options = [*SMALL.split(), "--seeds=1", "--workers=1", "--patience=5", "--out=out"]
    status, out, _ = cli("compare", "--surrogates", *names, *options)
    assert status == 0
    statuses = [row["status"] for row in results("out").values()]
    assert statuses == ["finished", "failed", "failed", "lost", "lost", "finished", "finished"]
    assert "hang.py:f counts as the worst score" in out
    assert "made no progress for 5 seconds" in out
    assert "killed.py:f is left out" in out


@pytest.mark.usefixtures("no_workers")
def test_a_network_that_a_run_would_refuse_stops_the_study_before_any_work(cli):
    write(
        "net.py",
        "from torch import nn\nclass Net(nn.Linear):\n"
        "    def __init__(self, shape): super().__init__(shape[0], 8)\n"
        "    def forward(self, x): return super().forward(x - x.mean(0))",
    )
    status, _, err = cli("compare", "--vary=network=mlp,net.py:Net", *SMALL.split(), "--out=out")
    assert (status, "in variant 'network=net.py:Net'" in err) == (2, True)
    assert not Path("out").exists()


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("asked", ["--vary=minibatch_size=64,0", "--tune=minibatch_size=0..64"])
def test_a_step_that_is_over_the_memory_limit_stops_the_study_before_any_work(cli, asked):
    large = "--sample-share 1 --no-compiled --device cpu --num-envs 2 --rollout-steps 40000"
    status, _, err = cli("compare", asked, *large.split(), "--out=out")
    assert (status, "step on 80,000 samples is over the memory limit" in err) == (2, True)
    assert not Path("out").exists()


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_a_moved_study_adds_seeds_with_its_own_copy_of_the_code(cli, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("USERPROFILE", str(Path.cwd()))
    write("work/helper.py", "SIGN = 1")
    write(
        "work/a.py",
        "import helper\ndef f(ratio, advantage): return helper.SIGN * ratio * advantage",
    )
    first = ["--surrogates", "work/a.py:f", *SMALL.split(), "--seeds=1", "--workers=1"]
    assert cli("compare", *first, "--out=~/out").status == 0
    write("work/helper.py", "SIGN = -1")
    assert "has changed" in cli("compare", *first, "--out=out").err
    shutil.rmtree("work")
    assert "1 run to do" in cli("compare", "--out", Path("out").rename("moved"), "--seeds=2").out
    assert {path.read_text() for path in Path("moved").rglob("helper.py")} == {"SIGN = 1"}
    assert len(list(Path("moved").rglob("summary.json"))) == 2


@pytest.mark.parametrize("threads", [0, 1])
def test_a_call_apart_leaves_no_trace_with_or_without_fork(threads):
    with contextlib.closing(WorkerPool(1)) as pool:
        start = "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()"
        pool.submit(exec, start * threads).result()
        pool.submit(os.chdir, "..", apart=True).result()
        assert pool.submit(os.getcwd).result() == str(Path.cwd())
