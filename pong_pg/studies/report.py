"""A study's results.csv, its plots, and one report.html that needs no other file."""

import base64
import csv
import io
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from pong_pg.settings.values import flag
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.illustrations import Clip, objective_shape, record_clip
from pong_pg.studies.plots import MOST, draw_all
from pong_pg.studies.results import differing_settings
from pong_pg.support.errors import optional
from pong_pg.support.files import write_whole
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import uses_own_code

MAX_CLIPS = 6


def write_report(
    analysis: Analysis, out: Path, command: str, run_users_code: bool, pool: WorkerPool
) -> None:
    """Folders from elsewhere can name any file as their code, which is then not `run`."""
    filmed = {group.name: analysis.median_run(group) for group in analysis.ranking[:MAX_CLIPS]}
    with optional("new results.csv"):  # it may be open in a spreadsheet
        write_whole(out / "results.csv", _results_csv(analysis))
        if analysis.trials:
            write_whole(out / "trials.csv", _csv(analysis.trial_rows()))
    own = any(uses_own_code(run.settings) for run in analysis.results) and run_users_code
    tracing = [
        pool.submit(objective_shape, group.runs[0].settings, run_users_code, apart=own)
        for group in analysis.groups[:MOST]
    ]
    recording = {n: pool.submit(record_clip, filmed[n], run_users_code, apart=own) for n in filmed}
    shapes = (None if job.exception() else job.result() for job in tracing)
    plots = dict(_write_plots(analysis, out, shapes))
    clips = {
        name: Clip(None, f"no clip: {error}") if (error := clip.exception()) else clip.result()
        for name, clip in recording.items()
    }
    settings = [group.essence for group in analysis.groups]
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    html = page.render(
        analysis=analysis,
        first=settings[0],
        plots=plots,
        differences={flag(n): [s.get(n) for s in settings] for n in differing_settings(settings)},
        clips=clips,
        command=command,
    )
    write_whole(out / "report.html", html.encode(errors="replace"))


def _write_plots(analysis: Analysis, out: Path, shapes: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Each as PNG and PDF files, and in base 64 for the page."""
    for name, figure in draw_all(analysis, shapes):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about letters in a name that the font lacks
            figure.savefig(png := io.BytesIO(), format="png", dpi=100)
            figure.set_layout_engine("none")  # it is laid out now, which is most of the work
            figure.savefig(pdf := io.BytesIO(), format="pdf")
        write_whole(out / f"{name}.pdf", pdf.getvalue())
        write_whole(out / f"{name}.png", png.getvalue())
        yield name, base64.b64encode(png.getvalue()).decode()


def _results_csv(analysis: Analysis) -> str:
    runs = (run for group in analysis.groups for run in group.runs)
    return _csv([dict(variant=run.variant, seed=run.seed) | run.figures for run in runs])


def _csv(rows: list[dict[str, Any]]) -> str:
    text, names = io.StringIO(), list({name: None for row in rows for name in row})
    table = [names, *(map(row.get, names) for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_not_a_formula, row) for row in table)
    return text.getvalue()


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
