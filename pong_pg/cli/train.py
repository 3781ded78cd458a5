"""The train command. It imports torch only after reading its flags, so --help answers at once."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pong_pg.cli.flags import Parser, given_settings, user_path
from pong_pg.cli.main import STARTED
from pong_pg.recipes import NAMED_SURROGATES, SURROGATE_SETTINGS
from pong_pg.settings.choosing import surrogate_settings
from pong_pg.support.errors import command, counted
from pong_pg.usercode.references import is_reference

if TYPE_CHECKING:
    from pong_pg.training.config import Config
    from pong_pg.training.run import Result

OUTPUTS = ("curve.png", "gameplay.mp4", "progress.mp4", "policy.pt", "metrics.csv")


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "train",
        "[flags]",
        "Train an agent. With no flags, PPO learns Pong, with the default values in [brackets]. "
        "Other games, networks, algorithms and presets have other defaults, which are listed "
        "in pong_pg/recipes.py.",
    )
    parser.add_argument(
        "--resume",
        type=user_path,
        metavar="DIR",
        help="continue the run in this folder; with a larger --steps, train it further",
    )
    parser.add_argument(
        "--live",
        action="store_true",
        help="watch the policy play beside its curve while it learns, in a window that you may "
        "close at any time",
    )
    parser.add_argument(
        "--list-surrogates", action="store_true", help="print every surrogate's formula, and exit"
    )
    parser.add_settings()
    options = parser.read(arguments)
    if options.list_surrogates:
        _list_surrogates()
    else:
        _train(options)
    return 0


def _train(options: argparse.Namespace) -> None:
    from pong_pg.algorithms.surrogate import flaws_of
    from pong_pg.cli.progress import TrainingProgress, progress_display
    from pong_pg.training.config import Config
    from pong_pg.training.folder import RunFolder
    from pong_pg.training.run import resume, train
    from pong_pg.training.saved import SAVED, as_it_runs, read_config

    from_file = read_config(options.config) if options.config else {}
    flags = given_settings(options)
    if options.resume:
        # All that a file says is held against the run, whether it was given or supplied.
        settings = (as_it_runs(from_file) if SAVED in from_file else from_file) | flags
        config = Config.restored(RunFolder(options.resume).read_settings(), given=())
    else:
        config = Config(**from_file | flags)
    for flaw in flaws_of(config.as_dict()):
        print(f"Note: this surrogate is flawed on purpose: {flaw}.")
    with progress_display() as show:
        on_update = TrainingProgress(show, may_stop_early=bool(config.stop_at_points))
        watching: dict[str, Any] = dict(on_update=on_update, started=STARTED, live=options.live)
        if options.resume:
            result = resume(options.resume, **watching, **settings)
        else:
            result = train(config, **watching)
    _report(result, config, RunFolder(result.out).read_settings())


def _report(result: "Result", config: "Config", saved: dict[str, Any]) -> None:
    """The `saved` settings name the run's own copies of a user's code."""
    summary, is_atari = result.summary, config.game.emulated
    if result.score is not None:
        _report_scores(summary, config)
    frames = f" ({summary['frames']:,} frames)" if is_atari else ""
    print(f"{result.steps:,} steps{frames} in {result.train_seconds:.1f} s. Saved in {result.out}:")
    print("  " + "  ".join(name for name in OUTPUTS if (result.out / name).exists()))

    own_code = []
    for name in ("network", "screens"):
        if is_reference(saved.get(name, "")):
            own_code += [f"--{name}", saved[name]]
    if config.game.imports_module:
        own_code += ["--env", config.env]
    print("Watch it:  ", command("play", result.out, *own_code, "--video", "game.mp4", "--panel"))
    print("Train more:", command("train", "--resume", result.out, "--steps", 2 * result.steps))


def _report_scores(summary: dict[str, Any], config: "Config") -> None:
    """The summary of an older run has no intervals, and may not say where it was scored."""
    games = counted(len(summary["scores"]), "game")
    stock = "stock ALE" if config.game.emulated else "stock Gymnasium"
    if summary.get("scored_on") != "engine":
        where = stock
    elif summary["engine"] == "fast":
        where = "the fast engine"
    else:
        where = "the envs that trained"

    scores = f"{summary['score']:.1f}"
    if summary["score_sticky"] is not None:
        scores += f" without sticky actions, and {summary['score_sticky']:.1f} with them"
    print(f"Score: {scores} (mean of {games} on {where}).")
    if summary.get("score_interval"):
        intervals = "{:.1f} to {:.1f}".format(*summary["score_interval"])
        if summary["score_sticky_interval"]:
            low, high = summary["score_sticky_interval"]
            intervals += f" without sticky actions, and {low:.1f} to {high:.1f} with them"
        print(f"95% interval: {intervals}.")
    if summary.get("stock_check") is not None:
        sticky = " with sticky actions" if config.sticky else ""
        score = f"{summary['stock_check']:g}{sticky}"
        print(f"As a check, the video's game was played to its end on {stock}: it scored {score}.")


def _list_surrogates() -> None:
    from pong_pg.algorithms.surrogate import FLAWS, flaws_of
    from pong_pg.maths.advantages import CREDITS
    from pong_pg.maths.objectives import OBJECTIVES

    def show(name: str, text: str, is_flawed: bool = False) -> None:
        print(f"  {name:<23}{text}" + (" [flawed]" if is_flawed else ""))

    print("Objectives (p: the action's probability, r: new p over old, A: advantage, eps: --clip)")
    for name, function in sorted(OBJECTIVES.items()):
        show(name, str(function.__doc__).splitlines()[0], name in FLAWS)
    print(f"\nNamed surrogates ({', '.join(SURROGATE_SETTINGS)})")
    for name, values in sorted(NAMED_SURROGATES.items()):
        show(name, ", ".join(values), bool(flaws_of(surrogate_settings(name))))
    print("\nCredit that needs no critic (--credit), besides future and from-start")
    for name, estimator in CREDITS.items():
        show(name, str(estimator.__doc__))
    print()
    for name, flaw in FLAWS.items():
        print(f"{name} is flawed: {flaw}.")
