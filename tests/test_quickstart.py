"""The notebook for Colab and Jupyter. Its cells run here, with a stand-in for pip."""

import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import nbformat
import pytest

from tests.helpers import ROOT, TINY, write

NOTEBOOK = nbformat.read(ROOT / "examples" / "quickstart.ipynb", as_version=4)
_, INSTALL, _, *TRAIN_AND_SHOW = [c.source for c in NOTEBOOK.cells if c.cell_type == "code"]


@pytest.fixture
def install(monkeypatch):
    """Runs the cell that installs, and returns what it asks pip for."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(subprocess, "run", lambda words, **_: subprocess.CompletedProcess(words, 0))

    def run(project=""):
        names = {"PROJECT": project}
        exec(INSTALL, names)
        *source, torch = names["pip"].args[5:]
        assert torch == f"torch=={version('torch')}"
        return source

    return run


def test_the_project_comes_from_a_folder_a_zip_or_an_address(install, monkeypatch):
    for missing in ("", "pong-pg"):  # A bare name must never reach pip, which would look it up.
        with pytest.raises(FileNotFoundError, match="PROJECT"):
            install(missing)
    assert install("git+https://example.org/a.git") == ["git+https://example.org/a.git"]

    write("damaged.zip", "")
    with zipfile.ZipFile("my copy.zip", "w") as archive:
        archive.writestr("main/pong_pg/recipes.py", "")
        archive.writestr("__MACOSX/main/._README.md", "")
    assert install() == ["--editable", str(Path("my copy-unzipped/main").resolve())]

    monkeypatch.chdir(ROOT / "examples")
    assert install() == ["--editable", str(ROOT.resolve())]


@pytest.mark.slow
def test_it_trains_and_shows_the_curve_and_the_video(cell):
    outputs = dict(evaluate=True, eval_on="engine", eval_games=1, curve=True, video=True)
    names = {"SETTINGS": TINY | outputs | {"steps": 64, "video_seconds": 0.1}}
    train, curve, video = TRAIN_AND_SHOW
    exec(train, names)
    *imports, image = curve.splitlines()
    exec("\n".join(imports), names)
    assert eval(image, names).data.startswith(b"\x89PNG")
    assert "data:video/mp4;base64" in eval(video, names)._repr_html_()
