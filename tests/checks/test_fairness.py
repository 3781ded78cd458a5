"""WRONG is only for a student's own mistake. What we cannot run or follow gets no mark."""

from pathlib import Path

import pytest

from pong_pg import InputError
from pong_pg.classroom.checks.examine import examine
from pong_pg.classroom.checks.gradients import CannotJudge
from pong_pg.usercode.copies import identity
from pong_pg.usercode.loading import UserCode
from pong_pg.usercode.references import source_of
from tests.checks.submissions import CLIPPED, USUAL, edited, notebook
from tests.helpers import write

CLIP = "torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)"
COVARIANCE = "(advantage * (log_prob - log_prob.mean()))"
ALL_BUT_TWO = f"({COVARIANCE} < {COVARIANCE}.topk(2).values[-1])"
NEEDS_EPS = edited("True) + 1e-10", "True) + EPS")
WRONG_ACTION = edited("r = new / old", "r = p / old")


def mark(reference, expect="ppo"):
    try:
        findings = examine(reference, {}, expect)
    except (InputError, CannotJudge) as reason:
        return f"no mark: {reason}"
    faults = [finding.text for finding in findings if finding.level == "wrong"]
    return f"WRONG: {faults}" if faults else "sound"


def mark_cells(*cells):
    write("a.ipynb", notebook(*cells))
    return mark("a.ipynb:ppo")


@pytest.mark.parametrize(
    "cell",
    [
        "try:\n    import progressbar\nexcept ImportError:\n    !echo it's gone\nEPS = 2",
        "files = !ls (\nEPS = 2",
        "!pip install a \\\n    b\nEPS = (5\n    % 3)",
        "%pip install progressbar\nEPS = 2\nlen??",
        "%%time\n%time EPS = 2",
        "  EPS = 1\n  EPS += 1",
        "import gone, math\nEPS = math.floor(2.5)",
        "class C:\n    def __init__(self): self.eps = 1\nc = C()\nc.eps = 2\nEPS = c.eps",
        "c = {'eps': 1}\nc.update(eps=2)\nEPS = c['eps']",
    ],
)
def test_a_cell_that_runs_in_jupyter_runs_here(cell):
    write("a.ipynb", notebook(cell, "%%script false\nEPS = 3", "def f(): return EPS"))
    assert UserCode("a.ipynb:f").target() == 2


