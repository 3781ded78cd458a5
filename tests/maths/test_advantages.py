from itertools import product

import pytest
import torch

from pong_pg.maths import advantages
from pong_pg.maths.distributions import Categorical
from pong_pg.maths.objectives import logprob


def column(*numbers):
    return torch.tensor(numbers)[:, None]


REWARDS, VALUES, NEXT = column(1.0, 2, 4), column(10.0, 20, 40), column(20.0, 40, 80)
NEVER, SECOND = column(False, False, False), column(False, True, False)


def gae(lam, terminated=NEVER, truncated=NEVER):
    return advantages.gae(REWARDS, VALUES, NEXT, terminated, truncated, 0.5, lam)[:, 0].tolist()


def test_gae_one_is_return_minus_value_and_gae_zero_the_td_error():
    assert gae(1) == [1 + 1 + 1 + 10 - 10, 2 + 2 + 20 - 20, 4 + 40 - 40]
    assert gae(0) == [1 + 10 - 10, 2 + 20 - 20, 4 + 40 - 40]


def test_no_credit_crosses_an_end_and_a_truncation_bootstraps():
    assert gae(1, terminated=SECOND) == [1 + 1 - 10, 2 - 20, 4]
    assert gae(1, truncated=SECOND) == [1 + 1 + 10 - 10, 2 + 20 - 20, 4]
    assert advantages.future_returns(REWARDS, SECOND, 0.5)[:, 0].tolist() == [2, 2, 4]
    assert advantages.returns_from_start(REWARDS, NEVER, 0.5)[:, 0].tolist() == [3, 2, 1]


@pytest.mark.parametrize("how", ["per-step", "global-z", "global-mean"])
def test_equal_returns_normalise_to_nothing(how):
    assert advantages.normalise(torch.full((7, 7), 0.1), how).abs().max() < 1e-5


@pytest.mark.parametrize("baseline", [False, True])
def test_the_estimators_expectation_is_the_true_gradient(baseline):
    """Three steps of two states, where the action is the next state. Every path is one game."""
    torch.manual_seed(0)
    logits, payoff, guess = torch.randn(2, 2, requires_grad=True), torch.randn(2, 2), torch.randn(2)
    actions = torch.tensor(list(product((0, 1), repeat=3))).T
    states = torch.cat([torch.zeros_like(actions[:1]), actions[:-1]])
    rewards, log_probs = payoff[states, actions], Categorical(logits[states]).log_prob(actions)
    chances = log_probs.sum(0).exp()
    (true,) = torch.autograd.grad((chances * rewards.sum(0)).sum(), logits, retain_graph=True)

    ends = torch.tensor([False, False, True])[:, None].expand(3, 8)
    credit = advantages.future_returns(rewards, ends, 1.0)
    if baseline:
        credit = advantages.gae(rewards, guess[states], guess[actions], ends, ends & False, 1, 1)
    estimate = (chances.detach() * logprob(log_probs, credit).sum(0)).sum()
    assert torch.allclose(torch.autograd.grad(estimate, logits)[0], true, atol=1e-5)
