import ast
import graphlib
import re
import subprocess
import sys

import pytest

import pong_pg
from pong_pg.cli.main import main
from pong_pg.settings.values import flag
from pong_pg.training.config import FIELDS
from tests.helpers import ROOT

LAYERS = ["support", "usercode", "maths", "settings", "games", "networks", "fast", "rollouts"]
LAYERS += ["algorithms", "course", "playing", "training", "checks", "studies", "cli"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in ROOT.glob("pong_pg/*/**/*.py")
}


def nodes(*layers):
    for name, source in MODULES.items():
        if name.split(".")[1] in layers:
            yield from ((name, node) for node in ast.walk(ast.parse(source)))


def imports():
    graph = {name: set() for name in MODULES}
    for name, node in nodes(*LAYERS):
        if isinstance(node, ast.ImportFrom):
            named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            graph[name] |= named & MODULES.keys()
    return graph


def test_imports_go_one_way_and_never_in_a_circle():
    assert {name.split(".")[1] for name in MODULES} == set(LAYERS)
    for name, used in imports().items():
        assert all(LAYERS.index(u.split(".")[1]) <= LAYERS.index(name.split(".")[1]) for u in used)
    graphlib.TopologicalSorter(imports()).prepare()  # raises at a circle


def run(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("verb", ["train", "play", "compare"])
def test_help_is_whole_without_loading_torch(verb, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    done = run("-X", "importtime", "-m", "pong_pg", verb, "--help")
    assert not re.search(r"torch|numba|matplotlib|mock", done.stderr)
    with pytest.raises(SystemExit):
        main([verb, "--help"])
    assert done.stdout == capsys.readouterr().out


def test_the_envs_do_without_torch():
    code = "import sys, pong_pg.games.episode, pong_pg.course.envs\n"
    run("-c", code + "pong_pg.make_vec(1, engine='ale'); assert 'torch' not in sys.modules")


def test_the_docs_name_every_public_name_and_setting():
    manual = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    assert all(getattr(pong_pg, name) and f"pong_pg.{name}" in manual for name in pong_pg.__all__)
    assert [name for name in FIELDS if flag(name) not in manual] == []


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
