"""What the gradients of a sound surrogate, and the advantages of a sound credit function, are like.

Each `judge_` function makes up rollouts on which the right answer is known, and reports findings.
A finding says what goes wrong, and leaves the mending to the student. In the findings, A is the
advantage, and r is the ratio of the new probability of the taken action to the old one.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import torch

from pong_pg.classroom.checks.gradients import (
    DISCOUNT,
    ENVS,
    EPSILON,
    STEPS,
    CreditUnderTest,
    FunctionUnderTest,
    MadeUpRollout,
    close,
    cosine,
    ordinary_rewards,
)
from pong_pg.maths.advantages import future_returns
from pong_pg.support.errors import RunError

Level = Literal["ok", "note", "wrong"]

EXERCISES = {"reinforce": "REINFORCE", "ppo": "PPO"}
_REQUIRED = {
    "reinforce": {"discount", "entropy"},
    "ppo": {"discount", "entropy", "epsilon", "clip"},
}
_PURPOSES = {
    "discount": "how much less a distant reward counts than a near one",
    "epsilon": "how far the ratio may move",
    "gae_lambda": "how far the critic is trusted",
    "beta": "how strongly exploring is rewarded",
}
NO_ARGUMENT = "It has no argument called"
_REVERSED_DISCOUNT = "A distant reward counts for more than a near one: the discount is reversed."

# We plant single rewards at these steps, in these envs. The bystander never gets one.
EARLY, MIDDLE, LATE = 4, STEPS // 2, STEPS - 4
BYSTANDER, WINNER, OTHER_WINNER = 0, 2, 4

# A credit function is judged on a game of six moves, with one env for each way to play it.
MOVES = 6
WAYS_TO_PLAY = np.array(list(product((-1, 1), repeat=MOVES))).T  # the actions, (MOVES, 64)


class Finding(NamedTuple):
    """`wrong` means that the policy gradient is wrong, or that the exercise is not done."""

    level: Level
    topic: str
    text: str


def _level_of(requirement: str, expect: str | None) -> Level:
    """Missing one of these is only worth a note, unless the exercise requires it."""
    return "wrong" if expect and requirement in _REQUIRED[expect] else "note"


def judge_surrogate(function: FunctionUnderTest, expect: str | None) -> Iterator[Finding]:
    """It stops at a fault that would make the later findings meaningless."""
    action = _judge_action(function)
    yield action
    if action.level == "wrong":
        return
    yield _judge_sign(function)
    credit = _judge_credit(function)
    if function.does_own_credit or credit.level != "ok":
        yield credit
    if function.does_own_credit and credit.level != "wrong":
        steep = _favour_for_near_rewards(function, 0.9)
        gentle = _favour_for_near_rewards(function, 0.995)
        uses = steep > gentle + 0.1
        yield from _judge_argument("discount", function.takes("discount"), uses, expect)

    narrow = np.nan_to_num(function.slopes([0.8, 1.2], seed=0, epsilon=0.1))
    wide = np.nan_to_num(function.slopes([0.8, 1.2], seed=0, epsilon=0.3))
    uses_epsilon = function.takes("epsilon") and not close(narrow, wide, 0.01)
    yield from _judge_argument("epsilon", function.takes("epsilon"), uses_epsilon, expect)
    yield from _judge_clipping(function, uses_epsilon, expect)

    yield _judge_entropy(function, expect)
    rollout = MadeUpRollout.on_policy(ordinary_rewards())
    uses = not close(function.gradient(rollout, 0.0), function.gradient(rollout, 1.0), 1e-6)
    yield from _judge_argument("beta", function.takes("entropy_coef"), uses, expect)
    yield _judge_saturation(function)


def _judge_argument(name: str, takes: bool, uses: bool, expect: str | None) -> Iterator[Finding]:
    level = _level_of(name, expect)
    if takes and not uses:
        text = f"It takes {name}, but changing that does not change {_PURPOSES[name]}."
        yield Finding(level, name, text)
    elif not takes and level == "wrong":
        yield Finding(level, name, f"{NO_ARGUMENT} {name}, to set {_PURPOSES[name]}.")


def _judge_action(function: FunctionUnderTest) -> Finding:
    """The pushes must depend on the rewards, and not on which action was taken or how likely."""
    rollout = MadeUpRollout.on_policy(ordinary_rewards())
    pushes = function.pushes(rollout)
    if not np.isfinite(pushes).all():
        text = "The gradient is NaN on an ordinary rollout. Can something that you divide by be 0?"
        return Finding("wrong", "numbers", text)
    if not pushes.any():
        return Finding("wrong", "credit", "The rewards have no effect on the gradient.")
    if close(pushes, function.pushes(MadeUpRollout.on_policy(rollout.rewards, seed=1))):
        return Finding("ok", "action", "It uses the probability of the action that was taken.")
    if not close(pushes, function.pushes(replace(rollout, went_right=~rollout.went_right))):
        text = (
            "It does not use the probability of the action that was taken: it pushes the same way "
            "whether the agent went RIGHT or LEFT."
        )
    else:
        text = (
            "At the old policy, its gradient is not the advantage times that of log p(taken "
            "action). Are RIGHT and LEFT swapped? Is the right function of that probability raised?"
        )
    return Finding("wrong", "action", text)


def _pushes_for_wins(function: FunctionUnderTest, *wins: tuple[int, int]) -> np.ndarray:
    """The pushes when the only rewards are these wins, each of which is a (step, env)."""
    rewards = np.zeros((STEPS, ENVS))
    for win in wins:
        rewards[win] = 1
    return function.pushes(MadeUpRollout.on_policy(rewards))


def _judge_sign(function: FunctionUnderTest) -> Finding:
    """If it returns a loss, this also turns its sign round for the rules that follow."""
    pushes = _pushes_for_wins(function, (MIDDLE, WINNER))[MIDDLE - 1 : MIDDLE + 1]
    if (pushes[:, WINNER] - pushes[:, BYSTANDER]).sum() < 0:
        function.sign = -1.0
        text = (
            "It returns a loss, to be minimised. Train with --negate, or change its sign. "
            "The rest is judged as if you had."
        )
        return Finding("note", "sign", text)
    return Finding("ok", "sign", "Maximising it makes rewarded actions likelier.")


def _judge_credit(function: FunctionUnderTest) -> Finding:
    """Plants one reward, and looks at which actions get the credit for it."""

    def wrong(text: str) -> Finding:
        return Finding("wrong", "credit", text)

    pushes = _pushes_for_wins(function, (MIDDLE, WINNER))
    if not np.isfinite(pushes).all():
        return wrong("It gives NaN when a game has no rewards. What do you divide by then?")
    credit = pushes[:, WINNER] - pushes[:, BYSTANDER]
    before = credit[MIDDLE - 5 : MIDDLE]
    after = credit[MIDDLE + 1 :]
    noise = 0.03 * abs(credit).max()
    others = np.delete(pushes, WINNER, axis=1)
    if np.ptp(others, axis=1).max() > noise:
        return wrong("One game's reward is credited to another game. Which axis is time?")
    if before.min() <= noise and after.max() > noise:
        return wrong("A reward is credited to the actions after it, and not those that led to it.")
    if before.min() <= noise:
        return wrong("A reward is not credited to the actions before it, which led to it.")
    if credit[MIDDLE] <= noise:
        return wrong(
            "An action is not credited with its own step's reward: something is off by one."
        )
    if after.min() < -noise:
        return wrong(
            "Returns are normalised within each game, over time, so a game that wins is no "
            "better than one that loses. What should an action be compared with?"
        )
    whole_return = after.min() > noise
    if not whole_return and after.max() > noise:
        return wrong("A reward is also credited to some actions after it, which cannot cause it.")
    if _agreement_with_returns(function, whole_return) < 0.9:
        return wrong(
            "With wins and losses mixed, its credit does not follow the discounted return."
        )

    pushes = _pushes_for_wins(function, (EARLY, WINNER), (LATE, OTHER_WINNER))
    credit = pushes - pushes[:, [BYSTANDER]]
    if credit[EARLY, OTHER_WINNER] > 1.03 * credit[EARLY, WINNER]:
        return wrong(_REVERSED_DISCOUNT)
    if whole_return:
        text = (
            "Every action is credited with the whole game's reward, past as well as future. "
            "That is right on average, but far noisier."
        )
        return Finding("note", "credit", text)
    if credit[LATE, OTHER_WINNER] < 0.8 * credit[EARLY, WINNER]:
        text = (
            "Rewards are discounted from the rollout's start, so late actions hardly learn. "
            "Should they count less?"
        )
        return Finding("note", "credit", text)
    return Finding("ok", "credit", "An action is credited with the rewards that follow it.")


def _agreement_with_returns(function: FunctionUnderTest, whole_return: bool) -> float:
    """How well the pushes rank the envs at each step, as the best-fitting sound return does."""
    rewards = ordinary_rewards()
    pushes = _standardised(function.pushes(MadeUpRollout.on_policy(rewards)))
    fits = []
    for discount in (0.8, 0.9, 0.95, DISCOUNT, 0.99, 0.995, 1.0):
        for ends in (np.zeros_like(rewards, bool), rewards != 0):  # credit may stop at each point
            returns = _returns(rewards, ends, discount)
            if whole_return:
                returns[:] = returns[0]
            fits.append(cosine(pushes, _standardised(returns)))
    return max(fits)


def _returns(rewards: np.ndarray, ends: np.ndarray, discount: float) -> np.ndarray:
    return future_returns(torch.from_numpy(rewards), torch.from_numpy(ends), discount).numpy()


def _standardised(table: np.ndarray) -> np.ndarray:
    """Each row with mean 0 and spread 1, or all 0 where its entries hardly differ."""
    centred = table - table.mean(1, keepdims=True)
    spread = centred.std(1, keepdims=True)
    return np.where(spread > 1e-3 * spread.max(), centred / (spread + 1e-300), 0)


def _favour_for_near_rewards(function: FunctionUnderTest, discount: float) -> float:
    """What share of its credit a reward loses by coming 20 steps later."""
    function.surrogate.discount = discount
    pushes = _pushes_for_wins(function, (EARLY, WINNER), (EARLY + 20, OTHER_WINNER))[EARLY]
    function.surrogate.discount = DISCOUNT
    near = pushes[WINNER] - pushes[BYSTANDER]
    far = pushes[OTHER_WINNER] - pushes[BYSTANDER]
    return float(1 - far / near) if near else 0.0


def _judge_clipping(
    function: FunctionUnderTest, uses_epsilon: bool, expect: str | None
) -> Iterator[Finding]:
    """There are six cases: A is positive or negative, and r is below, inside or above the range."""
    if uses_epsilon:
        inside, outside = 0.8 * EPSILON, 1.3 * EPSILON
    else:  # we do not know its range, so we keep well away from any usual one
        inside, outside = 0.03, 0.38
    ratios = [0.6, 1 - outside, 1 - inside, 1 + inside, 1 + outside, 1.5]
    slopes = np.array([function.slopes(ratios, seed) for seed in range(3)])
    penalised = np.array([function.slopes(ratios, seed, with_penalties=True) for seed in range(3)])
    unlike_ppo = _level_of("clip", expect)
    if not np.isfinite(penalised).all():
        yield Finding("wrong", "clipping", "The gradient is NaN or infinite away from ratio 1.")
        return
    for objective, slope in (("r A", 1), ("A log p", 1 / np.array(ratios))):
        if not np.allclose(slopes / slope, 1, atol=0.05):
            continue
        if np.allclose(slopes, penalised, atol=0.05):
            text = (
                f"There is none: the objective is {objective}, so a sample keeps pushing however "
                "far the policy has moved. That suits only one gradient step for each rollout."
            )
        else:
            text = (
                f"There is none: the objective is {objective} plus a term that ignores A, such as "
                "a KL penalty."
            )
        yield Finding(unlike_ppo, "clipping", text)
        return
    places = {"below": slice(0, 2), "inside": slice(2, 4), "above": slice(4, 6)}
    for row, sign in enumerate((1, -1)):
        for place, columns in places.items():
            topic = f"A {'>' if sign > 0 else '<'} 0, r {place}"
            case = (slopes[:, row, columns], penalised[:, row, columns], np.array(ratios[columns]))
            level, text = _judge_one_case(*case, sign, unlike_ppo)
            yield Finding(level, topic, text)


def _judge_one_case(
    slopes: np.ndarray, penalised: np.ndarray, ratios: np.ndarray, sign: int, unlike_ppo: Level
) -> tuple[Level, str]:
    """`sign` is the advantage's. The slopes are (seeds, ratios), without and with penalties."""
    moved_wrong_way = sign * (ratios - 1) < 0
    if (np.fmax(slopes, penalised)[:, moved_wrong_way] < 0.1).any():
        return "wrong", (
            "The gradient stops or is reversed, so a move in the wrong direction is never undone. "
            "Work this case through by hand."
        )
    unclipped = 0.9 * np.minimum(1, 1 / ratios)  # the slope is 1 for r A, and 1 / r for A log p
    if moved_wrong_way.any():  # inside the range too, since we try it on both sides of 1
        if (slopes > unclipped).all():
            return "ok", "The gradient flows."
        return unlike_ppo, "The gradient is weaker than PPO's, or stops too soon."
    if not (slopes < 0.5 * unclipped).all():
        return unlike_ppo, "The gradient goes on, where PPO's stops."
    if (abs(slopes) < 0.1).all():
        return "ok", "The gradient stops, as it should once the policy has moved."
    if unlike_ppo == "wrong":
        return "wrong", "It holds r back, where PPO's gradient is 0."
    return "ok", "It holds r back, as it should once the policy has moved."


