"""The copy of a user's file, with its local modules, that a run or study keeps in `code/`."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath

from pong_pg.support.errors import InputError
from pong_pg.support.files import files_under, write_tree
from pong_pg.usercode.references import code_cells, local_modules, source_of, split_reference

ORIGIN = "origin.txt"  # marks a copy, and names the folder that it was made from
_COPY = re.compile(r"[\\/]code[\\/]([0-9a-f]{12})[\\/]([^\\/]+):(\w+)$")


def is_copy(folder: Path) -> bool:
    return folder.parent.name == "code" and (folder / ORIGIN).is_file()


def origin_of(folder: Path) -> Path:
    return Path(json.loads((folder / ORIGIN).read_bytes())) if is_copy(folder) else folder


def keep(reference: str, owner: Path) -> str:
    """Copy the code into `owner`, and return the reference to it there."""
    path, name = split_reference(reference)
    if path.parent.parent == owner.resolve() / "code":
        return reference
    files = _files_of(path)
    folder = owner.resolve() / "code" / digest_of(files)
    copy_files(files, folder, origin_of(path.parent))
    return f"{folder / path.name}:{name}"


def relocated(reference: str, owner: Path) -> str:
    """A reference to a copy, made to hold after its `owner` has been moved."""
    if (match := _COPY.search(reference)) and (owner / "code" / match[1] / match[2]).is_file():
        return f"{owner.resolve() / 'code' / match[1] / match[2]}:{match[3]}"
    return reference


def identity(reference: str) -> str:
    """The same for the same code, wherever it lies."""
    try:
        path, name = split_reference(reference)
    except InputError:
        return reference
    return f"{path.name}:{name} (code {digest_of(_files_of(path))[:8]})"


def by_place(modules: dict[str, Path]) -> dict[str, Path]:
    """Each module's file, under the relative path that it has in a copy."""
    endings = {True: "/__init__.py", False: ".py"}
    return {n.replace(".", "/") + endings[f.stem == "__init__"]: f for n, f in modules.items()}


def copy_files(files: dict[str, Path], folder: Path, origin: Path) -> None:
    contents = {place: _without_outputs(file) for place, file in files.items()}
    write_tree(folder, contents | {ORIGIN: json.dumps(str(origin)).encode()})


def files_in(copy: Path) -> dict[str, Path]:
    files = files_under(copy).items()
    return {place: file for place, file in files if PurePosixPath(place).suffix != ".txt"}


def digest_of(files: dict[str, Path]) -> str:
    """Comments and layout do not count."""
    digest = hashlib.sha256()
    for place, file in sorted(files.items()):
        try:
            digest.update(f"{place}\n{source_of(file)}\n".encode(errors="replace"))
        except InputError:
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _files_of(path: Path) -> dict[str, Path]:
    if is_copy(path.parent):
        return files_in(path.parent)
    return by_place(local_modules(path)) | {path.name: path}


def _without_outputs(file: Path) -> bytes:
    if file.suffix.lower() != ".ipynb":
        return file.read_bytes()
    blank: dict[str, object] = {
        "cell_type": "code",
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    cells = [blank | {"source": source} for source in code_cells(file)]
    return json.dumps(dict(cells=cells, metadata={}, nbformat=4, nbformat_minor=4)).encode()
