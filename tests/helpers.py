import json
import time
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import torch

from pong_pg.algorithms import choose
from pong_pg.training.config import Config, settle

ALGORITHMS = list(choose.ALGORITHMS)
ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
COURSE_VALUES = json.loads((DATA / "surrogate_values.json").read_bytes())
NO_CLOSING = {"evaluate": False, "video": False, "curve": False}
TINY = {"num_envs": 2, "rollout_steps": 32, "steps": 256, "workers": 1} | NO_CLOSING


def lenient_config(**settings):
    """A Config that keeps settings which its run does not read, for a test of many kinds of run."""
    return Config.restored(*settle(settings))


def flatten(parameters):
    return torch.nn.utils.parameters_to_vector(parameters).detach()


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def flags(settings):
    named = {key.replace("_", "-"): value for key, value in settings.items()}
    return [
        f"--no-{k}" if v is False else f"--{k}" if v is True else f"--{k}={v}"
        for k, v in named.items()
    ]


def assert_same(first, second, parameters):
    """In output, and in gradient."""
    upstream = torch.randn(first.shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(first, second, rtol=1e-4, atol=1e-4)
    ours, theirs = (torch.autograd.grad(out, parameters, upstream) for out in (first, second))
    assert all(gradient.abs().max() > 0 for gradient in theirs)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def read_video(path):
    """Its frames and its frames a second."""
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    width, height = facts["size"]
    return [np.frombuffer(f, np.uint8).reshape(height, width, 3) for f in reader], facts["fps"]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


class Stop(Exception):
    pass


def stop_after(update):
    """An `on_update` that ends a run with nothing saved, as a kill would."""

    def on_update(row, _):
        if row["update"] == update:
            raise Stop

    return on_update
