import contextlib
import zlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import pong_pg
from pong_pg.games import consoles, envs as atari
from pong_pg.games.atari import AtariGame
from pong_pg.games.consoles import IDLE, draw_stuck, hold, make_sticky, open_ale
from pong_pg.games.pong import Pong
from pong_pg.games.rules import parse_atari_id
from pong_pg.games.screens import AGENT, BALL, OPPONENT, pong_screen_from_palette
from pong_pg.networks.network import Spaces


def trace(envs, steps, seed=None):
    rng, record = np.random.default_rng(0), []
    if seed is not None:
        record.append(envs.reset(seed=seed)[0].tobytes())
    for _ in range(steps):
        actions = rng.integers(envs.single_action_space.n, size=envs.num_envs)
        record.append([array.tobytes() for array in envs.step(actions)[:4]])
    return record


def test_pong_on_ale_takes_as_many_games_as_the_fast_engine():
    with contextlib.closing(pong_pg.make_vec(4096, workers=1, engine="ale")) as envs:
        assert envs.engine == "ale"
    with pytest.raises(pong_pg.InputError, match="1,024"):
        pong_pg.make_vec(1025, env="ALE/Breakout-v5")


def test_the_background_is_removed_on_reset_frames_too():
    ale = open_ale(Pong())
    for frame in range(80):
        screen = Pong().pipeline(ale.getScreenRGB())
        assert np.array_equal(screen, pong_screen_from_palette(ale.getScreen()))
        assert (screen == AGENT).sum() == (screen[:, 70:72] == AGENT).sum() == 16
        assert np.count_nonzero(screen) <= 34, frame
        ale.act(0)
    assert ((screen == OPPONENT).sum(), (screen == BALL).sum()) == (16, 2)


@pytest.mark.parametrize(
    ("env", "sticky", "skip"),
    [
        ("ALE/Pong-v5", 0.25, 4),
        ("Pong-v4", 0, None),
        ("Pong-v0", 0.25, None),
        ("PongNoFrameskip-v4", 0, 1),
        ("PongNoFrameskip-v0", 0.25, 1),
        ("PongDeterministic-v4", 0, 4),
    ],
)
def test_each_id_brings_its_protocol(env, sticky, skip):
    assert (pong_pg.Config(env=env).sticky, parse_atari_id(env).env_frame_skip) == (sticky, skip)
    assert pong_pg.Config(env=env).game.frames_per_step == (4 if skip else 3)


@pytest.mark.parametrize(
    ("game", "stock_skip"),
    [
        (Pong(noop_max=0), 4),
        (Pong(noop_max=0), 1),
        (AtariGame("AirRaidNoFrameskip-v4", noop_max=0, actions="all", frame_stack=4), 1),
        (pong_pg.Config(env="ALE/SpaceInvaders-v5", sticky=0, noop_max=0).game, 4),
        (pong_pg.Config(env="SpaceInvadersDeterministic-v4", noop_max=0).game, 3),
    ],
)
def test_a_viewer_on_stock_gymnasium_sees_what_training_sees(game, stock_skip):
    envs = pong_pg.make_vec(1, **vars(game))
    stock, viewer = game.make_env(0.0, stock_skip, None), game.make_viewer(stock_skip)
    stock.reset(seed=0)
    stock.unwrapped.ale.act(0)
    viewer.see(stock.unwrapped.ale.getScreenRGB())
    envs.reset(seed=0)
    for step, action in enumerate(np.random.default_rng(0).integers(3, size=100)):
        observations, rewards, *_ = envs.step(np.array([action]))
        reward, due = 0, False
        while not due:
            frame, gained, *_ = stock.step(viewer.stock_action(action))
            reward, due = reward + gained, viewer.see(frame)
        assert reward == rewards[0]
        assert step < game.frame_stack or np.array_equal(viewer.observation, observations[0])


def test_neither_the_engine_nor_the_workers_change_anything(monkeypatch):
    monkeypatch.setattr(atari, "MAX_GAME_FRAMES", 150)  # so that games restart
    kinds = [("fast", 1), ("ale", 1), ("ale", 2)]
    traces = [trace(pong_pg.make_vec(3, engine=e, workers=w, sticky=0.25), 90, 5) for e, w in kinds]
    assert traces[0] == traces[1] == traces[2]
    one, two = (trace(pong_pg.make_vec(64, workers=threads), 40, 5) for threads in (1, 2))
    assert one == two


