"""How studies scale: over cores, and over the number of runs.

python -m benchmarks.studies [--parts cores memory]
"""

import argparse
import os
from pathlib import Path

from benchmarks.common import Measured, measure, workspace

SHORT_RUNS = ("--env", "CartPole-v1", "--surrogates", "clip", "ratio", "--eval-games", 1)


def study(out: Path, runs: int, steps: int) -> Measured:
    return measure("compare.py", *SHORT_RUNS, "--seeds", runs // 2, "--steps", steps, "--out", out)


def cores(folder: Path, runs: int, steps: int) -> None:
    allowed, seconds = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        os.sched_setaffinity(0, allowed[:count])
        seconds.append(study(folder / f"cores-{count}", runs, steps).seconds)
        print(f"{count} core(s): {runs * steps / seconds[-1]:,.0f} steps/s, report included")
    os.sched_setaffinity(0, allowed)
    print(f"Two cores deliver {seconds[0] / seconds[1]:.2f} times the steps per second of one.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=("cores", "memory"), default=("cores", "memory")
    )
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--steps", type=int, default=20_480)
    options = parser.parse_args()
    with workspace(None) as folder:
        if "cores" in options.parts:
            cores(folder, options.runs, options.steps)
        for runs in (10, 100) if "memory" in options.parts else ():
            print(f"{runs} runs: {study(folder / f'runs-{runs}', runs, 2048).peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
