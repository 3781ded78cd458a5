"""The course's drop-in: its speed against plain Gymnasium workers, and that its loop learns.

python -m benchmarks.course [--parts speed loop learn] [--until -12]
"""

import argparse
import time
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
import torch

from pong_pg import pong_utils

PARTS = ("speed", "loop", "learn")
GAMES, TMAX, ITERATIONS = 8, 320, 500


def stock_pong() -> Any:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gymnasium.make("ALE/Pong-v5", repeat_action_probability=0.0)


class PlainWorkers:
    """Eight Gymnasium processes, behind the part of `parallelEnv` that collecting uses."""

    def __init__(self) -> None:
        self.envs = gymnasium.vector.AsyncVectorEnv([stock_pong] * GAMES, context="spawn")
        self.ps, self.reset, self.close = self.envs.processes, self.envs.reset, self.envs.close

    def step(self, actions: Any) -> Any:
        frames, rewards, terminated, truncated, info = self.envs.step(np.array(actions))
        return frames, rewards, terminated | truncated, info


def collecting() -> None:
    policy, sides = pong_utils.Policy(), (pong_utils.parallelEnv(n=GAMES), PlainWorkers())
    seconds = [0.0, 0.0]
    for tmax in (5, TMAX, TMAX, TMAX):  # in turns, after one round to warm up
        for side, envs in enumerate(sides):
            start = time.perf_counter()
            pong_utils.collect_trajectories(envs, policy, tmax)
            seconds[side] += (time.perf_counter() - start) * (tmax == TMAX) / 3
    for envs in sides:
        envs.close()
    ours, plain = seconds
    print(f"A rollout: ours {ours:.2f} s, plain {plain:.2f} s: {plain / ours:.2f} times as fast")


def loop_times() -> None:
    """One iteration of the PPO notebook's loop: a rollout, and four passes over it."""
    policy, envs = pong_utils.Policy(), pong_utils.parallelEnv(n=GAMES, seed=0)
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-4)
    times = []
    for tmax in (10, TMAX, TMAX):  # the first warms up
        start = time.perf_counter()
        rollout = pong_utils.collect_trajectories(envs, policy, tmax)
        collected = time.perf_counter()
        for _ in range(4):
            optimizer.zero_grad()
            (-pong_utils.clipped_surrogate(policy, *rollout)).backward()
            optimizer.step()
        times.append((collected - start, time.perf_counter() - collected))
    envs.close()
    collecting, learning = np.mean(times[1:], axis=0)
    print(f"An iteration: {collecting:.2f} s to collect, and {learning:.2f} s to learn")


def notebook_loop(target: float) -> None:
    """The PPO notebook's loop and numbers, until ten iterations average `target`."""
    torch.manual_seed(0)
    np.random.seed(0)
    policy, envs = (
        pong_utils.Policy().to(pong_utils.device),
        pong_utils.parallelEnv(n=GAMES, seed=0),
    )
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-4)
    epsilon, beta, scores = 0.1, 0.01, []
    for iteration in range(1, ITERATIONS + 1):
        *rollout, rewards = pong_utils.collect_trajectories(envs, policy, tmax=TMAX)
        for _ in range(4):
            loss = -pong_utils.clipped_surrogate(
                policy, *rollout, rewards, epsilon=epsilon, beta=beta
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        epsilon, beta = epsilon * 0.999, beta * 0.995
        scores.append(np.sum(rewards, axis=0).mean())
        if iteration % 10 == 0:
            print(f"Iterations {iteration - 9}-{iteration}: {fmean(scores[-10:]):.1f}", flush=True)
            if fmean(scores[-10:]) >= target:
                break
    envs.close()
    if fmean(scores[-10:]) < target:
        raise SystemExit(f"The window score did not reach {target}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--until", type=float, default=-12, help="random play gets -14")
    options = parser.parse_args()
    if "speed" in options.parts:
        collecting()
    if "loop" in options.parts:
        loop_times()
    if "learn" in options.parts:
        notebook_loop(options.until)


if __name__ == "__main__":
    main()
