"""Writes a study's tables, its figures, a report.html that needs no other file, and paper/."""

import base64
import io
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import zip_longest
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from pong_pg.studies.analysis import Analysis
from pong_pg.studies.illustrations import Video, objective_shape, record_video
from pong_pg.studies.listing import ListedRun, listing_notes, listing_table
from pong_pg.studies.plots import MAX_VARIANTS, listing_figure, paper_figures, report_figures
from pong_pg.studies.tables import as_csv, as_html, as_latex
from pong_pg.support.errors import optional
from pong_pg.support.files import write_tree, write_whole
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import uses_own_code

MAX_VIDEOS = 6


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
    for name, figure in paper_figures(analysis):
        write_whole(out / "paper" / f"{name}.pdf", _rendered(figure, "pdf"))

    traced = {name: job.result() for name, job in tracing.items() if not job.exception()}
    shapes = {name: shape for name, shape in traced.items() if shape is not None}
    pictures = {}
    figures = dict(report_figures(analysis, shapes))
    lines_of_runs = listing_figure(listing)
    if lines_of_runs is not None:
        figures["runs"] = lines_of_runs
    for name, figure in figures.items():
        png = _rendered(figure, "png")
        figure.set_layout_engine("none")  # it is laid out now, which is most of the work
        write_whole(out / f"{name}.pdf", _rendered(figure, "pdf"))
        write_whole(out / f"{name}.png", png)
        pictures[name] = base64.b64encode(png).decode()

    videos = {}
    for label, job in recording.items():
        error = job.exception()
        videos[label] = Video(None, f"no video: {error}") if error else job.result()
    page = _page(analysis, pictures, videos, command, listing)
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


def _rendered(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    # Publishers refuse matplotlib's usual Type 3 fonts. Type 42 is TrueType.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a variant's name may have letters that the font lacks
        figure.savefig(content, format=file_format, dpi=100)
    return content.getvalue()


def _page(
    analysis: Analysis,
    pictures: dict[str, str],
    videos: dict[str, Video],
    command: str,
    listing: Sequence[ListedRun],
) -> str:
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    return page.render(
        analysis=analysis,
        envs=list(dict.fromkeys(run.settings["env"] for run in analysis.runs)),
        as_html=as_html,
        pictures=pictures,
        videos=videos,
        command=command,
        listing=listing_table(listing) if listing else None,
        listing_notes=listing_notes(listing),
    )
