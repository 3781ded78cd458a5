"""Examines one function, and decides whether a failure is its author's fault.

A function can break the rules because of something that we did: we left out a statement of its
notebook, we lack a package, or we gave it other inputs than it was written for. So before we call
it wrong, we look for such a doubt. If there is one, it gets no mark, and the doubt is the reason.
"""

import ast
import contextlib
import dis
import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pong_pg.algorithms.surrogate import Surrogate
from pong_pg.classroom.checks.gradients import (
    ENVS,
    STEPS,
    CannotJudge,
    CreditUnderTest,
    FunctionUnderTest,
)
from pong_pg.classroom.checks.rules import (
    NO_ARGUMENT,
    Finding,
    judge_credit_function,
    judge_surrogate,
)
from pong_pg.classroom.checks.submissions import COURSE_PARAMETERS
from pong_pg.classroom.course.notebook import LEFT, RIGHT
from pong_pg.classroom.course.student import StudentSurrogate
from pong_pg.maths.advantages import CREDIT_INPUTS
from pong_pg.maths.objectives import INPUTS
from pong_pg.rollouts.rollout import NAMES
from pong_pg.support import heartbeat
from pong_pg.support.errors import InputError, MachineError, RunError
from pong_pg.support.randomness import seed_all
from pong_pg.support.torchstate import one_thread, plain_torch
from pong_pg.usercode.loading import Function, UserCode
from pong_pg.usercode.references import (
    functions_in,
    local_modules,
    statements_in,
)
from pong_pg.usercode.signatures import parameters_of

# The time limit is for one call. All the calls together may take this many times as long.
ALL_CALLS_FACTOR = 20
RUNNING = "running it"  # the topic of the finding that it raised an error, exited or hung

# A function that is given the wrong kind of inputs fails on one of these topics.
_INPUT_TOPICS = (RUNNING, "numbers", "action")
# No difference between our inputs or packages and the author's could cause these errors.
_OWN_ERRORS = (NameError, ArithmeticError, RecursionError, SystemExit)


class _Progress:
    """Tells the parent process that we are getting on, so that it does not end this one."""

    def __init__(self, time_limit: float, loaded: Path) -> None:
        # Only we report progress, or a script that trains on import would never run out of time.
        self._listeners = list(heartbeat.listeners)
        heartbeat.listeners.clear()
        self._time_limit = time_limit
        self._loaded = loaded
        self._deadline = time.monotonic() + ALL_CALLS_FACTOR * time_limit
        self._cpu_at_report = time.process_time()

    def report(self) -> None:
        """The function has been loaded, or has returned."""
        self._loaded.touch()
        if time.monotonic() > self._deadline:
            raise CannotJudge("it is too slow for us to finish the checks. Raise --patience.")
        self._cpu_at_report = time.process_time()
        self._beat()

    def allow_for_a_busy_machine(self) -> None:
        """Asks for more time while the function is working, but gets only a little of a core."""
        while time.monotonic() < self._deadline:
            start = time.monotonic()
            cpu_at_start = time.process_time()
            time.sleep(0.25)
            cpu = time.process_time()
            share = (cpu - cpu_at_start) / (time.monotonic() - start)
            is_starved = 0.005 < share < 0.5  # with less, it is asleep rather than working
            if is_starved and cpu - self._cpu_at_report < self._time_limit / 2:
                self._beat()

    def _beat(self) -> None:
        for listener in self._listeners:
            listener()


def examine_in_worker(
    name: str,
    settings: dict[str, Any],
    expect: str | None,
    time_limit: float,
    loaded: Path,
    folder: Path | None,
) -> list[Finding]:
    """`examine`, for a process that is thrown away afterwards.

    It creates the file `loaded` once the function is loaded, so that a hang or a crash can be
    placed. With a `folder`, it works in that folder, and discards whatever the function prints.
    """
    progress = _Progress(time_limit, loaded)
    threading.Thread(target=progress.allow_for_a_busy_machine, daemon=True).start()
    seed_all(0, "cpu")  # so that a function that uses random numbers gets the same mark each time
    with contextlib.ExitStack() as stack:
        if folder:
            os.chdir(folder)
            os.environ["MPLBACKEND"] = "Agg"  # so that no plot opens a window
            nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(contextlib.redirect_stdout(nowhere))
            stack.enter_context(contextlib.redirect_stderr(nowhere))
        return examine(name, settings, expect, progress.report)


