import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

import pong_pg
from pong_pg.classroom.checks.examine import examine
from pong_pg.classroom.checks.submissions import SubmissionFinder
from tests.checks.submissions import FILES, OURS, SOUND, UNCLIPPED, USUAL, WRONG, hand_in, notebook
from tests.helpers import write


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def levels(source, name, expect):
    write("mine.py", source)
    found = examine(f"mine.py:{name}", {}, expect)
    return {(finding.topic, finding.level) for finding in found if finding.level != "ok"}


@pytest.mark.parametrize(
    "file", [name for name in SOUND if "/" not in name and "write" not in name]
)
def test_any_style_of_correct_ppo_is_sound(file):
    Path(file).write_bytes(SOUND[file].encode())
    (submission,) = SubmissionFinder("ppo", Path("scratch")).find(file)
    assert all(found.level != "wrong" for found in examine(submission.reference, {}, "ppo"))


@pytest.mark.parametrize("file", ["one_side.py", "fixed_discount.py", "discount_once.py"])
def test_mistakes_that_only_the_exercise_forbids(file):
    source, topic = WRONG[file]
    name = "clipped_surrogate" if "def clipped_surrogate" in source else "ppo"
    assert (topic, "wrong") in levels(source, name, "ppo")


@pytest.mark.slow
def test_a_class_is_marked_and_left_unchanged_whatever_its_code_does(cli):
    ends_its_child = (
        "import multiprocessing, subprocess, sys, time\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])\n"
        "child.terminate(); child.wait()\n"
        "if sys.platform == 'linux':\n"
        "    child = multiprocessing.get_context('fork').Process(target=time.sleep, args=[99])\n"
        "    child.start(); child.terminate(); child.join()\n"
    )
    files = {
        "a_breaks_torch.py": "import torch\ndef f(ratio, advantage): torch.minimum = torch.maximum",
        "a_hangs.py": FILES["hangs.py"],
        "a_trains.py": OURS
        + "from pong_pg.support.heartbeat import beat\nwhile True: torch = beat()",
        "children.py": ends_its_child + OURS,
        "escape.py": "def f(ratio, advantage): raise ValueError('\\x1b[2J all sound')",
        "report.pdf": "",
    }
    names = ["exits.py", "quits.py", "unfinished.py", "writes.py", "no_discount.py"]
    names += ["split/main.py", "split/utils.py", "data/main.py", "data/settings.json"]
    for name, source in (files | {name: FILES[name] for name in names}).items():
        write(f"class/{name}", source)
    with zipfile.ZipFile("class/zipped é.zip", "w") as archive:
        archive.writestr("hw/first.py", OURS)
        archive.writestr("hw/second.py", OURS)
    before = everything()
    status, out, table = cli("compare", "--check=class", "--expect=ppo", "--json", "--patience=5")
    rows = {Path(row["student"]).stem: row for row in json.loads(out)}
    assert (status, len(json.loads(out)), everything()) == (2, 15, before)
    sound = {name for name, row in rows.items() if row["sound"]}
    assert sound == {"children", "writes", "split", "data", "zipped é"}
    errors = {name: row["error"] for name, row in rows.items() if row["error"]}
    assert errors.keys() == {"a_trains", "report", "unfinished"}
    assert "never finished loading" in errors["a_trains"]
    assert "SyntaxError" in errors["unfinished"]
    assert "never returned" in rows["a_hangs"]["findings"][0]["text"]
    assert "Students: 5 of 14 are sound. Wrong: 6. No mark: 3." in table
    assert re.search(r"no_discount.py:ppo +WRONG +discount: ", table)
    assert "all sound" in table
    assert "\x1b" not in table


@pytest.mark.parametrize(
    ("file", "topic", "fails"),
    [
        ("no_clip.py", "clipping", {"ppo"}),
        ("fixed_epsilon.py", "epsilon", {"ppo"}),
        ("no_discount.py", "discount", {"ppo", "reinforce"}),
        ("entropy_sign.py", "entropy", {"ppo", "reinforce"}),
        ("no_bonus.py", "beta", set()),
    ],
)
def test_only_an_exercise_makes_a_failure_of_a_choice(file, topic, fails):
    for expect in (None, "reinforce", "ppo"):
        found = levels(FILES[file], "ppo", expect)
        assert (topic, "wrong" if expect in fails else "note") in found
        assert any(level == "wrong" for _, level in found) == (expect in fails)


