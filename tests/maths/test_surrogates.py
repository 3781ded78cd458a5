from itertools import product

import numpy as np
import pytest
import torch

from pong_pg import Config
from pong_pg.maths.distributions import Categorical, Gaussian
from pong_pg.maths.objectives import OBJECTIVES, adapt_kl_weight
from pong_pg.maths.schedules import Progress, scheduled
from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.rollouts.rollout import Batch, Credit, Rollout
from pong_pg.settings.values import take
from pong_pg.training.trainer import make_surrogate
from tests.helpers import COURSE_VALUES, lenient_config


def gain_of(name, logits, old_logits, actions, advantages, regulariser="none"):
    objective = make_surrogate(
        lenient_config(objective=name, regulariser=regulariser, clip=0.1), None
    )
    old_log_probs = Categorical(old_logits).log_prob(actions)
    batch = Batch(logits, actions, old_logits, old_log_probs, advantages, advantages, advantages)
    gain = objective(Categorical(logits), batch)
    return gain, torch.autograd.grad(gain, logits)[0]


@pytest.mark.parametrize("name", NAMED_SURROGATES)
def test_named_variants_match_the_course(name):
    table = {key: torch.tensor(COURSE_VALUES[key]) for key in ("logit_right", "actions", "rewards")}
    right, actions = table["logit_right"].requires_grad_(), table["actions"] - 4
    taken = torch.tensor(COURSE_VALUES["old_prob_of_action"])
    old_right = torch.where(actions == 0, taken, 1 - taken)
    old = torch.stack([old_right, 1 - old_right], -1).log()
    never, zeros = torch.zeros(6, 4, dtype=torch.bool), torch.zeros(6, 4)
    rewards = table["rewards"]
    rollout = Rollout(zeros, actions, old, rewards, rewards, never, never, never, zeros, zeros)
    config = Config(preset="course", surrogate=name, num_envs=4, rollout_steps=6)
    batch = take(Credit, config.as_dict()).batch(rollout, Categorical)
    logits = torch.stack([right, zeros], -1).flatten(0, 1)
    gain = make_surrogate(config, None)(Categorical(logits), batch)
    gain.backward()
    expected = COURSE_VALUES["expected"][name]
    assert gain.item() == pytest.approx(expected["objective"], abs=2e-6)
    assert right.grad.numpy() == pytest.approx(np.array(expected["gradient_by_logit"]), abs=2e-6)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_at_ratio_one_the_gradient_is_reinforces(name):
    torch.manual_seed(0)
    logits, advantages = torch.randn(8, 3, requires_grad=True), torch.randn(8)
    actions = torch.randint(3, (8,))
    _, gradient = gain_of(name, logits, logits.detach(), actions, advantages)
    expected = advantages[:, None] * (torch.eye(3)[actions] - logits.softmax(-1)) / 8
    assert torch.allclose(gradient, expected, atol=1e-6)


@pytest.mark.parametrize("regulariser", ["entropy", "cross-entropy", "taken-entropy"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_finite_at_saturated_logits(name, regulariser):
    cases = torch.tensor(list(product([-200.0, 0, 200], [-200.0, 0, 200], [-1.0, 1])))
    new, old = (torch.nn.functional.pad(cases[:, [i]], (0, 1)) for i in (0, 1))
    actions = torch.zeros(len(cases), dtype=torch.long)
    gain, gradient = gain_of(name, new.requires_grad_(), old, actions, cases[:, 2], regulariser)
    assert gain.isfinite()
    assert gradient.isfinite().all()


# For A = 1 then A = -1, at r = 0.5, 1.05, 1.5 and 4, with epsilon 0.1.
@pytest.mark.parametrize(
    ("name", "values", "slopes"),
    [
        ("clip", [0.5, 1.05, 1.1, 1.1, -0.9, -1.05, -1.5, -4], [1, 1, 0, 0, 0, -1, -1, -1]),
        ("dual-clip", [0.5, 1.05, 1.1, 1.1, -0.9, -1.05, -1.5, -3], [1, 1, 0, 0, 0, -1, -1, 0]),
        ("ratio-first", [0.5, 1.05, 1.1, 1.1, -0.5, -1.05, -1.1, -1.1], [1, 1, 0, 0, -1, -1, 0, 0]),
        (
            "clip-higher",
            [0.5, 1.05, 1.28, 1.28, -0.9, -1.05, -1.5, -4],
            [1, 1, 0, 0, 0, -1, -1, -1],
        ),
        (
            "rollback",
            [0.5, 1.05, 1.096, 1.071, -0.904, -1.05, -1.5, -4],
            [1, 1, -0.01, -0.01, 0.01, -1, -1, -1],
        ),
        (
            "spo",
            [-0.75, 1.0375, 0.25, -41, -1.75, -1.0625, -2.75, -49],
            [6, 0.5, -4, -29, 4, -1.5, -6, -31],
        ),
    ],
)
def test_every_case_of_the_clips(name, values, slopes):
    ratio = torch.tensor([0.5, 1.05, 1.5, 4.0] * 2, requires_grad=True)
    gains = OBJECTIVES[name](ratio, torch.tensor([1.0] * 4 + [-1.0] * 4), 0.1)
    gains.sum().backward()
    assert gains.tolist() == pytest.approx(values, abs=1e-4)
    assert ratio.grad.tolist() == pytest.approx(slopes, abs=1e-4)


def sech2(x):
    return 1 / np.cosh(x) ** 2


def kl_of_coins(p, q):
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))


