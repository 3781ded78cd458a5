"""The whole examination of a surrogate, in the order in which its findings make sense."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pong_pg.checks.arguments import judge_discount, judge_epsilon, judge_use
from pong_pg.checks.clipping import judge_clipping
from pong_pg.checks.credit import is_negated, judge_credit
from pong_pg.checks.estimator import judge_estimator
from pong_pg.checks.findings import Finding, close, cosine, departure, ordinary_rewards
from pong_pg.checks.subject import Subject, Trial
from pong_pg.maths import advantages
from pong_pg.rollouts.credit import NAMES, Credit
from pong_pg.support import heartbeat
from pong_pg.support.errors import RunError
from pong_pg.support.torchstate import one_thread, plain_torch
from pong_pg.training.config import read_settings
from pong_pg.usercode.references import is_reference, parameters_of


def examine_apart(folder: Path | None, *arguments: Any) -> list[Finding]:
    """In a process that is then thrown away. With a `folder`, its files and output go nowhere."""
    heartbeat.listeners.clear()  # a script that trains on import must not pass for progress
    if folder is None:
        return examine_named(*arguments)
    os.chdir(folder)
    os.environ["MPLBACKEND"] = "Agg"
    with (
        Path(os.devnull).open("w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        return examine_named(*arguments)


def examine_named(name: str, settings: dict[str, Any], expect: str | None = None) -> list[Finding]:
    """`name` is a surrogate or a credit function: one of ours, or FILE:NAME."""
    parameters = list(parameters_of(name)) if is_reference(name) else []
    is_credit = name in NAMES or (parameters and parameters[0] in advantages.CREDIT_INPUTS)
    findings = []
    with plain_torch(), one_thread():
        if is_credit:
            found = judge_estimator(Credit(name, settings.get("credit_options", "")), expect)
        else:
            found = _findings(
                Subject(expect=expect, **read_settings({"surrogate": name} | settings))
            )
        try:
            for finding in found:
                findings.append(finding)
        except RunError as error:
            findings.append(Finding("wrong", "running it", f"{str(error).rstrip('.')}."))
    return findings


def _findings(subject: Subject) -> Iterator[Finding]:
    rewards = ordinary_rewards()
    pushes, other_pushes = (subject.pushes(Trial.on_policy(rewards, seed)) for seed in (0, 1))
    if not np.isfinite(pushes).all():
        text = "The gradient is NaN on an ordinary rollout. Can something that you divide by be 0?"
        yield Finding("wrong", "numbers", text)
        return
    if not pushes.any():
        yield Finding("wrong", "credit", "The rewards have no effect on the gradient.")
        return
    # Right is: advantage times the gradient of log p(taken), whatever was taken, however likely.
    if not close(pushes, other_pushes):
        yield Finding("wrong", "action", _action_fault(subject, pushes))
        return
    yield Finding("ok", "action", "It uses the probability of the action that was taken.")
    if is_negated(subject):
        subject.sign = -1.0
        text = "It returns a loss, to be minimised. Train with --negate, or change its sign."
        yield Finding("note", "sign", text + " The rest is judged as if you had.")
    else:
        yield Finding("ok", "sign", "Maximising it makes rewarded actions likelier.")
    credit = judge_credit(subject)
    if subject.does_own_credit or credit.level != "ok":
        yield credit
    if subject.does_own_credit and credit.level != "wrong":
        yield from judge_discount(subject)
    yield from judge_epsilon(subject)
    yield from judge_clipping(subject)
    yield _judge_entropy(subject)
    yield from _judge_beta(subject)
    yield _judge_saturation(subject)


def _action_fault(subject: Subject, pushes: np.ndarray) -> str:
    trial = Trial.on_policy(ordinary_rewards())
    if not close(pushes, subject.pushes(replace(trial, went_right=~trial.went_right))):
        return (
            "It does not use the probability of the action that was taken: it pushes the same way "
            "whether the agent went RIGHT or LEFT."
        )
    return (
        "At the old policy, its gradient is not the advantage times that of log p(taken action). "
        "Are RIGHT and LEFT swapped? Is the right function of that probability being raised?"
    )


def _judge_entropy(subject: Subject) -> Finding:
    def bonus(trial: Trial) -> np.ndarray:
        alone = subject.gradient(trial.without_rewards())
        if np.isfinite(alone).all():
            return alone
        return subject.gradient(trial) - subject.gradient(trial, entropy_coef=0.0)

    def note(text: str) -> Finding:
        return Finding("note", "entropy", text)

    def entropy_slope(p: np.ndarray) -> np.ndarray:
        return np.log((1 - p) / p) * p * (1 - p)

    start = Trial.on_policy(ordinary_rewards())
    moved = start.at_ratio(np.random.default_rng(0).uniform(0.6, 1.6, start.old.shape))
    p, at_start, later = start.new, bonus(start), bonus(moved)
    if abs(at_start).max() < 1e-6 * abs(subject.gradient(start)).max():
        if subject.does_own_credit:
            return note("There is no entropy term, so nothing keeps the policy exploring.")
        return note("It has no entropy term of its own; --regulariser adds one in training.")
    fit = cosine(at_start, entropy_slope(p))
    if fit > 0.999 and cosine(later, entropy_slope(moved.new)) > 0.999:
        return Finding("ok", "entropy", "The bonus is the policy's entropy.")
    if fit > 0.999:
        return note("The bonus is approximate, like the course's: right at the old policy only.")
    one_sided = cosine(at_start, -(np.log(p) + 1) * p * (1 - p))
    if min(fit, one_sided) < -0.999:
        text = "The entropy term has the wrong sign: it makes the policy surer, not less so."
        return Finding(departure(subject.expect, "entropy"), "entropy", text)
    if one_sided > 0.999:
        return note("The bonus is -p log p of the taken action only, which is not the entropy.")
    return note("There is a bonus, but it is not the policy's entropy.")


def _judge_beta(subject: Subject) -> Iterator[Finding]:
    trial = Trial.on_policy(ordinary_rewards())
    uses = not np.array_equal(subject.gradient(trial, 0.0), subject.gradient(trial, 1.0))
    yield from judge_use(subject.expect, "beta", subject.takes("entropy_coef"), uses)


def _judge_saturation(subject: Subject) -> Finding:
    trial = Trial.on_policy(ordinary_rewards())
    certain = np.ones_like(trial.new)
    turned = replace(trial, new=np.where(trial.went_right, 1.0, 0.0))
    trials = (replace(trial, new=certain, old=certain), turned, replace(turned, new=1 - turned.new))
    if all(np.isfinite(subject.gradient(case)).all() for case in trials):
        return Finding("ok", "saturation", "It stays finite when a probability reaches 0 or 1.")
    text = "It gives NaN when a probability reaches 0 or 1. What is the logarithm of 0?"
    return Finding("note", "saturation", text)
