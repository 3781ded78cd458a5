"""`compare.py runs` lists each run, and draws its line."""

import json
import os
import re
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from pong_pg import Config
from pong_pg.studies.listing import list_runs, listing_table
from pong_pg.studies.plots import listing_figure
from pong_pg.studies.results import find_runs, read_run
from pong_pg.studies.tables import as_lines
from pong_pg.training.folder import RunFolder
from tests.helpers import DATA, write

ODD_NAME = "_$x^$ & é"


def make_run(name, day, columns, final_score=None, **settings):
    """Writes the folder of a run that last trained on that day of May 2024."""
    folder = RunFolder(Path("runs", name))
    folder.write_config(Config(**settings))
    write(folder / "history.json", json.dumps({"format_version": 1, "steps": [5, 20]} | columns))
    os.utime(folder / "history.json", (0, datetime(2024, 5, day, 9, 30).timestamp()))
    if final_score is not None:
        summary = dict(format_version=1, steps=20, frames=80, train_seconds=1.0)
        summary |= dict(score=final_score, score_sticky=None)
        write(folder / "summary.json", json.dumps(summary))


@pytest.fixture
def listing():
    make_run("first", 1, {"score": [-21, -20], "expected_score": [-9, None]}, 17.5)
    make_run("again", 2, {"score": [-21, -19]}, 16.0, seed=3)
    make_run(ODD_NAME, 3, {"points_won": [0.1, 0.2]}, preset="quick", lr=0.25)
    make_run("pole", 4, {"score": [30, 40]}, env="CartPole-v1", algo="vpg")
    return list_runs([Path("runs")], [read_run(run) for run in find_runs([Path("runs")])], {})


def test_each_run_has_its_name_date_score_and_the_flags_that_made_it(listing):
    assert [re.split(r"  +", line) for line in as_lines(listing_table(listing))[1:]] == [
        ["first", "2024-05-01 09:30", "Pong", "20", "17.5", "-", "-"],
        ["again", "2024-05-02 09:30", "Pong", "20", "16.0", "-", "--seed 3"],
        [ODD_NAME, "2024-05-03 09:30", "Pong", "20", "-", "unfinished", "--preset quick --lr 0.25"],
        ["pole", "2024-05-04 09:30", "CartPole-v1", "20", "~40.0", "unfinished", "--algo vpg"],
    ]


def test_a_run_with_code_of_its_own_is_listed_by_that_codes_name():
    write("mine.py", "def bold(ratio, advantage): ...")
    make_run("ours", 1, {})
    make_run("own", 2, {}, surrogate="mine.py:bold")
    listing = list_runs([Path("runs")], [read_run(run) for run in find_runs([Path("runs")])], {})
    assert "--surrogate mine.py:bold (code " in as_lines(listing_table(listing))[-1]


def test_variants_that_differ_in_many_ways_are_named_after_their_folders(listing):
    make_run("slow", 5, {}, lr=1e-5)
    make_run("bold", 6, {}, clip=0.9)
    names = {run.variant for run in find_runs([Path("runs")])}
    assert names == {"again and 1 more", ODD_NAME, "pole", "slow", "bold"}


def test_each_run_has_a_line_and_games_do_not_share_a_plot(listing):
    plots = listing_figure(listing).axes
    assert {a.get_title(): [list(line.get_ydata()) for line in a.lines] for a in plots} == {
        "Pong: score": [[-9], [-21, -19]],
        "Pong: share of points won": [[0.1, 0.2]],
        "CartPole-v1: score": [[30, 40]],
    }
    names = [text.get_text().strip() for text in plots[1].get_legend().texts]
    assert names == ["first", "again", r"_\$x^\$ & é"]


@pytest.mark.usefixtures("listing", "no_workers")
def test_old_broken_and_too_new_runs_are_listed_with_the_rest(cli, monkeypatch):
    for figures in ("report_figures", "paper_figures"):
        monkeypatch.setattr(f"pong_pg.studies.report.{figures}", lambda *_: [])
    shutil.copytree(DATA / "release-1" / "run", "runs/old")
    write("runs/garbled/config.toml", "lr = = 3")
    write("runs/pole/summary.json", '{"format_version": 99}')
    write("runs/again/summary.json", "{")
    status, out, err = cli("compare", "runs", "--json", "--out=report")
    assert status == 0, err
    assert {run["name"]: run["status"] for run in json.loads(out)["runs"]} == {
        "first": "finished",
        "again": "damaged",
        ODD_NAME: "unfinished",
        "pole": "unreadable",
        "old": "not scored",
        "garbled": "unreadable",
    }
    assert "Upgrade" in err
    assert Path("report/runs.png").exists()
    assert "<td>_$x^$ &amp; é</td>" in Path("report/report.html").read_text(encoding="utf-8")
    assert cli("compare", "runs/garbled").status == 2
