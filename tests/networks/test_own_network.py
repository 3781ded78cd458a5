"""A user's network is read as its author meant it, or is refused with what would settle it."""

import logging
from pathlib import Path

import pytest
import torch

import pong_pg
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing.policy_file import open_policy
from pong_pg.training.trainer import open_trainer
from tests.helpers import TINY, write

SOURCE = """
import torch
from torch import nn
from torch.distributions import Bernoulli, Categorical, Normal
import torch.nn.functional as F
class Net(nn.Module):
    def __init__(self, {told}):
        super().__init__()
        self.conv, self.dense = nn.Conv2d(2, 4, 8, 8), nn.Linear({size}, 16)
        self.head, self.critic, self.extra = nn.Linear(16, {width}), nn.Linear(16, 1), {extra}
    def hidden(self, x, *more):
        return self.dense(torch.cat([self.conv({seen}).flatten(1), *more], 1)).tanh()
    def z(self, x): return self.head(self.hidden(x))
    def v(self, x): return self.critic(self.hidden(x))
    def forward(self, x{asked}):
        return {body}
{more}"""
CLEANRL = """
    def get_value(self, x): return self.v(x)
    def {}(self, x, action=None):
        probs = Categorical(logits=self.z(x))
        action = probs.sample() if action is None else action
        return action, probs.log_prob(action), probs.entropy(){}
"""
TRUNK = "self.hidden(x)"
SCREENS = torch.randint(256, (7, 2, 80, 80), generator=torch.Generator().manual_seed(0)).byte()
SETTINGS = TINY | {"network": "net.py:Net", "frame_stack": 2, "compiled": False}


def write_network(body=TRUNK, **parts):
    usual = dict(told="", asked="", size=400, width=3, extra=None, seen="x", more="")
    write("net.py", SOURCE.format(body=body, **usual | parts))


def policy_of(body=TRUNK, details="", actions=3, critic="shared", shape=(2, 80, 80), **parts):
    write_network(body, **parts)
    policy = Policy(Spaces(shape, True, actions), f"net.py:Net{details}", critic)
    policy.trunk.try_out()
    return policy


@pytest.mark.parametrize(
    ("body", "width", "has_value"),
    [
        ("self.z(x)", 3, False),
        ("self.z(x).softmax(1)", 3, False),
        ("(e := self.z(x).exp()) / e.sum(1, keepdim=True), self.v(x)", 3, True),
        ("self.v(x).squeeze(), F.log_softmax(self.z(x), -1)", 3, True),
        ("dict(value=self.v(x), pi=Categorical(self.z(x).softmax(1)))", 3, True),
        ("Categorical(logits=self.z(x))", 3, False),
        ("self.z(x).sigmoid()", 1, False),
        ("self.v(x), self.z(x).sigmoid().squeeze(1)", 1, True),
        ("self.z(x), None", 1, False),
        ("Bernoulli(logits=self.z(x)), self.v(x)", 1, True),
        (CLEANRL.format("get_action_and_value", ", self.v(x)"), 3, True),
        (CLEANRL.format("get_action", ""), 3, True),
    ],
)
def test_its_own_heads_give_the_probabilities_the_value_and_their_gradients(body, width, has_value):
    parts = dict(more=body) if "def " in body else dict(body=body)
    policy = policy_of(**parts, width=width, actions=max(width, 2))
    module, (logits, values) = policy.trunk.module, policy(SCREENS)
    z = module.z(SCREENS / 255)
    expected = z.softmax(1) if width > 1 else torch.cat([z.sigmoid(), (-z).sigmoid()], 1)
    torch.testing.assert_close(logits.softmax(1), expected)
    ours, theirs = (
        torch.autograd.grad(p[:, 0].sum(), module.conv.weight)
        for p in (logits.softmax(1), expected)
    )
    torch.testing.assert_close(ours, theirs)
    critic = module.critic if has_value else policy.trunk.added_value
    torch.testing.assert_close(values, critic(module.hidden(SCREENS / 255))[:, 0])
    assert set(critic.parameters()) <= set(policy.critic_parameters())
    assert {*policy.hidden_matrices()} == {module.conv.weight, module.dense.weight}


def test_a_logit_that_starts_between_0_and_1_is_no_probability():
    policy = policy_of("self.z(x) / 4 + 0.5", width=1, actions=2)
    assert ((policy(SCREENS)[0][:, 0] - 0.5).abs() < 0.5).all()
    assert policy.trunk.reading.gives == "logits"


