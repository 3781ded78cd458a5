"""What a run makes after its last update: the scores, the curve, the videos and the summary."""

import logging
import math
import platform
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pong_pg.algorithms.metrics import NOISE, own_columns, spread_columns
from pong_pg.fast.envs import Engine
from pong_pg.games.game import EpisodeId
from pong_pg.games.rules import STANDARD_STICKY
from pong_pg.playing.policy_file import SavedPolicy, load_policy
from pong_pg.playing.recording import record, record_side_by_side
from pong_pg.playing.scoring import play_games, play_on_engine
from pong_pg.settings.files import RUN_FORMAT
from pong_pg.support.errors import optional
from pong_pg.support.files import replacing, write_json
from pong_pg.training.config import Config
from pong_pg.training.folder import RunFolder
from pong_pg.training.trainer import Budget
from pong_pg.usercode.references import is_reference

log = logging.getLogger(__name__)
PACKAGES = ("pong-pg", "torch", "gymnasium", "ale-py", "numpy", "numba")
# curve.png shows the first six of these that the run has.
PANELS = {
    "score": "Score of recent training games",
    "window_score": "Score in one rollout",
    "points_won": "Share of points won",
    "rally_steps": "Steps in a rally",
    "entropy": "Entropy",
    "kl": "KL of an update",
    "explained_variance": "Variance explained by the critic",
}


def finish_run(
    config: Config, folder: RunFolder, budget: Budget, seconds: float, facts: dict[str, Any]
) -> None:
    """`facts` are further entries for summary.json."""

    def load(name: str) -> SavedPolicy:
        return load_policy(folder / name, config.network if is_reference(config.network) else None)

    log.info("Trained for %s steps in %.1f seconds.", f"{budget.steps:,}", seconds)
    final = load("policy.pt")
    game = EpisodeId(config.seed, 0, config.sticky)
    # A summary that is still there describes this very policy, so its scores can be kept.
    earlier = folder.read_summary() if folder.finished else {}
    plain, sticky = earlier.get("scores"), earlier.get("scores_sticky")
    scored_on = earlier.get("scored_on", "stock")
    is_scored = plain and len(plain) == config.eval_games and scored_on == config.eval_on
    if config.evaluate and not is_scored:
        scores = _score(final, config)
        plain, sticky = scores["plain"], scores.get("sticky")
        scored_on = config.eval_on
    with optional("curve"):
        if config.curve:
            plot_curve(folder, f"{Path(config.algo).name} on {config.env}, seed {config.seed}")
    with optional("video"):
        if config.video:
            record(final, game, folder / "gameplay.mp4", config.video_seconds)
    with optional("progress video"):
        if config.progress_video:
            stages = {name: load(f"policy-{name}.pt") for name in ("untrained", "midway")}
            stages["final"] = final
            record_side_by_side(stages, game, folder / "progress.mp4", config.video_seconds)
    summary = {
        "format_version": RUN_FORMAT,
        "steps": budget.steps,
        "frames": budget.steps * final.game.frames_per_step,
        "updates": budget.updates,
        "train_seconds": round(seconds, 3),
        "score": fmean(plain) if plain else None,
        "score_sticky": fmean(sticky) if sticky else None,
        "scores": plain,
        "scores_sticky": sticky,
        "scored_on": scored_on,
        "recipe": str(config.recipe.used),
        "versions": {"python": platform.python_version()} | dict(map(_version, PACKAGES)),
    }
    write_json(folder / "summary.json", summary | facts)
    (folder / "summary-previous.json").unlink(missing_ok=True)


def _score(saved: SavedPolicy, config: Config) -> dict[str, list[float]]:
    """The scores of whole games: "plain" ones, and on Atari also those with "sticky" actions."""
    protocols = {"plain": 0.0}
    if saved.game.stickiness is not None:
        protocols["sticky"] = config.sticky or STANDARD_STICKY
    if config.eval_on == "engine":
        engine = Engine(config.engine, config.workers)
        count = config.eval_games
        series = {name: EpisodeId(config.seed, 0, sticky) for name, sticky in protocols.items()}
        return {name: play_on_engine(saved, one, count, engine) for name, one in series.items()}
    log.info("Scoring whole games on stock Gymnasium.")
    numbers = range(config.eval_games)
    games = [EpisodeId(config.seed, n, sticky) for n in numbers for sticky in protocols.values()]
    scores = play_games(saved, games, workers=config.workers)
    return {name: scores[i :: len(protocols)] for i, name in enumerate(protocols)}


def _version(package: str) -> tuple[str, str | None]:
    return package, next((d.version for d in metadata.distributions(name=package)), None)


def plot_curve(folder: RunFolder, title: str) -> None:
    metrics = folder.read_metrics()
    known = [name for name, cells in metrics.items() if np.isfinite(cells).any()]
    shown = [name for name in PANELS if name in known][:6]
    epochs = spread_columns(known)
    shown += [name for name in NOISE if name in known] + epochs[-1:] + own_columns(known)[:12]
    columns = 2 if len(shown) in (2, 4) else 3
    rows = max(1, math.ceil(len(shown) / columns))
    figure = Figure(figsize=(4 * columns, 3 * rows + 0.4))
    figure.suptitle(title, parse_math=False)
    for place, name in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, columns, place)
        marker = "." if len(metrics[name]) < 30 else ""
        axes.plot(metrics["steps"], metrics[name], marker=marker)
        axes.set(title=(PANELS | NOISE).get(name, name), xlabel="steps", xlim=(0, None))
        if name in epochs:
            _draw_epochs(axes, metrics, epochs)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if name in ("points_won", "explained_variance"):
            axes.set_ylim(0, 1)
    figure.tight_layout()
    with replacing(folder / "curve.png") as partial:
        figure.savefig(partial, dpi=100)


def _draw_epochs(axes: Axes, metrics: dict[str, list[float]], epochs: list[str]) -> None:
    """Draw the ratio's spread after up to five of the epochs, in place of the one line."""
    axes.lines[0].remove()
    for number in np.unique(np.linspace(0, len(epochs) - 1, 5).round().astype(int)):
        colour = colormaps["viridis"](0.85 * number / max(len(epochs) - 1, 1))
        axes.plot(metrics["steps"], metrics[epochs[number]], color=colour, label=f"{number + 1}")
    axes.set_title("Spread of the ratio")
    axes.legend(title="after epoch", fontsize=8, title_fontsize=8)