# The slope by r, worked out by hand, for an action whose probability was 0.2 and is now 0.2 r.
SLOPES = {
    "cispo": lambda r, a: min(r, 1.1) * a / r,
    "sapo": lambda r, a: a * sech2((1 if a > 0 else 1.05) * (r - 1) / 2),
    "discovered": lambda r, a: (
        a - (r > 1) * a * (1 - sech2((r - 1) * a / 2))
        if a > 0
        else a - (r < 1) * a / r * (1 - sech2(a * np.log(r) / 0.6))
    ),
    "mdpo": lambda r, a: a - 0.2 * np.log(r * 0.8 / (1 - 0.2 * r)) / (1 - 0.75),
    "truly": lambda r, a: (
        a
        - 20
        * (0.16 / (1 - 0.2 * r) - 0.2 / r)
        * (kl_of_coins(0.2, 0.2 * r) >= 0.0008 and r * a >= a)
    ),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slopes_are_those_worked_out_by_hand(name):
    cases = list(product([0.5, 0.95, 1.05, 1.5, 4.0], [1.5, -1.5]))
    ratio, advantage = torch.tensor(cases).T
    ratio = ratio.clone().requires_grad_()
    new, old = (torch.stack([0.2 * r, 1 - 0.2 * r], 1).log() for r in (ratio, torch.ones(10)))
    surrogate = make_surrogate(lenient_config(objective=name, regulariser="none", clip=0.1), None)
    surrogate.schedule(Progress(3, 0.75))
    batch = Batch(new, torch.zeros(10).long(), old, old[:, 0], *[advantage] * 3)
    (10 * surrogate(Categorical(new), batch)).backward()
    assert ratio.grad.tolist() == pytest.approx([SLOPES[name](*case) for case in cases], abs=1e-4)


def test_the_kl_weight_adapts_as_in_the_paper():
    assert [adapt_kl_weight(1, kl, 0.01) for kl in (0.005, 0.012, 0.02)] == [0.5, 1, 2]


def test_schedules():
    kinds = ("constant", "linear", "exponential")
    assert [scheduled(2, kind, 0.5, Progress(3, 0.25)) for kind in kinds] == [2, 1.5, 0.25]


@pytest.mark.parametrize("kind", [Categorical, Gaussian])
def test_distributions_agree_with_torchs(kind):
    torch.manual_seed(0)
    a, b, d = torch.randn(5, 4), torch.randn(5, 4), torch.distributions
    if kind is Categorical:
        p, q = (d.Categorical(logits=x) for x in (a, b))
    else:
        p, q = (d.Independent(d.Normal(x[:, :2], x[:, 2:].exp()), 1) for x in (a, b))
    actions = p.sample()
    assert torch.allclose(kind(a).log_prob(actions), p.log_prob(actions), atol=1e-5)
    assert torch.allclose(kind(a).entropy(), p.entropy(), atol=1e-5)
    assert torch.allclose(kind(a).kl(kind(b)), d.kl_divergence(p, q), atol=1e-4)


def test_samples_follow_their_distribution():
    rng = np.random.default_rng(0)
    actions = Categorical.choose(np.log(np.tile([0.1, 0.3, 0.6], (20_000, 1))), rng)
    assert np.bincount(actions) / 20_000 == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
    numbers = Gaussian.choose(np.tile([3, np.log(2)], (20_000, 1)), rng)
    assert (numbers.mean(), numbers.std()) == pytest.approx((3, 2), abs=0.05)
