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
from pong_pg.cli.main import only_json
from pong_pg.support.errors import InputError, command
from pong_pg.support.interrupts import Interrupted
from pong_pg.support.workers import PATIENCE

if TYPE_CHECKING:
    from pong_pg.studies.request import Request
    from pong_pg.studies.run import StudyResult

SETTINGS_NOTE = (
    "The flags below are train.py's, and apply to every variant. A study's defaults differ from "
    "the brackets in these ways. All variants get the same number of frames, by default that of "
    "the longest recipe. --seed is the first of the seeds. Runs make no video and no curve of "
    "their own, never stop early, and are always scored, on Pong by 100 games on the fast engine. "
    "On Pong, the preset is study."
)
DESCRIPTION = (
    "A variant is one set of training settings. "
    "Train several variants, each from several random seeds, test whether their scores "
    "differ, and write a report. The first variant is the baseline, which the others are compared "
    "with. With no flags, this compares PPO's clipped objective with the unclipped one on Pong."
)


def compare(
    variants: Any = None,
    *,
    cluster: str | None = None,
    patience: float = PATIENCE,
    quiet: bool = False,
    **settings: Any,
) -> "StudyResult":
    """Run a study, as compare.py does. Its flags are the keywords here.

    `variants` is a list of surrogates, a dict from names to surrogates or to dicts of settings,
    or the path of a study file. Functions and classes may stand wherever FILE.py:NAME may.
    """
    from pong_pg.studies.request import make_request, read_entries, read_study_file
    from pong_pg.studies.run import run_study

    sources = []
    if isinstance(variants, str | os.PathLike):
        sources.append(read_study_file(Path(variants).expanduser()))
    elif isinstance(variants, Mapping):
        settings["variants"] = _as_sections(variants, settings.pop("vary", None))
    elif variants is not None:
        settings["surrogates"] = variants
    sources.append(read_entries(_without_none(settings)))
    request = make_request(
        *sources, command="pong_pg.compare(...), in Python", cluster=cluster, patience=patience
    )
    return run_study(request) if quiet else _run_with_progress(request)


def run(arguments: Sequence[str]) -> int:
    options = _parser().read(arguments)
    from pong_pg.classroom.checks.marking import run_checks
    from pong_pg.studies.request import STUDY_KEYS

    of_the_study = {name: getattr(options, name, None) for name in STUDY_KEYS}
    asked = _without_none(given_settings(options) | of_the_study)
    with only_json(options.json) as emit:
        if options.check:
            settings = _settings_to_check(options, asked)
            return run_checks(options.check, settings, options.expect, options.patience, emit)
        if options.expect:
            raise InputError("--expect is for marking. Add --check, with files or a folder.")
        if any(path.is_dir() for path in options.paths):
            result = _report_on_folders(options, asked)
        else:
            result = _run_from_flags(options, asked, command("compare", *arguments))
        print(f"\n{result}\n\nOpen {result.out / 'report.html'}")
        if (result.out / "runs.png").exists():
            print(f"Each run has a line in {result.out / 'runs.png'}")
        emit(result.as_dict())
    return 0 if result.has_scores else 1


