"""The Trainer, which plays one rollout and learns from it, and how one is built from a Config.

It writes nothing. run.py calls it until its budget is spent, and saves the results.
"""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.choose import load_algorithm
from pong_pg.algorithms.filters import Centring, Smoothing
from pong_pg.algorithms.metrics import OF_THE_RUN, MeasuredCredit, Meter, as_columns, averaged
from pong_pg.algorithms.optimiser import require_finite
from pong_pg.algorithms.surrogate import Surrogate, surrogate_class
from pong_pg.fast.envs import Engine
from pong_pg.fast.twins import compile_for_training
from pong_pg.games.game import Envs, Game
from pong_pg.maths.advantages import explained_variance
from pong_pg.maths.schedules import Progress
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Behaviour, Policy, network_class
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.rollouts.collector import Collector
from pong_pg.rollouts.rollout import Credit, Rollout
from pong_pg.settings.declared import Optimisation, RolloutOptions, SurrogateOptions
from pong_pg.settings.values import fields_of, take
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.heartbeat import beat
from pong_pg.support.randomness import random_states, repeatable, seed_all, set_random_states
from pong_pg.support.torchstate import plain_torch, torch_threads
from pong_pg.support.workers import available_cores
from pong_pg.training.config import Config
from pong_pg.training.expected import STICKY_ENOUGH, TrainingPoints, TrialPoints
from pong_pg.training.init import carry_over
from pong_pg.training.resolving import MAX_ROLLOUT_BYTES, unread
from pong_pg.usercode.loading import read_options
from pong_pg.usercode.references import is_reference

Row = dict[str, Any]
"""One update's row of metrics.csv."""
# A run that is solved early goes on for this share of its steps so far, while its schedules end.
WIND_DOWN = 0.1
RECENT_GAMES = 30
RECENT_POINTS = 600


@dataclass
class Budget:
    """How many steps a run may take, and how many it has taken."""

    limit: int
    stop_at_points: float = 0.0
    steps: int = 0
    updates: int = 0
    solved_at: int | None = None
    """The step at which the share of points won first reached `stop_at_points`."""

    @property
    def end(self) -> int:
        if self.solved_at is None:
            return self.limit
        return min(self.limit, round(self.solved_at * (1 + WIND_DOWN)))

    @property
    def spent(self) -> bool:
        return self.steps >= self.end

    def progress(self, steps: int) -> Progress:
        """How far the run has come, at the start of a rollout of this many steps.

        Once it is solved, the fraction speeds up, so that it reaches 1 at the earlier end.
        """
        start = self.solved_at or 0
        before = start / self.limit
        fraction = before + (1 - before) * (self.steps - start) / (self.end - start)
        return Progress(self.updates, fraction, steps / self.limit)

    def spend(self, steps: int, points_won: float) -> None:
        self.steps += steps
        self.updates += 1
        if 0 < self.stop_at_points <= points_won and self.solved_at is None:
            self.solved_at = self.steps


class Scoreboard:
    """How the training games are going, in the game's own rewards."""

    def __init__(self, num_envs: int, has_rallies: bool, fresh_rollouts: bool) -> None:
        self.has_rallies = has_rallies
        self.fresh_rollouts = fresh_rollouts
        self.running_scores = np.zeros(num_envs)
        self.rally_steps = np.zeros(num_envs, np.int64)
        self.scores: deque[float] = deque(maxlen=RECENT_GAMES)
        self.won: deque[bool] = deque(maxlen=RECENT_POINTS)
        self.rallies: deque[int] = deque(maxlen=RECENT_POINTS)
        self.games = 0

    def record(self, rollout: Rollout) -> dict[str, Any]:
        """Count a rollout, and return the figures so far. One is None until a game has ended."""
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
        steps, envs = np.divmod(np.flatnonzero(rewards != 0), rewards.shape[1])
        self.won.extend((rewards[steps, envs] > 0).tolist())
        # Each env's rally began at this step of the rollout, which is negative if it began earlier.
        began = (-self.rally_steps).tolist()
        for step, env in zip(steps.tolist(), envs.tolist(), strict=True):
            self.rallies.append(step + 1 - began[env])
            began[env] = step + 1
        self.rally_steps[:] = len(rewards) - np.array(began)

    def settled_points_won(self) -> float:
        """The share of recent points won; 0 until there are enough to trust."""
        return sum(self.won) / RECENT_POINTS if len(self.won) == RECENT_POINTS else 0.0

    def start_new_episodes(self) -> None:
        self.running_scores[:] = 0
        self.rally_steps[:] = 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "scores": list(self.scores),
            "won": list(self.won),
            "rallies": list(self.rallies),
            "running_scores": self.running_scores,
            "rally_steps": self.rally_steps,
            "games": self.games,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scores.extend(state["scores"])
        self.won.extend(state["won"])
        self.rallies.extend(state["rallies"])
        self.running_scores[:] = state["running_scores"]
        self.rally_steps[:] = state["rally_steps"]
        self.games = state["games"]


