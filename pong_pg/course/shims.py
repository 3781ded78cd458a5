"""Two tiny modules that let a course notebook keep its imports."""

from pathlib import Path

from pong_pg.support.errors import InputError
from pong_pg.support.files import write_whole

_HEADER = '"""Written by `pong-pg course`: the course\'s module, from pong_pg."""\n\n'
SHIMS = {
    "pong_utils.py": _HEADER + "from pong_pg.pong_utils import *  # noqa: F403\n",
    "parallelEnv.py": _HEADER + "from pong_pg.pong_utils import parallelEnv  # noqa: F401\n",
}


def write_shims(folder: Path, replace: bool) -> list[Path]:
    """Write both, or neither. With `replace`, a student's files are renamed; returns those."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}. Name the notebook, or its folder.")
    theirs = [
        path
        for path in (folder / name for name in SHIMS)
        if path.exists() and not (path.is_file() and path.read_bytes() == SHIMS[path.name].encode())
    ]
    if theirs and not replace:
        names = " and ".join(path.name for path in theirs)
        raise InputError(f"{folder} has its own {names}. Add --replace to set yours aside as .bak.")
    kept = []
    for path in theirs:
        backup = path
        while backup.exists():
            backup = backup.with_name(backup.name + ".bak")
        kept.append(path.rename(backup))
    for name, text in SHIMS.items():
        write_whole(folder / name, text)
    return kept
