"""Writes a study's tables, its figures, a report.html that needs no other file, and paper/."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from itertools import zip_longest
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from pong_pg.settings.declared import CreditOptions, SurrogateOptions
from pong_pg.settings.values import Settings, fields_of
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.curves import curves_of
from pong_pg.studies.gradients import gradient_noise, samples_after_an_update
from pong_pg.studies.illustrations import Video, objective_shape, record_video
from pong_pg.studies.layout import MAX_VARIANTS, colours_of
from pong_pg.studies.listing import ListedRun, listing_notes, listing_table
from pong_pg.studies.plots import listing_figure, paper_figures, report_figures
from pong_pg.studies.results import RunResult, TaskResults, differing_settings
from pong_pg.studies.study import label_of
from pong_pg.studies.surrogate_plots import noise_figure, objectives_figure, samples_figure
from pong_pg.studies.tables import as_csv, as_html, as_latex
from pong_pg.support.errors import optional
from pong_pg.support.files import write_tree, write_whole
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import uses_own_code

MAX_VIDEOS, MAX_MEASURED = 6, 24
# A report looks inside the updates if its variants differ in any of these.
OF_THE_SURROGATE = {*fields_of(SurrogateOptions), *fields_of(CreditOptions)}
OF_THE_SURROGATE |= {"surrogate", "algo", "critic", "epochs"}
# The noise figure shows this for scale, unless it has the like already.
PLAIN_REINFORCE = dict(objective="logprob", credit="total", normaliser="none", critic="none")
PLAIN_REINFORCE |= dict(surrogate_options="", credit_options="")


def write_report(
    analysis: Analysis,
    out: Path,
    command: str,
    run_users_code: bool,
    pool: WorkerPool,
    listing: Sequence[ListedRun] = (),
) -> None:
    """Without `run_users_code`, whatever needs the user's own code is left out of the report."""
    write_tables(analysis, out)
    # The workers trace the objectives and record the videos while this process draws.
    apart = run_users_code and any(uses_own_code(run.settings) for run in analysis.runs)
    tracing: dict[str, Future[Any]] = {}
    for group in analysis.groups:
        if group.name not in tracing and len(tracing) < MAX_VARIANTS:
            settings = group.runs[0].settings
            tracing[group.name] = pool.submit(
                objective_shape, settings, run_users_code, apart=apart
            )
    recording = {
        label: pool.submit(record_video, run, run_users_code, apart=apart)
        for label, run in _runs_to_film(analysis).items()
    }
    runs = _runs_to_look_into(analysis, run_users_code)
    sampling = {
        run_label: pool.submit(samples_after_an_update, run, apart=apart)
        for run_label, run in runs.items()
    }
    measuring = {}
    if runs:
        frozen, variants = _noise_experiment(analysis, list(runs.values()))
        label = f"seed {frozen.seed} of {label_of(frozen.variant, frozen.task)}"
        measuring[label] = pool.submit(gradient_noise, frozen, variants, apart=apart)
    for name, for_paper in paper_figures(analysis):
        write_whole(out / "paper" / f"{name}.pdf", _rendered(for_paper, "pdf"))

    colours = colours_of(analysis.variant_names)
    figures: dict[str, Figure | None] = dict(report_figures(analysis))
    figures["runs"] = listing_figure(listing)
    figures["objectives"] = objectives_figure(_results(tracing), colours)
    figures["samples"] = samples_figure(_results(sampling))
    noises = _results(measuring)
    for noise in noises.values():
        figures["noise"] = noise_figure(noise, colours)
    pictures = {}
    for name, figure in figures.items():
        if figure is None:
            continue
        png = _rendered(figure, "png")
        figure.set_layout_engine("none")  # it is laid out now, which is most of the work
        write_whole(out / f"{name}.pdf", _rendered(figure, "pdf"))
        write_whole(out / f"{name}.png", png)
        pictures[name] = base64.b64encode(png).decode()

    videos = {}
    for label, job in recording.items():
        error = job.exception()
        videos[label] = Video(None, f"no video: {error}") if error else job.result()
    omissions = [
        f"{what} of {label} could not be measured: {job.exception()}"
        for what, jobs in (("The samples", sampling), ("The noise on the policy", measuring))
        for label, job in jobs.items()
        if job.exception()
    ]
    page = _page(
        analysis,
        command,
        listing,
        pictures=pictures,
        videos=videos,
        noises=noises,
        omissions=omissions,
    )
    write_whole(out / "report.html", page.encode(errors="replace"))


