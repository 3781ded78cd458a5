"""The main commands from start to end, each in a process of its own, for trying a new platform.

The usual suite covers all of this in more detail, so this file only runs when it is named:
`python -m pytest tests/smoke.py`. `make test-windows` runs it under Wine.
"""

import csv
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from tests.helpers import DATA, ROOT, read_video

SMALL = ["--num-envs=4", "--rollout-steps=32", "--eval-games=1"]
NO_CLOSING = ["--no-evaluate", "--no-video", "--no-curve"]


@pytest.fixture(autouse=True)
def in_a_folder_with_an_accent(tmp_path, monkeypatch):
    folder = tmp_path / "Zoë's données"
    folder.mkdir()
    monkeypatch.chdir(folder)


def run(script, *arguments, status=0):
    command = [sys.executable, ROOT / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def test_a_run_trains_on_the_fast_engine_and_is_scored_and_filmed():
    run("train.py", *SMALL, "--steps=512", "--video-seconds=1", "--out=première run")
    folder = Path("première run")
    summary = json.loads((folder / "summary.json").read_bytes())
    assert (summary["engine"], summary["steps"]) == ("fast", 512)
    assert -21 <= summary["score"] < -15
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert len(read_video(folder / "gameplay.mp4")[0]) == 30


def test_a_run_that_was_stopped_resumes_to_the_same_weights():
    run("train.py", *SMALL, *NO_CLOSING, "--steps=512", "--out=whole")
    code = (
        "import pong_pg; from tests.helpers import stop_after\n"
        "settings = dict(num_envs=4, rollout_steps=32, steps=512, out='arrêté')\n"
        "settings |= dict(evaluate=False, video=False, curve=False)\n"
        "pong_pg.train(settings, on_update=stop_after(3))"
    )
    path = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
    stopped = subprocess.run([sys.executable, "-c", path + code], capture_output=True)
    assert b"helpers.Stop" in stopped.stderr
    assert 0 < torch.load("arrêté/policy.pt")["steps"] < 512
    run("train.py", "--resume=arrêté")
    whole, resumed = (torch.load(f"{name}/policy.pt")["weights"] for name in ("whole", "arrêté"))
    torch.testing.assert_close(whole, resumed, rtol=0, atol=0)


def test_the_shipped_policies_play_a_match_with_a_video():
    flags = ["--against=shipped", "--panel", "--video=vidéo 1.gif", "--seconds=1", "--json"]
    assert json.loads(run("play.py", *flags))["mean"] > 0
    frames, fps = read_video("vidéo 1.gif")
    assert (len(frames), round(fps)) == (20, 20)


def test_a_study_runs_a_users_surrogate_in_workers_and_reports():
    Path("idée.py").write_text("def plain(ratio, advantage):\n    return ratio * advantage\n")
    flags = ["--seeds=2", "--steps=256", "--workers=2", "--out=étude 1", "--json"]
    result = json.loads(run("compare.py", "--vary=surrogate=clip,idée.py:plain", *SMALL, *flags))
    assert len(result["comparisons"]) == 1
    with Path("étude 1/results.csv").open(encoding="utf-8", newline="") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["finished"] * 4
    assert Path("étude 1/report.html").is_file()


def test_a_class_is_marked():
    sound = (DATA / "student.txt").read_text()
    wrong = sound.replace("r = new / old", "r = old / new")
    Path("devoirs").mkdir()
    Path("devoirs/Renée B.py").write_text(sound)
    with zipfile.ZipFile("devoirs/André C.zip", "w") as archive:
        archive.writestr("ppo.py", wrong)
    marks = json.loads(run("compare.py", "--check=devoirs", "--expect=ppo", "--json", status=1))
    assert {"Renée" in mark["name"]: mark["sound"] for mark in marks} == {True: True, False: False}
    assert len(marks) == 2
