"""Studies: the time to a verdict, the agreement of seeds, memory, and the rate of false wins.

python -m benchmarks.studies [--parts verdict preset memory false-wins tasks]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, header, measure, peer_seconds, row, workspace
from pong_pg.maths.intervals import ALPHA
from pong_pg.studies.statistics import (
    BATCH,
    LOOKS,
    decide_in_batches,
    decide_once,
    mean_over_tasks,
    normalised,
)

PARTS = ("verdict", "preset", "memory", "false-wins", "tasks")
SHORT_RUNS = (
    "--env=CartPole-v1",
    "--surrogates",
    "clip",
    "ratio",
    "--eval-games=1",
    "--steps=2048",
)


def timed(out: Path, *flags: str) -> tuple[float, float, dict]:
    """The whole command's seconds, the share of its cores' time spent training, and its JSON."""
    command, start = [sys.executable, "compare.py", "--json", f"--out={out}", *flags], time.time()
    done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    seconds = time.time() - start
    with (out / "results.csv").open() as file:
        training = sum(float(run["train_seconds"]) for run in csv.DictReader(file))
    return seconds, training / seconds / len(os.sched_getaffinity(0)), json.loads(done.stdout)


def verdicts(folder: Path, first: int, peer: float) -> None:
    """The study that runs with no flags."""
    seconds, share, printed = timed(folder / "verdict", f"--seed={first}")
    header("task", "verdict", "seeds", "ratio", "clip", "p")
    for one in printed["comparisons"][0]["by_task"]:
        figures = (f"{one[name]:.3g}" for name in ("seeds", "score", "baseline_score", "p"))
        row([one["task"], one["verdict"], *figures])
    print(f"{seconds:.0f} s, {share:.0%} of it training: 1/{peer / seconds:.0f} of the peer's time")


def preset(folder: Path, first: int, peer: float) -> None:
    """The time for two variants and ten seeds, and how closely twenty seeds agree."""
    flags = "--surrogates", "clip", "spo", "--seeds=10", f"--seed={first}"
    seconds, share, printed = timed(folder / "two-variants", *flags)
    print(f"{seconds:.0f} s, {share:.0%} of it training: 1/{peer / seconds:.0f} of the peer's time")
    flags = "--surrogates", "clip", "--seeds=10", f"--seed={first + 10}"
    *_, more = timed(folder / "more-seeds", *flags)
    scores = printed["variants"][0]["scores"] + more["variants"][0]["scores"]
    print(f"clip's scores: {', '.join(f'{score:.1f}' for score in scores)}")
    print(f"Their mean is {np.mean(scores):.1f}, with a deviation of {np.std(scores, ddof=1):.2f}.")


def skewed(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return 21 - rng.lognormal(1, 1, shape)


def two_peaked(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """As on Pong: most seeds learn to win, and some stay on a plateau."""
    return np.where(rng.random(shape) < 0.3, rng.normal(0, 6, shape), rng.normal(19, 1, shape))


def four_tasks(rng: np.random.Generator, variants: int) -> np.ndarray:
    """Scores (variants, tasks, seeds) of equal variants, on tasks of very unequal scales.

    The last two tasks share most of a seed's luck, as two similar tasks do.
    """
    shape = (variants, BATCH * LOOKS)
    luck = rng.normal(size=shape)
    tasks = [
        two_peaked(rng, shape),
        np.minimum(rng.normal(450, 120, shape), 500),
        -9000 + 2000 * luck,
        0.5 + 0.01 * (luck + 0.3 * rng.normal(size=shape)),
    ]
    return np.stack(tasks, axis=1)


def calls_a_difference(pairs_of, seeds: int | str) -> bool:
    """`pairs_of(n)` gives the pairs to test on n seeds, and `seeds` is as --seeds takes it."""
    results = decide_in_batches(pairs_of) if seeds == "auto" else decide_once(pairs_of(seeds))
    return any(result.p <= ALPHA for result in results)


def pairs_on_one_task(table: list, seeds: int) -> list:
    baseline, *others = (scores[:seeds] for scores in table)
    return [(other, baseline) for other in others]


def pairs_over_tasks(table: np.ndarray, seeds: int) -> list:
    by_task = [normalised(task[:, :seeds].tolist(), None) for task in table.swapaxes(0, 1)]
    means = [mean_over_tasks(of_variant) for of_variant in zip(*by_task, strict=True)]
    return pairs_on_one_task(means, seeds)


def false_wins(scores, variants: int, seeds: int | str = "auto", studies: int = 2000) -> float:
    """The share of studies of equal variants that call any difference."""
    tables = scores(np.random.default_rng(0), (studies, variants, BATCH * LOOKS)).tolist()
    return np.mean([calls_a_difference(partial(pairs_on_one_task, t), seeds) for t in tables])


def false_wins_over_tasks(variants: int, seeds: int | str, studies: int = 4000) -> float:
    """The same, for the verdict over all of four tasks."""
    rng = np.random.default_rng(0)
    tables = (four_tasks(rng, variants) for _ in range(studies))
    return np.mean([calls_a_difference(partial(pairs_over_tasks, t), seeds) for t in tables])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=3000, help="the first")
    parser.add_argument("--keep", type=Path, help="a folder to keep the studies in")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        peer = peer_seconds() if {"verdict", "preset"}.intersection(options.parts) else 0.0
        if "verdict" in options.parts:
            verdicts(folder, options.seed, peer)
        if "preset" in options.parts:
            preset(folder, options.seed + 100, peer)
        if "memory" in options.parts:
            for runs in (10, 100):
                size = f"--seeds={runs // 2}", f"--out={folder / f'runs-{runs}'}"
                print(f"{runs} runs: {measure('compare.py', *SHORT_RUNS, *size).peak_mb:,.0f} MB")
    if "false-wins" in options.parts:
        for scores, variants in product((skewed, two_peaked), (2, 6)):
            print(f"{variants} variants, {scores.__name__}: {false_wins(scores, variants):.2%}")
    if "tasks" in options.parts:
        for variants, seeds in product((2, 4), (5, 10, "auto")):
            share = false_wins_over_tasks(variants, seeds)
            print(f"{variants} variants, four tasks, --seeds {seeds}: {share:.2%}", flush=True)


if __name__ == "__main__":
    main()
