"""Every algorithm at its defaults, on fresh seeds: scores, steps and seconds in one table.

python -m benchmarks.algorithms [--envs Pong ...] [--algos ppo ...] [--seeds 800 801 802]

Each run has one core, and as many go at once as there are cores. Other flags, such as
--sticky 0.25 or --preset course, are passed on to train.py.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium

from benchmarks.common import header, measure, row, train, workspace
from pong_pg import Config
from pong_pg.support.workers import available_cores
from pong_pg.training.folder import RunFolder

ENVS = ("Pong", "CartPole-v1", "Pendulum-v1")
ALGOS = ("ppo", "vpg", "trpo", "reinforce", "eppo")


def spread(values: list[float | None]) -> str:
    if None in values:
        return "-"
    return f"**{median(values):.1f}** ({', '.join(f'{value:.1f}' for value in values)})"


def summary(folder: Path, env: str, algo: str, seed: int, flags: list[str]) -> dict[str, Any]:
    run = RunFolder(folder / re.sub(r"[^\w.]+", "-", " ".join([env, algo, *flags, str(seed)])))
    if run.holds_run:
        measure("train.py", "--resume", run.path)
        return run.read_summary()
    settings = ("--env", env, "--algo", algo, "--seed", seed, "--workers", 1, "--no-video")
    return train(run.path, *settings, *flags)[0]


def random_score(env_id: str, seed: int, episodes: int = 20) -> float:
    env, total = gymnasium.make(env_id), 0.0
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(episodes):
        over = False
        while not over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, over = total + float(reward), terminated or truncated
        env.reset()
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--algos", nargs="+", default=ALGOS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[800, 801, 802])
    parser.add_argument("--keep", type=Path, help="keep runs here, and reuse those it holds")
    parser.add_argument("--at-once", type=int, default=available_cores())
    options, passed_on = parser.parse_known_args()
    with workspace(options.keep) as folder, ThreadPoolExecutor(options.at_once) as pool:
        header("env", "algorithm", "score: median (seeds)", "sticky score", "steps", "seconds")
        jobs = {
            case: [pool.submit(summary, folder, *case, seed, passed_on) for seed in options.seeds]
            for case in product(options.envs, options.algos)
        }
        for (env, algo), seeds in jobs.items():
            try:
                runs = [job.result() for job in seeds]
            except BaseException:
                pool.shutdown(cancel_futures=True)
                raise
            scores = (spread([run[key] for run in runs]) for key in ("score", "score_sticky"))
            costs = (median(run[key] for run in runs) for key in ("steps", "train_seconds"))
            row([env, algo, *scores, *(f"{cost:,.0f}" for cost in costs)])
        for env in (env for env in options.envs if not Config(env=env).game.emulated):
            row([env, "random play", spread([random_score(env, s) for s in options.seeds]), *"---"])


if __name__ == "__main__":
    main()
