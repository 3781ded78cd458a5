"""Sorts the files in a class's folder or zip by student, and opens the zips among them.

Each entry of the folder, be it a file, a folder or a zip, is what one student handed in. A hand-in
that is over a limit is not read, and the rest of the class is marked without it.
"""

import contextlib
import os
import re
import unicodedata
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pong_pg.support.errors import InputError, first_line
from pong_pg.usercode.references import MB, code_cells, is_notebook, too_large

MAX_CODE_FILES = 2000  # in all, and so also the number of students
MAX_FILES_OF_A_STUDENT = 5000  # of any kind
MAX_CODE_FILES_OF_A_STUDENT = 500
MAX_CODE_BYTES = 1 * MB  # in one file, without a notebook's outputs
MAX_DATA_BYTES = 64 * MB  # that are copied for one function
MAX_ZIP_BYTES_OF_A_STUDENT = 256 * MB  # unpacked
MAX_ZIP_BYTES = 4096 * MB
MAX_ZIP_DEPTH = 3
_NAME_IS_UTF8 = 0x800  # a flag of each member of a zip

CODE_SUFFIXES = (".py", ".ipynb")
# These come with the course, so they are not looked at for a student's function.
COURSE_FILES = ("pong_utils.py", "parallelEnv.py", "__init__.py")
_JUNK = ("__MACOSX", "__pycache__", "site-packages", "node_modules", "Thumbs.db", "desktop.ini")
# Beside the students' work, these are taken for the teacher's own files.
_TEACHERS = re.compile(
    r"(?i)(readme|licen[sc]e|requirements)(\.(md|txt|rst))?|.*\.(csv|xlsx)"
    r"|(pong_utils|parallelEnv|__init__)\.py"
)
# A folder with a name like section-2 holds several students' work.
_SECTION = re.compile(r"(?i)(section|class|cohort|late|submissions)([\W_]?\d+|[\W_]?[a-z])?")
# Canvas and Moodle put the student's name and number in front of each file that they hand out.
_STUDENT_PREFIX = re.compile(r".+?_\d{4,}(?=_\d{4,}_)|.+?_\d+(?=_assignsubmission_)")


@dataclass
class HandIn:
    """All that one student handed in."""

    name: str
    files: dict[Path, str] = field(default_factory=dict)
    """Where each file lies, and what we call it."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a zip or folder of theirs could not be read, by what we call it."""
    unzipped_bytes: int = 0
    is_loose: bool = False
    """Whether it is a bare file, with no folder, zip or student's number to say whose it is."""

    @property
    def code(self) -> list[Path]:
        return [file for file in self.files if is_code(file) and file.name not in COURSE_FILES]


class ClassReader:
    """Zips are unpacked into `scratch`, a temporary folder."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._zips = 0
        self._unzipped_bytes = 0

    def hand_ins(self, given: Path) -> list[HandIn]:
        """Sorts the entries of a folder or zip by student, and lists each student's files."""
        folder = given
        if given.is_file():
            folder = self._unzip(given, HandIn(str(given)), whole_class=True)
        entries = _entries_of_class(folder, is_unzipped=given.is_file())
        hand_ins: dict[Path, HandIn] = {}
        code_files = 0
        for entry in entries:
            label = given / entry.relative_to(folder)
            prefix = _STUDENT_PREFIX.match(entry.name)
            if prefix:
                student = name = label.with_name(prefix[0])
            else:  # ann.pdf and ann.py are one student's, who is named after the code
                student = label if entry.is_dir() else label.with_suffix("")
                name = label
            hand_in = hand_ins.setdefault(student, HandIn(str(name)))
            hand_in.is_loose = not prefix and not is_container(entry)
            if is_code(entry) and not prefix:
                hand_in.name = str(label)
            before = len(hand_in.code)
            try:
                self._gather(entry, label, hand_in, depth=0)
            except InputError as error:
                hand_in.files.clear()
                hand_in.errors[str(label)] = str(error)
            code_files += max(len(hand_in.code) - before, 1)
            if code_files > MAX_CODE_FILES:
                raise InputError(
                    f"{given} holds over {MAX_CODE_FILES:,} files of code. Name a part of it."
                )
        return list(hand_ins.values())

    def _gather(self, entry: Path, label: Path, hand_in: HandIn, depth: int) -> None:
        """Adds the files in `entry` to `hand_in`, and opens the zips among them."""
        for file in files_in(entry):
            name = label / file.relative_to(entry)
            if file.suffix.lower() != ".zip":
                require_small(file)  # any file of code may be imported, and so be read
                hand_in.files[file] = str(name)
            elif depth == MAX_ZIP_DEPTH:
                raise InputError(f"{file.name} lies inside {depth} other zips, which is too deep.")
            else:
                try:
                    unzipped = self._unzip(file, hand_in)
                except InputError as error:
                    hand_in.errors[str(name)] = str(error)
                else:
                    self._gather(unzipped, name, hand_in, depth + 1)
            if len(hand_in.files) + len(hand_in.errors) > MAX_FILES_OF_A_STUDENT:
                raise InputError(f"it holds over {MAX_FILES_OF_A_STUDENT:,} files.")
        if len(hand_in.code) > MAX_CODE_FILES_OF_A_STUDENT:
            raise InputError(f"it holds over {MAX_CODE_FILES_OF_A_STUDENT} files of code.")

    def _unzip(self, path: Path, hand_in: HandIn, whole_class: bool = False) -> Path:
        """Unpacks a zip into a new folder, after checking what it says about its contents."""
        self._zips += 1
        folder = self._scratch / f"zip-{self._zips}"
        folder.mkdir(parents=True)
        try:
            with zipfile.ZipFile(path) as archive:
                members = _members(archive, path.name)
                most_files = MAX_FILES_OF_A_STUDENT * (10 if whole_class else 1)
                if len(members) > most_files:
                    raise InputError(f"{path.name} holds over {most_files:,} files.")
                size = sum(member.file_size for member in members.values())
                room = MAX_ZIP_BYTES - self._unzipped_bytes
                if not whole_class:
                    room = min(room, MAX_ZIP_BYTES_OF_A_STUDENT - hand_in.unzipped_bytes)
                if size > room:
                    raise InputError(
                        f"{path.name} unpacks to {size // MB:,} MB, over the limit of "
                        f"{room // MB:,} MB."
                    )
                hand_in.unzipped_bytes += size
                self._unzipped_bytes += size
                for place, member in members.items():
                    member.filename = place
                    archive.extract(member, folder)  # it writes no more than the stated size
        except InputError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            OSError,
            EOFError,
            RuntimeError,
            ValueError,
        ) as error:
            raise InputError(f"cannot unpack {path.name}. {first_line(error)}") from None
        return folder


