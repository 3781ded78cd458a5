import json
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pong_pg
from pong_pg import pong_utils
from pong_pg.playing.policy_file import open_policy
from tests.helpers import DATA, TINY, flags

STUDENT = (DATA / "student.txt").read_text()


def train_with(cli, surrogate, out, *extra):
    settings = TINY | {"rollout_steps": 64, "steps": 256, "lr": 1e-3}
    outcome = cli("train", "--surrogate", surrogate, *flags(settings), "--out", out, *extra)
    assert outcome.status == 0, outcome.err
    return torch.load(Path(out, "policy.pt"))["weights"]["trunk.conv2.bias"]


@pytest.mark.slow
def test_a_students_function_trains_as_the_builtin_does_from_a_notebook(cli, no_curve):
    cells = ["%matplotlib inline\nimport gym\nimport pong_utils", STUDENT, "open('trained', 'w')"]
    notebook = {"cells": [{"cell_type": "code", "source": source} for source in cells]}
    Path("mine.ipynb").write_text(json.dumps(notebook))
    Path("loss.py").write_text(STUDENT.replace("return torch.mean(", "return -torch.mean("))
    builtin = train_with(cli, "course-clip", "builtin", "--preset", "course")
    torch.testing.assert_close(train_with(cli, "mine.ipynb:ppo", "a"), builtin, atol=2e-4, rtol=0)
    torch.testing.assert_close(
        train_with(cli, "loss.py:ppo", "b", "--negate"), builtin, atol=2e-4, rtol=0
    )
    unclipped = train_with(
        cli, "mine.ipynb:ppo", "c", "--surrogate-options", "use_clip=False", "--clip", 1e-4
    )
    clipped = train_with(cli, "mine.ipynb:ppo", "d", "--clip", 1e-4)
    assert not torch.equal(unclipped, clipped)
    assert not Path("trained").exists()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("form", ["module", "renamed", "state_dict", "parallel", "progress"])
def test_a_saved_course_policy_is_rebuilt_exactly(zipped, form):
    theirs = pong_utils.Policy()
    renamed = nn.Sequential(theirs.conv1, theirs.conv2, theirs.fc1, theirs.fc2)
    progress = {"best": np.float64(3), "scores": deque([1]), "weights": theirs.state_dict()}
    progress["optimiser"] = torch.optim.Adam(theirs.parameters()).state_dict()
    forms = {"module": theirs, "renamed": renamed, "state_dict": theirs.state_dict()}
    saved = (forms | {"parallel": nn.DataParallel(theirs), "progress": progress})[form]
    torch.save(saved, "PPO.policy", _use_new_zipfile_serialization=zipped)
    screens = torch.rand(3, 2, 80, 80)
    logits, _ = open_policy(Path("PPO.policy")).policy(screens)
    torch.testing.assert_close(logits.softmax(-1)[:, :1], theirs(screens))
    agent = pong_pg.load("PPO.policy")
    actions = [agent.act(np.zeros((210, 160, 3), np.uint8)) for _ in range(6)]
    assert set(actions[::2]) <= {4, 5}
    assert actions[1::2] == [0, 0, 0]


def test_what_cannot_be_rebuilt_is_named(cli):
    other_stride = pong_utils.Policy()
    other_stride.conv2.stride = (2, 2)
    torch.save(other_stride, "stride.policy")
    torch.save(nn.Linear(6400, 1), "linear.policy")
    Path("page.policy").write_text("\n\n<!DOCTYPE html><html>")
    Path("cut.policy").write_bytes(Path("stride.policy").read_bytes()[:9999])
    said = {
        "stride": "stride (2, 2)",
        "linear": "another architecture",
        "page": "web page",
        "cut": "damaged",
    }
    for name, cause in said.items():
        status, _, err = cli("play", f"{name}.policy")
        assert status == 2
        assert cause in err


def test_the_assumed_screens_are_named_and_can_be_binary(caplog):
    torch.save(theirs := pong_utils.Policy(), "a.policy")
    open_policy("a.policy")
    assert "assumed" in caplog.text
    screens, policy = (
        np.zeros((1, 2, 80, 80), "u1"),
        open_policy("a.policy", "course-binary").policy,
    )
    screens[0, :, 9:17, 70:72], screens[0, 1, 40, 40] = 170, 255
    logits, _ = policy(torch.from_numpy(policy.trunk.encode(screens, np.full((1, 4), -1))))
    torch.testing.assert_close(logits.softmax(-1)[:, :1], theirs(torch.tensor(screens > 0).float()))


def test_make_takes_gyms_arguments_and_passes_methods_through():
    env = pong_utils.make("PongDeterministic-v4", render_mode="rgb_array", full_action_space=True)
    assert len(env.get_action_meanings()) == 18
