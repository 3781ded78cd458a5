"""`compare --check` and `pong_pg.check`: examines functions, and reports their marks.

A mark is "sound", "WRONG" or "no mark". Each user's function runs in a process of its own, since
it may hang, exit, or change something that the next one would see.
"""

import contextlib
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pong_pg.classroom.checks.examine import RUNNING, examine, examine_in_worker
from pong_pg.classroom.checks.rules import EXERCISES, Finding
from pong_pg.classroom.checks.submissions import Submission, SubmissionFinder, copy_submission
from pong_pg.settings.values import flag
from pong_pg.support.errors import InputError, RunError, printable, unknown
from pong_pg.support.tables import aligned
from pong_pg.support.workers import (
    WorkerDied,
    WorkerHung,
    WorkerKilled,
    WorkerPool,
    available_cores,
)
from pong_pg.training.code import read_settings
from pong_pg.usercode.objects import name_of, reference_to
from pong_pg.usercode.references import is_reference

TIME_LIMIT = 30.0  # seconds to load a function, and then for each call of it
MAX_WORKERS = 8
FINDINGS_WIDTH = 98
TABLE_WIDTH = 120
_OPTIONS = ("surrogate_options", "credit_options", "negate")


@dataclass(frozen=True, repr=False)
class CheckResult:
    """What checking one function found. It is true if the function is sound."""

    name: str
    findings: list[Finding]
    error: str | None = None
    """Why it has no mark."""
    expect: str | None = None
    student: str | None = None
    """The entry of the marked folder that it came from."""

    @property
    def sound(self) -> bool:
        return not self.error and all(finding.level != "wrong" for finding in self.findings)

    @property
    def mark(self) -> str:
        if self.error:
            return "no mark"
        return "sound" if self.sound else "WRONG"

    def __bool__(self) -> bool:
        return self.sound

    def __repr__(self) -> str:
        lines = [f"{self.name}, judged by its gradients on made-up rollouts:", ""]
        rows = [
            ["WRONG" if level == "wrong" else level, topic, text]
            for level, topic, text in self.findings
        ]
        lines += [f"  {line}" for line in aligned(rows, FINDINGS_WIDTH)]
        subject = f"As {EXERCISES[self.expect]}, it" if self.expect else "The policy gradient"
        lines += ["", f"{subject} is {'sound' if self.sound else 'wrong'}."]
        return "\n".join(lines)


def check(function: Any, *, expect: str | None = None, **settings: Any) -> CheckResult:
    """Judges a surrogate or a credit function, given as itself, by name, or as FILE.py:NAME.

    `expect` is "ppo" or "reinforce", and also fails a function that does not do that exercise.
    Raises InputError, with the reason, if the function gets no mark.
    """
    result, *others = check_all([function], settings, expect)
    if result.error:
        raise InputError(result.error)
    if others:
        raise InputError(f"{function} holds several functions. Name one, as FILE:NAME.")
    return result


def check_all(
    functions: Sequence[Any],
    given: dict[str, Any],
    expect: str | None = None,
    time_limit: float = TIME_LIMIT,
) -> list[CheckResult]:
    """Checks functions, given as themselves or by name. A file or folder stands for those in it."""
    settings = read_settings(given)
    for name in settings:
        if name not in _OPTIONS:
            raise InputError(f"--check makes up its own rollouts. Leave out {flag(name)}.")
    if expect is not None and expect not in EXERCISES:
        raise unknown("--expect", expect, EXERCISES)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        finder = SubmissionFinder(expect, Path(scratch))
        submissions = []
        for function in functions:
            if callable(function):
                submissions.append(Submission(name_of(function), reference_to(function)))
            else:
                submissions += finder.find(str(function))
        # Your own function runs where it lies. Other people's work runs from a copy.
        is_one_named = [one.name for one in submissions] == [str(functions[0])]
        in_place = callable(functions[0]) or (is_one_named and not expect)
        users = sum(is_reference(one.reference) for one in submissions)
        size = min(users, available_cores(), MAX_WORKERS)
        pool = WorkerPool(size, examine.__module__, patience=time_limit)
        with contextlib.closing(pool):
            jobs = [
                _Job(one, settings, expect, time_limit, Path(scratch, str(number)))
                for number, one in enumerate(submissions)
            ]
            for job in jobs:
                job.start(pool, in_place)
            return [job.result() for job in jobs]