def is_code(path: Path) -> bool:
    return path.suffix.lower() in CODE_SUFFIXES


def is_container(path: Path) -> bool:
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name in _JUNK


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not _is_junk(entry.name))


def _entries_of_class(folder: Path, is_unzipped: bool) -> list[Path]:
    """The files and folders that students handed in."""
    entries = _visible(folder)
    # A download often wraps the students' folders in one more.
    while len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        inner = _visible(entries[0])
        if not inner or (not is_unzipped and any(is_code(entry) for entry in inner)):
            break
        entries = inner
    handed_in = []
    for entry in entries:
        if entry.is_dir() and _SECTION.fullmatch(entry.name):
            handed_in += _visible(entry)
        else:
            handed_in.append(entry)
    return [entry for entry in handed_in if entry.is_dir() or not _TEACHERS.fullmatch(entry.name)]


def files_in(entry: Path) -> list[Path]:
    """The file itself, or those in and below a folder. It gives up soon after the limit."""
    if entry.is_file():
        return [entry]
    files = []
    for folder, subfolders, names in os.walk(entry):
        subfolders[:] = [name for name in subfolders if not _is_junk(name)]
        files += [Path(folder, name) for name in names if not _is_junk(name)]
        if len(files) > MAX_FILES_OF_A_STUDENT:
            break
    return sorted(file for file in files if file.is_file())


def _members(archive: zipfile.ZipFile, name: str) -> dict[str, zipfile.ZipInfo]:
    """The files that are worth unpacking, by their paths. None of those leads out of the zip."""
    members = {}
    for member in archive.infolist():
        place = _place_of(member)
        if ".." in place.parts or re.match("[A-Za-z]:", str(place)):
            raise InputError(f"{name} is not unpacked, since {str(place)[:80]!r} leads out of it.")
        is_folder = member.filename.endswith(("/", "\\"))
        if any(_is_junk(part) for part in place.parts):
            continue
        if is_folder:  # an empty one may be all that a student handed in
            members[f"{place}/"] = member
            continue
        if member.file_size > MAX_DATA_BYTES and place.suffix.lower() not in (
            *CODE_SUFFIXES,
            ".zip",
        ):
            continue  # a video or a checkpoint, which we would not give to the function anyway
        # With other methods, Python cannot limit the memory that a few bytes unpack to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{name} is compressed in an unusual way. Unpack it by hand.")
        members[str(place)] = member
    return members


def _place_of(member: zipfile.ZipInfo) -> PurePosixPath:
    """A member's path from the top of its zip, however the program that made the zip spelt it."""
    name = member.filename
    if not member.flag_bits & _NAME_IS_UTF8:
        # Python then assumes the encoding of DOS. Windows does use that, but macOS uses UTF-8.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/").lstrip("/"))


def require_small(file: Path) -> None:
    """Refuses a file of code that would take too much time or memory to read."""
    if not is_code(file):
        return
    try:
        size = file.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from None
    if is_notebook(file) and size > MAX_CODE_BYTES:
        size = sum(len(cell) for cell in code_cells(file))
    if size > MAX_CODE_BYTES:
        raise too_large(file, size, MAX_CODE_BYTES)
