"""The parts of a report that run a variant's code: its objective's shape, and a video."""

import base64
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pong_pg.checks.gradients import FunctionUnderTest
from pong_pg.games.episode import EpisodeId
from pong_pg.maths.distributions import Categorical
from pong_pg.playing.policy_file import load_policy
from pong_pg.playing.recording import record
from pong_pg.rollouts.rollout import Batch
from pong_pg.studies.results import RunResult
from pong_pg.support.errors import InputError, RunError
from pong_pg.training.code import kept_env
from pong_pg.usercode.references import is_reference

RATIOS = np.linspace(0.4, 1.6, 121)
OLD_PROBABILITY = 0.5  # of two actions; only a KL penalty's shape depends on it


def objective_shape(settings: dict[str, Any], run_users_code: bool) -> np.ndarray | None:
    """(2, RATIOS) for advantages +1 and -1, less the value at ratio 1. None if unavailable."""
    if is_reference(settings["objective"]) and not run_users_code:
        return None
    own = {name: settings[name] for name in ("surrogate_options", "negate", "kl_weight")}
    try:
        function = FunctionUnderTest(settings["objective"], **own)
        function.surrogate.progress = 0.0
        function.surrogate.epsilon, function.surrogate.entropy_coef = settings["clip"], 0.0
        if function.does_own_credit:
            parts = np.array_split(RATIOS, 12)
            table = np.hstack(
                [function.slopes(part.tolist(), 0, settings["clip"]) for part in parts]
            )
            table = np.nan_to_num(table) * [[1], [-1]]
        else:
            table = np.array([_slopes(function, advantage) for advantage in (1.0, -1.0)])
    except (InputError, RunError):
        return None
    steps = (table[:, 1:] + table[:, :-1]) / 2 * np.diff(RATIOS)
    values = np.pad(steps.cumsum(1), ((0, 0), (1, 0)))
    return values - values[:, [len(RATIOS) // 2]]


def _slopes(function: FunctionUnderTest, advantage: float) -> np.ndarray:
    """By the ratio. They are what an update follows, even where a term has no gradient."""
    ratios = torch.tensor(RATIOS, dtype=torch.float32, requires_grad=True)
    taken, same = OLD_PROBABILITY * ratios, torch.ones(len(RATIOS))
    new, old = (torch.stack([p, 1 - p], 1).log() for p in (taken, OLD_PROBABILITY * same))
    batch = Batch(new, (0 * same).long(), old, old[:, 0], *[advantage * same] * 3)
    total = function.surrogate(Categorical(new), batch) * len(RATIOS)
    return torch.autograd.grad(total, ratios)[0].numpy()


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
