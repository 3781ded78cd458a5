"""Running the product's commands, with their wall time and the memory of all their processes."""

import contextlib
import json
import platform
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from pong_pg.support.workers import available_cores
from pong_pg.training.folder import RunFolder

ROOT = Path(__file__).parents[1]
PEER_STEPS_TO_18 = 1_450_000  # a lower bound from one seed, which then scored 5.8
QUIET = ("--no-evaluate", "--no-video")


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def measure(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    """Run Python with these arguments. Memory is the sum of resident sizes, shared pages too."""
    # Notices go to stderr, which is kept apart so that the output can be parsed.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        command = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.25)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{text}{errors.read()}")
    return Measured(seconds, peak / 1e6, text)


def train(out: Path, *flags: object, **options: Any) -> tuple[dict[str, Any], Measured]:
    """A run's summary, and what the whole command took."""
    measured = measure("train.py", "--out", out, *flags, **options)
    return json.loads((out / "summary.json").read_bytes()), measured


def pace(run: Path) -> float:
    """Steps a second in the median update, which leaves out start-up and the odd trial game."""
    metrics = RunFolder(run).read_metrics()
    return float(np.median(np.diff(metrics["steps"]) / np.diff(metrics["seconds"])))


def score(run: Path, *flags: object) -> float:
    return json.loads(measure("play.py", run, "--json", *flags).output)["mean"]


def peer_seconds() -> float:
    """The peer's time to a score of 18, from its pace over a minute."""
    rate = float(measure("-m", "benchmarks.peer", 60).output.split()[-1])
    print(f"The peer: {rate:.0f} steps/s, {PEER_STEPS_TO_18 / rate:,.0f} s to 18", flush=True)
    return PEER_STEPS_TO_18 / rate


@contextlib.contextmanager
def workspace(keep: Path | None) -> Iterator[Path]:
    print(f"{available_cores()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        yield keep.resolve() if keep else Path(scratch)


def row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(names)
    row(["---"] * len(names))
