import ast
import functools
import graphlib
import re
import subprocess
import sys

import pytest

import pong_pg
from pong_pg.cli.main import main
from tests.helpers import ALGORITHMS, ROOT

CORE = [
    "support",
    "usercode",
    "maths",
    "settings",
    "preprocessing",
    "games",
    "networks",
    "fast",
    "rollouts",
]
CORE += ["algorithms", "playing", "training"]
LAYERS = [*CORE, "classroom", "studies", "cli"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in ROOT.glob("pong_pg/*/**/*.py")
}


def nodes(*layers):
    for name, source in MODULES.items():
        if name.split(".")[1] in layers:
            yield from ((name, node) for node in ast.walk(ast.parse(source)))


@functools.cache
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


def test_shared_code_never_names_one_algorithm_or_one_game():
    """It cannot import one, and cannot hold its name in a string, to compare or to look up."""
    particular = {f"pong_pg.algorithms.{name}" for name in ALGORITHMS}
    particular |= {f"pong_pg.games.{name}" for name in ("pong", "atari", "vector")}
    shared = [name for name in MODULES if name.split(".")[1] in ("rollouts", "training")]
    shared += [f"pong_pg.algorithms.{name}" for name in ("base", "surrogate", "metrics")]
    graph = imports()
    for name in shared:
        assert not graph[name] & particular, name
        tree = ast.parse(MODULES[name])
        texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        assert not texts & {*ALGORITHMS, "pong", "Pong", "atari", "vector"}, name


def test_the_core_names_nothing_outside_it():
    outside = re.compile(r"pong_pg(\.| import )(classroom|studies|cli|pong_utils)\b")
    for name, node in nodes(*CORE):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not outside.search(ast.unparse(node)), name


def run(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("verb", ["train", "play", "compare"])
def test_help_is_whole_without_loading_torch(verb, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    done = run("-X", "importtime", "-m", "pong_pg", verb, "--help")
    assert not re.search(r"(?m)\| +(torch|numba|matplotlib|unittest.mock)$", done.stderr)
    with pytest.raises(SystemExit):
        main([verb, "--help"])
    assert done.stdout == capsys.readouterr().out


def test_settings_are_read_without_torch_numpy_or_gymnasium():
    code = "import sys, pong_pg.settings.choosing, pong_pg.settings.files\n"
    run("-c", code + "assert not {'torch', 'numpy', 'gymnasium'} & sys.modules.keys()")


def test_the_envs_do_without_torch():
    code = "import sys, pong_pg.games.game, pong_pg.classroom.course.envs\n"
    run("-c", code + "pong_pg.make_vec(1, engine='ale'); assert 'torch' not in sys.modules")


@pytest.mark.slow
def test_the_core_trains_and_plays_without_the_rest(tmp_path):
    code = """
import sys
sys.modules.update({f"pong_pg.{name}": None for name in ("classroom", "studies", "cli")})
import pong_pg
tiny = dict(num_envs=2, rollout_steps=8, steps=16, eval_games=1, compiled=False)
pong_pg.train(pong_pg.Config(env="CartPole-v1", out=sys.argv[1], **tiny))
assert pong_pg.load(sys.argv[1]).act([0, 0, 0, 0]) in (0, 1)
"""
    run("-c", code, tmp_path / "run")


def test_the_docs_name_every_public_name():
    manual = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    assert all(getattr(pong_pg, name) and f"pong_pg.{name}" in manual for name in pong_pg.__all__)


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
