"""Every algorithm at its defaults, on fresh seeds: scores, steps and seconds in one table.

python -m benchmarks.algorithms [--envs Pong ...] [--algos ppo ...] [--seeds 200 201 202]

Other flags, such as --sticky 0.25 or --preset course, are passed on to train.py.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.common import header, row, train, workspace

ENVS = ("Pong", "CartPole-v1", "Pendulum-v1")
ALGOS = ("ppo", "vpg", "trpo", "reinforce", "eppo")


def spread(values: list[float | None]) -> str:
    if None in values:
        return "-"
    return f"**{median(values):.1f}** ({', '.join(f'{value:.1f}' for value in values)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--algos", nargs="+", default=ALGOS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[200, 201, 202])
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options, passed_on = parser.parse_known_args()
    with workspace(options.keep) as folder:
        header("env", "algorithm", "score: median (seeds)", "sticky score", "steps", "seconds")
        for env, algo in product(options.envs, options.algos):
            flags = ("--env", env, "--algo", algo, "--no-video", *passed_on)
            runs = [
                train(folder / f"{env}-{algo}-{seed}", *flags, "--seed", seed)[0]
                for seed in options.seeds
            ]
            scores = (spread([run[key] for run in runs]) for key in ("score", "score_sticky"))
            costs = (median(run[key] for run in runs) for key in ("steps", "train_seconds"))
            row([env, algo, *scores, *(f"{cost:,.0f}" for cost in costs)])


if __name__ == "__main__":
    main()
