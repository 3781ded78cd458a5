"""Copies a user's file, and the local modules that it imports, into a run or study.

The copy lies in `code/DIGEST/`, where the digest is a hash of the code. A run can then be resumed
or repeated with the code that it began with, even after the original has been edited or deleted.
"""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath

from pong_pg.support.errors import InputError
from pong_pg.support.files import files_under, reading, write_tree
from pong_pg.usercode.references import (
    cells_with_rare_magics,
    code_cells,
    local_modules,
    parse_reference,
    read_code,
    source_of,
    split_reference,
    without_folder,
)

ORIGIN = "origin.txt"  # this file marks a copy, and names the folder that it was made from
# A reference to a copy holds code/DIGEST/FILE:NAME, and that of a policy code/init-DIGEST/FILE.
_COPY = re.compile(r"[\\/]code[\\/]((?:init-)?[0-9a-f]{12})[\\/]([^\\/:]+)(:\w+(?:[(+].*)?|)$")


def is_copy(folder: Path) -> bool:
    return folder.parent.name == "code" and (folder / ORIGIN).is_file()


def origin_of(folder: Path) -> Path:
    """The folder that a copy was made from. Any other folder is its own origin."""
    return Path(json.loads((folder / ORIGIN).read_bytes())) if is_copy(folder) else folder


def keep(reference: str, owner: Path) -> str:
    """Copies the code into `owner`, a run's or study's folder, and returns its FILE:NAME there."""
    path, _ = split_reference(reference)
    if path.parent.parent == owner.resolve() / "code":
        return reference
    files = _files_of(path)
    folder = owner.resolve() / "code" / digest_of(files)
    copy_files(files, folder, origin_of(path.parent))
    return parse_reference(reference).in_file(folder / path.name)


def keep_policy(path: str, owner: Path) -> str:
    """As `keep`, for the file of a policy that a run starts from."""
    copy = owner.resolve() / "code" / f"init-{_policy_digest(path)}" / Path(path).name
    if Path(path) != copy:
        write_tree(copy.parent, {copy.name: Path(path).read_bytes()})
    return str(copy)


def policy_identity(path: str) -> str:
    return f"policy {_policy_digest(path)}"


def _policy_digest(path: str) -> str:
    if match := _COPY.search(path):
        return match[1].removeprefix("init-")
    with reading(Path(path)), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def relocated(reference: str, owner: Path) -> str:
    """Points a reference to a copy at the place where `owner`, its run or study, now lies."""
    match = _COPY.search(reference)
    if not match:
        return reference
    folder, file_name, name = match.groups()
    path = owner.resolve() / "code" / folder / file_name
    return f"{path}{name}" if path.is_file() else reference


def identity(reference: str) -> str:
    """A text that is equal for two references if their code is equal, wherever the files lie."""
    try:
        path, _ = split_reference(reference)
    except InputError:
        return reference
    return f"{without_folder(reference)} (code {digest_of(_files_of(path))[:8]})"


def by_place(modules: dict[str, Path]) -> dict[str, Path]:
    """Each module's file, under the relative path that it has in a copy."""
    places = {}
    for name, file in modules.items():
        ending = "/__init__.py" if file.stem == "__init__" else ".py"
        places[name.replace(".", "/") + ending] = file
    return places


def copy_files(files: dict[str, Path], folder: Path, origin: Path) -> None:
    contents = {place: without_outputs(file) for place, file in files.items()}
    write_tree(folder, contents | {ORIGIN: json.dumps(str(origin)).encode()})


def files_in(copy: Path) -> dict[str, Path]:
    """The code files of a copy, by their paths in it."""
    files = files_under(copy).items()
    return {place: file for place, file in files if PurePosixPath(place).suffix != ".txt"}


def digest_of(files: dict[str, Path]) -> str:
    """A hash of the files' code, which comments and layout do not change.

    Saved runs and studies hold these, so the way that it is worked out must stay as it is.
    """
    digest = hashlib.sha256()
    for place, file in sorted(files.items()):
        try:
            text = f"{place}\n{source_of(file)}\n{cells_with_rare_magics(file)}"
            digest.update(text.encode(errors="replace"))
        except InputError:
            digest.update(read_code(file))
    return digest.hexdigest()[:12]


def _files_of(path: Path) -> dict[str, Path]:
    if is_copy(path.parent):
        return files_in(path.parent)
    return by_place(local_modules(path)) | {path.name: path}


def without_outputs(file: Path) -> bytes:
    """The file's content. Of a notebook only the code is kept, since outputs can be large."""
    if file.suffix.lower() != ".ipynb":
        return read_code(file)
    blank: dict[str, object] = {
        "cell_type": "code",
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    cells = [blank | {"source": source} for source in code_cells(file)]
    return json.dumps(dict(cells=cells, metadata={}, nbformat=4, nbformat_minor=4)).encode()
