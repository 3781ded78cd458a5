import contextlib
import os
import shlex
import subprocess
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import pong_pg
from pong_pg import pong_utils
from pong_pg.networks.pong import course_screens
from tests.helpers import COURSE_VALUES, ROOT, read_video, write


@pytest.fixture(scope="module")
def envs():
    envs = pong_utils.parallelEnv("PongDeterministic-v4", n=3, seed=1)
    yield envs
    envs.close()
    envs.close()


@pytest.mark.parametrize(
    ("name", "function"), [("course-ratio", "surrogate"), ("course-clip", "clipped_surrogate")]
)
def test_the_surrogates_give_the_courses_numbers(name, function):
    logits = torch.tensor(COURSE_VALUES["logit_right"], requires_grad=True)
    states = list(logits[..., None, None, None].expand(-1, -1, 2, 80, 80))
    old, actions, rewards = (
        list(np.array(COURSE_VALUES[key])) for key in ("old_prob_of_action", "actions", "rewards")
    )
    gain = getattr(pong_utils, function)(
        lambda x: x[:, 0, 0, :1].sigmoid(), old, states, actions, rewards
    )
    gain.backward()
    expected = COURSE_VALUES["expected"][name]
    assert gain.item() == pytest.approx(expected["objective"], abs=1e-6)
    assert logits.grad.numpy() == pytest.approx(np.array(expected["gradient_by_logit"]), abs=1e-6)


@pytest.mark.parametrize("nrand", [0, 5])
def test_trajectories_have_the_courses_shapes(envs, nrand):
    policy = pong_utils.Policy()
    probs, states, actions, rewards = pong_utils.collect_trajectories(envs, policy, 12, nrand)
    assert len(envs.ps) == 3
    assert [np.array(part).shape for part in (probs, actions, rewards)] == [(12, 3)] * 3
    assert (probs[0].dtype, rewards[0].dtype, states[0].shape) == ("f4", "f8", (3, 2, 80, 80))
    assert states[-1].unique().tolist() == pytest.approx(
        [0, 0.179085, 0.240523, 0.620915], abs=1e-6
    )
    right = pong_utils.states_to_prob(policy, states, actions).detach().numpy()
    assert np.where(np.array(actions) == 4, right, 1 - right) == pytest.approx(np.array(probs))


@pytest.mark.parametrize("through_the_written_module", [False, True])
def test_what_a_student_replaces_is_used(envs, monkeypatch, cli, through_the_written_module):
    module, stock, seen = pong_utils, pong_utils.preprocess_batch, []
    if through_the_written_module:
        cli("course")
        module = types.ModuleType("pong_utils")
        exec(Path("pong_utils.py").read_text(), vars(module))
        monkeypatch.setitem(sys.modules, "pong_utils", module)
    monkeypatch.setattr(module, "preprocess_batch", lambda images: (stock(images) != 0).float())
    monkeypatch.setattr(module, "RIGHT", 2)
    monkeypatch.setattr(module, "states_to_prob", lambda *_: torch.full((4, 3), 0.25))
    monkeypatch.setattr(module, "animate_frames", len)
    policy = module.Policy()
    policy.register_forward_pre_hook(lambda _, given: seen.extend(given[0].unique().tolist()))
    _, states, actions, _ = module.collect_trajectories(envs, policy, 4)
    module.play(module.make(), policy, time=3)
    assert (set(seen), set(np.ravel(actions)), list(Path().glob("*.mp4"))) == ({0, 1}, {2, 5}, [])
    # The first game alone is rewarded, and alone goes right: its ratio is 0.5, and theirs 1.5.
    rollout = [[0.5] * 3] * 4, states, [[2, 5, 5]] * 4, [[1, 0, 0]] * 4
    assert module.surrogate(policy, *rollout, beta=0).item() == pytest.approx(-(2**0.5) / 3)


def test_the_courses_envs_give_ales_frames_on_the_engine(envs):
    ale = gymnasium.make("ale_py:PongNoFrameskip-v4", frameskip=4)
    assert pong_utils.make().unwrapped.engine == "fast"
    assert np.array_equal(envs.reset()[2], ale.reset()[0])
    for actions in np.random.default_rng(0).integers(6, size=(80, 3)):
        frames, rewards, *_ = envs.step(actions)
        frame, reward, *_ = ale.step(actions[2])
        assert (np.array_equal(frames[2], frame), rewards[2]) == (True, reward)


def test_other_envs_are_shared_among_processes():
    with contextlib.closing(pong_utils.parallelEnv("CartPole-v1", n=2, seed=7)) as envs:
        assert np.array_equal(envs.reset()[1], gymnasium.make("CartPole-v1").reset(seed=8)[0])