def _mean(values: deque[Any]) -> float | None:
    return sum(values) / len(values) if values else None


@dataclass
class Trainer:
    game: Game
    policy: Policy
    algorithm: Algorithm
    collector: Collector
    scoreboard: Scoreboard
    budget: Budget
    meter: Meter | None = None
    points: TrainingPoints | TrialPoints | None = None
    """Where the expected score comes from, if the game is one of rallies."""

    def step(self) -> Row:
        """Play a rollout, learn from it, and return that update's metrics."""
        algorithm, policy, budget = self.algorithm, self.policy, self.budget
        rollout = self.collector.collect()
        steps = rollout.rewards.numel()
        progress = budget.progress(steps)
        algorithm.credit.progress = progress
        algorithm.surrogate.discount = algorithm.credit.present_discount
        algorithm.surrogate.schedule(progress)
        learned = as_columns(algorithm.update(rollout, progress), OF_THE_RUN)
        learned |= averaged(algorithm.surrogate.reported)
        if self.meter is not None:
            learned |= self.meter.read()
        require_finite(parameters_to_vector(policy.parameters()).norm().item())
        policy.observe(rollout.inputs.flatten(0, 1))

        played = self.scoreboard.record(rollout)
        budget.spend(steps, self.scoreboard.settled_points_won())
        if self.points is not None:
            played["expected_score"] = self._expected_score(self.points, rollout)
        played["entropy"] = policy.distribution(rollout.logits).entropy().mean().item()
        if policy.critic != "none":
            returns = algorithm.credit.advantages(rollout) + rollout.values
            played["explained_variance"] = explained_variance(rollout.values, returns)
        frames = budget.steps * self.game.frames_per_step
        beat()
        return dict(update=budget.updates, steps=budget.steps, frames=frames) | played | learned

    def _expected_score(
        self, points: TrainingPoints | TrialPoints, rollout: Rollout
    ) -> float | None:
        if isinstance(points, TrainingPoints):
            return points.record(rollout)
        budget = self.budget
        steps_before = budget.steps - rollout.rewards.numel()
        if points.is_due(steps_before, budget.steps, budget.limit, is_last=budget.spent):
            return points.play(self.as_saved(), budget.updates)
        return None

    def as_saved(self) -> SavedPolicy:
        """The policy as it would be saved and scored now. It is not a copy."""
        return SavedPolicy(
            self.policy,
            self.game,
            steps=self.budget.steps,
            greedy=self.collector.behaviour.greedy,
            context=self.algorithm.context(),
        )

    def merit(self, row: Row) -> float | None:
        """The number that policy-best.pt is chosen by, or None if there is none yet."""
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
            "points": self.points.counts if isinstance(self.points, TrainingPoints) else None,
            "budget": asdict(self.budget),
            "rng": self.algorithm.rng.bit_generator.state,
            **random_states(self.policy.device.type),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.algorithm.load_state_dict(state["algorithm"])
        self.collector.load_state_dict(state["collector"])
        self.scoreboard.load_state_dict(state["scoreboard"])
        if isinstance(self.points, TrainingPoints) and state.get("points") is not None:
            self.points.counts = np.asarray(state["points"])  # older checkpoints have none
        if not self.collector.envs.resumable:
            self.scoreboard.start_new_episodes()
        # The budget's limit is not restored, because a run may be resumed with a larger one.
        self.budget.steps = state["budget"]["steps"]
        self.budget.updates = state["budget"]["updates"]
        if self.budget.stop_at_points:
            self.budget.solved_at = state["budget"]["solved_at"]
        self.algorithm.rng.bit_generator.state = state["rng"]
        set_random_states(state, self.policy.device.type)


