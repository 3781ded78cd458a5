"""The play command: score a policy, watch it, play against it, or export it.

Whatever needs torch is imported inside the functions, so that --help and refusals come at once.
"""

import argparse
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from pong_pg.cli.flags import Parser, user_path
from pong_pg.cli.main import only_json
from pong_pg.games.game import EpisodeId, Game
from pong_pg.games.rules import Rules
from pong_pg.settings.values import flag
from pong_pg.support.errors import InputError
from pong_pg.support.video import check_video_path
from pong_pg.support.workers import MAX_WORKERS

if TYPE_CHECKING:
    from pong_pg.playing.policy_file import SavedPolicy

PURPOSE = (
    "Let a trained policy play whole games, and print its scores. In Pong, a game ends at 21 "
    "points, and the score is the points won less the points lost. You can also record or watch "
    "a game, play against the policy, export it, or hold a tournament between several policies. "
    "Defaults are in square brackets."
)
MOST_SIDE_BY_SIDE = 12
ALLOWED_WITH_EXPORT = {"export", "sources", "network", "screens", "env", "json"}
ALLOWED_WITH_FILTERS = {"filters", "sources", "network", "screens", "seed", "json"}
ALLOWED_WITH_PIPELINE = {"pipeline", "sources", "network", "screens", "json"}
ALLOWED_WITH_TOURNAMENT = {"tournament", "sources", "allow_code", "games", "sticky", "seed", "json"}
ALLOWED_WITH_TOURNAMENT |= {"greedy", "video", "seconds", "panel", "workers"}


def _parser() -> Parser:
    parser = Parser("play", "[RUN_DIR|POLICY_FILE ...] [flags]", PURPOSE)
    parser.add_argument(
        "sources",
        nargs="*",
        default=[],
        type=user_path,
        metavar="RUN_DIR|POLICY_FILE",
        help="the policy that plays: a folder that training wrote, a policy file, or one of the "
        "two trained policies that come with pong_pg; --side-by-side and --tournament take "
        "several [shipped; with --against, shipped-self-play]",
    )
    parser.add_number(
        "--games",
        None,
        "how many games to play [5; 4 against another policy; 1 with --video or --live; as many "
        "as you like against you; 2 for each pair in a tournament]",
        low=1,
        high=100_000,
    )
    parser.add_number(
        "--sticky",
        None,
        "chance, on each frame, that an Atari game repeats the last action in place of the new "
        "one, which keeps a memorised sequence of moves from winning [as in training; 0.25 in a "
        "tournament]",
        low=0,
        high=0.99,
        whole=False,
    )
    parser.add_number(
        "--mode",
        None,
        "which variation of an Atari game to play; Pong has 0 and 1 [as in training]",
        low=0,
        high=255,
    )
    parser.add_number(
        "--difficulty",
        None,
        "the position of the Atari's difficulty switches; in Pong, 1 halves the computer's "
        "paddle, 2 the policy's, and 3 both [as in training]",
        low=0,
        high=3,
    )
    parser.add_number(
        "--seed",
        1000,
        "seed of the random numbers; the same seed gives the same games [1000]",
        low=0,
        high=2**32 - 1,
    )
    parser.add_argument(
        "--greedy",
        action="store_true",
        help="always take the most probable action, instead of drawing one at random from the "
        "policy's probabilities",
    )
    parser.add_argument(
        "--video",
        type=user_path,
        metavar="FILE",
        help="record the first game, or a tournament's final, in this file, whose name must end "
        "in .mp4 or .gif; a .png gets only the frame at --seconds",
    )
    parser.add_number(
        "--seconds",
        math.inf,
        "end the video after this many seconds [the whole game]",
        low=0.1,
        high=1e6,
        whole=False,
    )
    parser.add_number(
        "--speed",
        1.0,
        "show the game this many times as fast, in the video or window; below 1 is slow motion [1]",
        low=0.1,
        high=100,
        whole=False,
    )
    parser.add_argument(
        "--side-by-side",
        action="store_true",
        help="let each of the policies play its own game, next to the others, in one video or "
        "window",
    )
    parser.add_argument("--live", action="store_true", help="watch the games in a window")
    parser.add_argument(
        "--panel",
        action="store_true",
        help="beside the game in the video or window, show what the policy sees, which objects "
        "matter to it, how much reward it expects, and the probability of each action",
    )
    parser.add_argument(
        "--against",
        metavar="human|POLICY",
        help="play two-player Pong. 'human' gives you the left paddle. A run folder or policy file"
        " names a second policy, and the two change sides after each game",
    )
    parser.add_argument(
        "--level",
        type=str.lower,
        choices=("easy", "medium", "hard"),
        help="how well the policy plays, with --against human [medium]",
    )
    parser.add_argument(
        "--tournament",
        action="store_true",
        help="let each of the policies play two-player Pong against each of the others, from both "
        "sides, and rank them",
    )
    parser.add_argument(
        "--allow-code",
        action="store_true",
        help="in a tournament, run the Python file of every entrant that has its own network; such "
        "a file can do whatever you can do on this computer",
    )
    parser.add_argument(
        "--export",
        type=user_path,
        metavar="FILE.onnx",
        help="play no games, but save the policy in the ONNX format, which other programs can run "
        "without torch",
    )
    parser.add_argument(
        "--filters",
        type=user_path,
        metavar="FILE.png",
        help="score no games, but draw a convolutional network's first filters, and how each of "
        "its convolutions responds to a moment of a real game. For a run folder, it also "
        "draws the filters before training",
    )
    parser.add_argument(
        "--pipeline",
        type=user_path,
        metavar="FILE.png",
        help="play no games, but draw each stage of the policy's preprocessing on a real frame, "
        "ending with what the network gets. With --screens and no policy, it draws those screens",
    )
    parser.add_argument(
        "--json", action="store_true", help="print the results as JSON, for a program to read"
    )
    parser.add_argument(
        "--network",
        metavar="FILE.py:CLASS",
        help="the class of your own network, if the policy was trained with one; a policy file "
        "holds the weights, but no code",
    )
    parser.add_argument(
        "--against-network",
        metavar="FILE.py:CLASS",
        help="like --network, but for the second policy, which --against names",
    )
    parser.add_argument(
        "--screens",
        metavar="FILE.py:NAME",
        help="your own preprocessing function, if the policy was trained with one",
    )
    parser.add_argument(
        "--against-screens",
        metavar="FILE.py:NAME",
        help="like --screens, but for the second policy, which --against names",
    )
    parser.add_argument(
        "--env",
        metavar="MODULE:ID",
        help="the id of your own environment, if the policy was trained on one; by repeating it "
        "here, you allow its module to be imported",
    )
    parser.add_number(
        "--workers",
        0,
        "how many processes run the games, which changes the speed but never the scores; 0 means "
        "one for each processor core [0]",
        low=0,
        high=MAX_WORKERS,
    )
    return parser


