"""Reads and writes files safely.

A file is either written completely or not at all, a folder is used by one command at a time, and
each of our JSON files states the version of its format.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pong_pg.support.errors import InputError, MachineError

LOCK_NAME = ".lock"


class NewerFormat(InputError):
    """A later release wrote this file. It is not damaged, so it must not be skipped or replaced."""


@contextlib.contextmanager
def replacing(path: Path, ending: str = "") -> Iterator[Path]:
    """Yields a temporary path to write to, and renames it to `path` if all goes well."""
    partial = path.with_name(f".partial-{path.name}{ending}")
    try:
        with writing(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk, or any other failure to write, into a plain message."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error).strip().splitlines()[0]
        raise MachineError(f"cannot write {path}: {cause}. Check its space and access.") from error


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read a file that the user named into a plain message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_tree(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes several files. The keys are their paths, which must lie inside `folder`."""
    for name, content in files.items():
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise InputError(f"{name!r} would lie outside {folder}.")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)


def files_under(folder: Path) -> dict[str, Path]:
    """The files in and below `folder`, by their paths in it, without hidden or compiled ones."""
    files = (f for f in sorted(folder.rglob("[!.]*")) if f.is_file() and f.suffix != ".pyc")
    return {file.relative_to(folder).as_posix(): file for file in files}


def write_json(path: Path, content: Mapping[str, Any], indent: int = 2) -> None:
    write_whole(path, json.dumps(content, indent=indent or None, allow_nan=False) + "\n")


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of our JSON files. `newest` is the latest format that this release knows."""
    try:
        content = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        raise InputError(f"{path} is missing or damaged. Restore it, or start anew.") from None
    check_version(content.get("format_version"), newest, path)
    return content


def check_version(version: object, newest: int, path: Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has no valid format version, so pong_pg did not write it.")
    if version > newest:
        raise NewerFormat(f"{path} has format {version}, newer than {newest}. Upgrade pong-pg.")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other commands out. The system frees the lock if we are killed."""
    lock = FileLock(folder / LOCK_NAME, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another command is using {folder}. Wait, or change --out.") from None
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def visible_files(folder: Path) -> list[Path]:
    """The files and folders directly in `folder` whose names do not start with a dot."""
    return [path for path in folder.iterdir() if not path.name.startswith(".")]