@pytest.mark.parametrize(
    ("seen", "details", "brightest"),
    [
        ("x", "", 1),
        ("x - 0.5", "", 1),
        ("x / 255 if x.max() > 1 else x", "", 1),
        ("x / 255.0", "", 255),
        ("x.float().div_(256)", "", 255),
        ("(x - 128) * torch.tensor(1 / 128)", "", 255),
        ("(x > 100).float()", "", 255),
        ("x", "+bytes", 255),
        ("x / 255", "+floats", 1),
    ],
)
def test_a_network_that_rescales_bytes_gets_bytes(seen, details, brightest):
    trunk = policy_of(seen=seen, details=details).trunk
    expected = trunk.module(SCREENS / (255 / brightest))
    torch.testing.assert_close(trunk(SCREENS), expected)


def test_a_network_that_moves_the_channels_gets_them_last():
    trunk = policy_of(told="shape", extra="shape", seen="x.permute(0, 3, 1, 2)").trunk
    assert trunk.module.extra == (80, 80, 2)
    torch.testing.assert_close(trunk(SCREENS), trunk.module(SCREENS.permute(0, 2, 3, 1) / 255))


@pytest.mark.parametrize(
    ("told", "details", "extra", "expected"),
    [
        ("shape", "", "shape", (2, 80, 80)),
        ("shape, actions", "", "actions", 3),
        ("hidden=64", "", "hidden", 64),
        ("in_channels, n_actions, **kwargs", "", "(in_channels, n_actions)", (2, 3)),
        ("envs", "", "envs.single_action_space.n", 3),
        ("a, b", "((4, 84, 84), -0.5)", "(a, b)", ((4, 84, 84), -0.5)),
        ("a, b", "([actions], b=observation_space)", "(a, b.shape)", ([3], (2, 80, 80))),
        ("a", "({'x:y': 'a/b+c)'})", "a", {"x:y": "a/b+c)"}),
    ],
)
def test_the_constructor_gets_what_is_written_or_named(told, details, extra, expected):
    assert policy_of(told=told, details=details, extra=extra).trunk.module.extra == expected


GRU = "nn.GRUCell(16, 16)"


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        (dict(body="self.dense(self.conv(x).view(2, -1))"), "with a batch of 5"),
        (dict(body=TRUNK + ".squeeze()"), r"gave \(16,\) for a batch of 1"),
        (dict(seen="x - x.mean(0)"), "depend on the others in its batch"),
        (dict(body="self.z(x).softmax(0)", details="+logits"), "depend on the others"),
        (dict(body=f"F.dropout({TRUNK})"), "training=self.training"),
        (dict(body=TRUNK + ".double()"), "float32"),
        (dict(body=TRUNK + " / 0"), "NaN or infinity"),
        (dict(body=f"self.extra[0]({TRUNK})", extra="[nn.Linear(16, 9)]"), "ModuleList"),
        (dict(body="self.z(x).detach()"), "no gradient"),
        (dict(body="self.z(x).sigmoid()"), r"\+logits or \+features"),
        (dict(body="self.z(x).relu(), self.v(x)"), "through an activation"),
        (dict(body="self.z(x), self.v(x)", width=1), "which is the value"),
        (dict(body="self.z(x), self.v(x), self.hidden(x)"), "returns 3 things"),
        (dict(body="self.z(x).argmax(1), self.v(x)"), "float32"),
        (dict(body="Normal(self.z(x), 1)"), "returns a Normal"),
        (dict(body="self.z(x)", width=4), "4 actions, but the game has 3"),
        (dict(body="self.z(x)", width=14, told="n_actions=14"), "14 actions, but"),
        (dict(shape=(4, 84, 84)), "Use --screens pong --frame-stack 2"),
        (dict(shape=(3, 80, 80)), "Use --frame-stack 2"),
        (dict(body="x"), r"gives \(2, 80, 80\) for each observation. End it with nn.Flatten"),
        (dict(body="self.conv(x)"), "End it with nn.Flatten"),
        (dict(body="self.conv(x)", shape=(3, 80, 80)), "Its forward must take"),
        (dict(body="self.z(x), self.v(x).detach()"), "value has no gradient"),
        (dict(body="self.z(x), torch.zeros(len(x))", critic="separate"), "value has no gradient"),
        (dict(size=256), "--screens FILE.py:FUNCTION"),
        (dict(told="shape, width"), "Write its arguments out"),
        (dict(told="a", details="(open('ran', 'w'))"), "unknown name"),
        (dict(told="a", details="(envs.close())"), "Python literals"),
        (dict(details="+byte"), "Did you mean 'bytes'"),
        (dict(extra=GRU, asked=", state", body="self.z(x)"), "policies with memory"),
        (dict(extra=GRU, body="self.z(x), self.extra(self.hidden(x))"), "policies with memory"),
        (
            dict(
                extra=GRU,
                body="self.remember(self.hidden(x))",
                more="""
    def remember(self, h):
        kept = getattr(self, 'h', h)
        self.h = self.extra(h, kept.detach() if len(kept) == len(h) else h)
        return self.h""",
            ),
            "policies with memory",
        ),
    ],
)
def test_what_cannot_work_or_is_ambiguous_is_refused(parts, said):
    with pytest.raises(pong_pg.InputError, match=said):
        policy_of(**parts)
    assert not Path("ran").exists()