def _judge_entropy(function: FunctionUnderTest, expect: str | None) -> Finding:
    """Compares the part of the gradient that needs no reward with the entropy's own gradient."""

    def bonus(rollout: MadeUpRollout) -> np.ndarray:
        alone = function.gradient(rollout.without_rewards())
        if np.isfinite(alone).all():
            return alone
        return function.gradient(rollout) - function.gradient(rollout, entropy_coef=0.0)

    def entropy_gradient(p: np.ndarray) -> np.ndarray:
        return np.log((1 - p) / p) * p * (1 - p)

    def note(text: str) -> Finding:
        return Finding("note", "entropy", text)

    start = MadeUpRollout.on_policy(ordinary_rewards())
    at_start = bonus(start)
    if abs(at_start).max() < 1e-6 * abs(function.gradient(start)).max():
        if function.does_own_credit:
            return note("There is no entropy term, so nothing keeps the policy exploring.")
        return note("It has no entropy term of its own; --regulariser adds one in training.")
    p = start.new
    fit = cosine(at_start, entropy_gradient(p))
    if fit > 0.999:
        moved = start.at_ratio(np.random.default_rng(0).uniform(0.6, 1.6, p.shape))
        if cosine(bonus(moved), entropy_gradient(moved.new)) > 0.999:
            return Finding("ok", "entropy", "The bonus is the policy's entropy.")
        return note("The bonus is approximate, like the course's: right at the old policy only.")
    fit_to_taken_only = cosine(at_start, -(np.log(p) + 1) * p * (1 - p))
    if min(fit, fit_to_taken_only) < -0.999:
        text = "The entropy term has the wrong sign: it makes the policy surer, not less so."
        return Finding(_level_of("entropy", expect), "entropy", text)
    if fit_to_taken_only > 0.999:
        return note("The bonus is -p log p of the taken action only, which is not the entropy.")
    return note("There is a bonus, but it is not the policy's entropy.")


