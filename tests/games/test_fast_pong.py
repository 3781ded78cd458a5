"""The FastPong ids must be ALE's env in all but speed. ALE gives every expected answer here."""

import logging
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import pong_pg
from pong_pg.fast.engine.console import AGENT_SCORE, OPPONENT_SCORE, RAM
from pong_pg.fast.engine.consoles import GAME_RAM
from tests.helpers import ROOT

ALES = {
    "FastPong-v5": ("ALE/Pong-v5", {}),
    "FastPongNoFrameskip-v4": ("PongNoFrameskip-v4", {}),
    "FastPongDeterministic-v4": ("PongNoFrameskip-v4", {"frameskip": 4}),
}


def both(name="FastPongDeterministic-v4", **options):
    theirs, rules = ALES[name]
    ours = gymnasium.make(f"pong_pg:{name}", **options)
    assert ours.unwrapped.engine == "fast"
    return ours, gymnasium.make(f"ale_py:{theirs}", **rules | options)


def assert_same(ours, theirs):
    assert data_equivalence(ours, theirs, exact=True)
    return ours


def play_alike(ours, theirs, steps, scores=(19, 19)):
    """Starts near a game's end, and goes on past it and through a reset. Returns how many ended."""
    assert_same(ours.reset(seed=3), theirs.reset(seed=3))
    for env in (ours, theirs):
        env.step(0)
        for address, score in zip((OPPONENT_SCORE, AGENT_SCORE), scores, strict=True):
            env.unwrapped.ale.setRAM(address - RAM, score)
        env.step(0)  # ALE's digits take a frame longer to notice.
    ends = 0
    for action in np.random.default_rng(0).integers(ours.action_space.n, size=steps):
        if any(assert_same(ours.step(action), theirs.step(action))[2:4]):
            assert_same(ours.step(action), theirs.step(action))
            assert_same(ours.reset(), theirs.reset())
            ends += 1
    return ends


@pytest.mark.parametrize("name", ALES)
def test_each_id_gives_ales_frames_rewards_ends_and_infos(name):
    ours, theirs = both(name)
    assert ours.spec.kwargs == theirs.spec.kwargs
    assert ours.observation_space == theirs.observation_space
    assert ours.unwrapped.get_action_meanings() == theirs.unwrapped.get_action_meanings()
    assert play_alike(ours, theirs, 700 if "NoFrameskip" in name else 250) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"mode": 1, "difficulty": 3, "full_action_space": True},
        {"frameskip": (2, 5), "repeat_action_probability": 0.6, "obs_type": "grayscale"},
        {"mode": 1, "max_num_frames_per_episode": 150},
    ],
)
def test_ales_keywords_mean_the_same(options):
    assert play_alike(*both(**options), 300, scores=(20, 7)) >= 1


def test_the_opening_frames_are_ales_whatever_is_pressed():
    ours, theirs = both("FastPongNoFrameskip-v4", render_mode="rgb_array")
    for action in range(6):
        assert_same(ours.reset(seed=action or None)[0], theirs.reset()[0])
        for _ in range(4):
            assert_same(ours.render(), theirs.render())
            for method in ("getScreen", "getScreenGrayscale"):
                assert_same(*(getattr(env.unwrapped.ale, method)() for env in (ours, theirs)))
            assert_same(*(env.unwrapped.ale.getRAM()[GAME_RAM - RAM] for env in (ours, theirs)))
            assert_same(ours.step(action)[0], theirs.step(action)[0])


@pytest.mark.parametrize("grayscale_obs", [True, False])
def test_gymnasiums_atari_wrappers_give_the_same_observations(grayscale_obs):
    options = {"terminal_on_life_loss": True, "grayscale_obs": grayscale_obs}
    envs = both("FastPongNoFrameskip-v4")
    wrapped = [FrameStackObservation(AtariPreprocessing(env, **options), 4) for env in envs]
    assert play_alike(*wrapped, 150, scores=(20, 0)) == 1


@pytest.mark.parametrize("name", ALES)
def test_it_passes_gymnasiums_checker(name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")  # The checker opens the window too.
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    check_env(gymnasium.make(f"pong_pg:{name}").unwrapped)


def test_a_saved_game_goes_on_as_it_did_even_in_another_env():
    first, second = (gymnasium.make("pong_pg:FastPong-v5").unwrapped for _ in range(2))
    first.reset(seed=0)
    for step in range(40):
        first.step(step % 6)
    second.restore_state(pickle.loads(pickle.dumps(first.clone_state(include_rng=True))))
    for step in range(60):
        assert_same(first.step(step % 5), second.step(step % 5))


def test_what_the_engine_cannot_do_exactly_is_left_to_ale_or_refused(caplog):
    with caplog.at_level(logging.WARNING):
        env = gymnasium.make("pong_pg:FastPong-v5", obs_type="ram")
    assert (env.unwrapped.engine, "Using ALE" in caplog.text) == ("ale", True)
    ale = gymnasium.make("pong_pg:FastPong-v5").unwrapped.ale
    with pytest.raises(AttributeError, match=r"no ale\.getAudio"):
        ale.getAudio()
    with pytest.raises(ValueError, match="no setting 'frame_skip'"):
        ale.setInt("frame_skip", 4)


@pytest.mark.parametrize("modules", ["pong_pg, gymnasium", "gymnasium, pong_pg"])
def test_the_ids_are_known_whichever_is_imported_first(modules):
    code = f"import {modules}; gymnasium.spec('FastPong-v5')"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_the_ids_name_pong_to_the_trainer_too():
    config = pong_pg.Config(env="pong_pg:FastPong-v5")
    assert (config.game.kind, config.sticky) == ("pong", 0.25)
