"""Studies: the time to a verdict, the use of cores, memory, and the rate of false wins.

python -m benchmarks.studies [--parts verdict cores memory false-wins]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, header, measure, peer_seconds, row, workspace
from pong_pg.studies.statistics import BATCH, LOOKS, decide_in_batches

PARTS = ("verdict", "cores", "memory", "false-wins")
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


def verdicts(folder: Path, first: int) -> None:
    peer = peer_seconds()
    header("first seed", "verdict", "seeds", "ratio", "clip", "p", "seconds", "of the peer's time")
    for seed in range(first, first + 300, 100):
        seconds, share, printed = timed(folder / f"verdict-{seed}", f"--seed={seed}")
        (one,) = printed["comparisons"]
        figures = (f"{one[name]:.3g}" for name in ("seeds", "score", "baseline_score", "p"))
        speed = f"{seconds:.0f} ({share:.0%} training)", f"1/{peer / seconds:.0f}"
        row([seed, one["verdict"], *figures, *speed])


def cores(folder: Path, seeds: int) -> None:
    """In turns, since a machine's speed drifts."""
    allowed, taken = sorted(os.sched_getaffinity(0)), {1: [], 2: []}
    for turn, count in enumerate((2, 1, 2)):
        os.sched_setaffinity(0, allowed[:count])
        seconds, share, _ = timed(folder / f"turn-{turn}", f"--seeds={seeds}")
        taken[count].append(seconds)
        print(f"{count} core(s): {seconds:.0f} s, {share:.0%} of it training", flush=True)
    os.sched_setaffinity(0, allowed)
    print(f"Two cores give {np.mean(taken[1]) / np.mean(taken[2]):.2f} times one.")


def skewed(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return 21 - rng.lognormal(1, 1, shape)


def two_peaked(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """As on Pong: most seeds learn to win, and some stay on a plateau."""
    return np.where(rng.random(shape) < 0.3, rng.normal(0, 6, shape), rng.normal(19, 1, shape))


def false_wins(scores, variants: int, studies: int = 2000) -> float:
    """The share of studies of equal variants in which --seeds auto calls any difference."""
    tables = scores(np.random.default_rng(0), (studies, variants, BATCH * LOOKS)).tolist()
    decided = (decide_in_batches(base, rest) for base, *rest in tables)
    return sum(any(test.p <= 0.05 for test in tests) for tests in decided) / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=3000, help="the first verdict's first")
    parser.add_argument("--seeds", type=int, default=10, help="of each variant, for cores")
    parser.add_argument("--keep", type=Path, help="a folder to keep the studies in")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        if "verdict" in options.parts:
            verdicts(folder, options.seed)
        if "cores" in options.parts:
            cores(folder, options.seeds)
        for runs in (10, 100) if "memory" in options.parts else ():
            size = f"--seeds={runs // 2}", f"--out={folder / f'runs-{runs}'}"
            print(f"{runs} runs: {measure('compare.py', *SHORT_RUNS, *size).peak_mb:,.0f} MB")
        for scores in (skewed, two_peaked) if "false-wins" in options.parts else ():
            for variants in (2, 6):
                print(f"{variants} variants, {scores.__name__}: {false_wins(scores, variants):.2%}")


if __name__ == "__main__":
    main()
