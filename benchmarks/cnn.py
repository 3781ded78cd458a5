"""Convolutional networks: their scores, and their speed beside the peer's and plain torch's.

python -m benchmarks.cnn [--parts quick default algorithms own pace shares memory] [--keep DIR]

Times are `train_seconds`. Scores are of whole games on stock ALE, played by play.py.
"""

import argparse
from pathlib import Path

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

PARTS = ("quick", "default", "algorithms", "own", "pace", "shares", "memory")
CNN, QUICK = "--network=cnn", "--preset=quick"
OWN = [
    f"--network=benchmarks/networks.py:{name}"
    for name in ("SmallDQN", "PoolingNet", "StridedStack")
]
# Plain torch gets two updates of the quick recipe, which is too few steps for any trial games.
TWIN_STEPS, PLAIN_STEPS = 65_000, 16_000
PEERS_SETTINGS = ("--num-envs=16", "--epochs=3", "--clip=0.2")


def solve(folder: Path, flags: list[str], seeds: range, games: int, peer: float | None) -> None:
    """Each score has the sticky actions that the run was trained with."""
    print(f"\ntrain.py {' '.join(flags)}, {games} games for each score")
    header("seed", "training (s)", "share of the peer's time", "MB", "score")
    own_network = [flag for flag in flags if flag in OWN]
    for seed in seeds:
        run = folder / "".join(filter(str.isalnum, "".join(flags))) / str(seed)
        summary, measured = train(run, *flags, "--seed", seed, *QUIET)
        seconds, mean = summary["train_seconds"], score(run, "--games", games, *own_network)
        share = f"1/{peer / seconds:.0f}" if peer else ""
        row([seed, f"{seconds:.1f}", share, f"{measured.peak_mb:.0f}", f"{mean:.2f}"])


def pace_of(run: Path, steps: int, *flags: str) -> float:
    train(run, "--steps", steps, *flags, *QUIET, "--no-curve")
    return pace(run)


def gains(folder: Path) -> None:
    header("network", "steps/s", "with --no-compiled", "ratio")
    for number, network in enumerate([CNN, *OWN]):
        fast = pace_of(folder / f"fast-{number}", TWIN_STEPS, network, QUICK)
        plain = pace_of(folder / f"plain-{number}", PLAIN_STEPS, network, QUICK, "--no-compiled")
        row([network.rpartition(":")[2], f"{fast:,.0f}", f"{plain:,.0f}", f"{fast / plain:.1f}"])


def standard_pace(folder: Path, peer_rate: float) -> None:
    rate = pace_of(folder / "standard", 20_000, "--preset=standard", *PEERS_SETTINGS)
    print(f"\n--preset standard at the peer's settings: {rate:.0f} steps/s, ", end="")
    print(f"{rate / peer_rate:.2f} times the peer's", flush=True)


def shares(folder: Path, peer_rate: float) -> None:
    """From the peer to `--network cnn --preset quick`, one change at a time."""
    header("run", "steps/s", "times the row above")
    before = peer_rate
    for name, steps, flags in (
        ("the small CNN and its recipe's batches", PLAIN_STEPS, ["--engine=ale", "--no-compiled"]),
        ("on the fast engine", PLAIN_STEPS, ["--no-compiled"]),
        ("with the twin", 400_000, []),
    ):
        rate = pace_of(folder / name, steps, CNN, QUICK, *flags)
        row([name, f"{rate:,.0f}", f"{rate / before:.1f}"])
        before = rate


def memory(folder: Path) -> None:
    for steps in (300_000, 3_000_000):
        _, measured = train(folder / f"memory-{steps}", CNN, "--steps", steps)
        print(f"Peak memory over {steps:,} steps: {measured.peak_mb:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=710, help="the first")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options = parser.parse_args()
    parts, first = options.parts, options.seed
    with workspace(options.keep) as folder:
        train(folder / "warm-up", CNN, "--steps", 1, *QUIET)
        is_timed = {"quick", "default", "pace", "shares"}.intersection(parts)
        peer = peer_seconds() if is_timed else 0.0
        if "quick" in parts:
            solve(folder, [CNN, QUICK], range(first, first + 5), 5, peer)
        if "default" in parts:
            solve(folder, [CNN], range(first, first + 3), 10, peer)
        if "algorithms" in parts:
            for algo in ("vpg", "trpo", "reinforce"):
                solve(folder, [CNN, QUICK, f"--algo={algo}"], range(first, first + 1), 5, peer)
        if "own" in parts:
            for network in OWN:
                solve(folder, [network, QUICK], range(first, first + 1), 5, peer)
        if "pace" in parts:
            standard_pace(folder, PEER_STEPS_TO_18 / peer)
            gains(folder)
        if "shares" in parts:
            shares(folder, PEER_STEPS_TO_18 / peer)
        if "memory" in parts:
            memory(folder)


if __name__ == "__main__":
    main()
