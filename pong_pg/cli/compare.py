"""The compare command, and the same as a Python function.

Whatever needs torch is imported inside the functions, so that --help answers at once.
"""

import argparse
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pong_pg.cli.flags import Parser, given_settings, user_path
from pong_pg.cli.streams import only_json
from pong_pg.support.errors import InputError
from pong_pg.support.interrupts import Interrupted
from pong_pg.support.shell import command
from pong_pg.support.workers import PATIENCE

if TYPE_CHECKING:
    from pong_pg.studies.request import Request
    from pong_pg.studies.run import StudyResult


def compare(
    variants: Any = None,
    *,
    cluster: str | None = None,
    patience: float = PATIENCE,
    quiet: bool = False,
    **settings: Any,
) -> "StudyResult":
    """Run a study, as compare.py does, whose flags are the keywords here.

    `variants` is a list of surrogates, a dict from names to surrogates or to dicts of settings,
    or the path of a study file. Functions and classes may stand wherever FILE.py:NAME may.
    """
    from pong_pg.studies.request import make_request, read_entries, read_study_file
    from pong_pg.studies.run import run_study

    layers = []
    if isinstance(variants, str | os.PathLike):
        layers.append(read_study_file(Path(variants).expanduser()))
    elif isinstance(variants, Mapping):
        varied = {"vary": vary} if (vary := settings.pop("vary", None)) else {}
        own = {k: v if isinstance(v, Mapping) else {"surrogate": v} for k, v in variants.items()}
        settings["variants"] = {name: {**varied, **entries} for name, entries in own.items()}
    elif variants is not None:
        settings["surrogates"] = variants
    layers.append(read_entries({k: v for k, v in settings.items() if v is not None}))
    where = dict(command="pong_pg.compare(...), in Python", cluster=cluster, patience=patience)
    request = make_request(*layers, **where)
    return run_study(request, lambda *_: lambda *_: None) if quiet else _watched(request)


def _parser() -> Parser:
    parser = Parser(
        "compare",
        "[STUDY.toml | RUN_DIR ...] [flags]",
        "Run variants over several seeds and write a report; with no flags, clip against the bare "
        "ratio. The first variant is the baseline. Every train flag applies to all variants.",
    )
    add = parser.add_argument
    several = partial(add, nargs="+", action="extend")
    add(
        "paths",
        nargs="*",
        type=user_path,
        metavar="PATH",
        help="a study file, or runs to report on",
    )
    add("--surrogates", nargs="+", metavar="NAME", help="names or FILE.py:FUNCTION")
    add("--algos", nargs="+", metavar="NAME", help="names or FILE.py:CLASS")
    add("--credits", nargs="+", metavar="NAME", help="names or FILE.py:FUNCTION")
    several("--vary", metavar="FLAG=V1,V2", help="any setting")
    several("--tune", metavar="NAME=LOW..HIGH", help="a numeric setting or a surrogate's option")
    add("--trials", metavar="N", help="of the tuning, for each variant [12]")
    add("--seeds", metavar="N|auto", help="for each variant; auto adds them until it can tell [5]")
    add("--out", metavar="DIR", help="the study folder; use it again to resume or add")
    add("--workers", metavar="N", help="runs at once; 0 is one for each core")
    add("--cluster", metavar="ADDRESS", help="run on this Dask scheduler")
    parser.add_number(
        "--patience", None, "idle seconds that end a run [60] or a check [30]", 1, 1e9
    )
    add("--json", action="store_true", help="print only JSON")
    several("--check", metavar="NAME", help="examine functions, files or folders instead")
    add(
        "--expect",
        type=str.lower,
        choices=("reinforce", "ppo"),
        help="fail what does not do this exercise",
    )
    parser.add_settings(leave_out=("out", "workers"))
    return parser


def run(arguments: Sequence[str]) -> int:
    options = _parser().read(arguments)
    from pong_pg.checks.marking import run_checks
    from pong_pg.studies.request import KEYS

    asked = given_settings(options) | {name: getattr(options, name, None) for name in KEYS}
    asked = {name: value for name, value in asked.items() if value is not None}
    with only_json(options.json) as emit:
        if options.check:
            settings = _settings_to_check(options, asked)
            return run_checks(options.check, settings, options.expect, options.patience, emit)
        if options.expect:
            raise InputError("--expect is for marking. Add --check, with files or a folder.")
        result = _study(options, asked, command("compare", *arguments))
        print(f"\n{result}\n\nOpen {result.out / 'report.html'}")
        emit(result.as_dict())
    return 0 if result.has_scores else 1


def _study(options: argparse.Namespace, asked: dict[str, Any], again: str) -> "StudyResult":
    from pong_pg.studies.request import make_request, read_entries, read_study_file
    from pong_pg.studies.run import report_on

    files = [path for path in options.paths if not path.is_dir()]
    if len(files) < len(options.paths):
        if files or asked.keys() - {"out", "workers"}:
            raise InputError("folders are only reported on. To add to a study, name it as --out.")
        return report_on(options.paths, user_path(options.out) if options.out else None)
    layers = [*map(read_study_file, filter(None, [options.config, *files])), read_entries(asked)]
    where = dict(command=again, cluster=options.cluster, patience=options.patience or PATIENCE)
    try:
        return _watched(make_request(*layers, **where))
    except Interrupted as stop:
        raise Interrupted(f"Stopped. Go on with: {again}", stop.signal_number) from None


def _watched(request: "Request") -> "StudyResult":
    from pong_pg.cli.progress import StudyProgress, progress_display
    from pong_pg.studies.run import run_study

    with progress_display() as show:
        return run_study(request, partial(StudyProgress, show))


def _settings_to_check(options: argparse.Namespace, asked: dict[str, Any]) -> dict[str, Any]:
    from pong_pg.studies.request import KEYS

    if options.paths or options.config or asked.keys() & {*KEYS}:
        raise InputError("--check is not a study. Name every function after it.")
    return {name: asked[name] for name in asked.keys() - {"out", "workers"}}
