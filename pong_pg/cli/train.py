"""The train command."""

from collections.abc import Sequence

from pong_pg.algorithms.surrogate import FLAWS, NamedSurrogate, flaws_of
from pong_pg.cli.flags import Parser, given_settings, user_path
from pong_pg.cli.main import STARTED
from pong_pg.cli.progress import TrainingProgress, progress_display
from pong_pg.maths.advantages import CREDITS
from pong_pg.maths.objectives import OBJECTIVES
from pong_pg.support.shell import command
from pong_pg.training.config import SPELLED_OUT, Config, overlay, read_config
from pong_pg.training.folder import RunFolder
from pong_pg.training.run import Result, resume, train
from pong_pg.usercode.references import is_reference


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "train",
        "[flags]",
        "Train an agent; with no flags, PPO on Pong. Values in [brackets] are that run's, and "
        "other algorithms and environments bring their own.",
    )
    parser.add_settings()
    parser.add_argument(
        "--resume", type=user_path, metavar="DIR", help="continue or extend this run"
    )
    parser.add_argument("--list-surrogates", action="store_true", help="show each one's formula")
    options = parser.read(arguments)
    if options.list_surrogates:
        _list_surrogates()
        return 0
    from_file = read_config(options.config) if options.config else {}
    settings = overlay(from_file, given_settings(options))
    saved = RunFolder(options.resume).read_settings() if options.resume else {}
    if options.resume:
        settings.pop(SPELLED_OUT, None)
    config = Config(**overlay(saved, settings))
    for flaw in flaws_of(config.as_dict()):
        print(f"Note: this surrogate is flawed on purpose: {flaw}.")
    with progress_display() as show:
        on_update = TrainingProgress(show, bool(config.stop_at_points))
        if options.resume:
            result = resume(options.resume, on_update=on_update, started=STARTED, **settings)
        else:
            result = train(config, on_update=on_update, started=STARTED)
    _report(result, config)
    return 0


def _report(result: Result, config: Config) -> None:
    summary, emulated = result.summary, config.game.emulated
    if result.score is not None:
        games = len(summary["scores"])
        sticky = f", and {result.score_sticky:.1f} with sticky actions" if emulated else ""
        print(f"Score: {result.score:.1f}{sticky} (mean of {games} game{'s' * (games > 1)}).")
    frames = f" ({summary['frames']:,} frames)" if emulated else ""
    print(f"{result.steps:,} steps{frames} in {result.train_seconds:.1f} s. Saved in {result.out}:")
    outputs = ("curve.png", "gameplay.mp4", "progress.mp4", "policy.pt", "metrics.csv")
    print("  " + "  ".join(name for name in outputs if (result.out / name).exists()))
    network = (
        ["--network", RunFolder(result.out).read_settings()["network"]]
        if is_reference(config.network)
        else []
    )
    own_env = ["--env", config.env] if config.game.imports_module else []
    print(
        "Watch it:  ",
        command("play", result.out, *network, *own_env, "--video", "game.mp4", "--panel"),
    )
    print("Train more:", command("train", "--resume", result.out, "--steps", 2 * result.steps))


def _list_surrogates() -> None:
    print("Objectives (r: new probability over old, A: advantage, eps: --clip)")
    for name, function in sorted(OBJECTIVES.items()):
        formula = str(function.__doc__).splitlines()[0]
        print(f"  {name:<23}{formula}{' [flawed]' * (name in FLAWS)}")
    print("\nNamed surrogates (objective, credit, normaliser, regulariser, reduction, critic)")
    for name, named in NamedSurrogate.offered().items():
        flawed = bool(flaws_of(named.axes))
        print(f"  {name:<23}{', '.join(named.axes.values())}{' [flawed]' * flawed}")
    print("\nCredit that needs no critic (--credit), besides future and from-start")
    for name, estimator in CREDITS.items():
        print(f"  {name:<23}{estimator.__doc__}")
    print()
    for name, flaw in FLAWS.items():
        print(f"{name} is flawed: {flaw}.")
