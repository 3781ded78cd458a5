"""A short video of one run's policy, for the report."""

import base64
import tempfile
from pathlib import Path
from typing import NamedTuple

from pong_pg.envs.stock import Game
from pong_pg.policies.files import load_policy
from pong_pg.replay.recording import record
from pong_pg.studies.results import RunResult
from pong_pg.support.errors import InputError
from pong_pg.support.usercode import is_reference

CLIP_SECONDS = 15


class Clip(NamedTuple):
    video: str | None
    """An MP4, in base 64."""
    caption: str


def make_clip(run: RunResult | None, run_users_code: bool) -> Clip:
    if run is None:
        return Clip(None, "no finished run")
    network = run.settings["network"]
    try:
        allowed = network if is_reference(network) and run_users_code else None
        saved = load_policy(run.folder / "policy.pt", allowed)
        if saved.task.imports_module and not run_users_code:
            raise InputError("its env would import a module.")
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "clip.mp4")
            record(saved, Game(run.seed, 0, saved.task.sticky), path, CLIP_SECONDS)
            video = base64.b64encode(path.read_bytes()).decode()
    except InputError as error:
        return Clip(None, f"no clip: {error}")
    return Clip(video, f"seed {run.seed}, score {run.summary['score']:.1f}")
