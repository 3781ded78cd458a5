"""What an agent tells of itself, and its module and export."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import pong_pg
from examples import onnx_player
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import NETWORKS, Policy
from pong_pg.playing.agent import Decision
from pong_pg.playing.export import PolicyModule, export
from pong_pg.playing.panel import Panel, action_labels
from pong_pg.playing.policy_file import SavedPolicy, open_policy
from tests.helpers import ROOT
from tests.playing.onnx_files import assert_same_in_onnx


def played(steps, envs=20, **rules):
    """Real screens, each with the actions that led to it."""
    games, rng = pong_pg.make_vec(envs, sticky=0.25, **rules), np.random.default_rng(0)
    games.reset(seed=0)
    past, screens, pasts = np.full((envs, 4), -1), [], []
    for _ in range(steps):
        actions = rng.integers(games.single_action_space.n, size=envs)
        past = np.column_stack([past[:, 1:], actions])
        screens.append(games.step(actions)[0])
        pasts.append(past)
    return np.concatenate(screens), np.concatenate(pasts)


def shaken(spaces, network, critic="shared"):
    torch.manual_seed(0)
    policy = Policy(spaces, network, critic)
    for parameter in policy.parameters():
        parameter.data += torch.randn_like(parameter) * 0.03
    return policy


@pytest.mark.slow
def test_the_example_wins_with_the_exported_policy(cli):
    cli("play", "--export", "pong.onnx")
    assert onnx_player.play(onnxruntime.InferenceSession("pong.onnx"), seed=0) >= 17


@pytest.mark.slow
def test_the_shipped_policy_exports(cli):
    assert cli("play", "--export", "pong.onnx") == (0, "Wrote pong.onnx\n", "")
    session, module = onnxruntime.InferenceSession("pong.onnx"), pong_pg.load().module()
    game = open_policy(None).game
    screens, past = played(50, envs=4, actions=game.actions, frame_stack=game.frame_stack)
    with torch.no_grad():
        expected = module(torch.from_numpy(screens), torch.from_numpy(past))
    for batches in (1, 200):
        parts = zip(np.split(screens, batches), np.split(past, batches), strict=True)
        outputs = [session.run(None, {"screens": s, "past_actions": p}) for s, p in parts]
        for ours, theirs in zip(expected, zip(*outputs, strict=True), strict=True):
            np.testing.assert_allclose(np.concatenate(theirs), ours, atol=1e-4)
    assert str(ROOT).encode() not in Path("pong.onnx").read_bytes()


@pytest.mark.parametrize("network", [*NETWORKS, f"{ROOT}/examples/network.py:SmallConv"])
def test_every_networks_module_is_its_policy_and_can_be_traced(network):
    observations, past = played(30, 2, frame_stack=2, actions="two")
    if network.startswith("mlp"):
        observations = np.random.default_rng(0).normal(size=(60, 5)).astype("f")
    policy = shaken(Spaces(observations.shape[1:], observations.ndim == 4, 2), network, "separate")
    inputs = torch.from_numpy(policy.trunk.encode(observations, past.astype(np.int16)))
    expected = policy(inputs)[0].softmax(-1), policy.value(inputs)
    assert expected[1].std() > 1e-3
    module = PolicyModule(SavedPolicy(policy, pong_pg.Config().game))
    given = torch.from_numpy(observations), torch.from_numpy(past)
    traced = torch.jit.trace(module, [tensor[:3] for tensor in given], check_trace=False)
    for each in (module, traced):
        torch.testing.assert_close(each(*given), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["correlation", "course", "pong", "pong-tiny"])
def test_each_kind_of_pong_network_exports(network):
    screens, past = played(30, 1, frame_stack=2, actions="two")
    policy = shaken(Spaces(screens.shape[1:], True, 2), network)
    saved = SavedPolicy(policy, pong_pg.Config(actions="two", frame_stack=2).game)
    export(saved, Path("a.onnx"))
    assert_same_in_onnx(PolicyModule(saved), "a.onnx", screens=screens, past_actions=past)


def test_a_continuous_policy_exports_its_action_in_the_envs_units():
    spaces = Spaces((3,), False, 1, low=(-2.0,), high=(2.0,))
    saved = SavedPolicy(shaken(spaces, "mlp"), pong_pg.Config(env="Pendulum-v1").game)
    export(saved, Path("a.onnx"))
    observations = np.random.default_rng(0).normal(size=(7, 3)).astype("f")
    actions, _ = onnxruntime.InferenceSession("a.onnx").run(None, {"observations": observations})
    agent = pong_pg.Agent(saved, greedy=True, seed=None, env_frame_skip=None)
    np.testing.assert_allclose(actions, list(map(agent.act, observations)), atol=1e-5)


def test_an_agent_tells_what_its_module_gives():
    agent, env = pong_pg.load(seed=0), gymnasium.make("ale_py:ALE/Pong-v5")
    assert agent.probabilities is agent.value is None
    frame, screens, past = env.reset(seed=0)[0], [], [-1] * 4
    for _ in range(40):
        screens.append(onnx_player.screen_of(frame))
        past.append(agent.act(frame))
        frame = env.step(past[-1])[0]
    module, game = agent.module(), open_policy(None).game
    stack = np.array([screens[-game.frame_stack :]])
    chosen = [game.stock_actions(6).index(action) for action in past[-5:-1]]
    probabilities, value = module(torch.tensor(stack), torch.tensor([chosen]))
    np.testing.assert_allclose(agent.probabilities, probabilities[0].detach(), atol=1e-4)
    assert agent.value == pytest.approx(value.item(), abs=1e-4)
    assert not {*module.parameters()} & {*agent.module().parameters()}


class SeesOneThing(torch.nn.Module):
    """Its one feature is whether the newest screen has this grey in its top left quarter."""

    has_twin = False

    def __init__(self, grey):
        super().__init__()
        self.grey = grey

    def encode(self, observations, past):
        return (observations[:, -1, :40, :40] == self.grey).any((1, 2))[:, None].astype("f")

    def forward(self, inputs):
        return inputs.expand(-1, 512)


@pytest.mark.parametrize("env", ["Pong", "ALE/Breakout-v5"])
def test_saliency_is_on_the_one_thing_that_a_policy_uses(env):
    game = pong_pg.Config(env=env, network="nature").game
    policy = Policy(Spaces(game.observation_shape, True, 2), "nature", "none")
    policy.trunk = SeesOneThing(255)
    policy.action_head.weight.data[:] = torch.tensor([[np.log(9) / 512], [0]])
    screens = np.zeros(game.observation_shape, np.uint8)
    screens[:, 50:58, 70:72], screens[:, 50:58, 8:10], screens[0, 60:62, 50] = 170, 85, 255
    screens[-1, 14:16, 30] = 255
    saved = SavedPolicy(policy, game)
    decision = Decision(saved, saved.actor([None]), screens)
    expected = np.zeros(screens.shape[1:])
    expected[np.s_[14:16, 30] if env == "Pong" else np.s_[12:24, 24:36]] = 0.9 - 0.5
    np.testing.assert_allclose(decision.saliency, expected, atol=1e-5)


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_glow_is_drawn_where_the_thing_is(mirrored):
    saved = open_policy(None)
    decision = Decision(
        saved, saved.actor([None]), np.zeros(saved.game.observation_shape, np.uint8)
    )
    decision.saliency = np.zeros((80, 80))
    decision.saliency[10, 20] = 1
    drawn = Panel(saved).beside(np.zeros((210, 160, 3), np.uint8), decision, 0, mirrored)
    rows, columns = np.nonzero(drawn[::3, :480:3, 2] > 100)
    assert (rows.mean(), columns.mean()) == pytest.approx(
        (54.5, 118.5 if mirrored else 40.5), abs=1
    )


def test_actions_have_the_games_own_names():
    stock = gymnasium.make("ale_py:ALE/Pong-v5").unwrapped.get_action_meanings()
    names = pong_pg.Config(actions="all").game.action_names(range(6))
    assert [name.split()[0] for name in names] == stock
    breakout = pong_pg.Config(env="ALE/Breakout-v5").game
    assert breakout.action_names(range(4)) == ["NOOP", "FIRE", "RIGHT", "LEFT"]


@pytest.mark.parametrize("actions", ["three", "all"])
def test_the_panel_names_each_action_by_where_the_paddle_goes(actions):
    game = pong_pg.Config(actions=actions).game
    stock_actions = game.stock_actions(6)
    policy = Policy(Spaces(game.observation_shape, True, len(stock_actions)), "cnn", "none")
    labels = action_labels(SavedPolicy(policy, game))
    assert len(set(labels.values())) == len(stock_actions)
    env = gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=0)
    for action, label in labels.items():
        env.reset()
        rows = []
        for stock_action in [0] * 6 + [stock_actions[action]] * 2:
            picture = env.step(stock_action)[0]
            rows.append(np.flatnonzero(picture[34:194, 141, 1] == 186).sum())
        move = {-1: "up", 0: "stay", 1: "down"}[np.sign(rows[-1] - rows[-3])]
        assert label in (move, f"{move} + fire")
