"""A network of the user's own that trains must also load, play and export."""

import shlex
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import pong_pg
from pong_pg.playing.export import PolicyModule, export
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from tests.helpers import TINY, write
from tests.networks.test_own_network import CLEANRL, SCREENS, policy_of, write_network
from tests.playing.onnx_files import assert_same_in_onnx

CARTPOLE = TINY | {"env": "CartPole-v1", "steps": 64, "curve": False, "out": "run"}
AWKWARD = """
import threading
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lock = threading.Lock()  # Neither this nor the next can be deep-copied.
        self.layer = nn.utils.weight_norm(nn.Linear(4, 8))
        self.register_buffer("mask", torch.tensor([0.0] * 7 + [-torch.inf]))

    def get_extra_state(self):  # It puts something that is no tensor among the weights.
        return {"edition": 2}

    def set_extra_state(self, state):
        assert state == {"edition": 2}

    def forward(self, x):
        quarters = x.reshape(len(x), 4, -1).mean(-1)  # len() would fix an export's batch.
        return 9 * (self.layer(50 * quarters) + self.mask).softmax(-1)
"""


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_an_awkward_network_loads_and_exports_for_any_batch(cli, monkeypatch):
    write("net.py", AWKWARD)
    pong_pg.train(CARTPOLE | {"env": "Pong", "network": "net.py:Net"})
    outcome = cli("play", "run", "--network=net.py:Net", "--export=a.onnx")
    assert outcome == (0, "Wrote a.onnx\n", "")
    exported = Path("a.onnx").resolve()
    onnx.checker.check_model(exported, full_check=True)
    assert {entry.key: entry.value for entry in onnx.load(exported).metadata_props}["env"] == "Pong"
    agent = pong_pg.load("run", network="net.py:Net")
    monkeypatch.chdir("run")
    frames = torch.load("policy.pt")["spaces"]["observation_shape"][0]
    for batch in (1, 5):
        brightest = 1 + np.arange(batch).reshape(-1, 1, 1, 1) * 9
        screens = np.random.default_rng(0).integers(brightest, size=(batch, frames, 80, 80))
        past = np.zeros((batch, 4), np.int64)
        assert_same_in_onnx(
            agent.module(), exported, screens=screens.astype("u1"), past_actions=past
        )


class Slim(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 8), nn.Tanh())


class Wider(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 9), nn.Tanh())


def test_a_class_that_trained_from_python_loads_and_plays(cli):
    pong_pg.train(CARTPOLE | {"network": Slim})
    layer = pong_pg.load("run", network=Slim).module().trunk.module[0]
    assert torch.equal(
        layer.weight, torch.load("run/policy.pt")["weights"]["trunk.module.0.weight"]
    )
    with pytest.raises(pong_pg.InputError, match=r"do not fit the network Wider.*size mismatch"):
        pong_pg.load("run", network=Wider)
    with pytest.raises(pong_pg.InputError, match="not an instance"):
        pong_pg.load("run", network=Slim((4,)))
    suggested = cli("play", "run").err.partition("The run kept a copy: ")[2]
    assert cli("play", "run", "--games=1", *shlex.split(suggested)).status == 0


def test_a_network_that_onnx_cannot_hold_is_refused_in_a_sentence(cli):
    write(
        "net.py",
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self, shape): super().__init__(shape[0], 8)\n"
        "    def forward(self, x): return super().forward(x if x.max() < 99 else x / 2)\n",
    )
    pong_pg.train(CARTPOLE | {"network": "net.py:Net"})
    status, out, err = cli("play", "run", "--network=net.py:Net", "--export=a.onnx")
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert "cannot write this network as ONNX" in err
    assert not Path("a.onnx").exists()


@pytest.mark.parametrize(
    "parts",
    [
        dict(body="self.z(x).sigmoid()", width=1, seen="x / 255"),
        dict(more=CLEANRL.format("get_action_and_value", ", self.v(x)"), width=2),
    ],
    ids=["one probability", "methods"],
)
def test_a_whole_policy_exports(parts):
    policy = policy_of(actions=2, **parts)
    saved = SavedPolicy(policy, pong_pg.Config(actions="two", frame_stack=2).game)
    export(saved, Path("a.onnx"))
    inputs = dict(screens=SCREENS.numpy(), past_actions=np.zeros((len(SCREENS), 4), np.int64))
    assert_same_in_onnx(PolicyModule(saved), "a.onnx", **inputs)
    torch.testing.assert_close(
        policy(SCREENS)[0].softmax(1), PolicyModule(saved)(SCREENS, torch.zeros(7, 4))[0]
    )


@pytest.mark.filterwarnings("ignore:.*retrieve source")
@pytest.mark.parametrize("form", ["state_dict", "module", "legacy", "parallel", "progress"])
def test_a_course_file_opens_when_its_class_is_named(form, monkeypatch):
    body = "self.head(self.extra(self.hidden(x))).sigmoid()"
    write_network(body, width=1, extra="nn.BatchNorm1d(16)")
    source = types.ModuleType("theirs")
    monkeypatch.setitem(sys.modules, "theirs", source)
    exec(Path("net.py").read_text(), vars(source))
    theirs, screens = source.Net(), SCREENS / 255
    theirs(screens)  # so that it has statistics
    weights = theirs.eval().state_dict()
    forms = {"state_dict": weights, "parallel": nn.DataParallel(theirs)}
    saved = (forms | {"progress": {"best": 3, "weights": weights}}).get(form, theirs)
    torch.save(saved, "PPO.policy", _use_new_zipfile_serialization=form != "legacy")
    opened = open_policy("PPO.policy", "net.py:Net")
    torch.testing.assert_close(opened.policy(screens)[0].softmax(1)[:, :1], theirs(screens))
    assert (opened.game.screens, opened.game.course_timing) == ("course", True)

    with pytest.raises(pong_pg.InputError, match=r"--network FILE.py:CLASS"):
        open_policy("PPO.policy")
    write_network("self.z(x).sigmoid()", width=1)
    with pytest.raises(pong_pg.InputError, match=r"'extra.bias' is .* missing in the class"):
        open_policy("PPO.policy", "net.py:Net")


@pytest.mark.slow
def test_a_study_varies_a_policys_arguments(cli):
    write(
        "net.py",
        "from torch import nn\n"
        "def Net(shape, width):\n"
        "    layers = nn.Linear(shape[0], width), nn.Tanh(), nn.Linear(width, 2), nn.Softmax(1)\n"
        "    return nn.Sequential(*layers)\n",
    )
    vary = "--vary=network=net.py:Net((4,), 9),net.py:Net((4,), 11)"
    small = "--num-envs=2", "--rollout-steps=8", "--steps=32", "--eval-games=1", "--workers=1"
    assert cli("compare", vary, "--env=CartPole-v1", "--seeds=1", *small, "--out=s").status == 0
    policies = [open_policy(run, "net.py:Net").policy for run in Path("s").glob("*/seed-0")]
    assert sorted(policy.trunk.module[0].out_features for policy in policies) == [9, 11]