def test_a_digest_sees_edits_beside_a_magic_but_the_saved_text_is_as_ever():
    identities = set()
    for number in (1, 2):
        write("a.ipynb", notebook("%time y = 1\ndef f(): pass", f"x = {number}\nlen?"))
        identities.add(identity("a.ipynb:f"))
        assert source_of(Path("a.ipynb")) == "def f():\n    pass"
    assert len(identities) == 2


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["EPS = float(open('eps').read())", NEEDS_EPS], "cell 1, line 1) sets it"),
        (["from gone import EPS", NEEDS_EPS], "No module named 'gone'"),
        (["from gone import *", NEEDS_EPS], "No module named 'gone'"),
        (["%run constants.py", NEEDS_EPS], "command for Jupyter"),
        (["EPS = 1e-10\nprint 'hello'", NEEDS_EPS], "cell 1 of a.ipynb has a syntax error"),
        (["def setup():\n    global EPS\n    EPS = 1e-10\nsetup()", NEEDS_EPS], "sets it"),
        (["if __name__ == '__main__':\n    EPS = 1e-10", NEEDS_EPS], "sets it"),
        (["EPS = 0", "with open('eps') as f: EPS = float(f.read())", NEEDS_EPS], "wrong value"),
        ([USUAL, WRONG_ACTION + "oops("], "last definition of ppo"),
        ([USUAL, "@gone\n" + WRONG_ACTION], "last definition of ppo"),
        ([USUAL, "ppo = spoil(ppo)"], "last definition of ppo"),
        ([WRONG_ACTION, "from pong_utils import clipped_surrogate as ppo"], "imported one"),
        ([edited("    r = ", "    import gone\n    r = ")], "No module named 'gone'"),
        ([edited("r = new / old", "r = new.cuda(99) / old")], "GPU"),
        ([edited("np.asarray(rewards)", "np.asarray(rewards, np.float)")], "no attribute 'float'"),
        ([edited("pong_utils.states_to_prob", "policy.evaluate")], "no attribute 'evaluate'"),
        ([edited("policy, states, actions)", "policy, [s / 255 for s in states])")], "screens"),
        (["tmax = 320", edited("arange(len(rewards))", "arange(tmax)")], "100 steps and 6 envs"),
        ([edited("old_probs, states, actions,", "states, actions, old_probs,")], "parameters"),
        ([USUAL.replace("old_probs", "old_logp").replace("/ old", "/ old.exp()")], "parameters"),
        (["RIGHT, LEFT = 2, 3", USUAL], "its own RIGHT"),
        (["def collect_rollout(): pass", edited("== RIGHT", "== 1")], "own collect_rollout"),
        (
            [
                "class Net(nn.Module):\n    def forward(self, x): return x",
                edited("p, 1 - p", "p.sigmoid(), 1 - p.sigmoid()"),
            ],
            "its own Net",
        ),
        ([edited("return torch.mean(gain + beta * bonus)", "return gain.mean(), bonus")], "tuple"),
        ([USUAL.replace("epsilon", "margin")], "rename it to epsilon"),
        (
            [edited("torch.mean(gain", "torch.mean(gain[::2]").replace("* bonus", "* 0")],
            "leaves out",
        ),
    ],
)
def test_our_own_trouble_is_no_mark_and_says_why(cells, reason):
    said = mark_cells(*cells)
    assert said.startswith("no mark")
    assert reason in said


@pytest.mark.parametrize(
    "last",
    [
        NEEDS_EPS,
        WRONG_ACTION + "torch.clamp?",
        edited("torch.mean(gain + beta * bonus)", "None"),
        edited("r = new / old", "raise ValueError('to do')"),
    ],
)
def test_a_real_mistake_stays_wrong_among_the_courses_usual_cells(last):
    before = [
        "!pip install progressbar\nimport gym, pong_utils\ndevice = choose_device()\n%pwd",
        "class Policy(nn.Module):\n    def forward(self, x): return torch.sigmoid(x)",
        "policy = Policy().to(device)\nenvs = pong_utils.parallelEnv('Pong', n=4)",
        "old_probs, states, actions, rewards = pong_utils.collect_trajectories(envs, policy)",
        "def ppo(:",
    ]
    training = "epsilon = 0.1\nfor e in range(500):\n    r = ppo(policy)\n    epsilon *= 0.999"
    assert mark_cells(*before, USUAL, last, training).startswith("WRONG")


def test_a_students_own_pong_utils_is_used_for_what_they_added_or_changed():
    utilities = (
        "import gym, torch\nfrom JSAnimation import display\ndevice = torch.device('meta')\n"
        "TINY = 1e-10\nopen('ran', 'w')\n"
        "def taken(p, actions): return torch.where(torch.tensor(actions) == RIGHT, p, 1 - p)\n"
    )
    mine = edited(
        "torch.where(torch.tensor(actions, device=device) == RIGHT, p, 1 - p)",
        "pong_utils.taken(p, actions)",
        NEEDS_EPS,
    )
    write("mine.py", "from pong_utils import TINY as EPS\n" + mine)
    assert mark("mine.py:ppo").startswith("no mark")
    write("pong_utils.py", utilities)
    assert mark("mine.py:ppo") == "sound"
    write("pong_utils.py", utilities + "def states_to_prob(*_): return 1 / 0")
    assert "WRONG: ['ppo failed with ZeroDivisionError" in mark("mine.py:ppo")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("body", "start"),
    [
        (f"{CLIP} * (torch.rand_like(ratio) < 0.7)", "sound"),
        (f"{CLIP}[np.random.default_rng().permutation(len(ratio))[:300]].mean()", "sound"),
        (f"{CLIP}[::2].mean()", "sound"),
        (f"{CLIP.replace('minimum', 'maximum')} * (torch.rand_like(ratio) < 0.7)", "WRONG"),
        (f"{CLIP} * torch.rand_like(ratio)", "no mark"),
        (f"{CLIP} * {ALL_BUT_TWO}", "sound"),
        (f"{CLIP} * (log_prob > -1.85)", "sound"),
        (f"{CLIP.replace('minimum', 'maximum')} * {ALL_BUT_TWO}", "WRONG"),
        (f"{CLIP} * (action == 0)", "WRONG"),
        (f"{CLIP} * (action == 0) * {ALL_BUT_TWO}", ("WRONG", "no mark")),
    ],
)
def test_leaving_out_samples_is_no_mistake_and_hides_none(body, start):
    parameters = "ratio, advantage, epsilon, log_prob, action"
    write("a.py", f"import numpy as np, torch\ndef f({parameters}): return {body}")
    assert mark("a.py:f").startswith(start)


