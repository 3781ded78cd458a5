import ast
import graphlib
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pong_pg
from pong_pg.cli.main import main
from pong_pg.settings.values import flag
from pong_pg.training.config import FIELDS
from pong_pg.training.folder import RunFolder
from tests.helpers import ALGORITHMS, DATA, ROOT

LAYERS = ["support", "usercode", "settings", "maths", "games", "networks", "fast", "rollouts"]
LAYERS += ["algorithms", "playing", "training", "course", "checks", "studies", "cli"]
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


def test_nothing_below_the_course_mentions_it():
    below = LAYERS[: LAYERS.index("course")]
    assert [
        n for n, s in MODULES.items() if n.split(".")[1] in below and "course" in s.lower()
    ] == []


def test_nothing_asks_which_algorithm_or_game_this_is():
    names = {*ALGORITHMS, "pong", "Pong", "atari", "vector"}
    for name, node in nodes(*set(LAYERS) - {"cli", "games"}):
        if isinstance(node, ast.Compare | ast.MatchValue):
            asked = {n.value for n in ast.walk(node) if isinstance(n, ast.Constant)}
            assert not asked & names, name


def run(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("verb", ["train", "play", "compare"])
def test_help_is_whole_without_loading_torch(verb, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    done = run("-X", "importtime", "-m", "pong_pg", verb, "--help")
    assert not re.search(r"torch\._C|numba|matplotlib", done.stderr)
    with pytest.raises(SystemExit):
        main([verb, "--help"])
    assert done.stdout == capsys.readouterr().out


def test_the_envs_do_without_torch():
    code = "import sys, pong_pg.games.episode, pong_pg.course.envs\n"
    run("-c", code + "pong_pg.make_vec(1, engine='ale'); assert 'torch' not in sys.modules")


def test_an_algorithm_a_game_and_a_network_are_one_file_each():
    shutil.copytree(ROOT / "pong_pg", "pong_pg")
    for kind in ("algorithms", "games", "networks"):
        shutil.copy(DATA / "additions" / f"{kind}.py", f"pong_pg/{kind}/added.py")
    flags = [
        "--algo=a2c",
        "--halves=3",
        "--plain=-2",
        "--env=Guess",
        "--doors=4",
        "--no-video",
        "--out=run",
    ]
    run("-m", "pong_pg", "train", *flags, cwd=".")
    settings = tomllib.loads(Path("run/config.toml").read_text())
    assert (settings["network"], settings["doors"], settings["lr"]) == ("linear", 4, 0.05)
    assert RunFolder(Path("run")).read_metrics()["halves"][0] == 3
    played = run("-m", "pong_pg", "play", "run", "--json", "--games=50", cwd=".")
    assert json.loads(played.stdout)["mean"] > 0.8  # chance gets 0.25


def test_the_docs_name_every_public_name_and_setting():
    manual = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    assert all(getattr(pong_pg, name) and f"pong_pg.{name}" in manual for name in pong_pg.__all__)
    assert [name for name in FIELDS if flag(name) not in manual] == []


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
