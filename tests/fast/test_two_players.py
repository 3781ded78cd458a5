import numpy as np
import pytest
import torch
from ale_py.roms import get_rom_path

import pong_pg
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import GAME_RAM
from pong_pg.fast.engine.court import LEFT, RIGHT, SIDES, Court
from pong_pg.fast.envs import checked_start
from pong_pg.playing.policy_file import open_policy
from pong_pg.preprocessing.pipeline import Pipeline
from tests.helpers import TINY, Stop, stop_after

ALE_ACTIONS = np.array([0, 1, 3, 4, 11, 12], np.int32)


def lively(court, side, rng):
    """Half following the ball, and half at random: so there are both rallies and points."""
    above = int(court.memory[display.BALL_Y]) < int(court.memory[display.OPPONENT_Y + side]) + 6
    return rng.integers(6) if rng.random() < 0.5 else 2 if above else 3


@pytest.mark.parametrize(("mode", "difficulty"), [(0, 0), (1, 3)])
@pytest.mark.slow
def test_a_whole_game_equals_the_multi_agent_emulator_in_memory_and_picture(mode, difficulty):
    emulators = pytest.importorskip("multi_agent_ale_py")
    emulators.ALEInterface.setLoggerMode("error")
    ale = emulators.ALEInterface()
    ale.setFloat(b"repeat_action_probability", 0.0)
    ale.loadROM(str(get_rom_path("pong")))
    ale.setMode(3 + mode)
    ale.setDifficulty(difficulty)
    ale.reset_game()
    court, rng = Court(ale.getRAM()), np.random.default_rng(0)
    court.memory[console.RAM :] = ale.getRAM()
    # The two emulators take different times to select a game, so their frame counters differ.
    ours = Court(checked_start(mode, difficulty)).memory
    for address in (console.GAME_NUMBER, console.GAME_OPTIONS, display.AGENT_SHAPE):
        assert ours[address] == court.memory[address]
    while not ale.game_over():
        assert not court.over
        actions = [lively(court, side, rng) for side in SIDES]
        for side in SIDES:
            court.press(side, actions[side])
        court.play_frame()
        ale.act(ALE_ACTIONS[actions[::-1]])
        assert np.array_equal(court.memory[GAME_RAM], ale.getRAM()[GAME_RAM - console.RAM])
        assert np.array_equal(court.picture()[1:], ale.getScreenRGB()[1:])
    assert court.over
    assert min(court.scores) > 5


def test_a_paddle_goes_where_it_is_aimed_and_the_left_sees_itself_on_the_right():
    court = Court(checked_start())
    court.aim(LEFT, 60)
    court.aim(RIGHT, 150)
    for _ in range(30):
        court.play_frame()
    for side, row in ((LEFT, 60), (RIGHT, 150)):
        rows, columns = np.nonzero((court.picture(side)[34:] == (92, 186, 92)).all(-1))
        assert set(columns) == {140, 141, 142, 143}
        assert abs(34 + rows.mean() - row) < 3


@pytest.mark.parametrize(("task", "steps"), [({}, 1200), ({"mode": 1, "difficulty": 3}, 500)])
def test_self_play_shows_each_side_what_a_match_would(task, steps):
    envs = pong_pg.make_vec(2, self_play=True, actions="all", noop_max=1, **task)
    rng = np.random.default_rng(0)
    envs.reset(seed=0)
    court, points = Court(checked_start(**task)), 0
    court.play_frame()
    for _ in range(steps):
        actions, before = [lively(court, side, rng) for side in SIDES], court.scores
        for _ in range(4):
            for side in SIDES:
                court.press(side, actions[side])
            court.buttons = [True, True] if court.serving else court.buttons
            court.play_frame()
        screens, rewards, *_ = envs.step(np.array(actions[::-1]))
        left, right = np.subtract(court.scores, before)
        assert rewards.tolist() == [right - left, left - right]
        assert np.array_equal(
            screens[:, -1], [Pipeline("pong")(court.picture(s)) for s in (RIGHT, LEFT)]
        )
        points += left + right
    assert points > 8


def test_self_play_resumes_exactly_and_saves_an_ordinary_policy(no_curve):
    settings = TINY | {"self_play": True, "num_envs": 4, "steps": 1024}
    whole = pong_pg.train(settings).out
    with pytest.raises(Stop):
        pong_pg.train(settings | {"out": "cut"}, on_update=stop_after(5))
    first, second = (open_policy(out) for out in (whole, pong_pg.resume("cut").out))
    torch.testing.assert_close(
        first.policy.state_dict(), second.policy.state_dict(), rtol=0, atol=0
    )
    assert first.game == pong_pg.Config().game


@pytest.mark.parametrize(
    "wrong", [{"engine": "ale"}, {"num_envs": 3}, {"difficulty": 1}, {"difficulty": 2}]
)
def test_self_play_never_falls_back_on_the_computer(wrong):
    with pytest.raises(pong_pg.InputError, match="--self-play needs"):
        pong_pg.train(TINY | {"self_play": True} | wrong)
