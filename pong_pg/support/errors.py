"""What we tell users: errors that name the cause and the fix, and commands for them to paste."""

import contextlib
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path


class InputError(ValueError):
    """A setting or file cannot be used. Raised before any work is done."""


class RunError(RuntimeError):
    """Work that had started cannot go on."""


class MachineError(RunError):
    """The machine, and not the work, is at fault: a full disk, say, or a killed process."""


class Diverged(RunError):
    """The loss or its gradient stopped being a number."""


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one."""
    name = str(name)[:100]
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.4)
    hint = f" Did you mean '{by_lower[close[0]]}'?" if close else ""
    listing = f" Choices: {', '.join(by_lower.values())}." if len(by_lower) <= 16 else ""
    return InputError(f"unknown {what} {name!r}.{hint}{listing}")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0][:200]}" if lines else "")


def counted(number: int, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number} {thing}s"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def printable(text: str) -> str:
    """Takes out control characters, with which someone's name or message could redraw a table."""
    return "".join(character if character.isprintable() else "?" for character in text)


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    """For an output that is not worth a run: if it fails, say so and go on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, InputError | RunError) else first_line(error)
        logging.getLogger(__name__).warning("No %s: %s", what, cause)


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f'{purpose} needs an extra. In a checkout: pip install ".[{extra}]"')


SCRIPTS = ("train.py", "play.py", "compare.py")


def command(verb: str, *arguments: object) -> str:
    """`python train.py ...` if this program was started like that, and else `pong-pg train ...`."""
    program = Path(sys.argv[0])
    if program.name in SCRIPTS and f"{verb}.py" in SCRIPTS:
        words = ["python", str(program.with_name(f"{verb}.py"))]
    else:
        words = ["pong-pg", verb]
    words += [str(argument) for argument in arguments]
    return " ".join(quoted(word) for word in words)


def quoted(word: str) -> str:
    """The word in a form that the shell passes on as text, and never runs."""
    if os.name != "nt":
        return shlex.quote(word)
    # Inside double quotes, cmd and PowerShell still expand these, and they have no common escape.
    plain = re.sub(r'["%!$`]', "?", word)
    return plain if re.fullmatch(r"[\w./\\:=-]+", plain) else f'"{plain}"'