def test_collecting_leaves_the_other_cores_to_the_games_and_gives_them_back(envs):
    policy, threads, before = pong_utils.Policy(), set(), torch.get_num_threads()
    policy.register_forward_hook(lambda *_: threads.add(torch.get_num_threads()))
    torch.set_num_threads(2)
    try:
        pong_utils.collect_trajectories(envs, policy, 2)
        assert (threads, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_a_large_batch_gives_each_state_its_own_probability():
    class Scaled(pong_utils.Policy):
        def forward(self, x):
            return super().forward(2 * x)

    policy, states = Scaled(), torch.randn(130, 2, 80, 80)
    torch.testing.assert_close(policy(states)[126:], policy(states[126:]))


def test_the_preset_sees_what_the_course_sees():
    env, ours = pong_utils.make(), pong_pg.make_vec(1, actions="two", course_timing=True)
    env.reset()
    ours.reset(seed=0)
    for action in [1] + [0] * 10:
        env.step(action)
    for _ in range(12):  # far enough for both paddles to rest at the top, whatever the start
        frames, stack = [env.step(action)[0] for action in (4, 0)], ours.step(np.array([0]))[0]
    seen = course_screens(torch.from_numpy(stack))
    torch.testing.assert_close(seen, pong_utils.preprocess_batch(frames))


def test_a_game_that_ends_on_the_action_step_stops_the_rollout():
    class EndsOnRight:
        ps = (None,)

        def reset(self): ...

        def step(self, actions):
            return np.zeros((1, 210, 160, 3), "u1"), np.ones(1), np.array(actions) > 1, {}

    assert len(pong_utils.collect_trajectories(EndsOnRight(), pong_utils.Policy(), 9, 0)[0]) == 1


def test_one_game_learns_and_says_that_more_are_better():
    policy, states = pong_utils.Policy(), list(torch.rand(3, 1, 2, 80, 80))
    with pytest.warns(UserWarning, match="n=2"):
        gain = pong_utils.surrogate(policy, [[0.5]] * 3, states, [[4]] * 3, [[1], [0], [0]], beta=0)
    gain.backward()
    assert policy.fc2.weight.grad.abs().max() > 0


def test_mistakes_are_errors_and_not_hangs(envs):
    envs.reset()
    with pytest.raises(ValueError, match="expected 3 actions"):
        envs.step([0])
    with pytest.raises(pong_pg.RunError, match="IndexError"):
        envs.step([99, 0, 0])
    assert envs.step([0, 0, 0])[0].shape == (3, 210, 160, 3)
    with pytest.raises(pong_pg.InputError, match="unknown environment"):
        pong_utils.parallelEnv("Pnog-v4", n=1)


def test_play_takes_either_kind_of_env_twice_and_says_the_score(capsys):
    for env in (pong_utils.make("PongDeterministic-v4"), gymnasium.make("ALE/Pong-v5")):
        assert env.unwrapped.get_action_meanings()[4] == "RIGHTFIRE"
        for preprocess in (None, pong_utils.preprocess_single):
            pong_utils.play(env, pong_utils.Policy(), time=10, preprocess=preprocess)
    assert capsys.readouterr().out.count("Score") == 4
    assert len(read_video("animation-4.mp4")[0]) == 10


@pytest.mark.slow
def test_the_written_modules_work_without_a_main_guard_and_spare_a_students_own(cli):
    Path("pong_utils.py").write_text("mine")
    assert cli("course").status == 2
    assert not Path("parallelEnv.py").exists()
    assert cli("course", "--replace").status == cli("course").status == 0
    assert Path("pong_utils.py.bak").read_text() == "mine"
    Path("old.py").write_text(
        "import pong_utils\nfrom parallelEnv import parallelEnv\n"
        "print(parallelEnv(n=1).reset().shape, pong_utils.RIGHT)"
    )
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "old.py"], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(1, 210, 160, 3) 4\n", "")


def test_a_copy_in_a_subfolder_is_mentioned_until_it_is_replaced(cli):
    write("my helpers/old/parallelEnv.py", "mine")
    write(".ipynb_checkpoints/pong_utils.py", "mine")
    said = cli("course").out
    assert str(Path("my helpers/old/parallelEnv.py")) in said
    assert "checkpoints" not in said
    assert Path("my helpers/old/parallelEnv.py").read_text() == "mine"
    assert cli(*shlex.split(said.splitlines()[-1])[1:]).status == 0
    assert "helpers" not in cli("course").out
