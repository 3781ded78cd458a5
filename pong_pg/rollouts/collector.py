"""Plays the envs with a policy, and returns what happened as a Rollout.

`Collector` is the definition. `CompiledCollector` gives the same rollouts from compiled code.
"""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pong_pg.games.envs import AtariEnvs
from pong_pg.games.game import Envs
from pong_pg.networks.network import RECENT_ACTIONS, encode_spans, screens_from_spans
from pong_pg.networks.policy import SCREENS_AT_ONCE, Actor, Behaviour, Policy
from pong_pg.rollouts.rollout import Rollout
from pong_pg.settings.declared import RolloutOptions
from pong_pg.support.errors import RunError


class Played(NamedTuple):
    """What T steps of N envs gave. Every array begins (T, N), except for the last two."""

    inputs: np.ndarray
    logits: np.ndarray
    values: np.ndarray | None
    """None unless the critic shares the policy's network."""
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
        num_envs = self.envs.num_envs
        rng = None if self.behaviour.greedy else self.rng
        self.actor = Actor(self.policy, self.behaviour.forward, num_envs, rng)
        self.rewards = RewardTransform(self.options.rewards, self.discount, num_envs)
        self.observations = np.zeros(0)
        self.started = False
        self._spare_memory: list[np.ndarray] = []

    def collect(self) -> Rollout:
        """Play one rollout, and add the critic's values to it."""
        if not self.started or self.options.fresh_rollouts:
            self.start_episodes()
        played = self.play()
        if not isinstance(self.envs, AtariEnvs):  # Those check each screen as it is made.
            _require_numbers(played)

        values = played.values
        if values is None:  # a separate critic can look at the whole rollout at once
            all_inputs = played.inputs.reshape(-1, *played.inputs.shape[2:])
            values = self._values(all_inputs).reshape(played.rewards.shape)
        next_values = np.concatenate([values[1:], self._values(played.next_inputs)[None]])
        if len(played.final_inputs):
            next_values[played.truncated] = self._values(played.final_inputs)

        rewards = self.rewards(played.rewards, played.terminated | played.truncated)
        arrays = dict(
            inputs=played.inputs,
            actions=played.actions,
            logits=played.logits,
            rewards=rewards.astype(np.float32),
            game_rewards=played.rewards.astype(np.float32),
            terminated=played.terminated,
            truncated=played.truncated,
            points=played.points,
            values=values,
            next_values=next_values,
        )
        device = self.policy.device
        return Rollout(**{name: torch.from_numpy(x).to(device) for name, x in arrays.items()})

    def play(self) -> Played:
        envs, actor = self.envs, self.actor
        decisions, outcomes = [], []
        final_inputs: list[np.ndarray] = []
        has_ended = np.zeros(envs.num_envs, bool)
        envs.draw_ahead(self.options.rollout_steps)
        for step in range(self.options.rollout_steps):
            decision = actor.act(self.observations)
            if step == 0:  # Screens take so much memory that they go straight to their place.
                shape = (self.options.rollout_steps, *decision.inputs.shape)
                inputs = self._room_for_inputs(shape, decision.inputs.dtype)
            inputs[step] = decision.inputs
            outcome = envs.step(self.policy.spaces.to_env(decision.actions))
            self.observations, rewards, terminated, truncated, info = outcome
            decisions.append((decision.logits, decision.values, decision.actions))
            outcomes.append((rewards, terminated, truncated, envs.points(terminated, info)))
            if "final_obs" not in info:  # no episode ended on this step
                continue
            if truncated.any():
                final = self.observations.copy()
                final[truncated] = np.stack(info["final_obs"][truncated])
                final_inputs.extend(actor.encode(final)[truncated])
            actor.forget(terminated | truncated)
            has_ended |= terminated | truncated
            if self.may_stop(has_ended):
                break

        logits, values, actions = zip(*decisions, strict=True)
        rewards, terminated, truncated, points = map(np.stack, zip(*outcomes, strict=True))
        return Played(
            inputs=inputs[: len(decisions)],
            logits=np.stack(logits),
            values=None if values[0] is None else np.stack(values),
            actions=np.stack(actions),
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            points=points,
            final_inputs=np.array(final_inputs),
            next_inputs=actor.encode(self.observations),
        )

    def _room_for_inputs(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An earlier rollout's memory, if nobody holds that any more. New memory fills slowly."""
        memory = self._spare_memory.pop() if self._spare_memory else np.empty(shape, dtype)
        lent = np.asarray(memory.data)  # Every view of this keeps it, and not just `memory`, alive.
        weakref.finalize(lent, self._spare_memory.append, memory)
        return lent

    def may_stop(self, has_ended: np.ndarray) -> bool:
        """Whether to end a rollout early, given which envs have ended an episode in it."""
        return False

    def start_episodes(self) -> None:
        self.actor.forget()
        self.rewards.forget()
        seed: Any = int(self.rng.integers(2**31))
        if self.options.same_starts:
            seed = [seed] * self.envs.num_envs
        self.observations = np.asarray(self.envs.reset(seed=seed)[0])
        self.started = True

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"rewards": self.rewards.state_dict()}
        if self.envs.resumable and self.started:
            state |= {"envs": self.envs.state_dict(), "recent_actions": self.actor.recent_actions}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rewards.load_state_dict(state["rewards"])
        if "inputs" in state:  # a compiled collector saves spans in place of screens
            spans, actions = torch.as_tensor(state["inputs"]).tensor_split([-RECENT_ACTIONS], dim=1)
            envs = state["envs"] | {"stack": screens_from_spans(spans)}
            state = {"envs": envs, "recent_actions": actions}
        if "envs" in state:
            self.observations = self.envs.load_state_dict(state["envs"])
            self.actor.recent_actions[:] = state["recent_actions"]
            self.started = True

    @torch.no_grad()
    def _values(self, inputs: np.ndarray) -> np.ndarray:
        if self.policy.critic == "none":
            return np.zeros(len(inputs), np.float32)
        at_once = SCREENS_AT_ONCE if inputs.dtype == np.uint8 else len(inputs)
        parts = torch.from_numpy(inputs).split(at_once)
        values = [self.policy.value(part.to(self.policy.device)) for part in parts]
        return torch.cat(values).cpu().numpy()


