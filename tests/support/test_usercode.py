"""A file loads as its author wrote it, and never starts its own training."""

import shutil
import sys
from pathlib import Path

import pytest

from pong_pg import InputError, RunError
from pong_pg.usercode.copies import identity, keep, relocated
from pong_pg.usercode.loading import UserCode
from tests.helpers import write

FUNCTION = "def f(): return SIZE\n"


def called(reference):
    code = UserCode(reference)
    with code.running():
        return code.target()


@pytest.mark.parametrize(
    "training",
    [
        "while True: f()",
        "for i in range(9): pass",
        "def main(): f()\nmain()",
        "def main(): later()\ndef later(): f()\nmain()",
        "options = dict(network=f)\ngone.learn(options)",
        "best = f()\nfor i in range(9**99): SIZE = max(SIZE, f())",
    ],
)
def test_a_script_gives_what_is_needed_and_writes_nothing(training, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--network", "script.py:f"])
    write(
        "script.py",
        "import argparse, gone\nlog = open('log', 'w')\nenv = gone.make()\n"
        "parser = argparse.ArgumentParser()\nparser.add_argument('--size', default=4)\n"
        f"args = parser.parse_args()\n{FUNCTION}SIZE = args.size\n"
        f"for i in range(3): SIZE += i\n{training}\nopen('results', 'w')",
    )
    assert called("script.py:f") == 7
    assert [path.name for path in Path().iterdir()] == ["script.py"]


def test_a_plain_module_is_run_whole():
    setup = "def setup():\n    global SIZE\n    SIZE = int(open('size').read())\nsetup()\n"
    write("module.py", f"with open('size', 'w') as out: out.write('3')\n{setup}{FUNCTION}")
    assert called("module.py:f") == 3


@pytest.mark.parametrize(
    "start",
    [
        "from gone import SIZE",
        "from gone import *",
        "import gone\nSIZE = gone.size()",
        "import gone\nSIZE = 1\nSIZE = gone.size()",
        "from helper import SIZE",
    ],
)
def test_a_missing_package_that_is_used_is_named(start):
    write("helper.py", "import gone\nSIZE = gone.size()")
    write("mine.py", f"{start}\n{FUNCTION}")
    with pytest.raises((InputError, RunError), match="No module named 'gone'"):
        called("mine.py:f")


@pytest.mark.parametrize("with_init", [True, False])
@pytest.mark.parametrize(
    ("start", "module"),
    [
        ("from .random import SIZE", "my-parts/nets/random.py"),
        ("from . import sizes\nSIZE = sizes.SIZE", "my-parts/nets/sizes.py"),
        ("from ..shared.sizes import SIZE", "my-parts/shared/sizes.py"),
    ],
)
def test_relative_imports_load_and_are_kept(start, module, with_init):
    write("my-parts/nets/net.py", f"{start}\n{FUNCTION}")
    write(module, "import gone\nfrom .base import BASE\nSIZE = BASE + 2")
    write(Path(module).with_name("base.py"), "BASE = 5")
    if with_init:
        write("my-parts/nets/__init__.py", "")
    assert called("my-parts/nets/net.py:f") == 7
    copy = keep("my-parts/nets/net.py:f", Path("run"))
    assert identity(copy) == identity("my-parts/nets/net.py:f")
    shutil.rmtree("my-parts")
    assert called(copy) == 7


def test_a_module_is_found_from_the_projects_root():
    write("common/sizes.py", "SIZE = 7")
    write("common/net.py", f"from common.sizes import SIZE\n{FUNCTION}")
    assert called("common/net.py:f") == 7


def test_what_follows_a_name_stays_with_it():
    write("net.py", FUNCTION)
    details = "({'a': 'b/c.py:d'}, 6)+bytes"
    copy = keep(f"net.py:f{details}", Path("run"))
    Path("run").rename("moved")
    assert relocated(copy, Path("moved")) == copy.replace(
        str(Path("run/code")), str(Path("moved/code"))
    )
    assert identity(relocated(copy, Path("moved"))).startswith(f"net.py:f{details} (code ")
    with pytest.raises(InputError, match="only --network"):
        UserCode(f"net.py:f{details}")
