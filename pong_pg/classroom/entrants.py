"""Finds a tournament's entrants, and the files that hold each one's own code. It runs no code."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pong_pg.networks.policy import NETWORKS
from pong_pg.playing.policy_file import (
    MAX_POLICY_BYTES,
    POLICY_FORMAT,
    is_our_file,
    kept_copies,
    policy_file,
)
from pong_pg.support.errors import InputError
from pong_pg.support.files import visible_files
from pong_pg.support.tensorfiles import damaged, load_tensors
from pong_pg.usercode.references import is_reference, parse_reference

POLICY_SUFFIXES = (".pt", ".pth", ".policy")


class Entrant(NamedTuple):
    name: str
    """The path that it was entered under, so no two entrants have the same name."""
    policy: Path
    network: str | None = None
    """What --network would be for this policy."""
    screens: str | None = None
    """What --screens would be."""
    code: frozenset[Path] = frozenset()
    """The files that these two run, if they are the entrant's own."""


def find_entrants(
    sources: Sequence[Path], allow_code: bool
) -> tuple[list[Entrant], dict[str, str]]:
    """Returns the entrants, and the reason for each name that cannot enter."""
    places = [place for source in sources for place in _places_in(source)]
    for place, count in Counter(places).items():
        if count > 1:
            raise InputError(f"{str(place)!r} is entered twice. Name each entrant once.")
    if len(places) < 2:
        raise InputError("a tournament needs at least two policies. Name them, or their folder.")

    entrants = []
    refused = {}
    for place in places:
        try:
            entrants.append(_entrant_at(place, allow_code))
        except (InputError, OSError) as error:
            refused[str(place)] = str(error)

    # If two students' net.py were put in one folder, one file replaced the other. We cannot tell
    # whose it is, and the other student's weights might well fit it.
    claims = Counter(file for entrant in entrants for file in entrant.code)
    for entrant in entrants:
        for file in entrant.code:
            if file.parent == entrant.policy.parent and claims[file] > 1:
                refused[entrant.name] = (
                    f"{file} may be another entrant's file of the same name. Put each policy in a "
                    "folder of its own, with its code."
                )
    return [entrant for entrant in entrants if entrant.name not in refused], refused


def _places_in(source: Path) -> list[Path]:
    """A folder with several policies in it is a class. Any other source is one entrant."""
    if not source.is_dir() or len(_policies_in(source)) < 2:
        return [source]
    inside = sorted(_handed_in(source))
    # A zip cannot be played, but its owner should hear that, and not just be missing.
    suffixes = (*POLICY_SUFFIXES, ".zip")
    return [path for path in inside if path.is_dir() or path.suffix.lower() in suffixes]


def _policies_in(folder: Path) -> list[Path]:
    """The policy files in and below a folder. Of a run's many files, only policy.pt counts."""
    if (folder / "policy.pt").exists():
        return [folder / "policy.pt"]
    if (folder / "config.toml").exists() and (folder / "code").is_dir():
        return []  # This run has no policy yet, and one in its code/ is only where it started.
    found = []
    for path in _handed_in(folder):
        if path.is_dir() and not path.is_symlink():
            found += _policies_in(path)
        elif path.suffix.lower() in POLICY_SUFFIXES:
            found.append(path)
    return found


def _handed_in(folder: Path) -> list[Path]:
    """What the folder holds, without what Python and macOS leave behind."""
    try:
        return [path for path in visible_files(folder) if not path.name.startswith("__")]
    except OSError:  # One folder that cannot be read must not keep the others from playing.
        return []


def _entrant_at(place: Path, allow_code: bool) -> Entrant:
    found = _policies_in(place) if place.is_dir() else []
    if len(found) > 1:
        raise InputError(f"{place} holds {len(found)} policies. Keep the one that is to play.")
    path = found[0] if found else policy_file(place)
    if not is_our_file(path):  # If it is not from the course either, opening it will say so.
        return Entrant(str(place), path, "course")

    content = load_tensors(path, "policy", POLICY_FORMAT, MAX_POLICY_BYTES)
    network, task = content.get("network"), content.get("task")
    if not isinstance(network, str) or not isinstance(task, dict):
        raise damaged(path, "policy")
    own = {"network": network} if network not in NETWORKS else {}
    if is_reference(str(task.get("screens"))):
        own["screens"] = str(task["screens"])
    references, files = {}, set()
    for setting, name in own.items():
        if not allow_code:
            what = "a network" if setting == "network" else "preprocessing"
            raise InputError(
                f"it has {what} of its own, {name[:80]!r}, which is code. If you trust the "
                "entrants' code, add --allow-code."
            )
        file_name, definition, _ = parse_reference(name)
        file = _code_of(path, file_name)
        references[setting] = f"{file}:{definition}"
        files.add(file)
    return Entrant(str(place), path, **references, code=frozenset(files))


def _code_of(policy: Path, file_name: str) -> Path:
    """Returns the run's copy of the file, or else the file that lies beside the policy.

    The name comes from the policy file, so we only compare it with the names of what is there.
    """
    beside = [path for path in policy.parent.iterdir() if path.name == file_name]
    found = kept_copies(policy, file_name) or beside
    if not found:
        raise InputError(
            f"its code is in {file_name[:80]!r}, which is not beside {policy}, nor in its run's "
            "code folder."
        )
    if len(found) > 1:
        raise InputError(f"its code folder has several files named {file_name}. Keep one.")
    return found[0]