@pytest.mark.parametrize(("layer", "env"), [("Identity", "CartPole-v1"), ("Flatten", "Pong")])
def test_a_module_without_weights_is_a_trunk(layer, env):
    write("net.py", f"from torch import nn\nclass Net(nn.{layer}): pass")
    result = pong_pg.train(TINY | {"network": "net.py:Net", "env": env, "compiled": False})
    before, after = (
        open_policy(result.out / name, "net.py:Net").policy.action_head.weight
        for name in ("policy-untrained.pt", "policy.pt")
    )
    assert not before.equal(after)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("algo", "critic"), [("vpg", "shared"), ("trpo", "separate"), ("trpo", "shared")]
)
def test_a_value_without_weights_of_its_own_is_learned_or_refused(algo, critic, compiled):
    write_network("self.z(x), self.z(x).mean(1)")
    settings = SETTINGS | {"algo": algo, "critic": critic, "compiled": compiled, "steps": 64}
    if (algo, critic) == ("trpo", "shared"):
        with pytest.raises(pong_pg.InputError, match="Use --critic separate"):
            pong_pg.train(settings)
        return
    with open_trainer(pong_pg.Config(**settings)) as trainer:
        trunk = trainer.policy.critic_trunk or trainer.policy.trunk
        before = trunk.module.head.bias.clone()
        assert trainer.step()["value_loss"] > 0
        assert not trunk.module.head.bias.equal(before)


def test_a_word_settles_what_is_ambiguous():
    assert policy_of("self.z(x)", "+features").action_head.in_features == 3
    policy = policy_of("self.z(x).tanh()", "+logits")
    torch.testing.assert_close(policy(SCREENS)[0], policy.trunk.module(SCREENS / 255))


def test_a_file_that_seeds_torch_does_not_undo_the_seed():
    weights = [policy_of(more="torch.manual_seed(1)").trunk.module.conv.weight for _ in range(2)]
    assert not torch.equal(*weights)


@pytest.mark.parametrize(
    "settings",
    [{}, {"algo": "trpo", "critic": "shared"}, {"algo": "vpg", "critic": "separate"}],
    ids=str,
)
def test_every_layer_of_a_whole_policy_learns_and_it_loads_by_its_name_alone(settings, caplog):
    body = "self.head(h := self.extra(self.hidden(x))).softmax(1), self.critic(h)"
    write_network(body, told="n", width="n", seen="x / 256", extra="nn.BatchNorm1d(16)")
    given = {"network": "net.py:Net(actions)", "actions": "three", "num_envs": 4, "steps": 512}
    with caplog.at_level(logging.INFO):
        run = pong_pg.train(SETTINGS | given | settings).out
    assert "0 to 255, and its forward gives probabilities for 3 actions, and a value" in caplog.text
    assert "Note" not in caplog.text
    before, after = (
        open_policy(run / name, "net.py:Net").policy.state_dict()
        for name in ("policy-untrained.pt", "policy.pt")
    )
    critic = "critic_trunk" if settings.get("critic") == "separate" else "trunk"
    names = ["trunk.module.conv.weight", "trunk.module.head.bias", f"{critic}.module.critic.weight"]
    for name in [*names, "trunk.module.extra.running_var"]:
        assert not torch.equal(before[name], after[name]), name


