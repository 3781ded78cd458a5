"""The peer: Stable-Baselines3's PPO on EnvPool, with CleanRL's settings for fast Pong.

Prints its steps per second over whole rollouts and updates, leaving out its start-up.
"""

import sys
import time
from typing import Any

import envpool
import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

ENVS = 16


class Pool(VecEnv):
    def __init__(self) -> None:
        self.pool = envpool.make_gymnasium(
            "Pong-v5", num_envs=ENVS, episodic_life=True, reward_clip=True, seed=0
        )
        screens = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
        super().__init__(ENVS, screens, gymnasium.spaces.Discrete(self.pool.action_space.n))

    def reset(self) -> np.ndarray:
        return self.pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        return observations, rewards, terminated | truncated, [{} for _ in range(ENVS)]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * ENVS

    def close(self) -> None:
        self.pool.close()

    set_attr = env_method = env_is_wrapped = None  # abstract in VecEnv, and never called by PPO


class Stopwatch(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.marks = seconds, []

    def _on_rollout_start(self) -> None:
        self.marks.append((time.perf_counter(), self.num_timesteps))

    def _on_step(self) -> bool:
        return self.marks[-1][0] - self.marks[0][0] < self.seconds


def main() -> None:
    stopwatch = Stopwatch(float(sys.argv[1]))
    PPO(
        "CnnPolicy",
        Pool(),
        n_steps=128,
        batch_size=256,
        n_epochs=3,
        clip_range=0.2,
        ent_coef=0.01,
        learning_rate=lambda left: 2.5e-4 * left,
        device="cpu",
    ).learn(10_000_000, callback=stopwatch)
    (start, _), *_, (end, steps) = stopwatch.marks
    print(steps / (end - start))


if __name__ == "__main__":
    main()
