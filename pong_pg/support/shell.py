"""Writes commands for people to paste, with every argument quoted for their shell."""

import os
import re
import shlex
import sys
from pathlib import Path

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
