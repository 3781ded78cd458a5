import json
import subprocess
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pygame
import pytest
from PIL import ImageGrab

import pong_pg
from benchmarks.matches import BEGINNER, Follower, play, untrained
from pong_pg.games.game import EpisodeId
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing import match
from pong_pg.playing.match import LEVELS, Handicap, Match
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from tests.helpers import ROOT, TINY, read_video, wait_until, write

ORANGE, GREEN = (213, 130, 74), (92, 186, 92)


@pytest.fixture
def short_games(monkeypatch):
    monkeypatch.setattr("pong_pg.fast.engine.court.Court.over", property(lambda c: 5 in c.scores))


@pytest.mark.parametrize("rival", [partial(Follower, every=4), untrained])
def test_the_agent_that_people_meet_wins_from_both_sides(rival, short_games):
    points = play(open_policy("shipped-self-play"), Handicap(0.25), rival, games=2, seed=0)
    assert (points[:, 0] > points[:, 1]).all()


@pytest.mark.slow
def test_a_beginner_wins_points_at_the_easy_level(short_games):
    agent = open_policy("shipped-self-play")  # which is the one that people meet
    easy, hard = (play(agent, LEVELS[n], BEGINNER, 2, 0) for n in ("easy", "hard"))
    assert easy[:, 1].sum() > hard[:, 1].sum() + 3


def test_scores_are_the_first_agents_and_sides_swap(cli, tiny_run, short_games):
    result = json.loads(cli("play", tiny_run, "--against=shipped", "--games=2", "--json").out)
    assert result["sides"] == ["right", "left"]
    assert result["scores"] == [mine - theirs for mine, theirs in result["points"]]
    assert result["mean"] < -2


def test_a_match_is_recorded_with_its_panel_and_is_the_same_game(cli, short_games, monkeypatch):
    monkeypatch.setattr("pong_pg.playing.policy_file.attach_twin", lambda _: None)
    course = pong_pg.train(TINY | {"preset": "course", "steps": 64, "compiled": False}).out
    asked = "play", course, "--against", course, "--games=1", "--json"
    assert cli(*asked, "--video=a.mp4", "--panel", "--seconds=1").out == cli(*asked).out
    frames, fps = read_video(Path("a.mp4").resolve())
    assert (len(frames), fps, frames[0].shape) == (30, 30, (666, 820, 3))


class Idle:
    def move(self, court, side):
        court.press(side, 0)


def test_players_who_never_serve_still_finish():
    assert max(Match(Idle(), Idle(), EpisodeId(0, 0), False).finish()) == 21


def test_endless_rallies_are_served_again_and_then_end_the_game(monkeypatch):
    monkeypatch.setattr(match, "LONGEST_RALLY", 50)  # too short for the ball to reach a paddle
    game = Match(Idle(), Idle(), EpisodeId(0, 0), False)
    assert (game.finish(), game.lets) == ((0, 0), match.MOST_LETS)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--against missing", "there is no missing"),
        ("--level easy", "--against human"),
        ("--against human --sticky 0", "--level"),
        ("--against shipped --export a.onnx", "plays no games"),
        ("--against cartpole", "is for Pong"),
    ],
)
def test_bad_matches_are_refused(cli, arguments, said):
    if "cartpole" in arguments:
        pong_pg.train(TINY | {"env": "CartPole-v1", "out": "cartpole", "curve": False})
    status, _, err = cli("play", *arguments.split())
    assert (status, said in err) == (2, True), err


