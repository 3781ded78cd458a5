"""What --live costs a run, and a recording of its window. It needs Xvfb, for a screen of its own.

python -m benchmarks.live [--repeats N] [TRAIN FLAGS]
python -m benchmarks.live --record docs/images/learning.gif [TRAIN FLAGS]
"""

import argparse
import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import ImageGrab

from benchmarks.common import QUIET, header, row, train, workspace
from pong_pg.playing.board import SIZE
from pong_pg.support.video import write_video

GRABS_A_SECOND = 5
SPEED = 4  # of the recording. The board shows the run's own seconds


@contextlib.contextmanager
def own_screen() -> Iterator[dict[str, str]]:
    """Gives the environment of a program whose window is to open in that screen's corner."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x1024x24"]
    command.append("-noreset")  # or it would restart after each grab, until the window opens
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            display = f":{int(server.stdout.readline())}"
            yield os.environ | {"DISPLAY": display, "SDL_VIDEO_WINDOW_POS": "0,0"}
        finally:
            server.terminate()


def compare(folder: Path, repeats: int, flags: list[str], env: dict[str, str]) -> None:
    header("Pair", "Plain, s", "With --live, s", "Ratio", "Same weights")
    ratios = []
    for pair in range(1, repeats + 1):
        runs = {folder / f"plain-{pair}": [], folder / f"live-{pair}": ["--live"]}
        plain, live = (train(out, *QUIET, *flags, *runs[out], env=env)[1].seconds for out in runs)
        ours, theirs = (torch.load(out / "policy.pt")["weights"] for out in runs)
        same = all(torch.equal(ours[name], theirs[name]) for name in ours)
        ratios.append(live / plain)
        row([pair, f"{plain:.1f}", f"{live:.1f}", f"{ratios[-1]:.2f}", "yes" if same else "NO"])
    print(f"\nMedian ratio: {median(ratios):.2f}")


def record(folder: Path, path: Path, flags: list[str], env: dict[str, str]) -> None:
    frames = []
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(train, folder / "run", "--live", *flags, env=env)
        while not run.done():
            began = time.perf_counter()
            screen = ImageGrab.grab((0, 0, *SIZE), xdisplay=env["DISPLAY"])
            if screen.getbbox():  # It is black while there is no window.
                frames.append(np.asarray(screen.reduce(2)))
            time.sleep(max(0, began + 1 / GRABS_A_SECOND - time.perf_counter()))
        run.result()
    write_video(path, frames, GRABS_A_SECOND * SPEED)
    print(f"Wrote {path}, at {SPEED} times the real speed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--record", type=Path)
    options, flags = parser.parse_known_args()
    with workspace(None) as folder, own_screen() as env:
        if options.record:
            record(folder, options.record, flags, env)
        else:
            compare(folder, options.repeats, flags, env)
