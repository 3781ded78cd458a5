"""The play command."""

import argparse
import math
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

from pong_pg.cli.flags import Parser, user_path
from pong_pg.cli.streams import only_json
from pong_pg.games.episode import EpisodeId
from pong_pg.playing.export import export
from pong_pg.playing.match import LEVELS
from pong_pg.playing.policy_file import open_policy
from pong_pg.playing.recording import record, watch, watch_with_panel
from pong_pg.playing.scoring import play_games
from pong_pg.settings.values import flag
from pong_pg.support.errors import InputError
from pong_pg.support.video import check_video_path
from pong_pg.support.workers import MAX_WORKERS


def _parser() -> Parser:
    purpose = "Play whole games on stock Gymnasium, or against a rival; or export a policy."
    parser = Parser("play", "[RUN_DIR|POLICY_FILE] [flags]", purpose)
    add = parser.add_argument
    add(
        "source",
        nargs="?",
        type=user_path,
        metavar="RUN_DIR|POLICY_FILE",
        help="[the shipped policy]",
    )
    add("--against", metavar="human|POLICY", help="two-player Pong, against you or another policy")
    add("--level", type=str.lower, choices=LEVELS, help="how well it plays against you [medium]")
    add("--export", type=user_path, metavar="FILE.onnx", help="write the policy as ONNX instead")
    parser.add_number("--games", None, "how many [5; 4 in a match; 1 to watch]", 1, 100_000)
    parser.add_number("--sticky", None, "sticky actions' chance [as trained]", 0, 0.99, whole=False)
    parser.add_number("--seed", 1000, "names the series of games [1000]", 0, 2**32 - 1)
    add("--greedy", action="store_true", help="always take the likeliest action")
    add("--video", type=user_path, metavar="FILE", help="record the first game, as .mp4 or .gif")
    add("--panel", action="store_true", help="show its probabilities, its value and where it looks")
    parser.add_number("--seconds", math.inf, "the video's longest length", 0.1, 1e6, whole=False)
    add("--live", action="store_true", help="watch in a window")
    add("--json", action="store_true", help="print only JSON")
    add("--network", metavar="FILE.py:CLASS", help="for a policy trained with your own network")
    add("--against-network", metavar="FILE.py:CLASS", help="the same, for the second policy")
    add("--env", metavar="MODULE:ID", help="allow importing the module of a policy's own env")
    parser.add_number("--workers", 0, "processes that play; 0 is one for each core", 0, MAX_WORKERS)
    return parser


def run(arguments: Sequence[str]) -> int:
    options = (parser := _parser()).read(arguments)
    _refuse_conflicts(options, parser)
    say = (lambda _: None) if options.json else (lambda text: print(text, flush=True))
    with only_json(options.json) as emit:
        if options.export:
            export(open_policy(options.source, options.network), options.export)
            emit({"exported": str(options.export)})
        elif options.against:
            from pong_pg.cli.match import play_matches  # pygame and OpenCV are slow to import

            emit(_summed_up(play_matches(options, say), options.seed))
        else:
            emit(_play_alone(options, say))
    if written := options.export or options.video:
        say(f"Wrote {written}")
    return 0


def _refuse_conflicts(options: argparse.Namespace, parser: Parser) -> None:
    given = {name for name, value in vars(options).items() if value != parser.get_default(name)}
    by_hand = options.against == "human"
    for name in given - {"export", "source", "network", "env", "json"} if options.export else ():
        raise InputError(f"--export plays no games. Leave out {flag(name)}.")
    if options.panel and not (options.video or options.live or by_hand):
        raise InputError("--panel is drawn beside the game. Add --live, or --video FILE.mp4.")
    if "seconds" in given and not options.video:
        raise InputError("--seconds is a video's length. Add --video FILE.mp4.")
    if options.level and not by_hand:
        raise InputError("--level is for playing yourself. Add --against human.")
    if "sticky" in given and by_hand:
        raise InputError("against you, --level sets the agent's sticky actions. Use that.")
    if options.against_network and (by_hand or not options.against):
        raise InputError("--against-network is for a second policy. Add --against POLICY.")
    if options.video:
        check_video_path(options.video)


def _play_alone(options: argparse.Namespace, say: Callable[[str], None]) -> dict[str, Any]:
    saved = open_policy(options.source, options.network)
    if options.env not in (None, saved.game.env):
        raise InputError(f"this policy plays {saved.game.env!r}, not {options.env!r}.")
    saved.require_trust(options.env)
    if options.sticky and saved.game.stickiness is None:
        raise InputError(f"--sticky is for Atari games, not {saved.game.env}. Leave it out.")
    saved.require_own_env()
    sticky = (saved.game.stickiness or 0.0) if options.sticky is None else options.sticky
    count = options.games or (1 if options.video or options.live else 5)
    games = [EpisodeId(options.seed, number, sticky) for number in range(count)]

    def on_score(number: int, score: float) -> None:
        say(f"Game {number + 1}: {score:g}")

    rules = "" if saved.game.stickiness is None else f", sticky actions {sticky:g}"
    say(f"Playing {saved.game.env}{rules}.")
    if options.live:
        scores: list[float] = []
        for score in (watch_with_panel if options.panel else watch)(saved, games, options.greedy):
            on_score(len(scores), score)
            scores.append(score)
    else:
        scores = play_games(saved, games, options.greedy, options.workers, on_score)
    if options.video:
        record(saved, games[0], options.video, options.seconds, options.greedy, options.panel)

    result = _summed_up({"scores": scores, "env": saved.game.env, "sticky": sticky}, options.seed)
    if len(scores) > 1:
        limits = f"standard deviation {result['std']:.1f}, from {min(scores):g} to {max(scores):g}"
        say(f"Mean {result['mean']:.1f} over {len(scores)} games ({limits}).")
    return result


def _summed_up(result: dict[str, Any], seed: int) -> dict[str, Any]:
    scores = result["scores"]  # none, if a window was closed before the first game ended
    mean, spread = fmean(scores) if scores else None, stdev(scores) if len(scores) > 1 else 0.0
    return {"scores": scores, "mean": mean, "std": spread} | result | {"seed": seed}