@pytest.mark.parametrize(
    "advantage",
    ["scaled.sum(0) + 0 * scaled", "future - future.mean(1, keepdims=True)"],
    ids=["whole return", "discounted from the start"],
)
def test_textbook_reinforce_is_sound(advantage):
    source = edited("normal.copy()", advantage, edited(CLIPPED, "torch.log(new) * A"))
    write("a.py", source)
    assert mark("a.py:ppo", "reinforce") == "sound"


def test_a_tiny_eps_is_not_the_clip_range_and_nothing_is_compiled(monkeypatch):
    monkeypatch.setattr("pong_pg.fast.accelerate.Twin", None)
    assert mark_cells(edited("gamma=0.99,", "gamma=0.99, eps=1e-8,")) == "sound"


BACKWARDS = """
    for t in reversed(range(len(rewards) - 1)):
        rewards[t] += discount * rewards[t + 1] * {}
    return rewards"""


@pytest.mark.parametrize(
    ("parameters", "body", "start"),
    [
        ("rewards, discount", BACKWARDS.format("(rewards[t] == 0)"), "sound"),
        ("rewards, discount", BACKWARDS.format("(rewards[t].abs() != 1)"), "sound"),
        ("rewards, discount", BACKWARDS.format("(rewards[t] != 0)"), "WRONG"),
        ("rewards", "return rewards", "WRONG"),
        ("rewards", "return rewards[-1].expand_as(rewards)", "WRONG"),
        ("rewards", "return rewards.numpy()[::-1].cumsum(0)[::-1]", "sound"),
        ("rewards", "return rewards[::-1].cumsum(0)[::-1]", "no mark: f failed with ValueError"),
        ("rewards, values", "return rewards - values, rewards", "no mark: it returns a tuple"),
        ("rewards, dones, gamma", "return rewards", "no mark: unknown parameter"),
        ("r, v, alive, gamma, lam", "return r - v", "no mark: we do not understand"),
    ],
)
def test_credit_functions(parameters, body, start):
    write("a.py", f"def f({parameters}): {body}")
    assert mark("a.py:f", None).startswith(start)


def test_a_module_in_a_folder_that_the_notebook_puts_on_the_path_is_found():
    Path("src").mkdir()
    write("src/constants.py", "EPS = 1e-10")
    assert mark_cells("from constants import EPS", NEEDS_EPS).startswith("no mark")
    start = "import os, sys\nsys.path.insert(0, os.path.abspath('src'))\nfrom constants import EPS"
    assert mark_cells(start, NEEDS_EPS) == "sound"


@pytest.mark.parametrize("large", ["mine.py", "helper.py", "mine.ipynb"])
def test_a_file_too_large_to_be_code_is_not_read(large):
    write("mine.py", "import helper\ndef f(): pass")
    with Path(large).open("wb") as file:
        file.truncate(129 * 2**20)
    with pytest.raises(InputError, match=f"{large} has 129.0 MB, over the limit"):
        identity("mine.ipynb:f" if large == "mine.ipynb" else "mine.py:f")
