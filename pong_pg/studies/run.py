"""A study from start to end: plan it, try its variants out, tune them, train them and report."""

import contextlib
import html
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pong_pg.games.rules import parse_atari_id
from pong_pg.networks.policy import network_class
from pong_pg.settings.values import Settings
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.comparisons import known
from pong_pg.studies.execute import (
    SLOW_IMPORTS,
    Executor,
    LocalExecutor,
    OnProgress,
    connect,
    registrations,
    still_to_do,
    try_out,
)
from pong_pg.studies.forecast import chance_of_a_verdict, time_needed
from pong_pg.studies.listing import (
    ListedRun,
    list_runs,
    listing_notes,
    listing_table,
    unreadable_runs,
)
from pong_pg.studies.plan import plan_study
from pong_pg.studies.request import Request
from pong_pg.studies.results import RunResult, differing_settings, find_runs, read_run
from pong_pg.studies.scores import ScoreSheet
from pong_pg.studies.study import (
    SEEDS_IN_A_TRIAL,
    PlannedRun,
    Study,
    at_both_ends,
    label_of,
    load_study,
)
from pong_pg.studies.tables import as_lines, data_frame
from pong_pg.studies.tuning import Search, next_round
from pong_pg.support.errors import (
    InputError,
    MachineError,
    RunError,
    command,
    counted,
    printable,
    require_extra,
)
from pong_pg.support.files import locked, visible_files
from pong_pg.support.workers import WorkerPool, available_cores
from pong_pg.training.code import keep_code, uses_own_code
from pong_pg.training.folder import new_folder
from pong_pg.usercode.references import is_reference

if TYPE_CHECKING:
    from pandas import DataFrame

# A report's files have these names, without their endings. A new report may replace an old one.
REPORT_FILES = {"report", "results", "trials", "paper", "scores", "overall", "curves", "tuning"}
REPORT_FILES |= {"diagnostics", "measurements", "own-metrics", "objectives", "runs"}
REPORT_FILES |= {"noise", "samples"}

Watch = Callable[[str, int], OnProgress]
"""This is told what is about to begin and how many runs that is, and returns who to keep posted."""


