"""--screens standard must give the very bytes that the literature's wrappers give."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import pong_pg
from pong_pg.fast.engine.console import AGENT_SCORE, OPPONENT_SCORE, RAM


def gymnasiums(noops, **task):
    """Their wrappers, and the first observation after exactly that many idle frames."""
    env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0, **task)
    wrapped = FrameStackObservation(AtariPreprocessing(env, noop_max=noops), 4)
    env.reset()
    selecting = env.unwrapped.ale.getEpisodeFrameNumber()  # ALE counts the frames that set a mode.
    for seed in range(50):
        observation, _ = wrapped.reset(seed=seed)
        if env.unwrapped.ale.getEpisodeFrameNumber() == selecting + noops:
            return wrapped, observation
    raise AssertionError


@pytest.mark.parametrize(("engine", "steps"), [("fast", 900), ("ale", 120)])
@pytest.mark.parametrize("noop_max", [1, 2, 5])
def test_the_bytes_are_those_of_atari_preprocessing(engine, steps, noop_max):
    envs = pong_pg.make_vec(1, screens="standard", actions="all", engine=engine, noop_max=noop_max)
    seed = next(s for s in range(99) if envs.reset(seed=s) and envs.frames[0] == noop_max)
    ours, (env, theirs) = envs.reset(seed=seed)[0], gymnasiums(noop_max)
    if engine == "fast" and noop_max == 5:  # so that the agent's score has two digits too
        for address, score in ((AGENT_SCORE, 19), (OPPONENT_SCORE, 9)):
            envs.consoles.states[0, address] = score
            env.unwrapped.ale.setRAM(address - RAM, score)
    for action in np.random.default_rng(noop_max).integers(6, size=steps // 3).repeat(3):
        assert np.array_equal(ours[0], theirs)
        ours, _, over, *_ = envs.step(np.array([action]))
        theirs, _, terminated, *_ = env.step(action)
        assert over[0] == terminated
        if over[0]:
            break


@pytest.mark.parametrize("noop_max", [1, 2])
def test_the_bytes_are_the_same_on_another_task(noop_max):
    task = {"mode": 1, "difficulty": 3}
    rules = {"screens": "standard", "actions": "all", "noop_max": noop_max}
    envs = pong_pg.make_vec(1, engine="fast", **rules, **task)
    seed = next(s for s in range(99) if envs.reset(seed=s) and envs.frames[0] == noop_max)
    ours, (env, theirs) = envs.reset(seed=seed)[0], gymnasiums(noop_max, **task)
    for action in np.random.default_rng(0).integers(6, size=100):
        assert np.array_equal(ours[0], theirs)
        ours, theirs = envs.step(np.array([action]))[0], env.step(action)[0]


@pytest.mark.slow
def test_the_preset_trains_the_nature_network_on_them_and_its_policy_plays():
    small = dict(num_envs=8, rollout_steps=4, steps=32, epochs=1, curve=False, video=False)
    result = pong_pg.train(small | dict(preset="standard", evaluate=False))
    assert result.summary["compiled"]
    agent = pong_pg.load(result.out, env_frame_skip=1)
    env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1)
    assert agent.act(env.reset(seed=0)[0]) in range(6)
    assert agent.module().trunk.layers[1].weight.shape == (512, 3136)


def test_a_network_for_the_small_screens_is_refused():
    with pytest.raises(pong_pg.InputError, match="cannot read --screens standard"):
        pong_pg.Config(screens="standard", network="correlation")
    assert pong_pg.Config(screens="standard").network == "cnn"
