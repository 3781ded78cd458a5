"""Studies: the time to a verdict, the agreement of seeds, memory, and simulated verdicts.

python -m benchmarks.studies [--parts preset memory simulation]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, header, measure, peer_seconds, row, workspace
from pong_pg.maths.intervals import ALPHA
from pong_pg.studies import statistics
from pong_pg.studies.statistics import BATCH, LOOKS, Standard

PARTS = ("preset", "memory", "simulation")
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


def preset(folder: Path, first: int) -> None:
    """The study that runs with no flags, which has two variants of five seeds, and five more."""
    peer = peer_seconds()
    seconds, share, printed = timed(folder / "no-flags", f"--seed={first}")
    print(f"{seconds:.0f} s, {share:.0%} of it training: 1/{peer / seconds:.1f} of the peer's time")
    for variant in printed["variants"]:
        print(f"{variant['name']}: {', '.join(f'{score:.1f}' for score in variant['scores'])}")
    print(f"The verdict is {printed['comparisons'][0]['verdict']}.")
    *_, more = timed(folder / "more-seeds", "--surrogates=clip", "--seeds=5", f"--seed={first + 5}")
    scores = printed["variants"][0]["scores"] + more["variants"][0]["scores"]
    print(f"clip's ten scores: {', '.join(f'{score:.1f}' for score in scores)}")
    print(f"Their mean is {np.mean(scores):.1f}, with a deviation of {np.std(scores, ddof=1):.2f}.")


# Simulated studies. Every variant's true mean is 0, so any verdict is false.


def peaks(*parts: tuple[float, float, float]):
    """What draws scores of mean 0 and deviation 1, from peaks of (share, centre, deviation)."""
    shares, centres, deviations = np.array(parts).T
    centres = centres - shares @ centres
    scale = np.sqrt(shares @ (centres**2 + deviations**2))

    def draw(rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        which = rng.choice(len(shares), size, p=shares)
        return (centres[which] + deviations[which] * rng.standard_normal(size)) / scale

    return draw


ONE_PEAK = peaks((1, 0, 1))
TWO_PEAKS = peaks((0.5, 0, 3), (0.5, 13, 3))  # as when runs end in the middle of Pong's jump
SHARP_PEAKS = peaks((0.5, 0, 1), (0.5, 13, 1))
LOPSIDED = peaks((0.3, 0, 6), (0.7, 19, 1))  # most seeds learn to win, and some stay on a plateau
SHAPES = {
    "One peak": ONE_PEAK,
    "Two": TWO_PEAKS,
    "Two, sharp": SHARP_PEAKS,
    "Two, lopsided": LOPSIDED,
}
RATIOS = (1, 2, 4, 8)  # of the noisy variant's spread to the steady one's
# Each design is the seeds of the noisy variant and of the steady one, and the number of tasks.
DESIGNS = {
    "4 against 4": (4, 4, 1),
    "4 against 12": (4, 12, 1),
    "5 against 5": (5, 5, 1),
    "5 against 20": (5, 20, 1),
    "20 against 5": (20, 5, 1),
    "7 against 7": (7, 7, 1),
    "10 against 10": (10, 10, 1),
    "10 against 20": (10, 20, 1),
    "14 against 14": (14, 14, 1),
    "20 against 20": (20, 20, 1),
    "auto": ("auto", "auto", 1),
    "5 seeds on 2 tasks": (5, 5, 2),
    "3 seeds on 4 tasks": (3, 3, 4),
    "5 seeds on 4 tasks": (5, 5, 4),
    "auto on 4 tasks": ("auto", "auto", 4),
}


@lru_cache(maxsize=6)  # The same scores serve for every ratio of spreads.
def draw_sample(shape, seeds: int | str, tasks: int, studies: int, variant: int = 0) -> list:
    """On several tasks, the last one's scores vary four times as much as the first one's."""
    rng = np.random.default_rng(variant)
    size = (studies, BATCH * LOOKS if seeds == "auto" else seeds)
    return [scale * shape(rng, size) for scale in np.linspace(1, 4, tasks)]


def called(ours: list, theirs: list, standard: Standard) -> np.ndarray:
    """Each study's verdict: 1 for better, -1 for worse, and 0 for none."""
    interval, p = statistics.difference(ours, theirs, standard)
    assert np.all((p < ALPHA) == misses(interval, 0)), "a verdict contradicts its interval"
    return np.sign(interval.centre) * (p < ALPHA)


def called_in_batches(samples: list, baseline: list, standard: Standard) -> np.ndarray:
    """The last verdicts (variants, studies) of --seeds auto, which adds seeds as Analysis does."""
    seeds = np.full((len(samples), len(baseline[0])), BATCH)
    calls = np.zeros(seeds.shape)
    for look in range(BATCH, BATCH * LOOKS + 1, BATCH):
        seeds[calls == 0] = look
        goes_on = seeds.max(0) == look  # and then the baseline has this many seeds too
        for number, sample in enumerate(samples):
            for n in np.unique(seeds[number, goes_on]):
                these = goes_on & (seeds[number] == n)
                ours = [scores[these, :n] for scores in sample]
                theirs = [scores[these, :look] for scores in baseline]
                calls[number, these] = called(ours, theirs, standard)
    return calls


def misses(interval: statistics.Interval, truth: float) -> np.ndarray:
    return np.greater(interval.low, truth) | np.less(interval.high, truth)


