"""The game's rewards on a scale that one learning rate suits. Scores never pass through here.

Plays the envs with a policy, and returns what happened as a Rollout.

The collector's twin: the same rollouts, played in compiled code.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pong_pg.games.envs import AtariEnvs
from pong_pg.games.game import MAX_ENVS, Envs
from pong_pg.networks.policy import Actor, Behaviour, Policy
from pong_pg.rollouts.rollout import Rollout
from pong_pg.settings.values import setting
from pong_pg.support.errors import RunError


class RewardTransform:
    """`raw`, their `sign`, or `scaled` by the spread of all discounted returns so far."""

    def __init__(self, kind: str, discount: float, num_envs: int) -> None:
        self.kind, self.discount = kind, discount
        self.returns = np.zeros(num_envs)
        self.moments = np.zeros(3)  # count, sum and sum of squares

    def __call__(self, rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if self.kind != "scaled":
            return np.sign(rewards) if self.kind == "sign" else rewards
        for reward, end in zip(rewards, ends, strict=True):
            self.returns = self.discount * self.returns + reward
            self.moments += len(reward), self.returns.sum(), self.returns @ self.returns
            self.returns[end] = 0
        mean, mean_square = self.moments[1:] / self.moments[0]
        spread = np.sqrt(max(mean_square - mean**2, 0))
        return rewards / spread if spread > 1e-6 else rewards

    def forget(self) -> None:
        self.returns[:] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns[:], self.moments[:] = state["returns"], state["moments"]


@dataclass(frozen=True)
class RolloutOptions:
    title = "rollouts"
    num_envs: int = setting(128, "games played side by side", low=1, high=MAX_ENVS)
    rollout_steps: int = setting(32, "decisions in each between updates", low=1, high=100_000)
    fresh_rollouts: bool = setting(False, "start every rollout with new games")
    same_starts: bool = setting(False, "on vector observations, seed all games alike")
    rewards: str = setting("raw", "scaled is by returns' spread", choices=("raw", "sign", "scaled"))


class Played(NamedTuple):
    """Arrays that begin (T, N), except for the last two."""

    inputs: np.ndarray
    logits: np.ndarray
    values: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    points: np.ndarray
    final_inputs: np.ndarray
    """What each truncated episode would have seen next, in the order of `truncated`."""
    next_inputs: np.ndarray
    """What each env sees after the last step."""


@dataclass
class Collector:
    envs: Envs
    policy: Policy
    behaviour: Behaviour
    options: RolloutOptions
    discount: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        count, rng = self.envs.num_envs, None if self.behaviour.greedy else self.rng
        self.actor = Actor(self.policy, self.behaviour.forward, count, rng)
        self.rewards = RewardTransform(self.options.rewards, self.discount, count)
        self.observations, self.started = np.zeros(0), False

    def play(self) -> Played:
        envs, actor, decisions, outcomes, finals = self.envs, self.actor, [], [], []
        envs.draw_ahead(self.options.rollout_steps)
        finished = np.zeros(envs.num_envs, bool)
        for _ in range(self.options.rollout_steps):
            decisions.append(actor.act(self.observations))
            outcome = envs.step(self.policy.spaces.to_env(decisions[-1].actions))
            self.observations, rewards, terminated, truncated, info = outcome
            outcomes.append((rewards, terminated, truncated, envs.points(terminated, info)))
            if "final_obs" in info:
                if truncated.any():
                    final = self.observations.copy()
                    final[truncated] = np.stack(info["final_obs"][truncated])
                    finals += list(actor.encode(final)[truncated])
                actor.forget(terminated | truncated)
                finished |= terminated | truncated
                if self.behaviour.one_episode and finished.all():
                    break
        steps = (*zip(*decisions, strict=True), *zip(*outcomes, strict=True))
        arrays: list[Any] = [None if column[0] is None else np.stack(column) for column in steps]
        return Played._make([*arrays, np.array(finals), actor.encode(self.observations)])

    def collect(self) -> Rollout:
        if not self.started or self.options.fresh_rollouts:
            self.start_episodes()
        played = self.play()
        inputs, logits, values, actions, rewards, terminated, truncated, points, *_ = played
        numbers = (rewards, inputs) if inputs.dtype.kind == "f" else (rewards,)
        if not all(np.isfinite(array).all() for array in numbers):
            raise RunError("the environment gave a reward or observation that is not a number.")
        if values is None:  # a separate critic can see the whole rollout at once
            values = self._values(inputs.reshape(-1, *inputs.shape[2:])).reshape(rewards.shape)
        next_values = np.concatenate([values[1:], self._values(played.next_inputs)[None]])
        if len(played.final_inputs):
            next_values[truncated] = self._values(played.final_inputs)
        ends = terminated | truncated
        learned = self.rewards(rewards, ends).astype(np.float32)
        scored = [rewards.astype(np.float32), terminated, truncated]
        if self.behaviour.one_episode:
            scored = [column * (ends.cumsum(0) == ends) for column in scored]
        arrays = (inputs, actions, logits, learned, *scored, points, values, next_values)
        return Rollout(*(torch.from_numpy(array).to(self.policy.device) for array in arrays))

    def start_episodes(self) -> None:
        self.actor.forget()
        self.rewards.forget()
        seed: Any = int(self.rng.integers(2**31))
        if self.options.same_starts and not self.behaviour.varied_starts:
            seed = [seed] * self.envs.num_envs
        self.observations, self.started = np.asarray(self.envs.reset(seed=seed)[0]), True

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"rewards": self.rewards.state_dict()}
        if self.envs.resumable and self.started:
            state |= {"envs": self.envs.state_dict(), "recent_actions": self.actor.recent_actions}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rewards.load_state_dict(state["rewards"])
        if "envs" in state:
            self.observations, self.started = self.envs.load_state_dict(state["envs"]), True
            self.actor.recent_actions[:] = state["recent_actions"]

    @torch.no_grad()
    def _values(self, inputs: np.ndarray) -> np.ndarray:
        if self.policy.critic == "none":
            return np.zeros(len(inputs), np.float32)
        at_once = 1024 if inputs.ndim == 4 else len(inputs)  # screens take much memory
        parts = torch.from_numpy(inputs).split(at_once)
        return torch.cat([self.policy.value(p.to(self.policy.device)) for p in parts]).cpu().numpy()


class CompiledCollector(Collector):
    """Each of its rollouts lasts only until the next is collected."""

    envs: AtariEnvs

    @staticmethod
    def can_play(envs: Envs, policy: Policy, behaviour: Behaviour) -> bool:
        usual = type(envs) is AtariEnvs and behaviour == Behaviour(policy)
        return usual and envs.engine == "fast" and policy.twin is not None

    def __post_init__(self) -> None:
        from pong_pg.fast.correlation.rollout import CompiledRollout

        super().__post_init__()
        steps = self.options.rollout_steps
        self._rollout = CompiledRollout(self.envs, self.policy.twin, steps)
        self._uniforms = np.zeros((steps, self.envs.num_envs, self.policy.spaces.actions))

    def start_episodes(self) -> None:
        super().start_episodes()
        self._inputs = self.actor.encode(self.observations)

    def play(self) -> Played:
        draws = self.envs.draw_ahead(self.options.rollout_steps)
        record = self._rollout.play(self._inputs, draws, self.rng.random(out=self._uniforms))
        logits = record.outputs[: self.policy.spaces.actions].transpose(1, 2, 0)
        values = record.outputs[-1] if self.policy.critic == "shared" else None
        outcomes = (record.rewards, record.terminated, record.truncated, record.rewards != 0)
        ends = record.final_inputs[record.truncated], self._inputs
        return Played(record.inputs, logits, values, record.actions, *outcomes, *ends)

    def state_dict(self) -> dict[str, Any]:
        games = {"envs": self.envs.state_dict(screens=False), "inputs": self._inputs}
        return {"rewards": self.rewards.state_dict()} | games

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rewards.load_state_dict(state["rewards"])
        self.envs.load_state_dict(state["envs"])
        self._inputs, self.started = np.asarray(state["inputs"]), True
