"""Examines functions, each user's in a process of its own, and says whether they are sound."""

import contextlib
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pong_pg.checks.examine import examine_apart, examine_named
from pong_pg.checks.findings import EXERCISES, Finding
from pong_pg.checks.submissions import Submission, copied, submissions
from pong_pg.settings.values import flag
from pong_pg.support.errors import InputError, MachineError, unknown
from pong_pg.support.workers import WorkerError, WorkerPool, available_cores
from pong_pg.training.config import read_settings
from pong_pg.usercode.objects import name_of, reference_to
from pong_pg.usercode.references import is_reference

TIME_LIMIT, MAX_AT_ONCE = 30.0, 8
_MARKS = {"ok": "ok", "note": "note", "wrong": "WRONG"}


@dataclass(frozen=True, repr=False)
class Checked:
    name: str
    findings: list[Finding]
    error: str | None = None
    """Why it could not be loaded."""
    expect: str | None = None

    @property
    def sound(self) -> bool:
        return not self.error and all(finding.level != "wrong" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.sound

    def __repr__(self) -> str:
        lines = [f"{self.name}, judged by its gradients on made-up rollouts:", ""]
        for level, topic, text in self.findings:
            start = f"  {_MARKS[level]:<7}{topic:<17}"
            lines += textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=" " * 26)
        what = f"As {EXERCISES[self.expect]}, it" if self.expect else "The policy gradient"
        return "\n".join([*lines, "", f"{what} is {'sound' if self else 'wrong'}."])


def check(function: Any, *, expect: str | None = None, **settings: Any) -> Checked:
    """Judge a surrogate or a credit function, given as itself, by name, or as FILE.py:NAME.

    `expect` is "ppo" or "reinforce", and makes failures of what that exercise requires.
    """
    checked, *others = check_all([function], settings, TIME_LIMIT, expect)
    if others or checked.error:
        raise InputError(checked.error or f"{function} holds several functions. Use FILE:NAME.")
    return checked


def check_all(
    functions: Sequence[Any], given: dict[str, Any], time_limit: float, expect: str | None = None
) -> Iterator[Checked]:
    """Files and folders stand for the functions in them."""
    settings = read_settings(given)
    for name in settings.keys() - {"surrogate_options", "credit_options", "negate"}:
        raise InputError(f"--check makes up its own rollouts. Leave out {flag(name)}.")
    if expect not in (None, *EXERCISES):
        raise unknown("--expect", expect, EXERCISES)
    texts = [reference_to(one) if callable(one) else str(one) for one in functions]
    labels = {
        text: name_of(one) for text, one in zip(texts, functions, strict=True) if callable(one)
    }
    found = [submission for text in texts for submission in submissions(text, expect)]
    # One's own function runs where it lies. Other people's work runs from a copy.
    marking = not labels and (bool(expect) or [one.name for one in found] != texts[:1])
    size = min(sum(is_reference(one.name) for one in found), available_cores(), MAX_AT_ONCE)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.closing(WorkerPool(size, "pong_pg.checks.examine", patience=time_limit)) as pool,
    ):
        jobs = [
            _begin(one, settings, expect, pool, Path(scratch, str(number)) if marking else None)
            for number, one in enumerate(found)
        ]
        for one, job in zip(found, jobs, strict=True):
            result = partial(Checked, labels.get(one.name, one.name), expect=expect)
            try:
                yield result(job())
            except (InputError, MachineError) as error:  # which say nothing of its gradient
                yield result([], str(error))
            except WorkerError as error:
                text = f"It never returned. Does it loop for ever, or end the program? ({error})"
                yield result([Finding("wrong", "running it", text)])


def _begin(
    one: Submission,
    settings: dict[str, Any],
    expect: str | None,
    pool: WorkerPool,
    copy: Path | None,
) -> Callable[[], list[Finding]]:
    """Gives what waits for the findings."""
    try:
        if one.error:
            raise InputError(one.error)
        if not is_reference(one.name):
            return partial(examine_named, one.name, settings, expect)
        reference = copied(one.name, copy) if copy else one.name
    except (InputError, OSError) as error:
        return partial(_fail, str(error))
    # It may exit, hang, or change what the next one sees.
    return pool.submit(examine_apart, copy, reference, settings, expect, apart=True).result


def _fail(message: str) -> list[Finding]:
    raise InputError(message)