@pytest.mark.parametrize("options", [{"engine": "fast"}, {"engine": "ale"}, {"env": "Breakout-v4"}])
def test_a_restored_state_continues_exactly(options):
    first, second = (pong_pg.make_vec(2, sticky=0.25, workers=1, **options) for _ in range(2))
    trace(first, 50, seed=0)
    second.load_state_dict(first.state_dict())
    assert trace(first, 60) == trace(second, 60)


def test_a_game_restarts_in_the_step_that_ends_it():
    envs = pong_pg.make_vec(1)
    assert isinstance(envs, gymnasium.vector.VectorEnv)
    assert envs.reset(seed=0)[0] in envs.observation_space
    score, terminated = 0, [False]
    while not terminated[0]:
        observations, rewards, terminated, _, info = envs.step(np.array([0]))
        score += rewards[0]
    assert score == -21
    assert (info["final_obs"][0] == OPPONENT).any()
    assert not (observations == OPPONENT).any()  # it appears only with the first serve


def test_stickiness_is_drawn_for_each_frame():
    games = 20_000
    plans = hold(np.full(games, 3, np.int8), np.full(games, 4))
    envs = pong_pg.make_vec(1, sticky=0.25)
    envs.reset(seed=0)
    ahead = envs.draw_ahead(games)
    for stuck in (draw_stuck(plans, 0.25, np.random.default_rng(0)), ahead.stuck[:, 0]):
        sticky = make_sticky(plans, np.full(games, 4, np.int8), stuck)
        assert (sticky == 4).mean(0) == pytest.approx(0.25 ** np.arange(1, 5), abs=0.01)
    assert (ahead.waits.min(), ahead.waits.max()) == (1, 30)
    assert hold(np.array([3, 4], np.int8), np.array([0, 2])).tolist() == [[IDLE, IDLE], [4, 4]]


@pytest.mark.parametrize("actions", [[0], [0, 3], [-1, 0], [0.5, 1.0]])
def test_wrong_actions_are_refused(actions):
    envs = pong_pg.make_vec(2)
    envs.reset()
    with pytest.raises(ValueError, match="2 integers from 0 to 2"):
        envs.step(actions)


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({}, "8e10c288"),
        ({"sticky": 0.25}, "a2a1b14f"),
        ({"env": "Pong-v0", "actions": "all"}, "9298291a"),
    ],
)
def test_make_vec_gives_what_the_first_release_gave(options, digest):
    first, *steps = trace(pong_pg.make_vec(2, **options), 1100, 7)
    played = first + b"".join(part for step in steps for part in step)
    assert f"{zlib.crc32(played):x}" == digest


def test_with_a_seed_each_a_game_depends_on_its_own_alone():
    def first_game(seeds):
        envs = pong_pg.make_vec(len(seeds), env="Pong-v0")
        envs.reset(seed=seeds)
        return np.array([envs.step(np.full(len(seeds), t % 3))[0][0] for t in range(60)])

    assert np.array_equal(first_game([5, 9]), first_game([5, 7, 8]))
    assert not np.array_equal(first_game([5, 9]), first_game([6, 9]))


@pytest.mark.parametrize(
    ("rules", "seed", "again"),
    [
        ({"env": "Pong-v0"}, [11, 12, 13], None),
        ({"env": "Pong-v0"}, [11, 12, 13], [None, 5, None]),
        ({"sticky": 0.25, "course_timing": True}, [11, 12, 13], 5),
        ({"sticky": 0.25}, 11, None),
        ({"sticky": 0.25}, 11, 5),
        ({"env": "Pong-v4"}, 11, [1, 2, 3]),
    ],
)
def test_a_masked_reset_leaves_the_other_envs_alone(rules, seed, again):
    touched, alone = (pong_pg.make_vec(3, **rules) for _ in range(2))
    for envs in (touched, alone):
        trace(envs, 30, seed)
    restarted, _ = touched.reset(seed=again, options={"reset_mask": np.array([False, True, False])})
    assert [(screens == OPPONENT).any() for screens in restarted[::2]] == [True, True]
    assert touched.frames[1] < alone.frames[1]
    for moves in np.random.default_rng(0).integers(3, size=(80, 3)):
        assert np.array_equal(touched.step(moves)[0][::2], alone.step(moves)[0][::2])


def test_masked_resets_vary_and_are_restored_with_the_state():
    envs, copy, waits = pong_pg.make_vec(2), pong_pg.make_vec(2), []
    envs.reset(seed=0)
    for _ in range(8):
        copy.load_state_dict(envs.state_dict())
        for one in (envs, copy):
            one.reset(options={"reset_mask": np.array([False, True])})
        assert envs.frames[1] == copy.frames[1]
        waits.append(envs.frames[1])
    assert len(set(waits)) > 3


