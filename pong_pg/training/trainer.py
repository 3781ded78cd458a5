"""How much of a run is left, including the short wind-down of one that is solved early.

How the games are going, in the game's own rewards.

The training loop's state, and one turn of it.
"""

from collections import deque
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.metrics import OF_THE_RUN, Meter, as_columns, averaged
from pong_pg.algorithms.optimiser import require_finite
from pong_pg.games.game import Game
from pong_pg.maths.advantages import explained_variance
from pong_pg.maths.schedules import Progress
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.collector import Collector
from pong_pg.rollouts.rollout import Rollout
from pong_pg.support.heartbeat import beat

WIND_DOWN = 0.1  # of the steps taken so far, for the schedules to run out in


@dataclass
class Budget:
    limit: int
    stop_at_points: float = 0.0
    steps: int = 0
    updates: int = 0
    solved_at: int | None = None

    @property
    def end(self) -> int:
        if self.solved_at is None:
            return self.limit
        return min(self.limit, round(self.solved_at * (1 + WIND_DOWN)))

    @property
    def spent(self) -> bool:
        return self.steps >= self.end

    def progress(self, steps: int) -> Progress:
        """At the start of a rollout of this many steps."""
        start = self.solved_at or 0
        before = start / self.limit
        fraction = before + (1 - before) * (self.steps - start) / (self.end - start)
        return Progress(self.updates, fraction, steps / self.limit)

    def spend(self, steps: int, points_won: float) -> None:
        self.steps, self.updates = self.steps + steps, self.updates + 1
        if 0 < self.stop_at_points <= points_won and self.solved_at is None:
            self.solved_at = self.steps


RECENT_GAMES, RECENT_POINTS = 30, 600


class Scoreboard:
    def __init__(self, num_envs: int, has_rallies: bool, fresh_rollouts: bool) -> None:
        self.has_rallies, self.fresh_rollouts = has_rallies, fresh_rollouts
        self.running_scores = np.zeros(num_envs)
        self.rally_steps = np.zeros(num_envs, np.int64)
        self.scores: deque[float] = deque(maxlen=RECENT_GAMES)
        self.won: deque[bool] = deque(maxlen=RECENT_POINTS)
        self.rallies: deque[int] = deque(maxlen=RECENT_POINTS)
        self.games = 0

    def record(self, rollout: Rollout) -> dict[str, Any]:
        """Count a rollout in, and return the figures so far. None is "nothing finished yet"."""
        rewards = rollout.game_rewards.cpu().numpy().astype(float)
        ends = (rollout.terminated | rollout.truncated).cpu().numpy()
        if self.fresh_rollouts:
            self.start_new_episodes()
        for reward, end in zip(rewards, ends, strict=True):
            self.running_scores += reward
            if end.any():
                self.scores.extend(self.running_scores[end].tolist())
                self.running_scores[end] = 0
        self.games += int(np.count_nonzero(ends))
        if self.has_rallies:
            self._count_points(rewards)
        figures = {"games": self.games, "score": _mean(self.scores)}
        if self.fresh_rollouts:
            figures["window_score"] = float(rewards.sum(0).mean())
        if self.has_rallies:
            figures |= {"points_won": _mean(self.won), "rally_steps": _mean(self.rallies)}
        return figures

    def _count_points(self, rewards: np.ndarray) -> None:
        steps, games = np.divmod(np.flatnonzero(rewards != 0), rewards.shape[1])
        self.won.extend((rewards[steps, games] > 0).tolist())
        lengths = self.rally_steps.tolist()
        for step, game in zip(steps.tolist(), games.tolist(), strict=True):
            self.rallies.append(lengths[game] + step + 1)
            lengths[game] = -step - 1
        self.rally_steps[:] = np.add(lengths, len(rewards))

    def settled_points_won(self) -> float:
        """The share of recent points won; 0 until there are enough to trust."""
        return sum(self.won) / RECENT_POINTS if len(self.won) == RECENT_POINTS else 0.0

    def start_new_episodes(self) -> None:
        self.running_scores[:] = self.rally_steps[:] = 0

    def state_dict(self) -> dict[str, Any]:
        recent = {name: list(getattr(self, name)) for name in ("scores", "won", "rallies")}
        running = {"running_scores": self.running_scores, "rally_steps": self.rally_steps}
        return recent | running | {"games": self.games}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("scores", "won", "rallies"):
            getattr(self, name).extend(state[name])
        self.running_scores[:], self.rally_steps[:] = state["running_scores"], state["rally_steps"]
        self.games = state["games"]


def _mean(values: deque[Any]) -> float | None:
    return sum(values) / len(values) if values else None


Row = dict[str, Any]


@dataclass
class Trainer:
    game: Game
    policy: Policy
    algorithm: Algorithm
    collector: Collector
    scoreboard: Scoreboard
    budget: Budget
    meter: Meter | None = None

    def step(self) -> Row:
        """Play a rollout, learn from it, and return that update's metrics."""
        algorithm, policy, budget = self.algorithm, self.policy, self.budget
        rollout = self.collector.collect()
        progress = budget.progress(steps := rollout.rewards.numel())
        algorithm.surrogate.schedule(progress)
        learned = as_columns(algorithm.update(rollout, progress), OF_THE_RUN)
        learned |= averaged(algorithm.surrogate.reported)
        learned |= self.meter.read() if self.meter else {}
        require_finite(parameters_to_vector(policy.parameters()).norm().item())
        policy.observe(rollout.inputs.flatten(0, 1))

        played = self.scoreboard.record(rollout)
        budget.spend(steps, self.scoreboard.settled_points_won())
        played["entropy"] = policy.distribution(rollout.logits).entropy().mean().item()
        if policy.critic != "none":
            returns = algorithm.credit.advantages(rollout) + rollout.values
            played["explained_variance"] = explained_variance(rollout.values, returns)
        frames = budget.steps * self.game.frames_per_step
        beat()
        return dict(update=budget.updates, steps=budget.steps, frames=frames) | played | learned

    def merit(self, row: Row) -> float | None:
        """What the best policy so far is chosen by."""
        if "window_score" in row:
            score = row["window_score"]
        elif "points_won" in row:  # the scores of whole games lag far behind the policy
            score = self.scoreboard.settled_points_won()
        else:
            score = row["score"]
        return self.algorithm.merit(score, self.budget.updates)

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": dict(self.policy.state_dict()),
            "algorithm": self.algorithm.state_dict(),
            "collector": self.collector.state_dict(),
            "scoreboard": self.scoreboard.state_dict(),
            "budget": asdict(self.budget),
            "rng": self.algorithm.rng.bit_generator.state,
            "torch_rng": torch.get_rng_state(),  # for users' own code; ours draws from `rng`
            "cuda_rng": torch.cuda.get_rng_state() if self.policy.device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.algorithm.load_state_dict(state["algorithm"])
        self.collector.load_state_dict(state["collector"])
        self.scoreboard.load_state_dict(state["scoreboard"])
        if not self.collector.envs.resumable:
            self.scoreboard.start_new_episodes()
        spent = {name: state["budget"][name] for name in ("steps", "updates")}
        solved_at = state["budget"]["solved_at"] if self.budget.stop_at_points else None
        self.budget = replace(self.budget, solved_at=solved_at, **spent)
        self.algorithm.rng.bit_generator.state = state["rng"]
        torch.set_rng_state(state["torch_rng"])
        if state.get("cuda_rng") is not None and self.policy.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_rng"])
