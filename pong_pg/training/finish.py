"""What a run makes after its last update: the scores, the curve, the videos and the summary."""

import logging
import platform
from collections.abc import Callable
from importlib import metadata
from statistics import fmean
from typing import Any

from pong_pg.fast.envs import Engine
from pong_pg.games.game import EpisodeId, Game
from pong_pg.games.rules import STANDARD_STICKY
from pong_pg.maths.intervals import mean_estimate
from pong_pg.playing.policy_file import SavedPolicy, load_policy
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
from pong_pg.usercode.references import is_reference

log = logging.getLogger(__name__)
GAMES_FOR_A_CAPTION = 20
PACKAGES = ("pong-pg", "torch", "gymnasium", "ale-py", "numpy", "numba")


def finish_run(
    config: Config, folder: RunFolder, budget: Budget, seconds: float, facts: dict[str, Any]
) -> None:
    """`facts` are further entries for summary.json."""

    def load(name: str) -> SavedPolicy:
        network = config.network if is_reference(config.network) else None
        screens = config.screens if is_reference(config.screens) else None
        return load_policy(folder / name, network, screens)

    log.info("Trained for %s steps in %.1f seconds.", f"{budget.steps:,}", seconds)
    final = load("policy.pt")
    game = EpisodeId(config.seed, 0, config.sticky)
    # A summary that is still there describes this very policy, so its scores can be kept.
    earlier = folder.read_summary() if folder.finished else {}
    plain, sticky = earlier.get("scores"), earlier.get("scores_sticky")
    scored_on = earlier.get("scored_on", "stock")
    stock_check = earlier.get("stock_check")
    is_scored = plain and len(plain) == config.eval_games and scored_on == config.eval_on
    if config.evaluate and not is_scored:
        scores = _score(final, config)
        plain, sticky = scores["plain"], scores.get("sticky")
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
            _record_progress(config, folder, load, sticky if config.sticky else plain)
    write_json(folder / "summary.json", summary | facts)
    (folder / "summary-previous.json").unlink(missing_ok=True)


def _record_progress(
    config: Config,
    folder: RunFolder,
    load: Callable[[str], SavedPolicy],
    final_scores: list[float] | None,
) -> None:
    """Shows the run's stages side by side. On Pong, each is named by what it really scores."""
    game = EpisodeId(config.seed, 0, config.sticky)

    def exhibit(name: str, saved: SavedPolicy, scores: list[float] | None = None) -> Exhibit:
        count = min(config.eval_games, GAMES_FOR_A_CAPTION)
        if not scores and config.eval_on == "engine":
            scores = play_on_engine(saved, game, count, Engine(config.engine, config.workers))
        elif not scores:
            games = [game._replace(number=number) for number in range(count)]
            scores = play_games(saved, games, workers=config.workers)
        title = stage_of(fmean(scores)) if saved.game.has_rallies else name.capitalize()
        return Exhibit(title, saved, game, fmean(scores))

    names = [name for name in KEPT_AT if (folder / f"policy-{name}.pt").exists()]
    first, *kept = (exhibit(x, load(f"policy-{x}.pt")) for x in ("untrained", *names, "midway"))
    nearest = [min(kept, key=lambda one: abs(one.score - score)) for score in SCORES_TO_SHOW]
    last = exhibit("final", load("policy.pt"), final_scores)
    by_steps = {one.saved.steps: one for one in (first, *nearest, last)}  # so none shows twice
    exhibits = [by_steps[steps] for steps in sorted(by_steps)]
    speed = max(lively_speed(exhibit.saved, game) for exhibit in exhibits)
    pictures, fps = side_by_side(exhibits)
    write_pictures(pictures, folder / "progress.mp4", fps, config.video_seconds, speed)


def _score(saved: SavedPolicy, config: Config) -> dict[str, list[float]]:
    """The scores of whole games: "plain" ones, and on Atari also those with "sticky" actions."""
    protocols = {"plain": 0.0}
    if saved.game.stickiness is not None:
        protocols["sticky"] = config.sticky or STANDARD_STICKY
    if config.eval_on == "engine":
        log.info("Scoring whole games on the engine that trained.")
        engine = Engine(config.engine, config.workers)
        count = config.eval_games
        series = {name: EpisodeId(config.seed, 0, sticky) for name, sticky in protocols.items()}
        return {name: play_on_engine(saved, one, count, engine) for name, one in series.items()}
    log.info("Scoring whole games on stock Gymnasium.")
    numbers = range(config.eval_games)
    games = [EpisodeId(config.seed, n, sticky) for n in numbers for sticky in protocols.values()]
    scores = play_games(saved, games, workers=config.workers)
    return {name: scores[i :: len(protocols)] for i, name in enumerate(protocols)}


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
