"""What a run makes after its last update: the scores, the curve, the videos and the summary."""

import logging
import platform
from importlib import metadata
from statistics import fmean
from typing import Any

from pong_pg.fast.envs import Engine
from pong_pg.games.game import EpisodeId, Game
from pong_pg.games.rules import STANDARD_STICKY
from pong_pg.maths.intervals import mean_estimate
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.playing.recording import Exhibit, lively_speed, record, side_by_side, write_pictures
from pong_pg.playing.scoring import play_games, play_on_engine
from pong_pg.playing.stages import KEPT_AT, SCORES_TO_SHOW, stage_of
from pong_pg.settings.files import RUN_FORMAT
from pong_pg.support.errors import optional
from pong_pg.support.files import write_json
from pong_pg.training.config import Config
from pong_pg.training.curve import plot_curve
from pong_pg.training.folder import RunFolder
from pong_pg.training.trainer import Budget

log = logging.getLogger(__name__)
GAMES_FOR_A_CAPTION = 20
PACKAGES = ("pong-pg", "torch", "gymnasium", "ale-py", "numpy", "numba")


def finish_run(
    config: Config, folder: RunFolder, budget: Budget, seconds: float, facts: dict[str, Any]
) -> None:
    """`facts` are further entries for summary.json."""
    log.info("Trained for %s steps in %.1f seconds.", f"{budget.steps:,}", seconds)
    final = folder.load_policy("policy.pt", config.as_dict())
    game = EpisodeId(config.seed, 0, config.sticky)
    # A summary that is still there describes this very policy, so its scores can be kept.
    earlier = folder.read_summary() if folder.finished else {}
    plain, sticky = earlier.get("scores"), earlier.get("scores_sticky")
    scored_on = earlier.get("scored_on", "stock")
    stock_check = earlier.get("stock_check")
    is_scored = plain and len(plain) == config.eval_games and scored_on == config.eval_on
    if config.evaluate and not is_scored:
        log.info("Scoring the policy in whole games.")
        if final.game.stickiness is None:
            (plain,) = _score(final, config, config.eval_games, [0.0])
        else:
            both = [0.0, config.sticky or STANDARD_STICKY]
            plain, sticky = _score(final, config, config.eval_games, both)
        scored_on = config.eval_on
    if config.evaluate and config.video and scored_on == "engine" and stock_check is None:
        (stock_check,) = play_games(final, [game], workers=1)  # it is the game in the video
    summary = {
        "format_version": RUN_FORMAT,
        "steps": budget.steps,
        "frames": budget.steps * final.game.frames_per_step,
        "updates": budget.updates,
        "train_seconds": round(seconds, 3),
        "score": fmean(plain) if plain else None,
        "score_sticky": fmean(sticky) if sticky else None,
        "score_interval": _interval(plain, final.game),
        "score_sticky_interval": _interval(sticky, final.game),
        "scores": plain,
        "scores_sticky": sticky,
        "scored_on": scored_on,
        "stock_check": stock_check,
        "recipe": str(config.recipe.used),
        "versions": {"python": platform.python_version()} | dict(map(_version, PACKAGES)),
    }
    with optional("curve"):
        if config.curve:
            plot_curve(folder, config, summary)
    with optional("video"):
        if config.video:
            record(final, game, folder / "gameplay.mp4", config.video_seconds)
    with optional("progress video"):
        if config.progress_video:
            _record_progress(config, folder, sticky if config.sticky else plain)
    write_json(folder / "summary.json", summary | facts)
    (folder / "summary-previous.json").unlink(missing_ok=True)


def _record_progress(config: Config, folder: RunFolder, final_scores: list[float] | None) -> None:
    """Shows the run's stages side by side. On Pong, each is named by what it really scores."""
    game = EpisodeId(config.seed, 0, config.sticky)

    def exhibit(name: str, file: str, scores: list[float] | None = None) -> Exhibit:
        saved = folder.load_policy(file, config.as_dict())
        count = min(config.eval_games, GAMES_FOR_A_CAPTION)
        scores = scores or _score(saved, config, count, [config.sticky])[0]
        title = stage_of(fmean(scores)) if saved.game.has_rallies else name.capitalize()
        return Exhibit(title, saved, game, fmean(scores))

    names = [name for name in KEPT_AT if (folder / f"policy-{name}.pt").exists()]
    first, *kept = (exhibit(x, f"policy-{x}.pt") for x in ("untrained", *names, "midway"))
    nearest = [min(kept, key=lambda one: abs(one.score - score)) for score in SCORES_TO_SHOW]
    last = exhibit("final", "policy.pt", final_scores)
    by_steps = {one.saved.steps: one for one in (first, *nearest, last)}  # so none shows twice
    exhibits = [by_steps[steps] for steps in sorted(by_steps)]
    speed = max(lively_speed(exhibit.saved, game) for exhibit in exhibits)
    pictures, fps = side_by_side(exhibits)
    write_pictures(pictures, folder / "progress.mp4", fps, config.video_seconds, speed)


def _score(
    saved: SavedPolicy, config: Config, count: int, chances: list[float]
) -> list[list[float]]:
    """The scores of `count` whole games, for each of these chances of sticky actions."""
    if config.eval_on == "engine":
        engine = Engine(config.engine, config.workers)
        firsts = [EpisodeId(config.seed, 0, sticky) for sticky in chances]
        return [play_on_engine(saved, first, count, engine) for first in firsts]
    games = [EpisodeId(config.seed, n, sticky) for n in range(count) for sticky in chances]
    scores = play_games(saved, games, workers=config.workers)
    return [scores[i :: len(chances)] for i in range(len(chances))]


def _interval(scores: list[float] | None, game: Game) -> list[float] | None:
    """The 95% interval of the mean, within the scores that the game allows."""
    if not scores:
        return None
    _, low, high = mean_estimate(scores)
    if low is None or high is None:
        return None
    lowest, highest = game.score_range or (low, high)
    return [max(low, lowest), min(high, highest)]


def _version(package: str) -> tuple[str, str | None]:
    return package, next((d.version for d in metadata.distributions(name=package)), None)
