"""Watching a run as it learns, and videos that tell the truth at a glance."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageGrab

import pong_pg
from pong_pg.games.game import Episode, EpisodeId
from pong_pg.playing import board
from pong_pg.playing.panel import BACKGROUND, BANNER_HEIGHT, RIGHT_PADDLE, Label, banner
from pong_pg.playing.policy_file import open_policy
from pong_pg.playing.recording import lively_speed, play_episode
from pong_pg.training.trainer import Scoreboard
from tests.helpers import TINY, flags, flatten, read_video, wait_until


def weights(run):
    return flatten(open_policy(run).policy.parameters())


def where(picture, colour):
    """The rows and the columns of the pixels that have this colour."""
    return np.nonzero((picture == colour).all(axis=-1))


def test_without_a_display_a_live_run_is_refused_before_any_work(cli, monkeypatch):
    monkeypatch.setattr("pong_pg.support.desktop.has_display", lambda: False)
    monkeypatch.setattr("pong_pg.training.run.open_trainer", None)
    status, _, err = cli("train", "--live", "--out", "run")
    assert (status, Path("run").exists()) == (2, False)
    assert "needs a display" in err


@pytest.mark.slow
def test_a_notebook_shows_the_run_and_changes_no_weight(tiny_run, cell):
    def wait_for_a_frame(row, _):
        seen = len(cell)
        wait_until(lambda: len(cell) > seen)

    run = pong_pg.train(TINY, on_update=wait_for_a_frame, live=True).out
    assert torch.equal(weights(run), weights(tiny_run))
    first, last = (np.asarray(Image.open(io.BytesIO(cell[i].data))) for i in (0, -1))
    assert first.shape == (720, 1280, 3)
    assert (first[:, board.LEFT :] != last[:, board.LEFT :]).any()


@pytest.mark.slow
def test_closing_the_window_neither_stops_nor_changes_the_run(
    tiny_run, display, monkeypatch, caplog
):
    monkeypatch.setenv("DISPLAY", display["DISPLAY"])
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)

    def is_shown():
        return ImageGrab.grab(xdisplay=display["DISPLAY"]).getbbox() is not None

    def close_the_window(row, _):
        if row["update"] == 2:
            wait_until(is_shown)
            subprocess.run(["xdotool", "mousemove", "640", "500", "key", "Escape"], check=True)
            wait_until(lambda: not is_shown(), 30)

    run = pong_pg.train(TINY, on_update=close_the_window, live=True).out
    assert torch.equal(weights(run), weights(tiny_run))
    assert "live view" not in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be without a display")
def test_a_display_that_does_not_answer_is_refused(cli, monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")  # which is what SDL then falls back on
    status, _, err = cli("train", *flags(TINY), "--live", "--out", "run")
    assert (status, Path("run").exists()) == (2, False)
    assert "Leave out --live" in err


def test_the_board_draws_the_curve_and_the_filters_where_they_belong():
    game = pong_pg.Config().game
    network = torch.nn.Conv2d(3, 2, 4)
    network.weight.data[0], network.weight.data[1] = 0.1, -0.1
    drawn = board.Board(game)
    drawn.update(board.Standing(500, 1000, 1.0, [(0, -21.0), (500, 0.0)]), network)
    picture = drawn.around(np.zeros((210, 160, 3), "u1"), np.zeros(game.observation_shape, "u1"))

    left, top, right, bottom = board.CURVE_BOX
    rows, columns = where(picture[top:bottom, left:right], RIGHT_PADDLE)
    assert columns.max() == pytest.approx((right - left) / 2, abs=10)
    assert rows.min() == pytest.approx((bottom - top) / 2, abs=10)
    assert where(picture, (255, 0, 0))[1].max() < where(picture, (0, 0, 255))[1].min()


@pytest.mark.slow
def test_a_still_names_the_agent_above_its_paddle_and_speed_skips_ahead(tiny_run, cli):
    cli("play", tiny_run, "--video=a.png", "--seconds=1.5")
    cli("play", tiny_run, "--video=b.png", "--seconds=0.5", "--speed=3")
    slow, fast = (np.asarray(Image.open(name)) for name in ("a.png", "b.png"))
    assert np.array_equal(slow, fast[: len(slow)])
    assert np.array_equal(fast[len(slow) :], banner(480, Label("3x speed", (150, 150, 160))))
    for part in (slow[:BANNER_HEIGHT], slow[BANNER_HEIGHT:]):
        assert where(part, RIGHT_PADDLE)[1].min() > 240


def test_a_runs_video_opens_with_points():
    saved, game = open_policy(None), EpisodeId(0, 0, 0.25)
    episode = Episode(saved.game, game, "rgb_array")
    ten_seconds = range(10 * 60 * lively_speed(saved, game))
    pictures = zip(ten_seconds, play_episode(saved, episode, game), strict=False)
    assert len({episode.score for _ in pictures}) > 1


@pytest.mark.slow
def test_side_by_side_each_policy_plays_its_own_game_between_dividers(tiny_run, cli):
    other = tiny_run / "policy-untrained.pt"
    out = cli("play", tiny_run, other, "--side-by-side", "--video=a.png", "--seconds=2", "--json")
    alone = cli("play", other, "--video=b.png", "--seconds=2", "--json")
    assert json.loads(out.out)["policies"][1]["scores"] == json.loads(alone.out)["scores"]
    both, one = (np.asarray(Image.open(name)) for name in ("a.png", "b.png"))
    assert (both[:, 336:352] == BACKGROUND).all()
    assert np.array_equal(both[3 * BANNER_HEIGHT : -16 : 2, 352:672:2], one[BANNER_HEIGHT::3, ::3])


def test_a_runs_story_shows_the_kept_policies_that_really_return_and_draw_level(monkeypatch):
    """Stand-ins give each update a share of points won, and each policy a score."""
    shares = iter([0.0, 0.2, 0.35, 0.5, 0.9])
    scores = {0: -21, 128: -14, 192: 1, 256: 12, 320: 20}
    record = Scoreboard.record

    def claim(self, rollout):
        share = next(shares)
        self.settled_points_won = lambda: share
        return record(self, rollout)

    monkeypatch.setattr(Scoreboard, "record", claim)
    monkeypatch.setattr(
        "pong_pg.training.finish.play_on_engine", lambda saved, *_: [scores[saved.steps]]
    )
    captions = []
    monkeypatch.setattr(
        "pong_pg.playing.recording.Label", lambda *label: captions.append(label[0]) or Label(*label)
    )
    run = pong_pg.train(TINY | dict(steps=320, progress_video=True, video_seconds=0.1)).out
    assert read_video(run / "progress.mp4")[0][0].shape[1] == 4 * 320 + 5 * 16
    assert [caption for caption in captions if "speed" not in caption][:8] == [
        *("Missing", "0 steps, score -21.0", "Returning", "128 steps, score -14.0"),
        *("Drawing level", "192 steps, score +1.0", "Winning", "320 steps, score +20.0"),
    ]


def test_a_long_name_stays_on_its_own_side():
    strip = banner(480, Label("a/long/folder/" * 9 + "policy.pt", RIGHT_PADDLE), Label(""))
    assert (strip[:, :240] != BACKGROUND).any()
    assert (strip[:, 240:] == BACKGROUND).all()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("shipped --side-by-side --live", "2 to 12"),
        ("shipped shipped --side-by-side", "Add --live"),
        ("shipped shipped --side-by-side --live --panel", "--panel is not for"),
        ("shipped shipped", "need --side-by-side"),
        ("--speed 2", "Add --live"),
        ("--speed 0 --live", "--speed"),
    ],
)
def test_flags_that_cannot_work_are_refused(cli, arguments, said):
    status, _, err = cli("play", *arguments.split())
    assert status == 2
    assert said in err