@dataclass
class _Job:
    """The checking of one submission. `folder` is a temporary one for its copy."""

    submission: Submission
    settings: dict[str, Any]
    expect: str | None
    time_limit: float
    folder: Path
    future: Future[list[Finding]] | None = None

    @property
    def loaded(self) -> Path:
        return self.folder.with_suffix(".loaded")

    def start(self, pool: WorkerPool, in_place: bool) -> None:
        reference = self.submission.reference
        if not is_reference(reference):
            return
        try:
            if not in_place:
                reference = copy_submission(reference, self.folder)
        except (InputError, RunError, OSError) as error:
            self.submission = replace(self.submission, error=str(error))
            return
        arguments = (reference, self.settings, self.expect, self.time_limit, self.loaded)
        folder = None if in_place else self.folder
        self.future = pool.submit(examine_in_worker, *arguments, folder, apart=True)

    def result(self) -> CheckResult:
        one = self.submission
        findings, error = [], one.error
        try:
            if self.future:
                findings = self.future.result()
            elif not error:  # it is one of ours
                findings = examine(one.reference, self.settings, self.expect)
        except (WorkerHung, WorkerDied) as stop:
            if isinstance(stop, WorkerKilled):
                error = f"something ended its process, perhaps for lack of memory: {stop}."
            elif self.loaded.exists():
                text = f"It never returned. Does it loop for ever, or end the program? ({stop})"
                findings = [Finding("wrong", RUNNING, text)]
            else:
                error = (
                    f"its file never finished loading, so the function was not called ({stop}). "
                    "If the file trains, put that under `if __name__ == '__main__':`."
                )
        except (InputError, RunError) as reason:
            error = str(reason).replace(str(self.folder), str(Path(one.name).parent))
        return CheckResult(one.name, findings, error, self.expect, one.student)


def run_checks(
    names: Sequence[str],
    settings: dict[str, Any],
    expect: str | None,
    time_limit: float | None,
    emit: Callable[[Any], None],
) -> int:
    """Prints the marks, and gives `emit` their JSON. Returns the command's exit status."""
    results = check_all(names, settings, expect, time_limit or TIME_LIMIT)
    for result in results:
        # A function that was asked for by name gets all its findings, and the others get a row.
        if len(results) > 1 and result.name not in names:
            continue
        if result.error:
            print(printable(f"error: {result.name} gets no mark: {result.error}"), file=sys.stderr)
        else:
            print(*(printable(line) for line in str(result).split("\n")), "", sep="\n")
    if len(results) > 1:
        print(*_table(results), "", _total(results), sep="\n")
    emit([_as_json(result) for result in results])
    if any(result.error for result in results):
        return 2
    return 0 if all(results) else 1


def _as_json(result: CheckResult) -> dict[str, Any]:
    return {
        "name": result.name,
        "sound": result.sound,
        "findings": [finding._asdict() for finding in result.findings],
        "error": result.error,
        "student": result.student,
    }


def _table(results: Sequence[CheckResult]) -> list[str]:
    rows = [["Function", "Mark", "Findings"]]
    for result in results:
        first, *others = _remarks(result) or [""]
        rows.append([result.name, result.mark, first])
        rows += [["", "", remark] for remark in others]
    return aligned(rows, TABLE_WIDTH)


def _remarks(result: CheckResult) -> list[str]:
    """What a row says: the reason for no mark, or the faults, or else the topics of the notes."""
    if result.error:
        return [result.error]
    if not result.sound:
        return [f"{topic}: {text}" for level, topic, text in result.findings if level == "wrong"]
    topics = [topic for level, topic, _ in result.findings if level == "note"]
    return [f"notes on {', '.join(dict.fromkeys(topics))}"] if topics else []


def _total(results: Sequence[CheckResult]) -> str:
    """Counts each student once, however many rows they have."""
    marks: dict[str, set[str]] = {}
    for result in results:
        marks.setdefault(result.student or result.name, set()).add(result.mark)
    counts = Counter(min(own) if len(own) == 1 else "mixed" for own in marks.values())
    text = f"{counts['sound']} of {len(marks)} are sound."
    if not any(result.student for result in results):
        return text
    others = {"WRONG": "Wrong", "no mark": "No mark", "mixed": "With rows that disagree"}
    parts = [f"{label}: {counts[mark]}." for mark, label in others.items() if counts[mark]]
    return " ".join([f"Students: {text}", *parts])