@dataclass(frozen=True, repr=False)
class StudyResult:
    """A finished study, as Python programs and notebooks see it."""

    out: Path
    _analysis: Analysis
    _listing: Sequence[ListedRun] = ()
    """Each run by itself, in a report on run folders."""

    @property
    def comparisons(self) -> list[dict[str, Any]]:
        """Each variant against the baseline, as `compare.py --json` prints it."""
        return [comparison.as_dict() for comparison in self._analysis.comparisons]

    @property
    def has_scores(self) -> bool:
        return any(group.finished for group in self._analysis.groups)

    @property
    def tuned(self) -> dict[str, dict[str, Any]]:
        """The values that tuning chose, for each variant that was tuned."""
        chosen = {group.label: self._analysis.tuned(group) for group in self._analysis.groups}
        return {label: values for label, values in chosen.items() if values}

    @property
    def runs(self) -> "DataFrame":
        """A row for each run, with a column for each setting that varies."""
        return data_frame([labels | run.figures for run, labels in self._labelled_runs()])

    @property
    def curves(self) -> "DataFrame":
        """A row for each update of each run. A metric with a setting's name gets `_metric`."""
        rows = []
        for run, labels in self._labelled_runs():
            names = [f"{name}_metric" if name in labels else name for name in run.metrics]
            for update in zip(*run.metrics.values(), strict=True):
                rows.append(labels | dict(zip(names, update, strict=True)))
        return data_frame(rows)

    @property
    def trials(self) -> "DataFrame":
        """A row for each run of the tuning, with the values that it tried."""
        return data_frame(self._analysis.trial_rows())

    def as_dict(self) -> dict[str, Any]:
        """What `compare.py --json` prints."""
        analysis = self._analysis
        records = {}
        for task in analysis.tasks:
            sheet = ScoreSheet([task])
            for group in task.groups:
                record = _variant_record(group.name, sheet, analysis.tuned(group), group.area)
                records[group.label] = record
        variants = []
        if analysis.study and analysis.overall:
            for name in analysis.variant_names:
                record = _variant_record(name, analysis.overall, tuned={}, area=None)
                iqm = analysis.overall.iqm(name)
                record |= {"iqm": known(iqm.centre), "iqm_interval": iqm.ends}
                record["by_task"] = [
                    records[label_of(name, task.name)] | {"task": task.values}
                    for task in analysis.study.tasks
                ]
                variants.append(record)
        else:
            variants = [records[name] for name in analysis.variant_names]
        notes = analysis.failures_to_learn() + analysis.notes
        result: dict[str, Any] = dict(
            comparisons=self.comparisons, variants=variants, notes=notes, out=str(self.out)
        )
        if self._listing:
            result["runs"] = [run.as_dict() for run in self._listing]
            result["notes"] = notes + listing_notes(self._listing)
        return result

    def __repr__(self) -> str:
        analysis = self._analysis
        lines = [*as_lines(analysis.table()), ""]
        if analysis.overall:
            lines += [*as_lines(analysis.grid()), ""]
        lines += analysis.failures_to_learn()
        lessons = analysis.what_the_rates_show()
        if lessons:  # A verdict on the mean of two rates would mislead, so it gives way to these.
            lines += [*analysis.verdicts_by_task(), *lessons]
        else:
            lines += analysis.verdicts() + analysis.verdicts_by_task() + analysis.ranking_changes()
        for comparison, differences in zip(
            analysis.comparisons, analysis.differences(), strict=True
        ):
            # The listing says what sets runs apart, so only a test needs every difference named.
            if comparison.p is not None or not self._listing:
                lines.append(differences)
        lines += [f"Note: {note}" for note in analysis.notes]
        if self._listing:  # It comes last, where a terminal still shows it.
            lines += ["", *as_lines(listing_table(self._listing)), *listing_notes(self._listing)]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        """A notebook shows the report, in a frame that keeps its styles out of the notebook's."""
        page = html.escape((self.out / "report.html").read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 800px; border: 0"></iframe>'

    def _labelled_runs(self) -> list[tuple[RunResult, dict[str, Any]]]:
        """Each run, with its name and its value of every setting that varies or was tuned."""
        analysis = self._analysis
        varying = differing_settings([group.settings for group in analysis.groups])
        names = [name for group in analysis.groups for name in analysis.tuned(group)]
        names += [name for name in varying if name != "steps"]  # the rows have steps of their own
        labelled = []
        for group in analysis.groups:
            values = {name: group.settings.get(name) for name in names} | analysis.tuned(group)
            labelled += [(run, run.identity | values) for run in group.runs]
        return labelled


def run_study(request: Request, watch: Watch | None = None) -> StudyResult:
    """Run a new study, or go on with the one that is already in its folder."""
    out = request.out or Path("studies", plan_study(request).name)
    earlier = load_study(out)
    study = plan_study(request, earlier)
    if earlier is None:
        _require_unused(out, {"code"})
    if any(variant.is_being_tuned for variant in study.variants):
        require_extra("optuna", "tune", "--tune")

    with contextlib.ExitStack() as stack:
        pool = WorkerPool(_pool_size(request, study, out), *SLOW_IMPORTS, patience=request.patience)
        stack.callback(pool.close)
        # Until the variants have been tried out, their code is copied only to a scratch folder,
        # so that a study that is refused leaves nothing behind.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        to_run = {label_of(run.variant, run.task) for run in still_to_do(study.runs(out))}
        study = _with_code_copied(study, to_run, source=out, target=scratch)
        _try_variants(study, earlier, to_run, scratch, pool, bool(request.cluster))

        executor: Executor = LocalExecutor(pool)
        if request.cluster:
            executor = stack.enter_context(connect(request.cluster, request.patience))
        stack.enter_context(locked(out))
        stack.callback(pool.close)  # the workers must end before the lock is released
        if load_study(out) != earlier:
            raise InputError(f"another command has just changed {out}. Run this one again.")
        study = _with_code_copied(study, to_run, source=scratch, target=out)
        if watch:
            # This machine's pace says nothing of a cluster's.
            forecast = [] if request.cluster else list(time_needed(study, out, pool))
            print(" ".join([*forecast, *chance_of_a_verdict(study)]), flush=True)
        study = _train(study.with_command(request.command), out, executor, watch)
        return _report(_analyse(study, out), out, "\n".join(study.commands), True, pool)


def report_on(places: list[Path], out: Path | None, against: str | None = None) -> StudyResult:
    """Report on runs that exist. They may be someone else's, so none of their code is run."""
    study = load_study(places[0]) if len(places) == 1 else None
    listing = []
    if study:
        analysis = _analyse(replace(study, against=against or study.against), places[0])
    else:
        unreadable = unreadable_runs(places)
        runs = [read_run(run) for run in find_runs(places, leave_out=unreadable)]
        if not runs:
            raise InputError(next(iter(unreadable.values())))
        analysis = Analysis(
            runs, against=against or "first", in_batches=_any_added_in_batches(runs)
        )
        listing = list_runs(places, runs, unreadable)
    out = out or new_folder("studies", "report")
    _require_unused(out, REPORT_FILES)
    with locked(out), contextlib.closing(WorkerPool(1, *SLOW_IMPORTS)) as pool:
        again = command("compare", *places, *(["--against", against] if against else []))
        return _report(analysis, out, again, False, pool, listing)


def _any_added_in_batches(runs: Sequence[RunResult]) -> bool:
    """Runs that stopped coming once they had a verdict need the stricter test wherever they are."""
    for folder in {run.folder.path.resolve().parent.parent for run in runs}:
        with contextlib.suppress(InputError):
            study = load_study(folder)
            if study and study.in_batches:
                return True
    return False


def _require_unused(out: Path, allowed: set[str]) -> None:
    if not out.exists():
        return
    if not out.is_dir() or any(path.stem not in allowed for path in visible_files(out)):
        raise InputError(f"{out} holds something other than this study. Choose another --out.")


def _pool_size(request: Request, study: Study, out: Path) -> int:
    if request.cluster:
        return 1  # it only tries the variants out and records the report's videos
    tuning = sum(variant.is_being_tuned for variant in study.variants)
    runs_left = tuning * study.trials * SEEDS_IN_A_TRIAL + len(still_to_do(study.runs(out)))
    return min(request.workers or available_cores(), max(runs_left, 1))


def _with_code_copied(study: Study, labels: set[str], source: Path, target: Path) -> Study:
    """Copy the user's code of the variants with these labels, and make them name the copies."""
    variants = []
    for variant in study.variants:
        if variant.label in labels:
            variant = replace(variant, settings=keep_code(variant.settings, target, source))
        variants.append(variant)
    return replace(study, variants=variants)


def _try_variants(
    study: Study,
    earlier: Study | None,
    labels: set[str],
    code_folder: Path,
    pool: WorkerPool,
    for_cluster: bool,
) -> None:
    """Build the variants with these labels in a worker, and refuse the study if one fails."""
    variants = [variant for variant in study.variants if variant.label in labels]
    for env in {variant.settings["env"] for variant in variants}:
        _require_known_to_workers(env, pool)
    jobs = []
    for variant in variants:
        # As with a run, what has begun is not refused afterwards.
        limit_memory = earlier is None or variant.name not in earlier.variant_names
        settings, apart = variant.settings, uses_own_code(variant.settings)
        if for_cluster and _may_use_gpu(settings):
            # The cluster may have a GPU that this machine lacks, and that has no such limit.
            settings, limit_memory = settings | {"device": "cpu"}, False
        for at_an_end in at_both_ends(settings, variant.ranges):
            job = pool.submit(try_out, at_an_end, code_folder, limit_memory, apart=apart)
            jobs.append((variant.label, job))
    for label, job in jobs:
        try:
            job.result()
        except MachineError:
            continue  # its runs will show whether the trouble lasts
        except (InputError, RunError) as error:
            raise InputError(f"in variant {label!r}: {error}") from None


def _may_use_gpu(settings: Settings) -> bool:
    if settings["device"] != "auto":
        return bool(settings["device"] != "cpu")
    return is_reference(settings["network"]) or network_class(settings["network"]).prefers_gpu


def _require_known_to_workers(env: str, pool: WorkerPool) -> None:
    """A worker would not know an env that this program registered, or would make another one."""
    here = registrations(env)
    if here and not parse_atari_id(env) and pool.submit(registrations, env).result() != here:
        raise InputError(
            f"{env} was registered by this program, but a study trains in other processes, which "
            "do not see that. Move the env and its gymnasium.register call into a file MODULE.py, "
            f"and name the env as 'MODULE:{env}'."
        )


def _train(study: Study, out: Path, executor: Executor, watch: Watch | None) -> Study:
    """Tune the variants and train their seeds. Returns the study as it then is."""
    tried: set[Path] = set()  # a run that failed is not tried again in a later round

    def train(study: Study, runs: list[PlannedRun], news: str) -> None:
        study.save(out)
        waiting = [run for run in still_to_do(runs) if run.folder.path not in tried]
        tried.update(run.folder.path for run in waiting)
        news = f"{news}: {counted(len(waiting), 'run')} to do, in {out}"
        executor.run_all(waiting, out, watch(news, len(waiting)) if watch else lambda *_: None)

    while any(variant.is_being_tuned for variant in study.variants):
        tuning = [variant for variant in study.variants if variant.is_being_tuned]
        runs = [run for variant in tuning for run in variant.trial_runs(out)]
        if runs:
            trials = max(len(variant.trials) for variant in tuning)
            train(study, runs, f"Tuning, up to trial {trials} of {study.trials}")
        following = next_round(study, out)
        controls: list[PlannedRun] = []
        for before, after in zip(study.variants, following.variants, strict=True):
            if before.is_being_tuned:
                controls += after.control_runs(out).values()
        if controls:
            # The winners are saved only afterwards, so that a study stopped here comes back here.
            train(study, controls, "Checking that the tuned settings make a difference")
        study = following

    while True:
        train(study, study.runs(out), _size_in_words(study))
        if not study.in_batches:
            return study
        larger = study.with_seeds(_analyse(study, out).seeds_wanted())
        if larger == study:
            return study
        study = larger


def _size_in_words(study: Study) -> str:
    variants = counted(len(study.variant_names), "variant")
    seeds = counted(max(map(study.seeds_of, study.variants)), "seed")
    if study.tasks:
        return f"{variants} x {counted(len(study.tasks), 'task')} x {seeds}"
    return f"{variants} x {seeds}, {study.frames:,} frames each"


def _analyse(study: Study, out: Path) -> Analysis:
    searches = [Search(variant, out) for variant in study.variants if variant.trials]
    runs = [read_run(run) for run in study.runs(out)]
    return Analysis(runs, study, searches, study.against, study.in_batches)


def _report(
    analysis: Analysis,
    out: Path,
    reproduce: str,
    run_users_code: bool,
    pool: WorkerPool,
    listing: Sequence[ListedRun] = (),
) -> StudyResult:
    from pong_pg.studies.report import write_report  # matplotlib is slow to import

    write_report(analysis, out, reproduce, run_users_code, pool, listing)
    return StudyResult(out, analysis, listing)


def _variant_record(
    name: str, sheet: ScoreSheet, tuned: dict[str, Any], area: float | None
) -> dict[str, Any]:
    scores = list(map(known, sheet.seed_means(name)))
    score = known(sheet.mean(name).centre)
    return dict(name=name, tuned=tuned, scores=scores, score=score, area=area)
