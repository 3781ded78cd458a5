"""A study from start to end: plan it, try its variants out, tune them, run them and report."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pong_pg.studies.analysis import Analysis
from pong_pg.studies.cluster import connect
from pong_pg.studies.job import SLOW_IMPORTS, still_to_do, try_out
from pong_pg.studies.outcome import StudyResult
from pong_pg.studies.plan import plan_study
from pong_pg.studies.ranges import with_values
from pong_pg.studies.request import Request
from pong_pg.studies.results import find_runs, read_run
from pong_pg.studies.sequential import BATCH
from pong_pg.studies.study import PlannedRun, Study, load_study
from pong_pg.studies.tuning import next_round
from pong_pg.studies.venue import OnProgress, Venue
from pong_pg.support.errors import InputError, MachineError, RunError, require_extra
from pong_pg.support.files import locked, visible_files
from pong_pg.support.shell import command
from pong_pg.support.workers import WorkerPool, available_cores
from pong_pg.training.code import keep_code, uses_own_code
from pong_pg.training.folder import new_folder

_FIGURES = ("scores", "curves", "tuning", "diagnostics", "own-metrics", "objectives")
Watch = Callable[[str, int], OnProgress]
"""It is told what is about to begin, and how many runs that is."""


def conduct(request: Request, watch: Watch) -> StudyResult:
    earlier = load_study(request.out) if request.out else None
    study = plan_study(request, earlier)
    out = request.out or Path("studies", study.name)
    if earlier is None and (earlier := load_study(out)):
        study = plan_study(request, earlier)
    if earlier is None:
        _require_unused(out, ("code",))
    if any(variant.is_being_tuned for variant in study.variants):
        require_extra("optuna", "tune", "--tune")

    with contextlib.ExitStack() as stack:
        size = min(request.workers or available_cores(), max(study.most_runs_left(out), 1))
        pool = WorkerPool(1 if request.cluster else size, *SLOW_IMPORTS, patience=request.patience)
        stack.callback(pool.close)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        study = _tried_out(study, out, scratch, pool, on_cpu=bool(request.cluster))
        venue = Venue(pool)
        if request.cluster:
            venue = stack.enter_context(connect(request.cluster, request.patience))
        stack.enter_context(locked(out))
        stack.callback(pool.close)  # before the lock goes
        if load_study(out) != earlier:
            raise InputError(f"another command has just changed {out}. Run this one again.")
        study = _with_code_in(study, out, out, scratch).made_by(request.command)
        study = _run_to_the_end(study, out, venue, watch)
        return _report(_analysis(study, out), out, "\n".join(study.commands), True, pool)


def report_on(places: list[Path], out: Path | None) -> StudyResult:
    """Folders from elsewhere can name any file as their code, so none is run."""
    study = load_study(places[0]) if len(places) == 1 else None
    analysis = (
        _analysis(study, places[0]) if study else Analysis([*map(read_run, find_runs(places))])
    )
    out = out or new_folder("studies", "report")
    _require_unused(out, ("report", "results", "trials", *_FIGURES))
    with locked(out), contextlib.closing(WorkerPool(1, *SLOW_IMPORTS)) as pool:
        return _report(analysis, out, command("compare", *places), False, pool)


def _run_to_the_end(study: Study, out: Path, venue: Venue, watch: Watch) -> Study:
    tried: set[Path] = set()

    def run(what: str, runs: list[PlannedRun]) -> None:
        study.save(out)
        waiting = [run for run in still_to_do(runs) if run.folder.path not in tried]
        tried.update(run.folder.path for run in waiting)
        news = f"{what}: {len(waiting)} runs to do, in {out}"
        venue.run_all(waiting, out, watch(news, len(waiting)))

    while tuning := [variant for variant in study.variants if variant.is_being_tuned]:
        if runs := [run for variant in tuning for runs in variant.trial_runs(out) for run in runs]:
            run(f"Tuning, up to trial {max(len(v.trials) for v in tuning)} of {study.trials}", runs)
        study = next_round(study, out)
    while True:
        seeds = max(variant.seeds or study.seeds for variant in study.variants)
        size = f"{len(study.variants)} variants x {seeds} seeds, {study.frames:,} frames each"
        run(size, study.runs(out))
        if not study.in_batches:
            return study
        decisions = _analysis(study, out).decisions
        wanted = [decision.seeds + BATCH * decision.wants_more for decision in decisions]
        more = study.with_seeds([max(wanted, default=BATCH), *wanted])
        if more == study:
            return study
        study = more


def _analysis(study: Study, out: Path) -> Analysis:
    trials = (run for variant in study.variants for runs in variant.trial_runs(out) for run in runs)
    return Analysis(list(map(read_run, study.runs(out))), study, list(map(read_run, trials)))


def _tried_out(study: Study, out: Path, scratch: Path, pool: WorkerPool, on_cpu: bool) -> Study:
    """With copies of the code, in `scratch`, so that a refused study leaves nothing behind."""
    study = _with_code_in(study, out, scratch, out)
    jobs, names = {}, {run.variant for run in still_to_do(study.runs(out))}
    for variant in (variant for variant in study.variants if variant.name in names):
        settings = with_values(variant.settings, {n: r.high for n, r in variant.ranges.items()})
        settings |= {"device": "cpu"} if on_cpu else {}
        jobs[variant.name] = pool.submit(try_out, settings, scratch, apart=uses_own_code(settings))
    for name, job in jobs.items():
        try:
            job.result()
        except MachineError:
            continue  # its runs will show whether that lasts
        except (InputError, RunError) as error:
            raise InputError(f"in variant {name!r}: {error}") from None
    return study


def _with_code_in(study: Study, out: Path, owner: Path, source: Path) -> Study:
    """For the variants that have runs to do."""
    names, variants = {run.variant for run in still_to_do(study.runs(out))}, []
    for variant in study.variants:
        if variant.name in names:
            variant = replace(variant, settings=keep_code(variant.settings, owner, source))
        variants.append(variant)
    return replace(study, variants=variants)


def _require_unused(out: Path, allowed: tuple[str, ...]) -> None:
    if out.exists() and (not out.is_dir() or {p.stem for p in visible_files(out)} - {*allowed}):
        raise InputError(f"{out} holds something other than this study. Choose another --out.")


def _report(
    analysis: Analysis, out: Path, reproduce: str, run_users_code: bool, pool: WorkerPool
) -> StudyResult:
    from pong_pg.studies.report import write_report  # matplotlib is slow to import

    write_report(analysis, out, reproduce, run_users_code, pool)
    return StudyResult(out, analysis)
