"""The handout, as a student gets it and as the solutions fill it in."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import pong_pg
from tests.helpers import ROOT

SOLUTIONS = ROOT / "examples" / "tutorial_solutions.py"


def notebook(name="tutorial"):
    return nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)


def tagged(book, tag):
    return [cell for cell in book.cells if tag in cell.metadata.get("tags", ())]


@pytest.mark.parametrize("name", ["tutorial", "ladder"])
def test_it_installs_as_the_quickstart_does_and_needs_no_other_file(name):
    (ours,), (theirs,) = (tagged(notebook(one), "install") for one in (name, "quickstart"))
    assert ours.source == theirs.source
    assert not any("](" in cell.source for cell in notebook(name).cells)


@pytest.mark.slow
def test_a_blank_answer_fails_its_check():
    for cell, name in zip(tagged(notebook(), "exercise"), ("reinforce", "ppo"), strict=True):
        Path("blank.py").write_text(cell.source)
        findings = pong_pg.check(f"blank.py:{name}", expect=name)
        assert not findings.sound
        assert "write your answer here" in " ".join(str(findings).split())


@pytest.mark.slow
def test_it_runs_with_the_solutions(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    book = notebook()
    tagged(book, "install")[0].source = ""
    tagged(book, "budget")[0].source = (
        "ITERATIONS, GAMES, TMAX = 2, 2, 30\n"
        "SETTINGS = dict(steps=120, num_envs=2, rollout_steps=30, eval_games=1, video=False)"
    )
    for cell in tagged(book, "exercise"):
        cell.source = SOLUTIONS.read_text(encoding="utf-8")
    nbclient.execute(book)
    shown = str([cell.get("outputs") for cell in book.cells])
    assert "As REINFORCE, it is sound" in shown
    assert "As PPO, it is sound" in shown
    assert "image/jpeg" in str(book.cells[-1].outputs)
