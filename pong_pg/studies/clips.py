"""A short video of each variant's median seed, for the report."""

import base64
import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pong_pg.envs.stock import Game
from pong_pg.policies.files import load_policy
from pong_pg.replay.recording import record
from pong_pg.studies.results import RunResult
from pong_pg.support.errors import InputError, RunError
from pong_pg.support.pool import WorkerPool
from pong_pg.support.usercode import is_reference

CLIP_SECONDS = 15


class Clip(NamedTuple):
    video: str | None
    """An MP4, in base 64."""
    caption: str


@contextlib.contextmanager
def recording_clips(
    runs: Mapping[str, RunResult | None], run_users_code: bool, pool: WorkerPool | None
) -> Iterator[dict[str, Clip]]:
    """The clips by name, filled in on leaving the block. A pool records them in the meantime."""
    clips = dict.fromkeys(runs, Clip(None, "no finished run"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        jobs: dict[str, Callable[[], Clip]] = {}
        for number, (name, run) in enumerate(runs.items()):
            if run is not None:
                job = partial(_record, run, Path(scratch, f"{number}.mp4"), run_users_code)
                jobs[name] = pool.submit(job).result if pool else job
        yield clips
        for name, finish in jobs.items():
            try:
                clips[name] = finish()
            except (InputError, RunError) as error:
                clips[name] = Clip(None, f"no clip: {error}")


def _record(run: RunResult, path: Path, run_users_code: bool) -> Clip:
    network = run.settings["network"]
    allowed = network if is_reference(network) and run_users_code else None
    saved = load_policy(run.folder / "policy.pt", allowed)
    if saved.task.imports_module and not run_users_code:
        raise InputError("its env would import a module.")
    record(saved, Game(run.seed, 0, saved.task.sticky), path, CLIP_SECONDS)
    caption = f"seed {run.seed}, score {run.summary['score']:.1f}"
    return Clip(base64.b64encode(path.read_bytes()).decode(), caption)
