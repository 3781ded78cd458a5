"""The course command, which lets a notebook from the Udacity course keep its imports.

It writes two tiny modules beside the notebook, under the course's names, that import ours.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from pong_pg.cli.flags import Parser, user_path
from pong_pg.support.errors import InputError, command
from pong_pg.support.files import write_whole

_HEADER = '"""Written by `pong-pg course`: the course\'s module, from pong_pg."""\n\n'
MODULES = {
    "pong_utils.py": _HEADER + "from pong_pg.pong_utils import *  # noqa: F403\n",
    "parallelEnv.py": _HEADER + "from pong_pg.pong_utils import parallelEnv  # noqa: F401\n",
}
SEARCH_DEPTH = 4  # The command may be run in a home folder, which is too large to search whole.
NOT_SEARCHED = {"pong_pg", "site-packages", "node_modules", "__pycache__"}


def run(arguments: Sequence[str]) -> int:
    purpose = "Write pong_utils.py and parallelEnv.py, so that a course notebook's imports work."
    parser = Parser("course", "[NOTEBOOK|FOLDER] [--replace]", purpose)
    parser.add_argument(
        "place",
        nargs="?",
        type=user_path,
        default=Path(),
        metavar="NOTEBOOK|FOLDER",
        help="the notebook, or the folder that holds it [the current folder]",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="if you already have files of those names, add .bak to their names and go on",
    )
    options = parser.read(arguments)
    folder = options.place.parent if options.place.is_file() else options.place
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}. Name the notebook, or its folder.")

    in_the_way = _students_files(folder)
    if in_the_way and not options.replace:
        names = " and ".join(path.name for path in in_the_way)
        raise InputError(f"{folder} has its own {names}. Add --replace to set yours aside as .bak.")
    for path in in_the_way:
        print(f"Kept your file as {_set_aside(path)}")
    for name, text in MODULES.items():
        write_whole(folder / name, text)
    print(f"Wrote {' and '.join(str(folder / name) for name in MODULES)}")
    print("In the notebook, change `import gym` to `import pong_utils`, and gym.make(...) to")
    print("pong_utils.make(...).")

    for subfolder in _subfolders(folder):
        copies = _students_files(subfolder)
        if copies:
            print(f"\nThis did not change {' or '.join(map(str, copies))}.")
            print("If the notebook imports from that folder, also run:")
            print(f"  {command('course', subfolder, '--replace')}")
    return 0


def _students_files(folder: Path) -> list[Path]:
    """Returns whatever in `folder` has the name of one of our modules, but is not ours."""
    found = []
    for name, text in MODULES.items():
        path = folder / name
        # os.path answers False for a folder that we may not read, where Path would raise an error.
        if os.path.exists(path) and not _holds(path, text):  # noqa: PTH110
            found.append(path)
    return found


def _holds(path: Path, text: str) -> bool:
    try:
        return path.read_bytes() == text.encode()
    except OSError:
        return False


def _set_aside(path: Path) -> Path:
    backup = path
    while backup.exists():
        backup = backup.with_name(backup.name + ".bak")
    return path.rename(backup)


def _subfolders(folder: Path) -> list[Path]:
    """Returns the folders below `folder`, leaving out hidden ones and installed packages."""
    found = []
    for parent, names, _ in os.walk(folder):
        names[:] = sorted(n for n in names if not n.startswith(".") and n not in NOT_SEARCHED)
        found += [Path(parent, name) for name in names]
        if len(Path(parent).relative_to(folder).parts) + 1 >= SEARCH_DEPTH:
            names.clear()
    return found
