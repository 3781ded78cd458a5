"""The parts of a report that run a variant's code: the shape of its objective, and a video.

Both are made in worker processes, where a user's code cannot harm the report.
"""

import base64
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pong_pg.classroom.checks.gradients import FunctionUnderTest
from pong_pg.games.game import EpisodeId
from pong_pg.maths.distributions import Categorical
from pong_pg.playing.policy_file import load_policy
from pong_pg.playing.recording import record
from pong_pg.rollouts.rollout import Batch
from pong_pg.studies.results import RunResult
from pong_pg.support.errors import InputError, RunError
from pong_pg.training.code import code_references, kept_env
from pong_pg.usercode.references import is_reference

RATIOS = np.linspace(0.4, 1.6, 121)
OLD_PROBABILITY = 0.5  # of the action taken, out of two. Only a KL penalty's shape depends on it
VIDEO_SECONDS = 15


class Video(NamedTuple):
    mp4: str | None
    """The file, in base 64."""
    caption: str


def objective_shape(settings: dict[str, Any], run_users_code: bool) -> np.ndarray | None:
    """The objective at each of RATIOS, less its value at 1, or None if it cannot be drawn.

    The first row is for an advantage of +1, and the second for -1. The shape is added up from the
    slopes, because those are what an update follows, even where a term has been detached.
    """
    if is_reference(settings["objective"]) and not run_users_code:
        return None
    try:
        table = _slopes_of(settings)
    except (InputError, RunError):
        return None
    rises = (table[:, 1:] + table[:, :-1]) / 2 * np.diff(RATIOS)
    values = np.pad(rises.cumsum(1), ((0, 0), (1, 0)))
    return values - values[:, [len(RATIOS) // 2]]


def _slopes_of(settings: dict[str, Any]) -> np.ndarray:
    own = {name: settings[name] for name in ("surrogate_options", "negate", "kl_weight")}
    function = FunctionUnderTest(settings["objective"], **own)
    function.surrogate.progress = 0.0
    function.surrogate.epsilon = settings["clip"]
    function.surrogate.entropy_coef = 0.0
    if not function.does_own_credit:
        return np.array([_slopes_at(function, advantage) for advantage in (1.0, -1.0)])
    # A function in the course's style takes whole rollouts, so it is measured as --check does it.
    parts = np.array_split(RATIOS, 12)
    table = np.hstack([function.slopes(part.tolist(), 0, settings["clip"]) for part in parts])
    return np.nan_to_num(table) * [[1], [-1]]


def _slopes_at(function: FunctionUnderTest, advantage: float) -> np.ndarray:
    ratios = torch.tensor(RATIOS, dtype=torch.float32, requires_grad=True)
    taken_now = OLD_PROBABILITY * ratios
    taken_before = torch.full_like(ratios, OLD_PROBABILITY)
    new, old = (torch.stack([p, 1 - p], 1).log() for p in (taken_now, taken_before))
    actions = torch.zeros(len(RATIOS), dtype=torch.long)
    advantages = torch.full_like(ratios, advantage)
    batch = Batch(new, actions, old, old[:, 0], advantages, advantages, advantages)
    total = function.surrogate(Categorical(new), batch) * len(RATIOS)
    return torch.autograd.grad(total, ratios)[0].numpy()


def record_video(run: RunResult | None, run_users_code: bool) -> Video:
    if run is None:
        return Video(None, "no finished run")
    code = code_references(run.settings) if run_users_code else {}
    saved = load_policy(run.folder / "policy.pt", code.get("network"), code.get("screens"))
    if saved.game.imports_module and not run_users_code:
        raise InputError("its env would import a module.")
    score = run.summary["score_sticky" if saved.game.stickiness else "score"]
    with tempfile.TemporaryDirectory() as scratch, kept_env(run.settings, run.folder.path):
        path = Path(scratch, "video.mp4")
        record(saved, EpisodeId(run.seed, 0, saved.game.stickiness or 0), path, VIDEO_SECONDS)
        mp4 = base64.b64encode(path.read_bytes()).decode()
    return Video(mp4, f"seed {run.seed}, score {score:.1f}")