def _parser() -> Parser:
    parser = Parser("compare", "[STUDY.toml | RUN_DIR ...] [flags]", DESCRIPTION)
    add = parser.add_argument
    add_list = partial(add, nargs="+", action="extend")
    add(
        "paths",
        nargs="*",
        type=user_path,
        metavar="PATH",
        help="a study file to run; or a folder such as runs, or several run folders, to list, plot "
        "and compare the runs that are there, without training",
    )
    add(
        "--surrogates",
        nargs="+",
        metavar="NAME",
        help="make a variant for each of these objectives: built-in names, or FILE.py:FUNCTION",
    )
    add(
        "--algos",
        nargs="+",
        metavar="NAME",
        help="make a variant for each of these algorithms: built-in names, or FILE.py:CLASS",
    )
    add(
        "--credits",
        nargs="+",
        metavar="NAME",
        help="make a variant for each of these ways to estimate an action's advantage: built-in "
        "names, or FILE.py:FUNCTION",
    )
    add_list(
        "--vary",
        metavar="FLAG=V1,V2",
        help="make a variant for each value of a setting, as in lr=1e-3,3e-3; several "
        "lists give every combination",
    )
    add_list(
        "--across",
        metavar="FLAG=V1,V2",
        help="run every variant on each of these tasks, as in env=CartPole-v1,Acrobot-v1, and "
        "compare the variants on each task and over all of them",
    )
    add(
        "--against",
        metavar="first|previous",
        help="compare each variant with the first one, or with the one before it [first]",
    )
    add_list(
        "--tune",
        metavar="NAME=LOW..HIGH",
        help="before comparing, search this range for each variant's best value of a setting, or "
        "of an option of its surrogate, as in lr=1e-3..1e-2",
    )
    add(
        "--trials",
        metavar="N",
        help="how many sets of values --tune tries for each variant, on two seeds each [12]",
    )
    add(
        "--seeds",
        metavar="N|auto",
        help="how many times to train each variant; auto adds five at a time, up to 25, until "
        "there is a verdict [the fewest that can give one: 5 for two variants]",
    )
    add(
        "--out",
        metavar="DIR",
        help="the study's folder; name it again to resume the study, or to add seeds or variants",
    )
    add("--workers", metavar="N", help="how many runs train at once; 0 is one for each core [0]")
    add(
        "--cluster",
        metavar="ADDRESS",
        help="spread the runs over other machines, through the Dask scheduler at this address",
    )
    parser.add_number(
        "--patience",
        None,
        "stop a run after this many seconds without progress [60]; with --check, it limits the "
        "time to load a function, and each call of it [30]",
        1,
        1e9,
    )
    add("--json", action="store_true", help="print the results as JSON, and nothing else")
    add_list(
        "--check",
        metavar="NAME",
        help="do not train, but test whether the surrogate or credit functions named here, or "
        "found in these files or folders, give a correct policy gradient",
    )
    add(
        "--expect",
        type=str.lower,
        choices=("reinforce", "ppo"),
        help="with --check, the course's exercise that the functions are meant to solve: both "
        "need a discount and an entropy bonus, and ppo also needs clipping",
    )
    parser.add_settings(leave_out=("out", "workers"), note=SETTINGS_NOTE)
    return parser


def _as_sections(variants: Mapping[str, Any], vary: Any) -> dict[str, dict[str, Any]]:
    """A dict of variants from Python, in the form of a study file's sections."""
    sections = {}
    for name, variant in variants.items():
        section = dict(variant) if isinstance(variant, Mapping) else {"surrogate": variant}
        sections[name] = {"vary": vary} | section if vary else section
    return sections


def _without_none(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if value is not None}


def _report_on_folders(options: argparse.Namespace, asked: dict[str, Any]) -> "StudyResult":
    from pong_pg.studies.request import read_entries
    from pong_pg.studies.run import report_on

    of_training = asked.keys() - {"out", "workers", "against"}
    if not all(path.is_dir() for path in options.paths) or of_training:
        raise InputError(
            "a folder of runs is only reported on, so it cannot go with settings or a study file. "
            "To add to a study, name its folder as --out."
        )
    return report_on(
        options.paths,
        user_path(options.out) if options.out else None,
        read_entries(asked).get("against"),
    )


def _run_from_flags(
    options: argparse.Namespace, asked: dict[str, Any], again: str
) -> "StudyResult":
    from pong_pg.studies.request import make_request, read_entries, read_study_file

    files = [options.config, *options.paths] if options.config else options.paths
    sources = [*map(read_study_file, files), read_entries(asked)]
    patience = options.patience or PATIENCE
    try:
        request = make_request(*sources, command=again, cluster=options.cluster, patience=patience)
        return _run_with_progress(request)
    except Interrupted as stop:
        raise Interrupted(f"Stopped. Go on with: {again}", stop.signal_number) from None


def _run_with_progress(request: "Request") -> "StudyResult":
    from pong_pg.cli.progress import StudyProgress, progress_display
    from pong_pg.studies.run import run_study

    with progress_display() as show:
        return run_study(request, partial(StudyProgress, show))


def _settings_to_check(options: argparse.Namespace, asked: dict[str, Any]) -> dict[str, Any]:
    from pong_pg.studies.request import STUDY_KEYS

    if options.paths or options.config or asked.keys() & set(STUDY_KEYS):
        raise InputError("--check does not run a study. Name every function to check after it.")
    return {name: value for name, value in asked.items() if name not in ("out", "workers")}
