"""From a notebook, a researcher defines functions, checks them, tunes, compares and plots."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

DEFINE = """
import pong_pg
WEIGHT = 0.5
def annealed(ratio, advantage, distribution, old_distribution, progress, power=1.0):
    distance = (distribution.probs - old_distribution.probs).square().sum(-1)
    return ratio * advantage - WEIGHT * (1 - progress) ** power * distance, {"distance": distance}

def one_step(rewards, values, next_values, continues, discount):
    return rewards + discount * continues * next_values - values
"""
CHECK = """
assert pong_pg.check(annealed).sound and pong_pg.check(one_step).sound
assert not pong_pg.check(lambda ratio, advantage: ratio * advantage.abs()).sound
"""
# Every run of a user's function starts a process, so the study is tiny and its task loads quickly.
COMPARE = """
mine = {"surrogate": annealed, "credit": one_step, "tune": {"power": (0.5, 2)}}
study = pong_pg.compare(
    {"clip": "clip", "mine": mine}, trials=1, seeds=1, workers=1,
    env="CartPole-v1", steps=1024, num_envs=8, rollout_steps=32, epochs=2, eval_games=2,
)
study
"""
PLOT = """
%matplotlib inline
assert {"variant", "seed", "power", "credit", "score"} <= set(study.runs)
assert study.curves.groupby("variant").distance.count().to_dict() == {"clip": 0, "mine": 4}
study.curves.pivot_table("entropy", "steps", "variant").plot();
"""


@pytest.mark.slow
def test_define_check_tune_compare_and_plot(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cells = [nbformat.v4.new_code_cell(source) for source in (DEFINE, CHECK, COMPARE, PLOT)]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, timeout=600).execute()
    report, plot = (cell.outputs[-1]["data"] for cell in notebook.cells[2:])
    assert "Tuning" in report["text/html"]
    assert "Your own metrics" in report["text/html"]
    assert "image/png" in plot
