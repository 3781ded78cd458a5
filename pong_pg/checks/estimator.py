"""Judges a credit function on a game so small that every way to play it can be listed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from pong_pg.checks.arguments import judge_use
from pong_pg.checks.findings import REVERSED_DISCOUNT, Finding, close, cosine, departure
from pong_pg.maths.advantages import CREDIT_INPUTS, future_returns
from pong_pg.rollouts.credit import Credit
from pong_pg.rollouts.rollout import Rollout

STEPS = 6
PATHS = 2**STEPS


def judge_estimator(credit: Credit, expect: str | None) -> Iterator[Finding]:
    """Each env plays one of the 64 paths, which are equally likely, and the critic is perfect."""
    credit = replace(credit, discount=1.0, gae_lambda=0.9)
    rng = np.random.default_rng(0)
    # A reward depends on all the actions so far, so that each action matters later too.
    rewards = np.array([rng.normal(size=2 << t).repeat(PATHS >> t + 1) for t in range(STEPS)])
    values, estimates, fit = _with_a_perfect_critic(credit, rewards)
    if not np.isfinite(estimates).all():
        yield Finding("wrong", "numbers", "It gives NaN on an ordinary rollout.")
        return
    if fit < 0.95:
        text = "Even with a perfect critic, its expected gradient is not the policy gradient. "
        yield Finding("wrong", "credit", text + "Try it by hand on one reward in one game.")
        return
    yield Finding(
        "ok", "credit", "With a perfect critic, it gives the policy gradient's direction."
    )
    twice = [np.vstack([table, table]) for table in (rewards, values)]
    before = _estimate(credit, *twice)[:STEPS]
    for table in twice:
        table[STEPS:] += rng.normal(size=rewards.shape)
    if cosine(before, _estimate(credit, *twice)[:STEPS]) > 0.999:
        yield Finding("ok", "ends", "No credit crosses the end of an episode.")
    else:
        text = "The next episode's rewards or values leak into this one's credit."
        yield Finding("note", "ends", text)
    yield from _judge_arguments(credit, expect, rewards)


def _with_a_perfect_critic(
    credit: Credit, rewards: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The values, the estimates, and their worst step's agreement with the policy gradient."""
    actions, paid = np.array(list(product((-1, 1), repeat=STEPS))).T, torch.from_numpy(rewards)
    future = future_returns(paid, torch.zeros_like(paid).bool(), credit.discount).numpy()
    values = np.array([_by_state(future, t).repeat(PATHS >> t) for t in range(STEPS)])
    estimates = _estimate(credit, rewards, values)
    ours, true = actions * estimates, actions * future
    return (
        values,
        estimates,
        min(cosine(_by_state(ours, t), _by_state(true, t)) for t in range(STEPS)),
    )


def _judge_arguments(credit: Credit, expect: str | None, rewards: np.ndarray) -> Iterator[Finding]:
    values, usual, fit = _with_a_perfect_critic(credit, rewards)
    asked = credit.function.inputs(CREDIT_INPUTS) if credit.function else ["discount"]
    for name, other in (
        ("discount", replace(credit, discount=0.5)),
        ("gae_lambda", replace(credit, gae_lambda=0.3)),
    ):
        changed = _estimate(other, rewards, values)
        uses = not close(changed / abs(changed).sum(), usual / abs(usual).sum(), 0.01)
        yield from judge_use(expect, name, name in asked, uses)
        if uses and name == "discount" and fit > _with_a_perfect_critic(other, rewards)[2] + 0.01:
            text = (
                "It is right without a discount, but not with one. Is every later term discounted?"
            )
            yield Finding(departure(expect, name), name, text)
    planted = np.zeros_like(rewards)
    planted[1, 0] = planted[-1, 1] = 1
    near, far, none = _estimate(replace(credit, discount=0.5), planted, 0 * values)[0, :3]
    if far - none > 1.03 * (near - none) > 0:
        yield Finding("wrong", "credit", REVERSED_DISCOUNT)


def _by_state(table: np.ndarray, t: int) -> np.ndarray:
    """The mean of row t over the paths that have agreed so far."""
    return table[t].reshape(1 << t, -1).mean(1)


def _estimate(credit: Credit, rewards: np.ndarray, values: np.ndarray) -> np.ndarray:
    paid, now = (torch.tensor(table.copy()).float() for table in (rewards, values))
    last = (torch.arange(len(paid)) % STEPS == STEPS - 1)[:, None].expand_as(paid)
    never, following = torch.zeros_like(last), now.roll(-1, 0)  # at an end, the next episode's
    following[-1] = 0
    rollout = Rollout(paid, paid, paid, paid, paid, last, never, never, now, following)
    return (credit.estimate(rollout) if credit.function else credit.advantages(rollout)).numpy()