@pytest.mark.parametrize(
    ("body", "width", "actions"),
    [("self.z(x).sigmoid()", 1, "two"), ("self.z(x)", 3, "three"), ("self.z(x)", 6, "all")],
)
def test_the_numbers_of_actions_and_of_screens_follow_from_the_network(body, width, actions):
    write_network(body, width=width)
    config = pong_pg.Config(network="net.py:Net", preset="quick")
    assert (config.actions, config.frame_stack) == (actions, 2)
    other = "three" if actions == "two" else "two"
    with pytest.raises(pong_pg.InputError, match="--actions two, three or all"):
        pong_pg.train(SETTINGS | {"actions": other})


@pytest.mark.parametrize(("result", "factor"), [("/ 255", 255), ("* 1.0", 1)])
def test_floats_reach_a_network_that_divides_on_the_scale_of_bytes(result, factor):
    write_network(
        seen="x / 255", more=f"def screen(frame): return frame[34:194:2, ::2, 0] {result}"
    )
    with open_trainer(pong_pg.Config(**SETTINGS, screens="net.py:screen")) as trainer:
        screens, trunk = trainer.collector.collect().inputs[-1], trainer.policy.trunk
    assert screens.max() * factor == pytest.approx(236, abs=30)
    torch.testing.assert_close(trunk(screens), trunk.module(screens * factor))


def test_a_run_of_an_earlier_release_is_still_read_as_a_trunk_of_floats():
    """Such a run's files are those of a run with both words, but for the words themselves."""
    write_network("self.z(x).softmax(1)", seen="x / 255")
    settings = SETTINGS | {"network": "net.py:Net+features+floats", "actions": "three"}
    run = pong_pg.train(settings).out
    expected = open_policy(run, "net.py:Net").policy(SCREENS)
    config = run / "config.toml"
    config.write_text(config.read_text().replace("+features+floats", ""))
    torch.save(torch.load(run / "policy.pt") | {"network": "net.py:Net"}, run / "policy.pt")
    torch.testing.assert_close(open_policy(run, "net.py:Net").policy(SCREENS), expected)
    assert pong_pg.resume(run, steps=320).steps == 320


def test_batch_norm_learns_the_statistics_of_what_it_is_shown():
    policy = policy_of(f"self.extra({TRUNK})", extra="nn.BatchNorm1d(16)")
    module, screens = policy.trunk.module, SCREENS.repeat(4, 1, 1, 1)
    for _ in range(25):
        policy.observe(screens)
    torch.testing.assert_close(
        module.extra.running_mean, module.hidden(SCREENS / 255).mean(0), atol=1e-3, rtol=0
    )
    assert not module.extra.training


def test_a_layer_that_is_never_used_is_named():
    write_network()
    (note,) = Policy(Spaces((2, 80, 80), True, 3), "net.py:Net", "none").trunk.try_out()
    assert "head.weight, head.bias, critic.weight, critic.bias," in note


@pytest.mark.parametrize(
    "parts",
    [
        dict(body=TRUNK),
        dict(body="self.z(x).softmax(1)"),
        dict(body="dict(pi=Categorical(logits=self.head(h := self.hidden(x))), v=self.critic(h))"),
        dict(more=CLEANRL.format("get_action_and_value", ", self.v(x)")),
    ],
    ids=["trunk", "added critic", "distribution", "methods"],
)
def test_it_trains_on_the_twin(parts):
    write_network(**parts, seen="x / 255")
    assert pong_pg.train(SETTINGS | {"compiled": True, "actions": "three"}).summary["compiled"]


@pytest.mark.parametrize("compiled", [True, False])
def test_it_may_ask_for_its_past_actions(compiled):
    parts = dict(told="shape, actions", asked=", past_actions", size="400 + 4 * actions")
    write_network("self.hidden(x, past_actions)", **parts)
    result = pong_pg.train(SETTINGS | {"compiled": compiled})
    assert result.summary["compiled"] == compiled
    module, seen = pong_pg.load(result.out, network="net.py:Net").module(), []
    module.trunk.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    module(torch.zeros(1, 2, 80, 80, dtype=torch.uint8), torch.tensor([[-1, 0, 2, 1]]))
    assert seen[0].view(4, -1)[:, :3].tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
