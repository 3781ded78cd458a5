"""`compare --check`: one function's findings in full, or a table for a class."""

import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from pong_pg.checks.findings import EXERCISES
from pong_pg.checks.verdict import TIME_LIMIT, Checked, check_all

__all__ = ["EXERCISES", "run_checks"]

WIDTH, WIDEST_NAME = 120, 48


def run_checks(
    names: Sequence[str],
    settings: dict[str, Any],
    expect: str | None,
    time_limit: float | None,
    emit: Callable[[Any], None],
) -> int:
    """Exit status 1 if a function is wrong, and 2 if one cannot be loaded."""
    limit = time_limit or TIME_LIMIT
    results = list(check_all(names, settings, limit, expect))
    for one in results:
        if len(results) == 1 or one.name in names:  # and not just one of a folder's
            said = f"error: {one.error}" if one.error else f"{one}\n"
            print("\n".join(map(_plain, said.split("\n"))), file=sys.stderr if one.error else None)
    if len(results) > 1:
        print(_table(results))
    emit(list(map(_as_dict, results)))
    return max(2 if one.error else int(not one.sound) for one in results)


def _as_dict(one: Checked) -> dict[str, Any]:
    findings = [finding._asdict() for finding in one.findings]
    return dict(name=one.name, sound=one.sound, findings=findings, error=one.error)


def _table(results: Sequence[Checked]) -> str:
    room = min(max(len(one.name) for one in results), WIDEST_NAME) + 2
    lines = [f"{'Function':<{room}}{'Mark':<9}Findings"]
    for one in results:
        mark = "no mark" if one.error else "sound" if one.sound else "WRONG"
        start = f"{_plain(one.name) + '  ':<{room}}{mark:<9}"
        for remark in _remarks(one):
            indents = {"initial_indent": start, "subsequent_indent": " " * (room + 11)}
            lines += textwrap.wrap(_plain(remark), WIDTH, **indents) or [start.rstrip()]  # type: ignore[arg-type]
            start = " " * (room + 9)
    sound = sum(one.sound for one in results)
    return "\n".join([*lines, "", f"{sound} of {len(results)} are sound."])


def _remarks(one: Checked) -> list[str]:
    wrong = [f"{topic}: {text}" for level, topic, text in one.findings if level == "wrong"]
    noted = ", ".join({topic: None for level, topic, _ in one.findings if level == "note"})
    return [one.error] if one.error else wrong or [noted and f"notes on {noted}"]


def _plain(text: str) -> str:
    """A submission's name or error must not be able to redraw other people's rows."""
    return "".join(character if character.isprintable() else "?" for character in text)