def write_tables(analysis: Analysis, out: Path) -> None:
    with optional("new results.csv"):  # it may be open in a spreadsheet
        runs = [run for group in analysis.groups for run in group.runs]
        write_whole(out / "results.csv", as_csv([run.identity | run.figures for run in runs]))
        if analysis.searches:
            write_whole(out / "trials.csv", as_csv(analysis.trial_rows()))
    paper = {
        "summary.tex": as_latex(analysis.grid() or analysis.table()),
        "method.txt": analysis.method() + "\n",
    }
    write_tree(out / "paper", {name: text.encode(errors="replace") for name, text in paper.items()})
    with optional("new summary.csv"):
        write_whole(out / "paper" / "summary.csv", as_csv(analysis.summary_rows()))


def _runs_to_film(analysis: Analysis) -> dict[str, Any]:
    """The median run of each task's best variant, then of each one's second best, and so on."""
    rankings = [[(task, group) for group in task.ranking] for task in analysis.tasks]
    best_first = [entry for rank in zip_longest(*rankings) for entry in rank if entry]
    return {group.label: task.median_run(group) for task, group in best_first[:MAX_VIDEOS]}


def _runs_to_look_into(analysis: Analysis, run_users_code: bool) -> dict[str, RunResult]:
    """The median run of each variant on each task where surrogates are compared, by its label."""
    runs = {}
    for task in analysis.tasks:
        if OF_THE_SURROGATE.intersection(differing_settings([g.settings for g in task.groups])):
            for group in task.groups:
                run = task.median_run(group)
                if run and (run_users_code or not uses_own_code(run.settings)):
                    runs[group.label] = run
    return dict(list(runs.items())[:MAX_MEASURED])


def _noise_experiment(
    analysis: Analysis, runs: Sequence[RunResult]
) -> tuple[RunResult, dict[str, Settings]]:
    """The run whose policy is frozen, and the variants to measure on it, from the first task.

    A policy that has collapsed or has mastered its game has no gradient, so the run is the one that
    got nearest to halfway between the worst and the best. If any variant needs a critic, it is
    among those that have one.
    """
    task = next(task for task in analysis.tasks if any(runs[0] in g.runs for g in task.groups))
    groups = [group for group in task.groups if any(run in group.runs for run in runs)]
    groups = [group for group in groups if group.settings["algo"] != "eppo"] or groups
    peaks = {run: _peak(run, task) for group in groups for run in group.finished}
    starts = [run.first_score for run in peaks if run.first_score is not None]
    middle = (min([*starts, *peaks.values()]) + max(peaks.values())) / 2
    frozen = min(
        peaks, key=lambda run: (run.settings["critic"] == "none", abs(peaks[run] - middle))
    )
    variants = {group.name: group.runs[0].settings for group in groups}
    if all(settings["credit"] != "total" for settings in variants.values()):
        variants["plain REINFORCE, for scale"] = frozen.settings | PLAIN_REINFORCE
    return frozen, variants


def _peak(run: RunResult, task: TaskResults) -> float:
    """The highest score that it had, in training or at the end."""
    curves = curves_of([run], "steps", run.score_metric or "score")
    return max([task.score_of(run), *(scores.max() for _, scores in curves)])


def _results(jobs: Mapping[str, Future[Any]]) -> dict[str, Any]:
    """What the jobs gave, without those that failed or had nothing to give."""
    results = {name: job.result() for name, job in jobs.items() if not job.exception()}
    return {name: result for name, result in results.items() if result is not None}


def _rendered(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    # Publishers refuse matplotlib's usual Type 3 fonts. Type 42 is TrueType.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a variant's name may have letters that the font lacks
        figure.savefig(content, format=file_format, dpi=100)
    return content.getvalue()


def _page(analysis: Analysis, command: str, listing: Sequence[ListedRun], **made: Any) -> str:
    """`made` has the pictures, videos, noises and omissions that the template shows."""
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    return page.render(
        analysis=analysis,
        envs=list(dict.fromkeys(run.settings["env"] for run in analysis.runs)),
        as_html=as_html,
        command=command,
        listing=listing_table(listing) if listing else None,
        listing_notes=listing_notes(listing),
        **made,
    )
