"""The column `expected_score`: what the policy of an update would score in whole games of Pong.

The training games cannot say. With hundreds of envs, one game lasts for a large part of the run,
and the lost ones end first. Whole games of its own would cost too much. So the score is worked out
from the chance of winning a point, which is found in one of two ways:

- `TrainingPoints` reads it off the rollouts, at no cost. With sticky actions, all points are much
  alike, so the recent ones are a fair sample.
- `TrialPoints` plays the opening of some new games, now and then. Without sticky actions, a policy
  may have learned one serve by heart and not another, and the envs meet each kind of serve all at
  the same time. This way is also for rollouts that are not ordinary games of the policy itself.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from pong_pg.fast.envs import Engine
from pong_pg.games.game import EpisodeId
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.playing.scoring import collector_for
from pong_pg.rollouts.rollout import Rollout

POINTS_TO_WIN = 21
STICKY_ENOUGH = 0.1  # with a smaller chance of sticky actions, a rally can be learned by heart
# The trend is fitted to at least this many points, and this many steps of each env. Those steps
# hold several rallies, so it does not matter if the envs all end their rallies at the same time.
TREND_POINTS = 4000
TREND_STEPS = 200
FEWEST_POINTS = 50
# These make the trials take about a twentieth as long as the training.
TRIAL_ENVS = 32
TRIAL_STEPS = 512
MOST_TRIALS = 40
FEWEST_STEPS_BETWEEN_TRIALS = 200_000
# Between this score and its negative, chance matters most, so a trial plays several rounds.
CLOSE_GAME = 15
MOST_ROUNDS = 3
FEWEST_OF_A_KIND = 5
AFTER_LOST, AFTER_WON, FIRST = range(3)  # the kinds of point, by what came before


def score_of_a_game(after_lost: float, after_won: float, first: float) -> float:
    """The exact mean score of a game, given the chance of winning each kind of point."""
    size = POINTS_TO_WIN + 1
    # These hold the mean final score from each standing [ours][theirs], if the last point was won
    # or lost. They start as the lead, which is right wherever the game is over.
    if_won = [[float(ours - theirs) for theirs in range(size)] for ours in range(size)]
    if_lost = [row.copy() for row in if_won]
    for ours in reversed(range(POINTS_TO_WIN)):
        for theirs in reversed(range(POINTS_TO_WIN)):
            winning = if_won[ours + 1][theirs]
            losing = if_lost[ours][theirs + 1]
            if_won[ours][theirs] = after_won * winning + (1 - after_won) * losing
            if_lost[ours][theirs] = after_lost * winning + (1 - after_lost) * losing
    return first * if_won[1][0] + (1 - first) * if_lost[0][1]


def has_expected_scores(metrics: Mapping[str, np.ndarray]) -> bool:
    """Whether a run's column makes a curve. In an old run that was extended, it begins too late."""
    if "expected_score" not in metrics:
        return False
    steps = metrics["steps"]
    measured = steps[np.isfinite(metrics["expected_score"])]
    return len(measured) > 0 and bool(measured[0] <= steps[-1] / 4)


class TrainingPoints:
    """Follows the share of points that are won in the rollouts."""

    def __init__(self) -> None:
        self.counts = np.zeros((0, 2))  # the points won and played in each recent rollout

    def record(self, rollout: Rollout) -> float | None:
        """Count a rollout, and return the expected score, or None if it is too early to say."""
        rewards = rollout.game_rewards.cpu().numpy()
        steps, num_envs = rewards.shape
        newest = [np.count_nonzero(rewards > 0), np.count_nonzero(rewards != 0)]
        self.counts = np.vstack([self.counts, newest])

        points_so_far_back = self.counts[::-1, 1].cumsum()
        for_points = np.count_nonzero(points_so_far_back < TREND_POINTS) + 1
        wanted = max(for_points, math.ceil(TREND_STEPS / steps))
        self.counts = self.counts[-wanted:]
        won, played = self.counts.T
        # Lost rallies tend to be shorter, so the very first points of a run are no fair sample.
        if played.sum() < max(FEWEST_POINTS, num_envs):
            return None
        if len(played) < wanted or np.count_nonzero(played) < 2:
            chance = float(won.sum() / played.sum())
        else:
            chance = _latest_share(won, played)
        return score_of_a_game(chance, chance, chance)


def _latest_share(won: np.ndarray, played: np.ndarray) -> float:
    """Fit a straight line to the rollouts' shares of points won, and return its newest end.

    Their plain mean would describe the policy of some updates ago, which scores less.
    """
    ages = np.arange(len(played))[::-1]
    mean_age = ages @ played / played.sum()
    mean_share = won.sum() / played.sum()
    slope = (ages - mean_age) @ won / ((ages - mean_age) ** 2 @ played)
    return float(np.clip(mean_share - slope * mean_age, 0, 1))


@dataclass(frozen=True)
class TrialPoints:
    """Lets the policy play on envs of its own, with random numbers of its own."""

    engine: Engine
    seed: int

    @staticmethod
    def is_due(steps_before: int, steps: int, limit: int, is_last: bool) -> bool:
        if limit < TRIAL_ENVS * TRIAL_STEPS:  # one trial would be longer than the whole run
            return False
        between = max(FEWEST_STEPS_BETWEEN_TRIALS, limit // MOST_TRIALS)
        return steps_before == 0 or is_last or steps // between > steps_before // between

    def play(self, saved: SavedPolicy, update: int) -> float | None:
        """The expected score, or None if no point was decided."""
        rng = EpisodeId(self.seed, update).rng(3)
        device = saved.policy.device
        # A user's network may draw random numbers, and the run must not notice that it has.
        with (
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
            contextlib.closing(self.engine.make_envs(saved.game, TRIAL_ENVS, copy=False)) as envs,
        ):
            collector = collector_for(saved, envs, rng)
            collector.start_episodes()
            tally = Tally(TRIAL_ENVS)
            for _ in range(MOST_ROUNDS):
                for _ in range(TRIAL_STEPS // collector.options.rollout_steps):
                    played = collector.play()
                    tally.add(played.rewards, played.terminated | played.truncated)
                score = tally.expected_score()
                if score is not None and abs(score) > CLOSE_GAME:
                    break
        return score


class Tally:
    """Counts the points of each kind, in games that it has followed from their start."""

    def __init__(self, num_envs: int) -> None:
        self.won = np.zeros(3)
        self.played = np.zeros(3)
        self._next_kind = [FIRST] * num_envs

    def add(self, rewards: np.ndarray, ends: np.ndarray) -> None:
        """Both arrays are (steps, envs)."""
        for step, env in np.argwhere(rewards != 0):
            is_won = rewards[step, env] > 0
            self.won[self._next_kind[env]] += is_won
            self.played[self._next_kind[env]] += 1
            if ends[step, env]:
                self._next_kind[env] = FIRST
            else:
                self._next_kind[env] = AFTER_WON if is_won else AFTER_LOST

    def expected_score(self) -> float | None:
        if not self.played.any():
            return None
        # A kind that has hardly been seen is filled up with points of the overall share.
        overall = self.won.sum() / self.played.sum()
        missing = np.maximum(FEWEST_OF_A_KIND - self.played, 0)
        chances = (self.won + missing * overall) / (self.played + missing)
        return score_of_a_game(*chances.tolist())
