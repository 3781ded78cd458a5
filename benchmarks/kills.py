"""Kill short runs at random moments, resume them, and compare them with unbroken ones.

python -m benchmarks.kills [--kills 100]
"""

import argparse
import csv
import itertools
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

import pong_pg
from benchmarks.common import ROOT, workspace
from pong_pg.algorithms.choose import ALGORITHMS
from pong_pg.training.folder import RunFolder

KILLS_PER_RUN = 5
GAMES, ROLLOUT = 2, 32


def short_run(algo: str, engine: str, updates: int) -> dict[str, Any]:
    """Long enough, at 40 updates, for games to end and restart on the way."""
    size = {"num_envs": GAMES, "rollout_steps": ROLLOUT, "steps": updates * GAMES * ROLLOUT}
    if algo == "eppo":  # its games restart with each rollout, which must last for some points
        size |= {"rollout_steps": 3 * ROLLOUT}
    rules = {"algo": algo, "engine": engine, "sticky": 0.25, "workers": 2}
    return size | rules | {"evaluate": False, "video": False}


def start(settings: dict[str, Any], out: Path) -> "subprocess.Popen[bytes]":
    flags = [f"--{k}={v}" if v is not False else f"--no-{k}" for k, v in settings.items()]
    flags = ["--resume", out] if RunFolder(out).holds_run else [*flags, "--out", out]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, ROOT / "train.py", *flags], **quiet)


def kill_once(settings: dict[str, Any], out: Path, rng: random.Random, share: float) -> bool:
    """SIGKILL during start-up, or soon after `share` of the steps. False if it had ended."""
    folder, process = RunFolder(out), start(settings, out)
    if share == 0:
        time.sleep(rng.uniform(0, 3))
    else:
        target = max(share * settings["steps"], folder.steps_so_far() + 1)
        while process.poll() is None and folder.steps_so_far() < target:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.03))
    running = process.poll() is None
    process.kill()
    if process.wait() and not running:
        raise SystemExit(f"{out} could not be resumed")
    return running


def outcome(run: Path) -> tuple[Any, ...]:
    """The last and best weights, and metrics.csv without its timings."""
    policies = (torch.load(run / name)["weights"] for name in ("policy.pt", "policy-best.pt"))
    weights = [{name: tensor.tolist() for name, tensor in p.items()} for p in policies]
    with (run / "metrics.csv").open(newline="") as file:
        rows = [{k: v for k, v in row.items() if "second" not in k} for row in csv.DictReader(file)]
    return weights, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, kills = random.Random(options.seed), 0
    cases = itertools.cycle(itertools.product(ALGORITHMS, ("fast", "ale")))
    with workspace(None) as folder:
        for number, (algo, engine) in enumerate(cases):
            if kills >= options.kills:
                break
            settings = short_run(algo, engine, updates=40) | {"seed": number}
            whole, broken = folder / f"whole-{number}", folder / f"broken-{number}"
            pong_pg.train(settings | {"out": whole})
            shares = sorted(max(0, rng.uniform(-0.25, 1)) for _ in range(KILLS_PER_RUN))
            kills += sum(kill_once(settings, broken, rng, share) for share in shares)
            if RunFolder(broken).holds_run:
                pong_pg.resume(broken)
            else:  # every kill came before the settings were written
                pong_pg.train(settings | {"out": broken})
            if outcome(whole) != outcome(broken):
                raise SystemExit(f"{algo} on {engine} ended differently after being killed")
            print(f"{algo} on {engine}: identical; {kills} kills so far", flush=True)


if __name__ == "__main__":
    main()
