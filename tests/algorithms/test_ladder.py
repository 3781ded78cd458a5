import re

import nbformat
from nbclient import NotebookClient

from tests.helpers import ROOT


def test_a_cut_down_ladder_runs_from_top_to_bottom(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    book = nbformat.read(ROOT / "examples" / "ladder.ipynb", as_version=4)
    (budget,) = (cell for cell in book.cells if "budget" in cell.metadata.get("tags", ()))
    budget.source = "SEEDS, STEPS, NOISE_STEPS, PROBE_STEPS, GAMES = 2, 4096, 8192, 4096, 1"
    NotebookClient(book, timeout=200).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    said = "".join(output.get("text", "") for output in outputs)
    variances = list(map(float, re.findall(r"gradient_variance +(\S+)", said)))
    assert len(variances) == 8
    assert variances[0] > variances[1] > variances[2] > variances[4] > 0
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