def verdicts_of(shape, ratio, design, variants=2, gap=0.0, studies=20_000) -> np.ndarray:
    """The verdicts (variants, studies) on noisy variants that are `gap` above a steady one."""
    seeds, baseline_seeds, tasks = design
    standard = Standard(variants - 1, in_batches=seeds == "auto")
    baseline = draw_sample(shape, baseline_seeds, tasks, studies)
    samples = [
        [ratio * scores + gap for scores in draw_sample(shape, seeds, tasks, studies, variant)]
        for variant in range(1, variants)
    ]
    if standard.in_batches:
        return called_in_batches(samples, baseline, standard)
    return np.array([called(sample, baseline, standard) for sample in samples])


def false_verdicts(shape, ratio, design, variants=2, gap=0.0, studies=20_000) -> float:
    """The share of studies that call any difference.

    It is also the share in which a difference's interval misses. With a true `gap`, it is power.
    """
    return verdicts_of(shape, ratio, design, variants, gap, studies).any(0).mean()


def false_provisional_verdicts(ratio, design, variants=2) -> float:
    """The share of studies with a verdict that is true neither of the mean nor of most runs.

    With lopsided peaks, the noisy variant can be worse on average and still win most pairs of runs.
    So "worse" is most often false where the means are equal, and "better" where it wins just half.
    """
    noisy, steady = (np.hstack(draw_sample(LOPSIDED, 100_000, design[2], 1, v)) for v in (0, 1))
    wins_half = -np.median(ratio * noisy - steady)
    shares = [
        (verdicts_of(LOPSIDED, ratio, design, variants, gap) == side).any(0).mean()
        for side, gap in ((-1, 0.0), (1, wins_half))
    ]
    return sum(shares)


def coverage_of_mean(shape, seeds: int, tasks: int, studies=20_000) -> float:
    sample = draw_sample(shape, seeds, tasks, studies)
    return 1 - misses(statistics.mean_interval(sample), 0).mean()


def coverage_of_iqm(shape, seeds: int, tasks: int, studies=1500) -> float:
    """The tasks' means lie one deviation apart. The true IQM is that of a million runs on each."""

    def draw(seeds: int, studies: int, part: int) -> list:
        sample = draw_sample(shape, seeds, tasks, studies, part)
        return [scores + task for task, scores in enumerate(sample)]

    truth = statistics.iqm(*draw(1_000_000, 1, 0))
    parts = [statistics.iqm_interval(draw(seeds, 100, part)) for part in range(studies // 100)]
    if np.isnan(parts[0].low).all():
        return np.nan
    return 1 - np.mean([misses(interval, truth) for interval in parts])


def false_verdicts_table() -> None:
    print("False verdicts, at the worst of the ratios of spreads, by the peaks of the scores:")
    header("Seeds, unsteady against steady", "Verdict", *SHAPES, "Lopsided, of most runs too")
    of_four = ("5 against 5", "7 against 7", "14 against 14", "auto", "3 seeds on 4 tasks")
    alike = []
    cases = [(name, design, 2) for name, design in DESIGNS.items()]
    cases += [(name, DESIGNS[name], 4) for name in of_four]
    for name, design, variants in [*cases, ("15 against 15", (15, 15, 1), 6)]:
        *seeds, tasks = design
        label = name if variants == 2 else f"{name}, {variants} variants"
        standard, fewer = Standard(variants - 1), [min(seeds)] * tasks
        if "auto" not in seeds and not standard.can_be_met(fewer):
            assert not verdicts_of(LOPSIDED, max(RATIOS), design, variants).any()
            row([label, "none", *[""] * (len(SHAPES) + 1)])
            continue
        shares = np.array(
            [[false_verdicts(s, r, design, variants) for r in RATIOS] for s in SHAPES.values()]
        )
        alike.append(shares[:, 0])
        cells = [f"{share:.1%}" for share in shares.max(1)]
        if "auto" in seeds or standard.is_firm(fewer):
            row([label, "firm", *cells, ""])
        else:
            of_both = max(false_provisional_verdicts(r, design, variants) for r in RATIOS)
            row([label, "provisional", *cells, f"{of_both:.1%}"])
    row(["The worst with equal spreads", "", *(f"{x:.1%}" for x in np.max(alike, 0)), ""])


def simulation() -> None:
    false_verdicts_table()
    print("How often an interval holds the truth:")
    header("Interval", *SHAPES)
    means = [(5, 1), (7, 1), (10, 1), (20, 1), (5, 2), (3, 4), (5, 4)]
    iqms = [(10, 1), (20, 1), (5, 2), (3, 4), (5, 4)]
    for what, coverage, sizes in (
        ("Mean", coverage_of_mean, means),
        ("IQM", coverage_of_iqm, iqms),
    ):
        for seeds, tasks in sizes:
            shares = [f"{coverage(shape, seeds, tasks):.1%}" for shape in SHAPES.values()]
            where = f" on {tasks} tasks" if tasks > 1 else ""
            row([f"{what} of {seeds} seeds{where}", *(x.replace("nan%", "none") for x in shares)])

    print("How often a true difference is called, with one peak and equal spreads:")
    for name, gap in product(("5 against 5", "10 against 10", "auto"), (1, 2, 3)):
        power = false_verdicts(ONE_PEAK, 1, DESIGNS[name], gap=gap)
        print(f"{name}, {gap} deviations apart: {power:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=3000, help="the first")
    parser.add_argument("--keep", type=Path, help="a folder to keep the studies in")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        if "preset" in options.parts:
            preset(folder, options.seed)
        if "memory" in options.parts:
            for runs in (10, 100):
                size = f"--seeds={runs // 2}", f"--out={folder / f'runs-{runs}'}"
                print(f"{runs} runs: {measure('compare.py', *SHORT_RUNS, *size).peak_mb:,.0f} MB")
    if "simulation" in options.parts:
        simulation()


if __name__ == "__main__":
    main()