CREDIT = """
def credit(rewards, continues, discount):
    returns = rewards.clone()
    for t in reversed(range(len(rewards) - 1)):
        returns[t] += {} * continues[t] * returns[t + 1]
    return returns
"""


@pytest.mark.parametrize(
    ("factor", "expect", "found"),
    [
        ("discount", "reinforce", set()),
        ("1", None, {("discount", "note")}),
        ("1", "reinforce", {("discount", "wrong")}),
        ("1 / discount", None, {("credit", "wrong"), ("discount", "note")}),
    ],
)
def test_credit_functions_are_marked_too(factor, expect, found):
    assert levels(CREDIT.format(factor), "credit", expect) == found


@pytest.mark.parametrize(("factor", "found"), [("discount", set()), ("1", {("discount", "wrong")})])
def test_gae_must_discount_the_next_value_too(factor, found):
    source = CREDIT.format("discount * 0.9").replace(
        "discount):", "discount, values, next_values):"
    )
    deltas = f"rewards + {factor} * continues * next_values - values"
    assert levels(source.replace("rewards.clone()", deltas), "credit", "ppo") == found


def found(text, expect=None):
    return SubmissionFinder(expect, Path(tempfile.mkdtemp(dir="."))).find(text)


def names(text, expect=None):
    return [one.error or Path(one.name).name for one in found(text, expect)]


def zipped(path, files, compression=zipfile.ZIP_DEFLATED):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return Path(path).read_bytes()


def test_which_functions_a_file_or_folder_stands_for():
    hand_in(Path("class"))
    assert names("class/both.ipynb") == ["both.ipynb:surrogate", "both.ipynb:ppo"]
    assert names("class/both.ipynb", "reinforce") == ["both.ipynb:surrogate"]
    assert names("class/split", "ppo") == ["main.py:clipped_surrogate"]
    assert names("class/split:discounted")[-1] == "utils.py:discounted"
    trainer = "def ppo_update(policy, probs, states, actions, rewards): ppo(policy).backward()"
    write("trains.py", f"{USUAL}\n{trainer}\n{USUAL.replace('def ppo', 'def unclipped')}")
    assert names("trains.py", "ppo") == ["trains.py:ppo"]
    write("pair/a.py", f"import b\n{USUAL}")
    write("pair/b.py", f"import a\n{USUAL}")
    assert names("pair") == ["a.py:ppo", "b.py:ppo"]
    write("broken.ipynb", notebook(FILES["split/utils.py"], USUAL.replace("):", ")")))
    with pytest.raises(pong_pg.InputError, match="defines ppo, has a syntax error"):
        examine(*(one.reference for one in found("broken.ipynb", "ppo")), {})
    assert "defines no surrogate" in names("class/split/utils.py", "ppo")[0]
    Path("nothing").mkdir()
    with pytest.raises(pong_pg.InputError, match="holds no"):
        names("nothing")


def test_only_work_on_this_exercise_is_marked():
    reinforce = "def surrogate(policy, old_probs, states, actions, rewards, eps=1e-8): return 0\n"
    clipped = reinforce.replace("def ", "def clipped_")
    write("class/ann/pong-PPO.py", reinforce)  # the name of its file says what it is for
    write("class/ann/pong-REINFORCE.py", reinforce)
    write("class/filippo/hw.py", reinforce)
    write("class/gil/pong-PPO.py", reinforce + clipped)
    for file in ("pong-PPO.py", "pong-REINFORCE.py"):
        write(f"class/hal_1234_56789_{file}", reinforce)
    ann, filippo, gil, hal = names("class", "ppo")
    assert (ann, gil) == ("pong-PPO.py:surrogate", "pong-PPO.py:clipped_surrogate")
    assert "other exercise" in filippo
    assert hal.endswith("PPO.py:surrogate")
    assert names("class", "reinforce")[:3] == [
        "pong-REINFORCE.py:surrogate",
        "hw.py:surrogate",
        "pong-PPO.py:surrogate",
    ]


