"""A study from start to end, and its result."""

import contextlib
import html
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pong_pg.studies.analysis import Analysis
from pong_pg.studies.execute import (
    SLOW_IMPORTS,
    Executor,
    OnProgress,
    connect,
    still_to_do,
    try_out,
)
from pong_pg.studies.plan import plan_study
from pong_pg.studies.request import Request
from pong_pg.studies.results import RunResult, differing_settings, find_runs, read_run
from pong_pg.studies.statistics import BATCH
from pong_pg.studies.study import PlannedRun, Study, load_study, with_values
from pong_pg.studies.tuning import next_round
from pong_pg.support.errors import InputError, MachineError, RunError, require_extra
from pong_pg.support.files import locked, visible_files
from pong_pg.support.shell import command
from pong_pg.support.workers import WorkerPool, available_cores
from pong_pg.training.code import keep_code, uses_own_code
from pong_pg.training.folder import new_folder

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class StudyResult:
    out: Path
    _analysis: Analysis

    @property
    def comparisons(self) -> list[dict[str, Any]]:
        """Each variant against the baseline, as `compare.py --json` prints it."""
        return [comparison.as_dict() for comparison in self._analysis.comparisons]

    @property
    def has_scores(self) -> bool:
        return any(group.finished for group in self._analysis.groups)

    @property
    def tuned(self) -> dict[str, dict[str, Any]]:
        """The winning values of each variant that was tuned."""
        return {group.name: group.tuned for group in self._analysis.groups if group.tuned}

    @property
    def runs(self) -> "DataFrame":
        """A row for each run, with a column for each setting that varies."""
        return _frame([label | run.figures for run, label in self._labelled()])

    @property
    def curves(self) -> "DataFrame":
        """A row for each update of each run. A metric with a setting's name gets `_metric`."""
        rows = []
        for run, label in self._labelled():
            names = [f"{name}_metric" if name in label else name for name in run.metrics]
            updates = zip(*run.metrics.values(), strict=True)
            rows += [label | dict(zip(names, cells, strict=True)) for cells in updates]
        return _frame(rows)

    @property
    def trials(self) -> "DataFrame":
        """A row for each run of the tuning, with the values that it tried."""
        return _frame(self._analysis.trial_rows())

    def as_dict(self) -> dict[str, Any]:
        analysis, variants = self._analysis, []
        for group in analysis.groups:
            scores = analysis.scores(group)
            means = dict(score=fmean(scores) if scores else None, area=group.area)
            variants.append(dict(name=group.name, tuned=group.tuned, scores=scores) | means)
        rest = dict(variants=variants, notes=list(analysis.warnings()), out=str(self.out))
        return {"comparisons": self.comparisons} | rest

    def __repr__(self) -> str:
        analysis, table = self._analysis, self._analysis.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        notes = (f"Note: {text}" for text in analysis.warnings())
        return "\n".join([*rows, "", *analysis.verdicts(), *analysis.differences(), *notes])

    def _repr_html_(self) -> str:
        """The report, in a frame, so that its styles stay out of the notebook's."""
        page = html.escape((self.out / "report.html").read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 800px; border: 0"></iframe>'

    def _labelled(self) -> list[tuple[RunResult, dict[str, Any]]]:
        groups = self._analysis.groups
        varying = [n for n in differing_settings([g.essence for g in groups]) if n != "steps"]
        tuned = {name: None for group in groups for name in group.tuned}
        return [
            (run, dict(variant=g.name, seed=run.seed) | tuned | settings | g.tuned)
            for g in groups
            for settings in [{n: g.essence[n] for n in (*varying, *tuned) if n in g.essence}]
            for run in g.runs
        ]


def _frame(rows: list[dict[str, Any]]) -> "DataFrame":
    import pandas  # slow to import, and the commands do without it

    return pandas.DataFrame(rows)


_FIGURES = ("scores", "curves", "tuning", "diagnostics", "own-metrics", "objectives")
Watch = Callable[[str, int], OnProgress]
"""It is told what is about to begin, and how many runs that is."""


def run_study(request: Request, watch: Watch) -> StudyResult:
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
        executor = Executor(pool)
        if request.cluster:
            executor = stack.enter_context(connect(request.cluster, request.patience))
        stack.enter_context(locked(out))
        stack.callback(pool.close)  # before the lock goes
        if load_study(out) != earlier:
            raise InputError(f"another command has just changed {out}. Run this one again.")
        study = _with_code_in(study, out, out, scratch).made_by(request.command)
        study = _run_to_the_end(study, out, executor, watch)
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


def _run_to_the_end(study: Study, out: Path, executor: Executor, watch: Watch) -> Study:
    tried: set[Path] = set()

    def run(what: str, runs: list[PlannedRun]) -> None:
        study.save(out)
        waiting = [run for run in still_to_do(runs) if run.folder.path not in tried]
        tried.update(run.folder.path for run in waiting)
        news = f"{what}: {len(waiting)} runs to do, in {out}"
        executor.run_all(waiting, out, watch(news, len(waiting)))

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
