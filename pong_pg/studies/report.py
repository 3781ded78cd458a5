"""Writes a study's report, with its clips of play and its sketches of the objectives."""

import base64
import csv
import io
import tempfile
import warnings
from concurrent.futures import Future
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import torch
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from pong_pg.checks.gradients import FunctionUnderTest
from pong_pg.games.game import EpisodeId
from pong_pg.maths.distributions import Categorical
from pong_pg.playing.policy_file import load_policy
from pong_pg.playing.recording import record
from pong_pg.rollouts.rollout import Batch
from pong_pg.settings.values import flag
from pong_pg.studies.analysis import Analysis, Table
from pong_pg.studies.plots import MAX_VARIANTS, paper_figures, report_figures
from pong_pg.studies.results import RunResult, differing_settings
from pong_pg.support.errors import InputError, RunError, optional
from pong_pg.support.files import write_tree, write_whole
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import kept_env, uses_own_code
from pong_pg.usercode.references import is_reference

RATIOS = np.linspace(0.4, 1.6, 121)
OLD_PROBABILITY = 0.5  # of the action taken, out of two. Only a KL penalty's shape depends on it
VIDEO_SECONDS = 15


class Video(NamedTuple):
    mp4: str | None
    """The file, in base 64."""
    caption: str


def objective_shape(settings: dict[str, Any], run_users_code: bool) -> np.ndarray | None:
    """The objective at each of RATIOS, less its value at 1, or None if it cannot be drawn.

    The first row is for an advantage of +1, and the second for -1. The shape is added up from the
    slopes, because those are what an update follows, even where a term has been detached.
    """
    if is_reference(settings["objective"]) and not run_users_code:
        return None
    try:
        table = _slopes_of(settings)
    except (InputError, RunError):
        return None
    rises = (table[:, 1:] + table[:, :-1]) / 2 * np.diff(RATIOS)
    values = np.pad(rises.cumsum(1), ((0, 0), (1, 0)))
    return values - values[:, [len(RATIOS) // 2]]


def _slopes_of(settings: dict[str, Any]) -> np.ndarray:
    own = {name: settings[name] for name in ("surrogate_options", "negate", "kl_weight")}
    function = FunctionUnderTest(settings["objective"], **own)
    function.surrogate.progress = 0.0
    function.surrogate.epsilon = settings["clip"]
    function.surrogate.entropy_coef = 0.0
    if not function.does_own_credit:
        return np.array([_slopes_at(function, advantage) for advantage in (1.0, -1.0)])
    # A function in the course's style takes whole rollouts, so it is measured as --check does it.
    parts = np.array_split(RATIOS, 12)
    table = np.hstack([function.slopes(part.tolist(), 0, settings["clip"]) for part in parts])
    return np.nan_to_num(table) * [[1], [-1]]


def _slopes_at(function: FunctionUnderTest, advantage: float) -> np.ndarray:
    ratios = torch.tensor(RATIOS, dtype=torch.float32, requires_grad=True)
    taken_now = OLD_PROBABILITY * ratios
    taken_before = torch.full_like(ratios, OLD_PROBABILITY)
    new, old = (torch.stack([p, 1 - p], 1).log() for p in (taken_now, taken_before))
    actions = torch.zeros(len(RATIOS), dtype=torch.long)
    advantages = torch.full_like(ratios, advantage)
    batch = Batch(new, actions, old, old[:, 0], advantages, advantages, advantages)
    total = function.surrogate(Categorical(new), batch) * len(RATIOS)
    return torch.autograd.grad(total, ratios)[0].numpy()


def record_video(run: RunResult | None, run_users_code: bool) -> Video:
    if run is None:
        return Video(None, "no finished run")
    network = run.settings["network"]
    allowed = network if is_reference(network) and run_users_code else None
    saved = load_policy(run.folder / "policy.pt", allowed)
    if saved.game.imports_module and not run_users_code:
        raise InputError("its env would import a module.")
    score = run.summary["score_sticky" if saved.game.stickiness else "score"]
    with tempfile.TemporaryDirectory() as scratch, kept_env(run.settings, run.folder.path):
        path = Path(scratch, "video.mp4")
        record(saved, EpisodeId(run.seed, 0, saved.game.stickiness or 0), path, VIDEO_SECONDS)
        mp4 = base64.b64encode(path.read_bytes()).decode()
    return Video(mp4, f"seed {run.seed}, score {score:.1f}")


MAX_VIDEOS = 6
LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def write_report(
    analysis: Analysis, out: Path, command: str, run_users_code: bool, pool: WorkerPool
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
    for name, figure in report_figures(analysis, shapes):
        png = _rendered(figure, "png")
        figure.set_layout_engine("none")  # it is laid out now, which is most of the work
        write_whole(out / f"{name}.pdf", _rendered(figure, "pdf"))
        write_whole(out / f"{name}.png", png)
        pictures[name] = base64.b64encode(png).decode()

    videos = {}
    for label, job in recording.items():
        error = job.exception()
        videos[label] = Video(None, f"no video: {error}") if error else job.result()
    page = _page(analysis, pictures, videos, command)
    write_whole(out / "report.html", page.encode(errors="replace"))


def write_tables(analysis: Analysis, out: Path) -> None:
    with optional("new results.csv"):  # it may be open in a spreadsheet
        runs = [run for group in analysis.groups for run in group.runs]
        write_whole(out / "results.csv", _csv([run.identity | run.figures for run in runs]))
        if analysis.searches:
            write_whole(out / "trials.csv", _csv(analysis.trial_rows()))
    paper = {
        "summary.tex": _latex(analysis.grid() or analysis.table()),
        "method.txt": analysis.method() + "\n",
    }
    write_tree(out / "paper", {name: text.encode(errors="replace") for name, text in paper.items()})
    with optional("new summary.csv"):
        write_whole(out / "paper" / "summary.csv", _csv(analysis.summary_rows()))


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
    analysis: Analysis, pictures: dict[str, str], videos: dict[str, Video], command: str
) -> str:
    names = differing_settings([group.settings for group in analysis.groups])
    differences = [["variant", *map(flag, names)]]
    for group in analysis.groups:
        differences.append([group.label, *(group.settings[name] for name in names)])
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    return page.render(
        analysis=analysis,
        envs=list(dict.fromkeys(run.settings["env"] for run in analysis.runs)),
        decimals=(analysis.overall or analysis.tasks[0]).decimals,
        pictures=pictures,
        videos=videos,
        differences=differences if names else None,
        command=command,
    )


def _csv(rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_not_a_formula, names))
    for row in rows:
        writer.writerow(_not_a_formula(row.get(name)) for name in names)
    return text.getvalue()


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def _latex(table: Table) -> str:
    """A tabular environment that needs no package."""
    escapes = str.maketrans(LATEX_ESCAPES)
    header, *rows = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in table)
    begin = r"\begin{tabular}{" + "l" * len(table[0]) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])