def examine(
    name: str,
    settings: dict[str, Any],
    expect: str | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> list[Finding]:
    """The findings on a surrogate or a credit function: one of ours, or FILE:NAME.

    Raises InputError if it cannot be loaded, and CannotJudge if it can but is to get no mark.
    `on_progress` is called once it is loaded, and then each time that it returns.
    """
    parameters = list(parameters_of(name))
    tested: CreditUnderTest | FunctionUnderTest
    findings: list[Finding] = []
    cause = None
    is_steady = True
    with plain_torch(), one_thread():
        if name in NAMES or (parameters and parameters[0] in CREDIT_INPUTS):
            tested = CreditUnderTest(name, settings.get("credit_options", ""), on_progress)
        else:
            tested = FunctionUnderTest(name, on_progress, **settings)
        code = tested.function.code if tested.function else None
        if code:
            _require_own_work(code)
        on_progress()
        try:
            if isinstance(tested, CreditUnderTest):
                found = judge_credit_function(tested, expect)
            else:
                is_steady = not code or tested.allow_for_dropped_samples()
                found = judge_surrogate(tested, expect)
            for finding in found:  # one by one, so that those before an error are kept
                findings.append(finding)
        except (CannotJudge, MachineError):
            raise
        except RunError as error:
            findings.append(Finding("wrong", RUNNING, f"{str(error).rstrip('.')}."))
            cause = error.__cause__

    if tested.function is None or code is None:
        return findings
    findings = _allow_for_other_names(findings, tested.function)
    faults = [finding for finding in findings if finding.level == "wrong"]
    if faults:
        doubt = next(_doubts(faults, cause, tested, code, is_steady), None)
        if doubt:
            raise CannotJudge(doubt)
    return findings


def _require_own_work(code: UserCode) -> None:
    """A late `from pong_utils import *` replaces the student's function with the solution."""
    definition = functions_in(code.path).get(code.name)
    is_ours = str(getattr(code.target, "__module__", "")).startswith("pong_pg.")
    if is_ours and definition and not definition.decorator_list:
        raise CannotJudge(
            f"{code.path.name} defines {code.name}, but then replaces it with an imported one."
        )


def _allow_for_other_names(findings: list[Finding], function: Function) -> list[Finding]:
    """A missing epsilon or discount is no fault if it may be there under a name of its own."""
    ours = {*INPUTS, *CREDIT_INPUTS, "beta", *function.bound.keywords}
    unknown = [
        name
        for name, parameter in function.parameters.items()
        if name not in ours and isinstance(parameter.default, float)
    ]
    missing = [finding for finding in findings if finding.text.startswith(NO_ARGUMENT)]
    if not unknown or not missing:
        return findings
    others = [finding for finding in findings if finding not in missing]
    if any(finding.level == "wrong" for finding in others):
        return others
    raise CannotJudge(
        f"we found nothing wrong, but cannot set its {missing[0].topic}. If that is what "
        f"{' or '.join(unknown)} is, rename it to {missing[0].topic}."
    )


def _doubts(
    faults: list[Finding],
    cause: BaseException | None,
    tested: CreditUnderTest | FunctionUnderTest,
    code: UserCode,
    is_steady: bool,
) -> Iterator[str]:
    """The reasons why these faults may be our doing. `cause` is the error that it raised."""
    fault = faults[0]
    if isinstance(cause, NameError):
        if cause.name in code.gaps.missing:
            yield faults[-1].text
        return  # any other undefined name would be undefined for the student too
    if isinstance(tested, FunctionUnderTest):
        yield from _doubts_about_inputs(fault, tested.surrogate, code)
    if cause and not _is_its_own(cause, code):
        is_credit = isinstance(tested, CreditUnderTest)
        inputs = "inputs are torch tensors of" if is_credit else "rollouts have"
        yield (
            f"{faults[-1].text} That may be a mistake, or it may need a package, a file, a GPU or "
            f"inputs that we do not give it. Our {inputs} {STEPS} steps and {ENVS} envs."
        )
    for name, reason in code.gaps.stale_values.items():
        if name != "device":  # we set that one on purpose
            yield f"it fails the checks, but we may have given {name} the wrong value: {reason}."
    if not is_steady and fault.topic != RUNNING:
        yield (
            "it leaves out samples, or gives another gradient each time that it is called, in a "
            "way that our checks cannot follow."
        )


def _is_its_own(error: BaseException, code: UserCode) -> bool:
    """Whether the function would surely have met this error in its author's hands too."""
    if isinstance(error, _OWN_ERRORS):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_theirs = [frame.f_code.co_filename.startswith(str(code.path)) for frame in frames]
    if not any(is_theirs):  # it returned, and we refused its result
        return True
    last = frames[-1]
    is_a_raise = dis.opname[last.f_code.co_code[last.f_lasti]] == "RAISE_VARARGS"
    # An `assert` is a raise too, but it may be about the inputs.
    return is_theirs[-1] and is_a_raise and not isinstance(error, AssertionError)


def _doubts_about_inputs(fault: Finding, surrogate: Surrogate, code: UserCode) -> Iterator[str]:
    """Signs that a function of five parameters expects something else than the course gives it."""
    if not isinstance(surrogate, StudentSurrogate):
        return
    names = list(surrogate.function.parameters)[1:5]
    patterns = COURSE_PARAMETERS.values()
    understood = [bool(p.search(name)) for p, name in zip(patterns, names, strict=False)]
    fails_on_inputs = fault.topic in _INPUT_TOPICS
    if (fails_on_inputs and not all(understood)) or (
        fault.topic == "credit" and not understood[-1]
    ):
        yield (
            f"we do not understand the parameters of {code.name}. The course's are policy, "
            f"{', '.join(COURSE_PARAMETERS)}, in that order. A surrogate may instead ask for "
            f"{', '.join(INPUTS)}, and a credit function for {', '.join(CREDIT_INPUTS)}."
        )
    own = _own_stand_in(code) if fails_on_inputs else None
    if own:
        yield (
            "it fails with the course's policy and rollouts, but it may be written for its own "
            f"{own}."
        )


def _own_stand_in(code: UserCode) -> str | None:
    """What the submission has in place of the course's action numbers, rollouts or network."""
    for name in ("RIGHT", "LEFT"):
        theirs = code.namespace.get(name)
        if isinstance(theirs, int) and theirs not in (RIGHT, LEFT):
            return name
    nodes = [statement.node for statement in code.script.statements]
    for module, file in local_modules(code.path).items():
        if module != "pong_utils":
            with contextlib.suppress(InputError):
                nodes += [statement.node for statement in statements_in(file)]
    for name in functions_in(code.path):
        if re.search(r"(?i)collect|rollout|traject", name):
            return name
    classes = {node.name: ast.unparse(node) for node in nodes if isinstance(node, ast.ClassDef)}
    networks = {name: text.lower() for name, text in classes.items() if "def forward" in text}
    if not any("sigmoid" in text for text in networks.values()):
        return next(iter(networks), None)
    return None