def _judge_saturation(function: FunctionUnderTest) -> Finding:
    rollout = MadeUpRollout.on_policy(ordinary_rewards())
    certain = np.ones_like(rollout.new)
    always_right = np.where(rollout.went_right, 1.0, 0.0)
    for new, old in (
        (certain, certain),
        (always_right, rollout.old),
        (1 - always_right, rollout.old),
    ):
        try:
            is_finite = np.isfinite(function.gradient(replace(rollout, new=new, old=old))).all()
        except RunError:  # an assertion against NaN is no worse than the NaN itself
            is_finite = np.False_
        if not is_finite:
            text = "It gives NaN when a probability reaches 0 or 1. What is the logarithm of 0?"
            return Finding("note", "saturation", text)
    return Finding("ok", "saturation", "It stays finite when a probability reaches 0 or 1.")


def judge_credit_function(credit: CreditUnderTest, expect: str | None) -> Iterator[Finding]:
    """The envs play every way there is, so we can work out the true gradient and values exactly."""
    rng = np.random.default_rng(0)
    # Each reward depends on all the moves so far, so every move matters later on too.
    rewards = np.array(
        [rng.normal(size=2 ** (t + 1)).repeat(2 ** (MOVES - t - 1)) for t in range(MOVES)]
    )
    if not np.isfinite(credit.advantages(rewards, _true_values(rewards, 1.0), MOVES)).all():
        yield Finding("wrong", "numbers", "It gives NaN on an ordinary rollout.")
        return
    suits_pong = all(_fit_to_gradient(credit, _rallies(length)) >= 0.95 for length in (3, MOVES))
    if suits_pong and _fit_to_gradient(credit, rewards) >= 0.95:
        text = "With a perfect critic, it gives the policy gradient's direction."
        yield Finding("ok", "credit", text)
    elif suits_pong:
        rewards = _rallies(MOVES)
        text = (
            "It gives the policy gradient's direction in a game like Pong, where each reward of 1 "
            "or -1 ends a rally. It would not in a game where a move matters after a reward."
        )
        yield Finding("note", "credit", text)
    else:
        text = (
            "Even with a perfect critic, its expected gradient is not the policy gradient. "
            "Try it by hand on one reward in one game."
        )
        yield Finding("wrong", "credit", text)
        return
    yield _judge_episode_ends(credit, rewards)
    yield from _judge_credit_arguments(credit, rewards, expect)


