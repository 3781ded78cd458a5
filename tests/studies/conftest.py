"""Ways to leave out the slow parts of a study, for tests that are about something else."""

import json
from concurrent.futures import Future

import pytest

from pong_pg.studies import execute, report, run
from pong_pg.studies.results import Failure
from pong_pg.training.folder import RunFolder


class InlinePool:
    """Does a worker's job in this process, which has imported torch already."""

    size = 100

    def __init__(self, *_, **__):
        pass

    def submit(self, function, *arguments, apart=False):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(run, "WorkerPool", InlinePool)
    monkeypatch.setattr(run, "time_needed", lambda *_: [])
    monkeypatch.setattr(execute.gc, "collect", lambda: None)


@pytest.fixture
def only_tables(monkeypatch):
    monkeypatch.setattr(
        report, "write_report", lambda analysis, out, *_: report.write_tables(analysis, out)
    )


@pytest.fixture
def pretend(monkeypatch, no_workers, only_tables):
    """`pretend(score)` makes each run get `score(settings)` without training. None diverges."""

    def install(score_of):
        def train_run(path):
            settings = RunFolder(path).read_settings()
            score = score_of(settings)
            if score is None:
                return Failure("diverged", "its loss is not a number")
            steps = settings["steps"]
            summary = dict(format_version=1, steps=steps, frames=steps, train_seconds=1.0)
            summary |= dict(score=score, score_sticky=score if settings["sticky"] else None)
            (path / "summary.json").write_text(json.dumps(summary))
            return None

        monkeypatch.setattr(execute, "train_run", train_run)
        monkeypatch.setattr(execute, "WorkerPool", InlinePool)
        monkeypatch.setattr(run, "try_out", lambda *_: None)

    return install
