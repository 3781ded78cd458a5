import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from ale_py import roms

import pong_pg
from pong_pg.games.game import Episode, EpisodeId
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from pong_pg.playing.recording import play_episode
from pong_pg.playing.scoring import play_games
from pong_pg.playing.window import Window
from tests.helpers import ROOT, TINY, read_video, wait_until


def test_the_shipped_agent_wins_on_stock_gymnasium():
    agent, env = pong_pg.load(seed=0), gymnasium.make("ale_py:ALE/Pong-v5")
    agent.reset()
    observation, lead = env.reset(seed=0)[0], 0
    for _ in range(1600):
        observation, reward, *_ = env.step(agent.act(observation))
        lead += reward
    assert lead > 0  # random play would have lost the game by now
    with pytest.raises(ValueError, match="RGB frame"):
        agent.act(np.zeros((84, 84)))


def test_on_single_frames_the_agent_holds_its_action(tiny_run):
    agent, frame = pong_pg.load(tiny_run, seed=0, env_frame_skip=1), np.zeros((210, 160, 3), "u1")
    actions = np.array([agent.act(frame) for _ in range(400)]).reshape(100, 4)
    assert (actions == actions[:, :1]).all()
    assert set(actions[:, 0]) == set(open_policy(tiny_run).game.stock_actions(6))


@pytest.mark.slow
def test_a_game_is_the_same_on_any_worker_and_on_video():
    """An untrained policy's games of Breakout are short, and their scores vary."""
    task = pong_pg.Config(env="ALE/Breakout-v5").game
    torch.manual_seed(0)
    saved = SavedPolicy(Policy(Spaces(task.observation_shape, True, 4), "nature", "none"), task)
    games = [EpisodeId(3, number, 0.25) for number in range(3)]
    filmed = [Episode(task, game, "rgb_array") for game in games]
    for episode, game in zip(filmed, games, strict=True):
        for _ in play_episode(saved, episode, game):
            pass
    scores = play_games(saved, games, workers=2)
    assert scores == [episode.score for episode in filmed]
    assert len(set(scores)) > 1


@pytest.mark.parametrize(
    ("name", "extra", "fps", "width"), [("a.gif", [], 20, 480), ("-é b.mp4", ["--panel"], 30, 820)]
)
def test_json_and_videos_at_real_speed(tiny_run, cli, monkeypatch, name, extra, fps, width):
    # With this set, ale-py prints a line of its own, which must stay out of the JSON.
    monkeypatch.setenv("ALE_ROMS_DIR", str(Path(roms.__file__).parent))
    status, out, _ = cli("play", tiny_run, "--json", f"--video={name}", "--seconds", 2, *extra)
    assert status == 0
    assert json.loads(out)["mean"] == json.loads(out)["scores"][0] < -15
    frames, rate = read_video(Path(name).resolve())
    assert (len(frames), round(rate), frames[0].shape[1]) == (2 * fps, fps, width)
    assert (frames[0] != frames[-1]).any()
    assert extra or Path(name).stat().st_size < 70_000  # A GIF is small enough to share.


def test_a_policy_is_scored_and_recorded_on_another_task(tiny_run, cli):
    task = ["--mode=1", "--difficulty=2"]
    out = cli("play", tiny_run, *task, "--video=a.gif", "--seconds=0.5", "--json").out
    assert (json.loads(out)["mode"], json.loads(out)["difficulty"]) == (1, 2)
    field = read_video(Path("a.gif").resolve())[0][-1][36:][3 * 34 : 3 * 194].astype(int)
    is_green = field[..., 1] > field[..., 0] + 50
    assert is_green.any(axis=1).sum() == 3 * 8  # A whole paddle has 16 rows.


def test_the_task_is_the_trained_one_unless_a_flag_changes_it(cli, monkeypatch):
    run = pong_pg.train(TINY | {"steps": 64, "mode": 1, "difficulty": 3}).out
    # In place of a score, this stand-in reports the task that it was asked to play.
    monkeypatch.setattr(
        "pong_pg.playing.scoring.play_games",
        lambda saved, *_: [saved.game.mode, saved.game.difficulty],
    )
    assert json.loads(cli("play", run, "--json").out)["scores"] == [1, 3]
    assert json.loads(cli("play", run, "--json", "--mode=0").out)["scores"] == [0, 3]
    said = cli("play", run, "--difficulty=0").out
    assert "Playing Pong, mode 1, difficulty 0," in said
    assert "trained on Pong, mode 1, difficulty 3." in said


def test_a_task_that_cannot_be_played_is_refused(cli):
    cart_pole = pong_pg.train(TINY | {"env": "CartPole-v1", "steps": 64}).out
    for arguments, reason in [
        (["--mode=2"], "no mode 2"),
        (["--difficulty=4"], "--difficulty"),
        (["--difficulty=1", "--against=shipped"], "two players"),
        ([cart_pole, "--mode=0"], "for Atari games"),
    ]:
        status, out, err = cli("play", *arguments)
        assert (status, out) == (2, "")
        assert reason in err


@pytest.mark.parametrize(
    "arguments",
    ["missing", ".", "--games 0", "--sticky nan", "--video a.avi", "--video no/a.mp4", "--panel"],
)
def test_bad_input_exits_2(cli, arguments):
    status, out, err = cli("play", *arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_live_without_a_display_says_so(cli, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    status, _, err = cli("play", "--live")
    assert status == 2
    assert "needs a display" in err


@pytest.mark.slow
def test_live_opens_a_window_without_library_noise(display):
    command = [sys.executable, ROOT / "play.py", "--live"]
    game = subprocess.Popen(command, env=display, stderr=subprocess.PIPE, text=True)

    def shown():
        assert game.poll() is None
        tree = subprocess.run(["xwininfo", "-root", "-tree"], env=display, capture_output=True)
        return b"Arcade Learning" in tree.stdout

    try:
        wait_until(shown)
        time.sleep(0.5)  # the sound opens after the window
    finally:
        game.terminate()
        said = game.communicate()[1]
    assert "ALSA" not in said
    assert game.returncode == 143


def test_the_window_outlives_an_env_that_shuts_pygame(cli, monkeypatch, no_curve):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("DISPLAY", "unused")
    shown = Window.show
    monkeypatch.setattr(Window, "show", lambda self, pictures, _: shown(self, pictures, 1e3, "Hi"))
    run = pong_pg.train(TINY | {"env": "CartPole-v1", "steps": 64}).out
    result = json.loads(cli("play", run, "--live", "--panel", "--games=2", "--json").out)
    assert result["scores"] == json.loads(cli("play", run, "--games=2", "--json").out)["scores"]


@contextlib.contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.slow
def test_the_callers_torch_mode_changes_nothing(no_curve):
    def actions():
        run = pong_pg.train(TINY | {"steps": 64, "network": "pong"}).out
        agents = pong_pg.load(run, seed=0), pong_pg.load(seed=0)
        return [agent.act(np.zeros((210, 160, 3), "u1")) for agent in agents for _ in range(20)]

    expected = actions()
    without_gradients = [torch.inference_mode(), torch.no_grad()]
    for mode in [doubles(), torch.autocast("cpu"), torch.device("meta"), *without_gradients]:
        with mode:
            assert actions() == expected, mode


def test_a_game_that_is_never_served_ends(monkeypatch, caplog):
    monkeypatch.setattr("pong_pg.games.game.STALLED_FRAMES", 400)
    episode = Episode(pong_pg.Config(env="ALE/Breakout-v5").game, EpisodeId(0, 0))
    for _ in range(100):
        assert not episode.over
        episode.step(0)
    assert episode.over
    assert "no reward" in caplog.text
