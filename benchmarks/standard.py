"""The first 1.5 million steps of --preset standard, drawn beside the published runs of that PPO.

python -m benchmarks.standard RUN_DIR

It trains into RUN_DIR, or goes on there, and then writes docs/images/standard.png.
"""

import contextlib
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import pong_pg
from benchmarks.common import ROOT
from pong_pg.training.folder import RunFolder

STEPS, SEED = 1_500_000, 700
# The steps at which each one's published training curve passes a score of 0, and then 18.
PUBLISHED = {"CleanRL": (1_300_000, 3_400_000), "openai/baselines": (1_100_000, 3_200_000)}


class FarEnough(Exception):
    """Ends the run. Giving --steps instead would make the learning rate fall sooner."""


def stop_in_time(row: dict[str, Any], last_step: int) -> None:
    if row["steps"] >= STEPS:
        raise FarEnough


def main() -> None:
    folder = RunFolder(Path(sys.argv[1]))
    with contextlib.suppress(FarEnough):
        if not folder.holds_run:
            settings = dict(preset="standard", seed=SEED, out=folder.path)
            pong_pg.train(settings, on_update=stop_in_time)
        elif folder.steps_so_far() < STEPS:
            pong_pg.resume(folder.path, on_update=stop_in_time)

    metrics, figure = folder.read_metrics(), Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel="steps", ylabel="score of recent training games")
    axes.plot(metrics["steps"], metrics["score"], label="--preset standard (one seed)")
    for (name, steps), marker in zip(PUBLISHED.items(), "os", strict=True):
        axes.plot(steps, [0, 18], marker, label=f"{name}: where its curve passes 0 and 18")
    axes.set(xlim=(0, 3_600_000), ylim=(-22, 22), title="PPO on Pong, without sticky actions")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(ROOT / "docs" / "images" / "standard.png", dpi=100)
    print(f"After {metrics['steps'][-1]:,} steps, recent games score {metrics['score'][-1]:.1f}")


if __name__ == "__main__":
    main()
