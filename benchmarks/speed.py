"""Our speed and memory, as ratios to the peer and to ALE, all timed in this one run.

python -m benchmarks.speed [--parts default quick best algorithms cores cold memory ale engine]

Times are `train_seconds`. Scores on stock ALE are of whole games, played by play.py.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import pong_pg
from benchmarks.common import (
    PEER_STEPS_TO_18,
    QUIET,
    ROOT,
    header,
    pace,
    peer_seconds,
    row,
    score,
    train,
    workspace,
)

PARTS = ("default", "quick", "best", "algorithms", "cores", "cold", "memory", "ale", "engine")


def on_ale(folder: Path, peer_rate: float) -> None:
    _, measured = train(folder / "ale", "--engine", "ale", "--steps", 200_000, *QUIET)
    rate = pace(folder / "ale")
    print(f"Training on ALE: {rate:,.0f} steps/s, {rate / peer_rate:.1f} times the peer; ", end="")
    print(f"{measured.peak_mb:,.0f} MB over all processes", flush=True)


def engine_rate(engine: str, steps: int) -> float:
    envs = pong_pg.make_vec(32, engine=engine, workers=1)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(steps)]
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    rate = 32 * steps / (time.perf_counter() - start)
    envs.close()
    return rate


def engines() -> None:
    fast, ale = engine_rate("fast", 8000), engine_rate("ale", 300)
    print(f"32 envs on one core: fast {fast:,.0f} steps/s, ALE {ale:,.0f}: {fast / ale:.1f} times")


def solve(folder: Path, flag: str, seeds: Sequence[int], games: int, peer_rate: float) -> None:
    """The score on stock ALE has the sticky actions that the run was trained with."""
    # `best` is close to the published record, which 100 games are too few to tell it from.
    on_engine = ["--eval-on=engine", "--eval-games=1000"] if flag == "--preset=best" else []
    print(f"\ntrain.py {' '.join([flag, *on_engine])}, and {games} games on stock ALE")
    names = "training (s)", "whole command (s)", "MB", "stock ALE", "engine: sticky", "not sticky"
    header("seed", *names)
    table = []
    for seed in seeds:
        run = folder / f"{flag.partition('=')[2]}-{seed}"
        summary, measured = train(run, flag, *on_engine, "--seed", seed)
        scores = score(run, "--games", games), summary["score_sticky"], summary["score"]
        table.append((summary["train_seconds"], measured.seconds, measured.peak_mb, *scores))
        row([seed, *(f"{figure:.2f}" for figure in table[-1])])
    means = list(map(fmean, zip(*table, strict=True)))
    row(["mean", *(f"{figure:.2f}" for figure in means)])
    print(f"1/{PEER_STEPS_TO_18 / peer_rate / means[0]:.0f} of the peer's time to 18", flush=True)


def cores(folder: Path) -> None:
    """In turns, since a machine's speed drifts."""
    allowed, rates = sorted(os.sched_getaffinity(0)), {1: 0.0, 2: 0.0}
    for turn, count in enumerate((1, 2, 2, 1)):
        os.sched_setaffinity(0, allowed[:count])
        command = [sys.executable, "train.py", *QUIET, f"--out={folder}/cores-{turn}"]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        rates[count] += pace(folder / f"cores-{turn}") / 2
    os.sched_setaffinity(0, allowed)
    print(f"{rates[1]:,.0f} steps/s on one core, {rates[2]:,.0f} on two: {rates[2] / rates[1]:.2f}")


def cold_start(folder: Path) -> None:
    fresh_cache = os.environ | {"PONG_PG_CACHE": str(folder / "cache")}
    for name in ("cold", "warm"):
        summary, _ = train(folder / name, "--steps", 1, *QUIET, env=fresh_cache)
        print(f"Process start to the first update, {name} cache: {summary['train_seconds']:.1f} s")


def memory(folder: Path, steps: int) -> None:
    for budget in (steps, 10 * steps):
        _, measured = train(folder / f"steps-{budget}", "--steps", budget)
        print(f"Peak memory over {budget:,} steps: {measured.peak_mb:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=610, help="the first")
    parser.add_argument("--memory-steps", type=int, default=9_000_000)
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        train(folder / "warm-up", "--steps", 1, *QUIET)
        if set(options.parts) - {"cores", "cold", "memory", "engine"}:
            peer_rate = PEER_STEPS_TO_18 / peer_seconds()

        def scored(flag: str, seeds: int, games: int) -> None:
            solve(folder, flag, range(options.seed, options.seed + seeds), games, peer_rate)

        parts = {
            "ale": lambda: on_ale(folder, peer_rate),
            "engine": engines,
            "default": lambda: scored("--preset=default", seeds=5, games=30),
            "quick": lambda: scored("--preset=quick", seeds=10, games=5),
            "best": lambda: scored("--preset=best", seeds=3, games=50),
            "algorithms": lambda: [
                scored(f"--algo={a}", 3, 6) for a in ("vpg", "trpo", "reinforce")
            ],
            "cores": lambda: cores(folder),
            "cold": lambda: cold_start(folder),
            "memory": lambda: memory(folder, options.memory_steps),
        }
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
