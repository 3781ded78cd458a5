import contextlib
import io
import os
import shutil
import subprocess
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

import pong_pg
from pong_pg.cli.main import main
from tests.helpers import TINY

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cli():
    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main([str(argument) for argument in arguments])
        return Outcome(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def _tiny_run(tmp_path_factory):
    return pong_pg.train(TINY | {"out": tmp_path_factory.mktemp("tiny")}).out


@pytest.fixture
def tiny_run(_tiny_run, tmp_path):
    """A finished run on Pong, which the test may change."""
    return shutil.copytree(_tiny_run, tmp_path / "tiny run é")


@pytest.fixture
def display():
    """The environment of a program that is to open its window on a screen of our own."""
    if not all(map(shutil.which, ("Xvfb", "xdotool", "xwininfo"))):
        pytest.skip("needs Xvfb, xdotool and xwininfo")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x1024x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        env = {name: value for name, value in os.environ.items() if not name.startswith("SDL_")}
        yield env | {"DISPLAY": f":{int(server.stdout.readline())}"}
        server.terminate()


@pytest.fixture
def no_curve(monkeypatch):
    """Saves a second for each run whose plot nobody looks at."""
    monkeypatch.setattr("pong_pg.training.finish.plot_curve", lambda *_: None)


@pytest.fixture
def cell(monkeypatch):
    """Stands in for a notebook, and gives the list of all that a live view has shown in it."""
    shown = []
    monkeypatch.setattr("pong_pg.playing.live.in_a_notebook", lambda: True)
    monkeypatch.setattr(
        "IPython.display.display", lambda *_, **__: SimpleNamespace(update=shown.append)
    )
    return shown