def run(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.read(arguments)
    given = {name for name, value in vars(options).items() if value != parser.get_default(name)}
    _refuse_conflicts(options, given)
    options.source = options.sources[0] if options.sources else None

    def say(text: str) -> None:
        if not options.json:
            print(text, flush=True)

    with only_json(options.json) as print_json:
        if options.export:
            from pong_pg.playing.export import export
            from pong_pg.playing.policy_file import open_policy

            export(open_policy(options.source, options.network, options.screens), options.export)
            print_json({"exported": str(options.export)})
        elif options.filters:
            _draw_filters(options)
            print_json({"filters": str(options.filters)})
        elif options.pipeline:
            _draw_pipeline(options)
            print_json({"pipeline": str(options.pipeline)})
        elif options.tournament:
            from pong_pg.cli.tournament import play_tournament

            play_tournament(options, say, print_json)
        elif options.side_by_side:
            print_json(_play_side_by_side(options, say))
        elif options.against:
            from pong_pg.cli.match import play_matches

            print_json(_with_statistics(play_matches(options, say), options.seed))
        else:
            print_json(_play_alone(options, say))
    written = options.export or options.filters or options.pipeline or options.video
    if written:
        say(f"Wrote {written}")
    return 0


def _refuse_conflicts(options: argparse.Namespace, given: set[str]) -> None:
    """Refuses flags that would have no effect. `given` names those that the user set."""
    against_human = options.against == "human"
    for_games = sorted(given - ALLOWED_WITH_EXPORT)
    if options.export and for_games:
        raise InputError(f"--export plays no games. Leave out {flag(for_games[0])}.")
    not_for_filters = sorted(given - ALLOWED_WITH_FILTERS)
    if options.filters and not_for_filters:
        raise InputError(f"--filters only draws a picture. Leave out {flag(not_for_filters[0])}.")
    not_for_pipeline = sorted(given - ALLOWED_WITH_PIPELINE)
    if options.pipeline and not_for_pipeline:
        raise InputError(f"--pipeline only draws a picture. Leave out {flag(not_for_pipeline[0])}.")
    not_for_tournament = sorted(given - ALLOWED_WITH_TOURNAMENT)
    if options.tournament and "network" in given:
        raise InputError("each entrant has its own network. Use --allow-code, not --network.")
    if options.tournament and not_for_tournament:
        raise InputError(f"{flag(not_for_tournament[0])} is not for a tournament. Leave it out.")
    if options.tournament and not options.sources:
        raise InputError("--tournament needs entrants. Name their run folders or policy files.")
    if options.tournament and options.panel and not options.video:
        raise InputError("--panel is drawn beside the final. Add --video FILE.mp4.")
    if options.side_by_side:
        for name in ("against", "panel"):
            if name in given:
                raise InputError(f"{flag(name)} is not for --side-by-side. Leave out one.")
        if not 2 <= len(options.sources) <= MOST_SIDE_BY_SIDE:
            raise InputError(f"--side-by-side shows 2 to {MOST_SIDE_BY_SIDE} policies. Name them.")
    for name in ("side_by_side", "speed"):
        if name in given and not (options.video or options.live or against_human):
            raise InputError(f"{flag(name)} is for watching. Add --live, or --video FILE.mp4.")
    if len(options.sources) > 1 and not (options.tournament or options.side_by_side):
        raise InputError(
            f"unexpected {str(options.sources[1])!r}. Several policies need --side-by-side or "
            "--tournament, and a value needs its flag before it."
        )
    if options.allow_code and not options.tournament:
        raise InputError("--allow-code is for --tournament. For one policy, use --network.")
    if options.panel and not (options.video or options.live or against_human):
        raise InputError("--panel is drawn beside the game. Add --live, or --video FILE.mp4.")
    if "seconds" in given and not options.video:
        raise InputError("--seconds is the length of a video. Add --video FILE.mp4.")
    if options.level and not against_human:
        raise InputError("--level sets how well the policy plays against you. Add --against human.")
    if "sticky" in given and against_human:
        raise InputError("with --against human, --level sets the sticky actions. Use that instead.")
    for name in ("against_network", "against_screens"):
        if name in given and (against_human or not options.against):
            raise InputError(f"{flag(name)} is for a second policy. Add --against POLICY.")
    for name in ("mode", "difficulty"):
        if name in given and options.against:
            raise InputError(f"two players always play the usual Pong. Leave out {flag(name)}.")
    if options.video:
        check_video_path(options.video)


def _draw_filters(options: argparse.Namespace) -> None:
    from pong_pg.playing.filters import draw_filters
    from pong_pg.playing.policy_file import open_policy, policy_file

    saved = open_policy(options.source, options.network, options.screens)
    # Only a run's folder still holds the weights that the policy started from.
    untrained = policy_file(options.source).with_name("policy-untrained.pt")
    start = (
        open_policy(untrained, options.network, options.screens) if untrained.is_file() else None
    )
    if start is not None and start.policy.spaces != saved.policy.spaces:
        start = None
    draw_filters(saved, start, options.filters, options.seed)


def _draw_pipeline(options: argparse.Namespace) -> None:
    from pong_pg.playing.pipeline_picture import draw_pipeline
    from pong_pg.playing.policy_file import open_game
    from pong_pg.training.config import Config

    if options.screens and options.source is None:  # It is to be seen before any training.
        game = Config(screens=options.screens).game
    else:
        game = open_game(options.source, options.network, options.screens)
    draw_pipeline(game, options.pipeline)


def _play_alone(options: argparse.Namespace, say: Callable[[str], None]) -> dict[str, Any]:
    """Plays the policy's own game, such as Pong against the computer. Returns what --json shows."""
    from pong_pg.playing.policy_file import open_policy
    from pong_pg.playing.recording import record, watch, watch_in_our_window
    from pong_pg.playing.scoring import play_games

    trained = open_policy(options.source, options.network, options.screens)
    saved, games = _games_to_play(trained, options)
    trained_on, task, sticky = trained.game, saved.game, games[0].sticky

    def say_score(number: int, score: float) -> None:
        say(f"Game {number + 1}: {score:g}")

    if task.stickiness is None:
        say(f"Playing {_title(task)}.")
    else:
        say(f"Playing {_title(task)}, sticky actions {sticky:g}.")
    if task != trained_on:
        say(f"The policy was trained on {_title(trained_on)}.")
    if options.live:
        if options.panel or options.speed != 1:
            watched = watch_in_our_window(
                saved, games, options.greedy, options.panel, options.speed
            )
        else:
            watched = watch(saved, games, options.greedy)
        scores = []
        for number, score in enumerate(watched):
            say_score(number, score)
            scores.append(score)
    else:
        scores = play_games(saved, games, options.greedy, options.workers, say_score)
    if options.video:
        how = options.greedy, options.panel, options.speed
        record(saved, games[0], options.video, options.seconds, *how)

    played = {"env": task.env, **_variation(task), "sticky": sticky}
    result = _with_statistics({"scores": scores, **played}, options.seed)
    if len(scores) > 1:
        spread = f"standard deviation {result['std']:.1f}, from {min(scores):g} to {max(scores):g}"
        say(f"Mean {result['mean']:.1f} over {len(scores)} games ({spread}).")
    return result


def _play_side_by_side(options: argparse.Namespace, say: Callable[[str], None]) -> dict[str, Any]:
    """Scores each policy as if it played alone, and then shows all their first games at once."""
    from pong_pg.playing import recording
    from pong_pg.playing.scoring import play_games

    names = [str(source) for source in options.sources]
    entries = [_games_to_play(_open_one_of_several(name, options), options) for name in names]
    exhibits, results = [], []
    for name, title, (saved, games) in zip(
        names, recording.short_names(*names), entries, strict=True
    ):
        scores = play_games(saved, games, options.greedy, options.workers)
        sticky = games[0].sticky
        rules = "" if saved.game.stickiness is None else f", sticky actions {sticky:g}"
        say(f"{name} scores {fmean(scores):.1f} ({_title(saved.game)}{rules}).")
        exhibits.append(recording.Exhibit(title, saved, games[0], fmean(scores)))
        played = {"policy": name, "env": saved.game.env, **_variation(saved.game), "sticky": sticky}
        results.append(_with_statistics({"scores": scores, **played}, options.seed))
    if options.live:
        recording.watch_side_by_side(exhibits, options.greedy, options.speed)
    if options.video:
        pictures, fps = recording.side_by_side(exhibits, options.greedy)
        recording.write_pictures(pictures, options.video, fps, options.seconds, options.speed)
    return {"policies": results}


def _open_one_of_several(source: str, options: argparse.Namespace) -> "SavedPolicy":
    """--network and --screens go only to those policies that cannot be opened without them."""
    from pong_pg.playing.policy_file import open_policy

    for network, screens in [(None, None), (options.network, None), (None, options.screens)]:
        with contextlib.suppress(InputError):
            return open_policy(source, network, screens)
    return open_policy(source, options.network, options.screens)


def _games_to_play(
    trained: "SavedPolicy", options: argparse.Namespace
) -> tuple["SavedPolicy", list[EpisodeId]]:
    """Returns the policy with the task that the flags ask for, and its games."""
    task = _chosen_task(trained.game, options)
    saved = replace(trained, game=task)
    if options.env not in (None, task.env):
        raise InputError(f"this policy plays {task.env!r}, not {options.env!r}.")
    saved.require_trust(options.env)
    if options.sticky and task.stickiness is None:
        raise InputError(f"--sticky is for Atari games, not {task.env}. Leave it out.")
    saved.require_own_env()

    sticky = options.sticky
    if sticky is None:
        sticky = task.stickiness or 0.0
    count = options.games
    if count is None:
        count = 1 if options.video or options.live else 5
    return saved, [EpisodeId(options.seed, number, sticky) for number in range(count)]


def _chosen_task(trained_on: Game, options: argparse.Namespace) -> Game:
    """Returns the policy's own game, in the mode and difficulty that the flags ask for."""
    changes: dict[str, Any] = {}
    for name in ("mode", "difficulty"):
        if getattr(options, name) is None:
            continue
        if name not in _variation(trained_on):
            raise InputError(
                f"{flag(name)} is for Atari games, not {trained_on.env}. Leave it out."
            )
        changes[name] = getattr(options, name)
    return replace(trained_on, **changes)


def _variation(task: Game) -> dict[str, int]:
    """Returns the mode and the difficulty, which only Atari games have."""
    return {"mode": task.mode, "difficulty": task.difficulty} if isinstance(task, Rules) else {}


def _title(task: Game) -> str:
    details = [f"{name} {value}" for name, value in _variation(task).items()]
    return ", ".join([task.env, *details])


def _with_statistics(result: dict[str, Any], seed: int) -> dict[str, Any]:
    scores = result["scores"]  # There are none if the window was closed during the first game.
    mean = fmean(scores) if scores else None
    deviation = stdev(scores) if len(scores) > 1 else 0.0
    return {"scores": scores, "mean": mean, "std": deviation, **result, "seed": seed}