def _rallies(length: int) -> np.ndarray:
    """Rewards as in Pong: 1 or -1 at each rally's end, which only that rally's moves decide."""
    rewards = np.zeros(WAYS_TO_PLAY.shape)
    for start in range(0, MOVES, length):
        moves = WAYS_TO_PLAY[start : start + length]
        rewards[start + length - 1] = np.sign(moves.sum(0) + 0.5 * moves[0])  # it is never a draw
    return rewards


def _mean_by_state(table: np.ndarray, t: int) -> np.ndarray:
    """Row t, averaged over the envs that made the same first t moves, and so share a state."""
    return table[t].reshape(2**t, -1).mean(1)


def _true_values(rewards: np.ndarray, discount: float) -> np.ndarray:
    returns = _returns(rewards, np.zeros_like(rewards, bool), discount)
    return np.array([_mean_by_state(returns, t).repeat(2 ** (MOVES - t)) for t in range(MOVES)])


def _fit_to_gradient(credit: CreditUnderTest, rewards: np.ndarray, discount: float = 1.0) -> float:
    """The cosine between its gradient and the true one, at the move where they agree least."""
    estimated = credit.advantages(rewards, _true_values(rewards, discount), MOVES, discount)
    true = _returns(rewards, np.zeros_like(rewards, bool), discount)
    fits = [
        cosine(_mean_by_state(WAYS_TO_PLAY * estimated, t), _mean_by_state(WAYS_TO_PLAY * true, t))
        for t in range(MOVES)
    ]
    return float(np.min(fits))