@pytest.mark.slow
def test_a_person_moves_the_left_paddle_pauses_and_quits(display):
    def screen():
        assert game.poll() is None, game.communicate()
        return np.array(ImageGrab.grab(xdisplay=display["DISPLAY"]))

    def paddle():
        """The row of the lowest orange pixel, since the score above is orange too."""
        rows, columns = np.nonzero((screen() == ORANGE).all(-1))
        assert not len(rows) or columns.max() < np.nonzero((screen() == GREEN).all(-1))[1].max()
        return rows.max(initial=0)

    def send(words):
        subprocess.run(["xdotool", *words.split()], env=display, check=True)

    def is_still():
        before = screen()
        time.sleep(0.3)
        return np.array_equal(before, screen())

    # On macOS, OpenCV can clash with pygame, so a match must do without it.
    write("cv2.py", "raise ImportError('a match imported OpenCV')")
    command = [sys.executable, "-m", "pong_pg", "play", "--against=human", "--json"]
    display["PYTHONPATH"] = str(ROOT)
    with subprocess.Popen(command, env=display, stdout=subprocess.PIPE, text=True) as game:
        try:
            wait_until(paddle)
            assert is_still()
            start = paddle()
            send("keydown Up")
            wait_until(lambda: paddle() < start - 60)
            send("keyup Up keydown Down")
            wait_until(lambda: paddle() > start + 60)
            send(f"keyup Down mousemove 640 {start - 120}")
            wait_until(lambda: paddle() < start - 60)
            send("key p")
            wait_until(is_still)
            paused_at = paddle()
            send("keydown Down")
            assert is_still()
            send("key p")
            wait_until(lambda: paddle() > paused_at + 60)
            send("keyup Down key Escape")
            assert json.loads(game.communicate(timeout=30)[0])["scores"] == []
            assert game.returncode == 0
        finally:
            game.kill()


def test_the_window_needs_nothing_that_plain_pygame_lacks(cli, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.delattr(pygame, "Font", raising=False)
    monkeypatch.delattr(pygame.key, "get_just_pressed", raising=False)
    keys = [pygame.K_SPACE, pygame.K_3, pygame.K_p, pygame.K_p, pygame.K_1, pygame.K_ESCAPE]
    taps = ([pygame.event.Event(pygame.KEYDOWN, key=key)] for key in keys)
    monkeypatch.setattr(pygame.event, "get", lambda: next(taps))
    result = json.loads(cli("play", "--against=human", "--panel", "--json").out)
    assert (result["scores"], result["sticky"]) == ([], LEVELS["easy"].sticky)


def test_each_game_against_a_person_waits_for_a_key_or_a_click(cli, monkeypatch):
    def press(key):
        return [pygame.event.Event(pygame.KEYDOWN, key=key)]

    def person():
        """Yields the events of each redrawing of the window."""
        for start in (press(pygame.K_1), [pygame.event.Event(pygame.MOUSEBUTTONDOWN)]):
            yield []
            before = len(played)
            yield from ([], press(pygame.K_LALT), press(pygame.K_TAB), [], [])
            frames_played.append(len(played) - before)
            yield from (start, [], [])
            frames_played.append(len(played) - before)
            yield press(pygame.K_r)
        yield from (press(pygame.K_ESCAPE), [])

    played, frames_played, events = [], [], person()
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setattr(pygame.event, "get", lambda: next(events))
    monkeypatch.setattr("pong_pg.fast.engine.court.Court.play_frame", lambda _: played.append(1))
    result = json.loads(cli("play", "--against=human", "--json").out)
    assert frames_played == [0, 3, 0, 3]
    assert result["sticky"] == LEVELS["easy"].sticky  # The key that starts a game counts too.


@pytest.mark.filterwarnings("error:This policy was trained on")
def test_an_agent_of_standard_screens_sees_each_frame_and_decides_as_often_as_ever(monkeypatch):
    monkeypatch.setattr("pong_pg.playing.policy_file.attach_twin", lambda _: None)
    game = pong_pg.Config(screens="standard", actions="three").game
    saved = SavedPolicy(Policy(Spaces(game.observation_shape, True, 3), "cnn", "none"), game)
    player = match.AgentPlayer(saved, np.random.default_rng(0), Handicap(0))
    frames = Match(player, Idle(), EpisodeId(0, 0), False).frames()
    decisions = [player.agent.decision for _ in islice(frames, 40)]
    assert len(set(decisions)) == 10