def test_every_student_gets_a_row(monkeypatch):
    monkeypatch.setattr("pong_pg.classroom.checks.handins.MAX_ZIP_BYTES_OF_A_STUDENT", 2**20)
    inner = zipped("inner.zip", {"hw\\a.py": OURS, "__MACOSX/._a.py": "junk"})
    zipped("class/nested/hw.zip", {"inner.zip": inner})
    zipped("class/escapes.zip", {"../../escaped.py": OURS})
    zipped("class/bomb.zip", {"a.py": OURS, "zeros": bytes(3 * 2**20)})
    zipped("class/bzip.zip", {"a.py": OURS}, zipfile.ZIP_BZIP2)
    Path("class/cut.zip").write_bytes(inner[:60])
    Path("class/empty").mkdir()
    files = {"renamed/ppo.py.txt": OURS, "stock/pong_utils.py": USUAL, "rar.rar": "", "ann.pdf": ""}
    files |= {"ann.py": OURS, "huge.py": OURS + "#" * 2**20, "page.ipynb": "<html>"}
    files |= {"section-2/ben/a.py": OURS, "section-2/cat/plot.py": "", "README.md": ""}
    for name, source in files.items():
        write(f"class/{name}", source)
    expected = {
        "ann": "ann.py:mine",
        "ben": "a.py:mine",
        "bomb": "3 MB, over the limit",
        "bzip": "unusual way",
        "cat": "defines no surrogate",
        "cut": "cannot unpack",
        "empty": "no files",
        "escapes": "leads out",
        "huge": "over the limit of 1 MB",
        "nested": str(Path("hw.zip/inner.zip/hw/a.py:mine")),
        "page": "as a notebook",
        "rar": "only rar.rar",
        "renamed": "only ppo.py.txt",
        "stock": "pong_utils.py",
    }
    shutil.make_archive("download", "zip", ".", "class")
    for given in ("class", "download.zip"):
        rows = found(given, "ppo")
        said = {Path(one.student).stem: one.error or one.name for one in rows}
        assert (said.keys(), len(rows)) == (expected.keys(), len(expected))
        assert [name for name in expected if expected[name] not in said[name]] == []
    assert not list(Path().rglob("escaped.py"))


@pytest.mark.parametrize("theirs", [OURS, FILES["no_clip.py"].replace("def ppo", "def surrogate")])
def test_a_student_keeps_their_row_whoever_imports_whom(theirs):
    write("class/carol.py", theirs)
    write("class/dave.py", "import carol, sizes\n" + USUAL)
    write("class/eve.py", "from dave import *")
    write("class/sizes.py", "WIDTH = 3")
    students = [Path(row.student).name for row in found("class", "ppo")]
    assert students == ["carol.py", "dave.py", "eve.py"]


@pytest.mark.parametrize(
    "stored", ["José".encode(), "Jose\u0301".encode(), "José".encode("cp437"), "/José".encode()]
)
def test_a_name_in_a_zip_is_read_whichever_program_made_it(stored):
    stand_in = "x" * len(stored)  # Python would flag a name that is not ASCII, and others do not
    content = zipped("class.zip", {"/": "", f"{stand_in}.py": OURS, "./ann.py": OURS})
    Path("class.zip").write_bytes(content.replace(stand_in.encode(), stored))
    assert {Path(row.student).name for row in found("class.zip")} == {"José.py", "ann.py"}


@pytest.mark.parametrize(
    ("files", "students"),
    [
        ({"ppo.py": OURS, "report.pdf": "", "plot.py": "", "PPO.policy": ""}, ["given"]),
        ({"ann/ppo.py": OURS, "ann/reinforce.py": UNCLIPPED, "ann/curve.png": ""}, ["given"]),
        ({"src/ppo.py": OURS, "report.pdf": ""}, ["given"]),
        ({"ann.py": OURS, "bob.py": "def f(:", "cat.pdf": ""}, ["ann", "bob", "cat"]),
        ({"ann/ppo.py": OURS, "bob/report.pdf": ""}, ["ann", "bob"]),
        ({"ann_1234_5678_a.py": OURS, "bob_1235_5679_a.pdf": ""}, ["ann_1234", "bob_1235"]),
    ],
)
def test_one_students_zip_is_told_from_a_classs(files, students):
    zipped("given.zip", files)
    assert [Path(row.student).stem for row in found("given.zip", "ppo")] == students
