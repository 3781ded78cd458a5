"""A short video of each variant's median seed, for the report."""

import base64
import tempfile
from pathlib import Path
from typing import NamedTuple

from pong_pg.games.episode import EpisodeId
from pong_pg.playing.policy_file import load_policy
from pong_pg.playing.recording import record
from pong_pg.studies.results import RunResult
from pong_pg.support.errors import InputError
from pong_pg.training.code import kept_env
from pong_pg.usercode.references import is_reference

CLIP_SECONDS = 15


class Clip(NamedTuple):
    video: str | None
    """An MP4, in base 64."""
    caption: str


def record_clip(run: RunResult | None, run_users_code: bool) -> Clip:
    if run is None:
        return Clip(None, "no finished run")
    network = run.settings["network"]
    allowed = network if is_reference(network) and run_users_code else None
    saved = load_policy(run.folder / "policy.pt", allowed)
    if saved.game.imports_module and not run_users_code:
        raise InputError("its env would import a module.")
    with tempfile.TemporaryDirectory() as scratch, kept_env(run.settings, run.folder.path):
        score = run.summary["score_sticky" if saved.game.stickiness else "score"]
        path, caption = Path(scratch, "a.mp4"), f"seed {run.seed}, score {score:.1f}"
        record(saved, EpisodeId(run.seed, 0, saved.game.stickiness or 0), path, CLIP_SECONDS)
        return Clip(base64.b64encode(path.read_bytes()).decode(), caption)
