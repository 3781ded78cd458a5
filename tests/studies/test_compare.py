import contextlib
import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import gymnasium
import psutil
import pytest

from pong_pg import Config
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.report import write_report
from pong_pg.studies.results import find_runs, read_run
from pong_pg.support.workers import WorkerPool
from pong_pg.training.folder import RunFolder
from tests.helpers import ROOT, wait_until
from tests.studies.conftest import InlinePool

QUICK = ["--env", "CartPole-v1", "--steps", 256, "--num-envs", 2, "--rollout-steps", 64]
QUICK += ["--eval-games", 2, "--workers", 1]
NAME = '=1+1 <img src=x onerror="alert(1)"> $x^$'
OWN = ROOT / "examples" / "surrogate.py"


def results(out, name="results.csv"):
    with Path(out, name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def study(tmp_path_factory, cli):
    """A user's surrogate as the baseline, an awkward name, and a variant that diverges."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "nan.py").write_text("def f(ratio): return ratio * float('nan')")
    (folder / "study.toml").write_text(
        f"seeds = 2\n[variants.own]\nsurrogate = '{OWN}:leaky_clip'\n"
        f"[variants.'{NAME}']\nlr = 0.01\n"
        f"[variants.broken]\nsurrogate = '{folder / 'nan.py'}:f'\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pong_pg.studies.run.WorkerPool", InlinePool)
        patch.setattr("pong_pg.studies.execute.gc.collect", lambda: None)
        patch.setattr("pong_pg.studies.illustrations.VIDEO_SECONDS", 0.2)
        patch.setattr("pong_pg.studies.gradients.FEWEST_ROLLOUTS", 4)
        outcome = cli("compare", folder / "study.toml", *QUICK, "--out", folder / "out")
    assert "Training will take about" in outcome.out
    assert outcome.status == 0, outcome.err
    return folder / "out"


def test_a_broken_run_is_shown_and_counted_and_names_stay_text(study):
    rows, page = results(study), (study / "report.html").read_text(encoding="utf-8")
    assert [row["status"] for row in rows] == ["finished"] * 4 + ["diverged"] * 2
    assert rows[2]["variant"] == f"'{NAME}"
    assert "counts as the worst score" in page
    assert "too few seeds" in page
    assert "<img src=x" not in page
    assert all((study / f"{name}.png").exists() for name in ("samples", "noise"))
    assert "could not be measured" not in page
    assert "&lt;img src=x" in page


@pytest.mark.slow
def test_the_report_loads_in_a_browser_without_errors(study):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    options += " disable-component-update disable-sync enable-logging=stderr dump-dom"
    options += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{o}" for o in options.split()), f"--user-data-dir={Path.cwd()}"]
    done = subprocess.run(
        [*command, (study / "report.html").as_uri()], capture_output=True, timeout=120
    )
    page = done.stdout.decode()
    assert b":CONSOLE" not in done.stderr
    assert (page.count("<img "), page.count("<video ")) == (6, 2)
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_figures_have_truetype_fonts(study):
    for name in ("curves.pdf", "paper/curves.pdf", "paper/scores.pdf"):
        content = (study / name).read_bytes()
        assert b"/FontFile2" in content and b"/Type3" not in content


@pytest.mark.usefixtures("no_workers", "only_tables")
def test_running_again_keeps_continues_and_adds(study, cli):
    out = shutil.copytree(study, "copy")
    kept, cut = (Path(out, "own", f"seed-{seed}") for seed in (0, 1))
    written = (kept / "policy.pt").stat().st_mtime_ns
    (cut / "summary.json").unlink()
    assert "Choose another --out" in cli("compare", "--out", out, "--clip", 0.3).err
    outcome = cli("compare", "--out", out, "--surrogates", "ratio", "--workers", 1)
    assert "3 runs to do" in outcome.out
    assert (kept / "policy.pt").stat().st_mtime_ns == written
    assert [row["score"] for row in results(out)[:6]] == [row["score"] for row in results(study)]
    assert [row["variant"] for row in results(out)[6:]] == ["ratio"] * 2


@pytest.mark.usefixtures("no_workers")
@pytest.mark.slow
def test_existing_runs_one_seed_and_equal_scores_give_an_honest_report(tiny_run, cli, monkeypatch):
    monkeypatch.setattr("pong_pg.studies.illustrations.VIDEO_SECONDS", 0.5)
    other = shutil.copytree(tiny_run, Path("other"))
    config = (other / "config.toml").read_text()
    (other / "config.toml").write_text(config.replace("sticky = 0.25", "sticky = 0.0"))
    for run, frames in ((tiny_run, 1024), (other, 9000)):
        summary = json.loads((run / "summary.json").read_text())
        scored = {"score": -21.0, "score_sticky": -21.0, "frames": frames}
        (run / "summary.json").write_text(json.dumps(summary | scored))
    status, out, _ = cli("compare", tiny_run, other, "--out", "report")
    assert status == 0
    assert all(text in out for text in ("too few seeds", "protocols differ", "budgets differ"))
    page = re.sub(r'"data:[^"]*"', "", Path("report/report.html").read_text(encoding="utf-8"))
    assert not re.search(r"\bnan\b", page + out + str(results("report")), re.IGNORECASE)


def test_existing_runs_are_named_by_what_tells_them_apart():
    cart = {"env": "CartPole-v1"}
    for number, settings in enumerate([{}, cart, cart | {"lr": 0.5}, cart | {"algo": "vpg"}]):
        Path(f"runs/{number}").mkdir(parents=True)
        RunFolder(Path(f"runs/{number}")).write_config(Config(**settings))
    names = [run.variant for run in find_runs([Path("runs")])]
    assert names[2] == "algo=ppo env=CartPole-v1 lr=0.5"
    assert len({name.rstrip("'") for name in names}) == 4


def test_a_damaged_run_is_left_out_with_its_reason(study):
    out = shutil.copytree(study, Path("copy"))
    (out / "own" / "seed-0" / "summary.json").write_text("{")
    (warning, *_) = Analysis([read_run(run) for run in find_runs([out])]).notes
    assert "left out" in warning
    assert "damaged" in warning


def test_a_worker_that_fails_costs_only_its_video(study, monkeypatch):
    for figures in ("report_figures", "paper_figures"):
        monkeypatch.setattr(f"pong_pg.studies.report.{figures}", lambda *_: [])
    analysis = Analysis([read_run(run) for run in find_runs([study])])
    with contextlib.closing(WorkerPool(1, "no_such_module")) as pool:
        write_report(analysis, Path(), "", True, pool)
    assert "no video: a worker" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.slow
def test_a_signal_ends_a_study_and_its_workers():
    flags = ["--env=CartPole-v1", "--steps=9M", "--workers=2", "--out=out"]
    command = [sys.executable, ROOT / "compare.py", *flags]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: list(Path("out").rglob("metrics.csv")))
        workers = process.children()
        process.terminate()
        assert "Go on with" in process.communicate(timeout=30)[1]
    finally:
        if process.poll() is None:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert [worker.is_running() for worker in workers] == [False, False]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--surrogates clip clpi", "Did you mean 'clip'"),
        ("--surrogates clip clip", "named twice"),
        ("--vary lr", "FLAG=V1,V2"),
        ("--vary lr=1,nan", "must be a number"),
        ("--seeds 9000", "limit of 10,000"),
        ("--algos ppo vpg --vary epochs=3", "in variant 'vpg epochs=3'"),
        ("--tune lr=1e-2..1e-3", "low to high"),
        ("--tune lr=1e-3", "NAME=LOW..HIGH"),
        ("--tune optimiser=1..2", "use --vary"),
        ("--surrogates dual-clip --tune cc=1..2", "Did you mean 'c'"),
        ("--tune lr=1e-3..1e-2 --vary lr=1,2", "both set and tuned"),
        ("--tune lr=1e-3..1e-2 --trials 9000", "limit of 10,000"),
        ("--across lr", "--across takes FLAG=V1,V2"),
        ("--across epochs=1,2 --vary epochs=3,4", "epochs is in --across"),
        ("--across lr=1,2 --tune lr=1e-3..1e-2", "lr is in --across"),
        ("--across epochs=1,2 --vary env=CartPole-v1,Acrobot-v1", "different games"),
        ("--trials 3", "Add --tune"),
        ("missing.toml", "cannot read"),
        (".", "no runs"),
    ],
)
@pytest.mark.usefixtures("no_workers")
def test_bad_input_exits_2_before_any_run(cli, arguments, said):
    game = ["--env=CartPole-v1"] if arguments.startswith("--surrogates") else []
    status, _, err = cli("compare", *arguments.split(), *game, "--out", "out")
    assert status == 2
    assert said in err
    assert not Path("out").exists()


@pytest.mark.slow
def test_an_env_that_only_this_program_registered_is_refused_with_advice(cli, monkeypatch):
    shorter = replace(gymnasium.spec("CartPole-v1"), max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", shorter)
    status, _, err = cli("compare", *QUICK, "--out=out")
    assert (status, "'MODULE:CartPole-v1'" in err) == (2, True)


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("distributed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, env = f"tcp://127.0.0.1:{port}", os.environ | {"PYTHONPATH": str(ROOT)}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *local]
        return psutil.Popen(command, env=env, stderr=subprocess.DEVNULL)

    worker = ("worker", address, "--nthreads", "1", "--no-nanny")
    processes = [dask("scheduler", "--port", str(port)), dask(*worker), dask(*worker)]
    try:
        wait_until(lambda: any(c.laddr.port == port for c in processes[0].net_connections()))
        yield address, processes[1:]
    finally:
        for process in processes:
            if process.poll() is None:
                process.kill()
            process.wait()


@pytest.mark.usefixtures("no_workers", "only_tables")
@pytest.mark.slow
def test_a_cluster_gives_the_same_scores_even_when_it_loses_a_worker(study, cli, cluster):
    address, (doomed, _) = cluster
    stopper = threading.Thread(target=lambda: (wait_until(doomed.children), doomed.kill()))
    stopper.start()
    asked = ["--surrogates", f"{OWN}:leaky_clip", *QUICK, "--seeds=2", "--tensorboard"]
    outcome = cli("compare", *asked, "--out=out", "--cluster", address)
    stopper.join()
    assert (outcome.status, doomed.poll() is None) == (0, False), outcome.err
    assert [row["score"] for row in results("out")] == [row["score"] for row in results(study)[:2]]
    assert len(list(Path("out").glob("*/seed-*/tensorboard/events*"))) == 2


def test_tuning_across_tasks_on_a_cluster_finds_what_it_finds_here(cli, pretend, monkeypatch):
    distributed = pytest.importorskip("distributed")

    def score(settings):
        assert "MALLOC_TRIM_THRESHOLD_" not in os.environ  # Dask sets it, and it slows a run
        return settings["lr"] * settings["epochs"]

    pretend(score)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    asked = ["compare", *QUICK, "--across=epochs=1,2", "--tune=lr=1e-4..1e-1", "--trials=2"]
    local = dict(host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0")
    local["scheduler_kwargs"] = {"dashboard": False}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, **local
    ) as dask:
        assert (
            cli(*asked, "--seeds=1", "--out=there", "--cluster", dask.scheduler_address).status == 0
        )
    assert cli(*asked, "--seeds=1", "--out=here").status == 0
    assert results("there", "trials.csv") == results("here", "trials.csv")
    assert results("there") == results("here")


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.usefixtures("no_workers")
@pytest.mark.slow
def test_stopping_a_study_on_a_cluster_stops_its_runs_and_keeps_them(cli, cluster):
    address, (_, worker) = cluster
    mark = Path("training").resolve()
    Path("mine.py").write_text(
        "calls = []\ndef f(ratio):\n    calls.append(1)\n"
        f"    if len(calls) == 30: open({str(mark)!r}, 'w')\n    return ratio"
    )
    threading.Thread(target=lambda: (wait_until(mark.exists), os.kill(os.getpid(), 2))).start()
    asked = ["--surrogates=mine.py:f", *QUICK, "--steps=9M", "--seeds=1", "--out=out"]
    assert cli("compare", *asked, "--cluster", address).status == 130
    assert len(list(Path("out").rglob("checkpoint.pt"))) == 1
    assert not worker.children()