@pytest.mark.parametrize(
    ("rules", "mask", "said"),
    [({}, [1], "2 booleans"), ({}, [0, 2], "2 booleans"), ({"self_play": True}, [0, 1], "both")],
)
def test_a_mask_that_makes_no_sense_is_refused(rules, mask, said):
    envs = pong_pg.make_vec(2, **rules)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=said):
        envs.reset(options={"reset_mask": mask})


@pytest.mark.parametrize("mode", ["NextStep", gymnasium.vector.AutoresetMode.DISABLED])
def test_the_other_autoreset_modes_play_the_same_games(mode, monkeypatch):
    monkeypatch.setattr(atari, "MAX_GAME_FRAMES", 150)
    usual, other = (pong_pg.make_vec(1, sticky=0.25, autoreset_mode=m) for m in ("SameStep", mode))
    assert other.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode(mode)
    assert np.array_equal(usual.reset(seed=[4])[0], other.reset(seed=[4])[0])
    ends = 0
    for move in np.random.default_rng(0).integers(3, size=(90, 1)):
        expected, _, _, truncated, info = usual.step(move)
        seen, _, _, also_truncated, other_info = other.step(move)
        assert (truncated[0], "final_obs" in other_info) == (also_truncated[0], False)
        if truncated[0]:
            ends += 1
            assert np.array_equal(seen[0], info["final_obs"][0])
            if mode == "NextStep":
                seen, *outcome, _ = other.step(move)
                assert not np.any(outcome)
            else:
                with pytest.raises(RuntimeError, match="reset_mask"):
                    other.step(move)
                seen, _ = other.reset(options={"reset_mask": truncated})
        assert np.array_equal(seen, expected)
    assert ends == 2


@pytest.mark.parametrize("env", ["Pong", "CartPole-v1"])
def test_gymnasiums_vector_wrappers_take_the_next_step_mode(env):
    envs = pong_pg.make_vec(2, env=env, autoreset_mode="NextStep")
    wrappers = gymnasium.wrappers.vector
    envs = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(envs))
    envs.reset(seed=0)
    while "episode" not in (outcome := envs.step(np.zeros(2, int)))[4]:
        pass
    ended = outcome[4]["_episode"]
    assert env != "Pong" or (outcome[4]["episode"]["r"][ended] == -21).all()
    assert not envs.step(np.zeros(2, int))[1][ended].any()
    with pytest.raises(pong_pg.InputError, match="Did you mean 'NextStep'"):
        pong_pg.make_vec(2, env=env, autoreset_mode="next_step")


def test_what_a_step_returns_is_the_callers_to_change():
    envs = pong_pg.make_vec(2)
    envs.reset(seed=0)
    envs.step(np.zeros(2, int))[4]["_point"][:] = False
    assert envs.step(np.zeros(2, int))[4]["_point"].all()


def test_a_toy_game_is_not_taken_for_the_rom_of_its_name(monkeypatch):
    assert parse_atari_id("Blackjack-v0") is parse_atari_id("Othello-v0") is None
    assert parse_atari_id("Othello-v5").rom == "othello"
    monkeypatch.setitem(gymnasium.registry, "Othello-v5", gymnasium.spec("CartPole-v1"))
    assert parse_atari_id("Othello-v5") is None


@pytest.mark.parametrize(("low", "high", "dtype"), [(0.1, 0.7, "f8"), (-3, 4, "i8"), (0, 9, "u1")])
def test_actions_lie_in_their_box_whatever_its_type(low, high, dtype):
    box = gymnasium.spaces.Box(low, high, (1,), dtype)
    actions = Spaces.of(box, box).to_env(np.linspace(-2, 2, 41, dtype="f4")[:, None])
    assert all(action in box for action in actions)
    assert (actions.min(), actions.max()) == (low, high)


def test_the_rom_is_named_by_a_path_since_ale_misreads_accents_in_text_on_windows(monkeypatch):
    named = []

    class Recording(consoles.ALEInterface):
        def loadROM(self, path):
            named.append(path)
            super().loadROM(path)

    monkeypatch.setattr(consoles, "ALEInterface", Recording)
    open_ale(Pong())
    assert isinstance(named[0], Path)


@pytest.mark.parametrize(
    ("keyword", "said"), [("render_mode", "draw no pictures"), ("frameskip", "frame_skip")]
)
def test_gymnasiums_own_keywords_are_refused_without_a_wrong_guess(keyword, said):
    with pytest.raises(pong_pg.InputError, match=said) as refusal:
        pong_pg.make_vec(2, **{keyword: 1})
    assert "Did you mean" not in str(refusal.value)
