import json
import textwrap
from pathlib import Path

import pytest
import torch

from pong_pg import InputError, pong_utils
from pong_pg.classroom.checks.examine import examine
from pong_pg.classroom.checks.gradients import CannotJudge
from pong_pg.maths.objectives import OBJECTIVES
from pong_pg.recipes import NAMED_SURROGATES
from tests.helpers import DATA, ROOT

STUDENT = (DATA / "student.txt").read_text()
CLIPPED = "torch.min(r * A, torch.clamp(r, 1 - epsilon, 1 + epsilon) * A)"
FUTURE = "scaled[::-1].cumsum(axis=0)[::-1]"
PER_STEP = "(future - future.mean(1, keepdims=True)) / (future.std(1, keepdims=True) + 1e-10)"


def judged(reference):
    """As the command would, without a process for each."""
    try:
        findings = examine(reference, {})
    except (InputError, CannotJudge) as error:
        return 2, str(error)
    wrong = any(finding.level == "wrong" for finding in findings)
    return int(wrong), " ".join([*(" ".join(f) for f in findings), "WRONG" if wrong else "sound"])


def check(cli, *arguments):
    status, out, err = cli("compare", "--check", *arguments)
    return status, " ".join((out + err).split())


@pytest.mark.parametrize(
    "name", [*NAMED_SURROGATES, *OBJECTIVES, f"{ROOT}/examples/surrogate.py:leaky_clip"]
)
def test_only_ratio_first_fails_of_our_own(cli, name):
    status, said = check(cli, name)
    assert status == ("ratio-first" in name), said
    assert ("taken action only" in said) == (name == "logprob-taken-entropy")


@pytest.mark.parametrize(
    ("old", "new", "status", "said"),
    [
        ("", "", 0, "approximate"),
        ("return torch", "return -torch", 0, "--negate"),
        ("use_clip=True", "use_clip=False", 0, "There is none"),
        (
            CLIPPED,
            "torch.where(A > 0, r.clamp(max=1 + epsilon), r.clamp(min=1 - epsilon)) * A",
            0,
            "sound",
        ),
        (CLIPPED, "torch.log(new) * A", 0, "A log p"),
        (
            "log(old + 1e-10) + (1 - new) * torch.log(1 - old + 1e-10)",
            "log(new) + (1 - new) * torch.log(1 - new)",
            0,
            "NaN when",
        ),
        ("gain + beta", "gain - beta", 0, "wrong sign"),
        (" + beta * bonus", "", 0, "no entropy term"),
        (PER_STEP, "future", 0, "rollout's start"),
        (FUTURE, "scaled.sum(0) + 0 * scaled", 0, "noisier"),
        (
            CLIPPED,
            "torch.clamp(r, 1 - epsilon, 1 + epsilon) * A",
            1,
            "A > 0, r below The gradient stops",
        ),
        (
            CLIPPED,
            "torch.min(r, torch.clamp(r, 1 - epsilon, 1 + epsilon)) * A",
            1,
            "A < 0, r above The gradient stops",
        ),
        ("torch.min(", "torch.max(", 1, "never undone"),
        ("1 - epsilon, 1 + epsilon", "-epsilon, epsilon", 1, "WRONG"),
        ("1 - epsilon, 1 + epsilon", "1 - 2 * epsilon, 1 + 2 * epsilon", 0, "goes on"),
        ("r = new / old", "r = old / new", 1, "WRONG"),
        ("r = new / old", "r = torch.exp(new - old)", 1, "not the advantage times"),
        ("r = new / old", "r = p / old", 1, "action that was taken"),
        ("== RIGHT", "== LEFT", 1, "swapped"),
        (FUTURE, "scaled.cumsum(axis=0)", 1, "after it"),
        (FUTURE, "scaled", 1, "actions before it"),
        (FUTURE, f"{FUTURE} - scaled", 1, "off by one"),
        (FUTURE, "scaled[:, ::-1].cumsum(axis=1)[:, ::-1]", 1, "another game"),
        ("np.asarray(rewards)", "np.abs(rewards)", 1, "does not follow"),
        ("gamma ** np", "gamma ** -np", 1, "reversed"),
        (PER_STEP, PER_STEP.replace("(1,", "(0,"), 1, "over time"),
        (PER_STEP, "(future - future.mean()) / future.std()", 0, "rollout's start"),
        ("True) + 1e-10)", "True))", 1, "NaN on an ordinary"),
        ("states, actions)", "states).detach()", 1, "no gradient"),
        ("r = new / old", "r = new / missing", 1, "line 9"),
        ("def ppo", "def other", 2, "Choices: other"),
        ("def ppo", "def ppo ppo", 2, "SyntaxError"),
    ],
)
def test_students_functions_are_judged_by_behaviour(cli, old, new, status, said):
    assert old in STUDENT
    Path("mine.py").write_text(STUDENT.replace(old, new))
    outcome = judged("mine.py:ppo")
    assert outcome[0] == status, outcome[1]
    assert said in outcome[1]


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("ratio * advantage - kl", 0, "such as a KL penalty"),
        (
            "ratio * advantage - 5 * kl * ((kl > 0.03) & (ratio * advantage > advantage))",
            0,
            "sound",
        ),
        ("torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.4) * advantage)", 0, "goes on"),
        ("ratio.clamp(0.8, 1.2).detach() * advantage * log_prob", 0, "sound"),
        ("torch.sigmoid(ratio - 1) * 4 * advantage", 0, "sound"),
        ("advantage * (ratio - 0.7).sqrt()", 1, "NaN"),
        ("ratio * advantage.abs()", 1, "WRONG"),
    ],
)
def test_differing_from_ppo_is_no_error(body, status, said):
    Path("mine.py").write_text(
        f"import torch\ndef f(ratio, advantage, kl, log_prob): return {body}"
    )
    outcome = judged("mine.py:f")
    assert (outcome[0], said in outcome[1]) == (status, True), outcome[1]


