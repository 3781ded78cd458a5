"""Runs the ladder's notebook, and prints its results and how long it took.

    python -m benchmarks.ladder [--save]

With --save, it also stores the new outputs in the notebook, and its two plots in docs/images.
"""

import argparse
import base64
import time

import nbformat
from nbclient import NotebookClient

from benchmarks.common import QUIET, ROOT, train, workspace

NOTEBOOK = ROOT / "examples" / "ladder.ipynb"
IMAGES = [ROOT / "docs" / "images" / name for name in ("ladder.png", "ladder-learning.png")]


def execute(notebook: nbformat.NotebookNode) -> None:
    NotebookClient(
        notebook,
        timeout=3600,
        record_timing=False,
        coalesce_streams=True,
        skip_cells_with_tag="install",  # The project is here already.
    ).execute()


def outputs_of(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def save(notebook: nbformat.NotebookNode) -> None:
    nbformat.write(notebook, NOTEBOOK)
    plots = [output.data["image/png"] for output in outputs_of(notebook) if "data" in output]
    for path, plot in zip(IMAGES, plots, strict=True):
        path.write_bytes(base64.b64decode(plot))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="store the outputs and the plots")
    options = parser.parse_args()
    with workspace(None) as folder:
        # The first run on a machine compiles the game, which should not count in the time.
        train(folder / "warm-up", "--steps", 1, *QUIET)

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    start = time.perf_counter()
    execute(notebook)
    seconds = time.perf_counter() - start

    for output in outputs_of(notebook):
        if "text" in output:
            print(output.text)
    print(f"The notebook took {seconds:.0f} s.")
    if options.save:
        save(notebook)


if __name__ == "__main__":
    main()
