"""Whether a run's curve tells the truth: its `expected_score`, against whole games.

Each policy that a run saves on its way plays 100 games. The curve must be within 3 of each of
those means, and must end within 1.5 of the closing score. The exit status is 1 if it is not.
"""

import argparse
import shutil
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import pong_pg
from benchmarks.common import header, row, workspace
from pong_pg.fast.envs import Engine
from pong_pg.games.game import EpisodeId
from pong_pg.playing.policy_file import load_policy
from pong_pg.playing.scoring import play_on_engine
from pong_pg.training.folder import RunFolder

CASES: dict[str, dict[str, Any]] = {
    **{a: {"algo": a, "network": "correlation"} for a in ("ppo", "vpg", "trpo", "reinforce")},
    "quick": {"preset": "quick"},
    "cnn-quick": {"preset": "quick", "network": "cnn"},
    "eppo": {"algo": "eppo"},
}
GAMES = 100
GAP_ON_THE_WAY, GAP_AT_THE_END = 3.0, 1.5


def train_and_keep_policies(config: pong_pg.Config) -> pong_pg.Result:
    """Copy each policy.pt that the run saves to a file of its own."""
    policy = Path(config.out, "policy.pt")

    def keep(*_: object) -> None:
        if policy.exists():
            copy = policy.with_stem(f"on-the-way-{policy.stat().st_mtime_ns}")
            if not copy.exists():
                shutil.copy(policy, copy)

    return pong_pg.train(config, on_update=keep)


def whole_games(path: Path, config: pong_pg.Config) -> tuple[int, float]:
    """The steps that a saved policy has trained for, and its mean score on new games."""
    saved = load_policy(path)
    series = EpisodeId(config.seed, 1, config.sticky)
    return saved.steps, fmean(play_on_engine(saved, series, GAMES, Engine("auto", config.workers)))


def check(name: str, config: pong_pg.Config) -> bool:
    result = train_and_keep_policies(config)
    metrics = RunFolder(result.out).read_metrics()
    steps, curve = np.array(metrics["steps"]), np.array(metrics["expected_score"])
    known = np.isfinite(curve)  # between measurements, the curve is the line that joins them
    pairs = []
    for path in sorted(result.out.glob("on-the-way-*.pt")):
        at, score = whole_games(path, config)
        pairs.append((float(np.interp(at, steps[known], curve[known])), score))
    largest_gap = max(abs(expected - score) for expected, score in pairs)
    closing = result.summary["score_sticky" if config.sticky else "score"]
    _, best = whole_games(result.out / "policy-best.pt", config)
    on_the_way = ", ".join(f"{expected:.1f}/{score:.1f}" for expected, score in pairs)
    row([name, on_the_way, f"{largest_gap:.1f}", f"{curve[-1]:.1f}/{closing:.1f}", f"{best:.1f}"])
    return largest_gap <= GAP_ON_THE_WAY and abs(curve[-1] - closing) <= GAP_AT_THE_END


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:4])
    parser.add_argument("--seed", type=int, default=600)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="leave the runs in this folder")
    options = parser.parse_args()
    passed = []
    with workspace(options.keep) as folder:
        header("Run", "On the way: curve/games", "Largest gap", "At the end", "policy-best.pt")
        for name in options.cases:
            own = dict(seed=options.seed, workers=options.workers, out=folder / name, video=False)
            passed.append(check(name, pong_pg.Config(**CASES[name], **own)))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