def _judge_episode_ends(credit: CreditUnderTest, rewards: np.ndarray) -> Finding:
    """Plays two episodes in a row. Changing the second must not change the first one's credit."""
    values = np.tile(_true_values(rewards, 1.0), (2, 1))
    rewards = np.tile(rewards, (2, 1))
    before = credit.advantages(rewards, values, MOVES)[:MOVES]
    rng = np.random.default_rng(0)
    rewards[MOVES:] += rng.normal(size=WAYS_TO_PLAY.shape)
    values[MOVES:] += rng.normal(size=WAYS_TO_PLAY.shape)
    if cosine(before, credit.advantages(rewards, values, MOVES)[:MOVES]) > 0.999:
        return Finding("ok", "ends", "No credit crosses the end of an episode.")
    text = "The next episode's rewards or values leak into this one's credit."
    return Finding("note", "ends", text)


def _judge_credit_arguments(
    credit: CreditUnderTest, rewards: np.ndarray, expect: str | None
) -> Iterator[Finding]:
    values = _true_values(rewards, 1.0)
    usual = credit.advantages(rewards, values, MOVES)

    def changes_with(**setting: float) -> bool:
        changed = credit.advantages(rewards, values, MOVES, **setting)
        return not close(changed / abs(changed).sum(), usual / abs(usual).sum(), 0.01)

    discounts = changes_with(discount=0.5)
    yield from _judge_argument("discount", "discount" in credit.inputs, discounts, expect)
    undiscounted_fit = _fit_to_gradient(credit, rewards)
    if discounts and _fit_to_gradient(credit, rewards, 0.5) < undiscounted_fit - 0.01:
        text = "It is right without a discount, but not with one. Is every later term discounted?"
        yield Finding(_level_of("discount", expect), "discount", text)
    uses = changes_with(gae_lambda=0.3)
    yield from _judge_argument("gae_lambda", "gae_lambda" in credit.inputs, uses, expect)

    planted = np.zeros_like(rewards)
    planted[1, 0] = 1  # env 0 wins soon, env 1 wins late, and env 2 never does
    planted[-1, 1] = 1
    soon, late, never = credit.advantages(planted, np.zeros_like(values), MOVES, 0.5)[0, :3]
    if late - never > 1.03 * (soon - never) > 0:
        yield Finding("wrong", "credit", _REVERSED_DISCOUNT)