class CompiledCollector(Collector):
    """The same rollouts, whose inputs are Pong's spans whatever the network."""

    envs: AtariEnvs

    @staticmethod
    def can_play(envs: Envs, policy: Policy, behaviour: Behaviour) -> bool:
        if type(envs) is not AtariEnvs or "Pong's screens" not in envs.rules.observes:
            return False
        return envs.engine == "fast" and behaviour == Behaviour(policy) and policy.twin is not None

    def start_episodes(self) -> None:
        super().start_episodes()
        self._inputs = encode_spans(self.observations, self.actor.recent_actions)

    def play(self) -> Played:
        from pong_pg.fast.rollout import play_rollout  # numba is slow to import

        steps = self.options.rollout_steps
        draws = self.envs.draw_ahead(steps)
        uniforms = self.rng.random((steps, self.envs.num_envs, self.policy.spaces.actions))
        record = play_rollout(self.envs, self.policy, self._inputs, draws, uniforms)
        logits, values = np.split(record.outputs, [uniforms[0].size], axis=1)
        return Played(
            inputs=record.inputs,
            logits=logits.reshape(uniforms.shape),
            values=values if self.policy.critic == "shared" else None,
            actions=record.actions,
            rewards=record.rewards,
            terminated=record.terminated,
            truncated=record.truncated,
            points=record.rewards != 0,
            final_inputs=record.final_inputs[record.truncated],
            next_inputs=self._inputs,
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "rewards": self.rewards.state_dict(),
            "envs": self.envs.state_dict(screens=False),
            "inputs": self._inputs,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._inputs = encode_spans(self.observations, self.actor.recent_actions)


class RewardTransform:
    """Puts rewards on a scale that one learning rate suits. Scores never pass through here.

    `kind` is "raw" (unchanged), "sign" (-1, 0 or 1) or "scaled" (divided by the standard deviation
    of all discounted returns so far).
    """

    def __init__(self, kind: str, discount: float, num_envs: int) -> None:
        self.kind = kind
        self.discount = discount
        self.returns = np.zeros(num_envs)
        self.moments = np.zeros(3)  # the count, sum and sum of squares of the returns

    def __call__(self, rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if self.kind == "raw":
            return rewards
        if self.kind == "sign":
            return np.sign(rewards)
        for reward, end in zip(rewards, ends, strict=True):
            self.returns = self.discount * self.returns + reward
            self.moments += len(reward), self.returns.sum(), self.returns @ self.returns
            self.returns[end] = 0
        mean, mean_square = self.moments[1:] / self.moments[0]
        deviation = np.sqrt(max(mean_square - mean**2, 0))
        return rewards / deviation if deviation > 1e-6 else rewards

    def forget(self) -> None:
        self.returns[:] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns[:] = state["returns"]
        self.moments[:] = state["moments"]


def _require_numbers(played: Played) -> None:
    inputs_are_finite = played.inputs.dtype.kind != "f" or np.isfinite(played.inputs).all()
    if not (inputs_are_finite and np.isfinite(played.rewards).all()):
        raise RunError("the environment gave a reward or observation that is not a number.")