@pytest.mark.parametrize("start", ["", "from math import *\n"])
def test_a_script_is_not_run_to_look_for_a_name(start):
    Path("lesson.py").write_text(f"{start}{STUDENT}\nopen('overwritten', 'w')")
    assert (judged("lesson.py:pop")[0], judged("lesson.py:ppo")[0]) == (2, 0)
    assert not Path("overwritten").exists()


def test_a_function_that_an_import_cannot_reach_is_said_to_be_so():
    Path("guarded.py").write_text('if __name__ == "__main__":\n' + textwrap.indent(STUDENT, " "))
    assert "top level" in judged("guarded.py:ppo")[1]
    Path("under_if.py").write_text("if True:\n" + textwrap.indent(STUDENT, " "))
    assert judged("under_if.py:ppo")[0] == 0


def test_an_error_in_a_notebook_names_its_cell():
    cells = [("markdown", "Hello"), ("code", "def f(ratio):\n    return 1 / 0")]
    notebook = {"cells": [{"cell_type": kind, "source": text} for kind, text in cells]}
    Path("work.ipynb").write_text(json.dumps(notebook))
    assert "work.ipynb, cell 2, line 2" in judged("work.ipynb:f")[1]


@pytest.mark.parametrize("device", ["pong_utils.device", "own.device", "device"])
def test_the_courses_device_is_the_runs(device, monkeypatch):
    for module in (pong_utils, "pong_pg.classroom.course.pong_utils"):
        target = (f"{module}.device",) if isinstance(module, str) else (module, "device")
        monkeypatch.setattr(*target, torch.device("meta"))
    source = STUDENT.replace("r = new / old", f"r = new / old.to({device})")
    Path("mine.py").write_text("from pong_pg import pong_utils as own\n" + source)
    assert judged("mine.py:ppo")[0] == 0
    assert pong_utils.device.type == "meta"
