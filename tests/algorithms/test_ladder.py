import re

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from scipy import stats

from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture
def notebook():
    return nbformat.read(EXAMPLES / "ladder.ipynb", as_version=4)


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", []))
    return cell


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed_by(notebook):
    return "".join(output.get("text", "") for output in outputs_of(notebook))


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs_of(notebook))


@pytest.mark.slow
def test_a_cut_down_ladder_runs_from_top_to_bottom(notebook, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Each worker would take seconds to start.
    budget = tagged(notebook, "budget")
    budget.source = "SEEDS, STEPS, GAMES, NOISE_STEPS, BEGINNER_STEPS = 2, 4096, 1, 4096, 4096"
    NotebookClient(notebook, timeout=200, skip_cells_with_tag="install").execute()
    printed = printed_by(notebook)
    whole, future, discounted, _, critic = map(float, re.findall(r"Variance +(\S+)", printed))
    assert whole > future > discounted > critic > 0
    assert printed.count("Each seed's score") == 8
    assert printed.count("Ratio spread") == 3
    assert count_plots(notebook) == 2


def test_the_notebook_ships_with_the_outputs_of_one_whole_run(notebook):
    notebook.cells.remove(tagged(notebook, "install"))
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert count_plots(notebook) == 2
    assert all(output.get("name", "stdout") == "stdout" for output in outputs_of(notebook))


def test_the_manual_gives_the_scores_that_the_notebook_shows(notebook):
    page = (ROOT / "docs" / "ladder.md").read_text(encoding="utf-8")
    scores = re.findall(r"Each seed's score: (.+)", printed_by(notebook))
    assert len(scores) == 8
    assert [row for row in scores if row not in page] == []


def test_the_harness_judges_a_change_by_welchs_interval(notebook):
    harness = {}
    exec(tagged(notebook, "harness").source, harness)
    interval_of_change, verdict = harness["interval_of_change"], harness["verdict"]
    low = pd.Series([1.0, 2.0, 4.0, 3.0])
    high = pd.Series([9.0, 15.0, 11.0, 12.0])
    expected = stats.ttest_ind(high, low, equal_var=False).confidence_interval()
    assert interval_of_change(low, high) == pytest.approx(tuple(expected))
    assert verdict(*interval_of_change(low, high)).startswith("higher")
    assert verdict(*interval_of_change(high, low)).startswith("lower")
    assert "luck" in verdict(*interval_of_change(low, low + 1))
    hopeless = pd.Series([-21.0] * 4)
    assert "luck" in verdict(*interval_of_change(hopeless, hopeless))