@contextlib.contextmanager
def open_trainer(config: Config) -> Iterator[Trainer]:
    """Give a trainer. Afterwards, end its workers, and put torch's global settings back."""
    device = _device(config.device, network_class(config.network).prefers_gpu)
    # glibc returns freed memory to the system, and each minibatch then has to ask for it again.
    # Freeing one large block, which is never touched, raises the amount that glibc keeps.
    np.empty(30 * 2**20, np.uint8)
    engine = take(Engine, config.as_dict())
    with (
        torch_threads(config.threads or available_cores()),
        plain_torch(),
        repeatable(config.seed, device.type),
        contextlib.closing(engine.make_envs(config.game, config.num_envs, copy=False)) as envs,
    ):
        yield assemble(config, envs)


def assemble(config: Config, envs: Envs) -> Trainer:
    seed_all(config.seed, "cpu")  # again, since making the envs may have drawn from them
    policy = _make_policy(config, envs)
    meter = Meter(policy) if config.measure else None
    algorithm = _make_algorithm(config, policy, meter)
    collector = algorithm.make_collector(envs, take(RolloutOptions, config.as_dict()))
    scoreboard = Scoreboard(envs.num_envs, config.game.has_rallies, config.fresh_rollouts)
    budget = Budget(config.steps, config.stop_at_points)
    points = _make_points(config, collector)
    game = config.game.as_scored
    return Trainer(game, policy, algorithm, collector, scoreboard, budget, meter, points)


def _make_points(config: Config, collector: Collector) -> TrainingPoints | TrialPoints | None:
    if not config.game.has_rallies:
        return None
    acts_as_saved = collector.behaviour == Behaviour(collector.policy)
    plays_whole_games = not config.fresh_rollouts and not config.game.against_itself
    if acts_as_saved and plays_whole_games and config.sticky >= STICKY_ENOUGH:
        return TrainingPoints()
    return TrialPoints(Engine(collector.envs.engine, workers=1), config.seed)


def make_surrogate(config: Config, policy: Policy) -> Surrogate:
    kind = surrogate_class(config.objective)
    options = take(SurrogateOptions, config.as_dict())
    return kind(options, policy, (config.rollout_steps, config.num_envs), config.discount)


def _make_policy(config: Config, envs: Envs) -> Policy:
    spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
    policy = Policy(spaces, config.network, config.critic)
    if policy.blank_input().nbytes * envs.num_envs * config.rollout_steps > MAX_ROLLOUT_BYTES:
        raise InputError("a rollout is over the memory limit. Lower --num-envs or --rollout-steps.")
    if config.init:
        carry_over(config.init, policy, config.screens)
    policy.to(_device(config.device, policy.trunk.prefers_gpu))
    if config.compiled:
        compile_for_training(policy, config.workers or available_cores())
    return policy


def _make_algorithm(config: Config, policy: Policy, meter: Meter | None) -> Algorithm:
    settings = config.as_dict()
    kind = load_algorithm(config.algo)
    has_no_weights = policy.critic == "shared" and not policy.critic_parameters()
    if has_no_weights and "critic_lr" not in unread(settings):
        raise InputError(
            f"{kind.name} fits the critic without moving the policy, but this network's value has "
            "no weights of its own. Use --critic separate, or give the value a layer of its own."
        )
    surrogate = make_surrogate(config, policy)
    credit = take(Credit, settings)
    if meter is not None:
        credit = MeasuredCredit(credit, meter)

    own_options = read_options(config.algo_options, "--algo-options")
    for name in own_options:
        if name not in fields_of(kind.Options):
            raise unknown(f"option of {kind.name},", name, fields_of(kind.Options))
    options = take(kind.Options, settings | own_options)
    rng = np.random.default_rng(config.seed)
    algorithm = kind(policy, credit, surrogate, take(Optimisation, settings), options, rng)

    found = set(map(type, algorithm.optimiser.filters.values()))
    for name, its_filter in (("smoothing", Smoothing), ("centring", Centring)):
        if config.given.get(name) and its_filter not in found:
            raise InputError(f"--{name} is for a layer that this network lacks. Leave it out.")
    # A user's functions are tried on made-up samples, so that a mistake shows before any work.
    if credit.function:
        credit.try_out(config.rollout_steps, config.num_envs, policy.device)
    if is_reference(config.objective) or config.surrogate_options:
        surrogate.try_out()
    return algorithm


def _device(wanted: str, prefers_gpu: bool) -> torch.device:
    if wanted == "auto":
        return torch.device("cuda" if prefers_gpu and torch.cuda.is_available() else "cpu")
    if not getattr(torch, wanted).is_available():
        raise InputError(f"torch finds no {wanted} device on this machine. Use --device cpu.")
    return torch.device(wanted)
