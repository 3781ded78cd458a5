"""Our scores, speed and memory. Times are ratios to the peer's, which is timed in the same run.

python -m benchmarks.speed [--parts default cnn-quick ...] [--csv FILE] [--keep DIR]

Times are `train_seconds`. Scores are of whole games on stock ALE, played by play.py, with the
sticky actions that the run was trained with.
"""

import argparse
import csv
import os
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import pong_pg
from benchmarks.common import (
    PEER_STEPS_TO_18,
    QUIET,
    header,
    pace,
    peer_seconds,
    row,
    score,
    train,
    workspace,
)
from pong_pg.fast.threads import ThreadPool
from pong_pg.training.trainer import open_trainer


class Scored(NamedTuple):
    flags: str
    seeds: int
    games: int


SCORED = {
    "default": Scored("", 5, 20),
    "cnn-quick": Scored("--network cnn --preset quick", 10, 4),
    "quick": Scored("--preset quick", 3, 4),
    "correlation": Scored("--network correlation", 2, 10),
    "reinforce": Scored("--algo reinforce", 1, 20),
    "vpg": Scored("--algo vpg", 1, 20),
    "trpo": Scored("--algo trpo", 1, 20),
    "best": Scored("--preset best", 1, 20),
}
PARTS = (*SCORED, "pace", "plain", "cold", "engine")
COLUMNS = "command", "seed", "games", "score", "seconds", "peer_seconds", "peak_mb"
OWN = "benchmarks/networks.py"
PACES: dict[str, dict[str, Any]] = {
    "the default": {},
    "a subclass of PPO": {"algo": f"{OWN}:Subclass"},
    "the default on one core": {"workers": 1},
    **{
        name: {"network": f"{OWN}:{name}"}
        for name in ("Unpadded", "Padded", "SmallDQN", "StridedStack", "PoolingNet")
    },
}


def solve(folder: Path, part: Scored, first_seed: int, peer: float) -> list[list[Any]]:
    command = f"train.py {part.flags}".strip()
    print(f"\n{command}, and {part.games} games on stock ALE")
    header("seed", "score", "training (s)", "share of the peer's time", "MB")
    rows = []
    for seed in range(first_seed, first_seed + part.seeds):
        run = folder / str(seed)
        summary, measured = train(run, *part.flags.split(), "--seed", seed, *QUIET)
        mean, seconds = round(score(run, "--games", part.games), 2), summary["train_seconds"]
        row([seed, mean, f"{seconds:.1f}", f"1/{peer / seconds:.0f}", f"{measured.peak_mb:.0f}"])
        timings = round(seconds, 1), round(peer), round(measured.peak_mb)
        rows.append([command, seed, part.games, mean, *timings])
    mean, seconds = (fmean(one[column] for one in rows) for column in (3, 4))
    row(["mean", f"{mean:.2f}", f"{seconds:.1f}", f"1/{peer / seconds:.0f}", ""])
    return rows


def paces(seconds: float = 4.0) -> None:
    """The median update of the default recipe, and how much of it the thread pool can share out."""
    real_run, in_pool = ThreadPool.run, [0.0]

    def timed_run(*arguments: Any) -> None:
        start = time.perf_counter()
        real_run(*arguments)
        in_pool[0] += time.perf_counter() - start

    ThreadPool.run = timed_run
    header("run", "steps/s", "share of the time in the thread pool")
    for name, settings in PACES.items():
        config, updates = pong_pg.Config(**settings), []
        with open_trainer(config) as trainer:
            trainer.step()
            while sum(total for total, _ in updates) < seconds:
                start, in_pool[0] = time.perf_counter(), 0.0
                trainer.step()
                updates.append((time.perf_counter() - start, in_pool[0]))
        rate = config.num_envs * config.rollout_steps / median(total for total, _ in updates)
        row([name, f"{rate:,.0f}", f"{median(part / total for total, part in updates):.0%}"])
    ThreadPool.run = real_run


def from_the_peer(folder: Path, peer: float) -> None:
    """One change at a time. Plain torch gets two updates, which is too few for any trial games."""
    header("run", "steps/s", "times the row above")
    before = PEER_STEPS_TO_18 / peer
    for name, flags in (
        ("the small CNN and its recipe", "--steps 16000 --engine ale --no-compiled"),
        ("on the fast engine", "--steps 16000 --no-compiled"),
        ("with the twin", "--steps 400000"),
    ):
        train(folder / name, "--network=cnn", "--preset=quick", *flags.split(), *QUIET)
        rate = pace(folder / name)
        row([name, f"{rate:,.0f}", f"{rate / before:.1f}"])
        before = rate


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


def cold_start(folder: Path) -> None:
    fresh_cache = os.environ | {"PONG_PG_CACHE": str(folder / "cache")}
    for name in ("cold", "warm"):
        summary, _ = train(folder / name, "--steps", 1, *QUIET, env=fresh_cache)
        print(f"Process start to the first update, {name} cache: {summary['train_seconds']:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=920, help="the first")
    parser.add_argument("--csv", type=Path, help="a file to add each seed's figures to")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        train(folder / "warm-up", "--algo", "trpo", "--steps", 1, *QUIET)
        peer = peer_seconds() if {*SCORED, "plain"}.intersection(options.parts) else 0.0
        others = {
            "pace": paces,
            "plain": lambda: from_the_peer(folder, peer),
            "cold": lambda: cold_start(folder),
            "engine": engines,
        }
        for part in options.parts:
            if part in others:
                others[part]()
                continue
            rows = solve(folder / part, SCORED[part], options.seed, peer)
            if options.csv:
                with options.csv.open("a", newline="", encoding="utf-8") as file:
                    csv.writer(file, lineterminator="\n").writerows(
                        [COLUMNS] * (not file.tell()) + rows
                    )


if __name__ == "__main__":
    main()
