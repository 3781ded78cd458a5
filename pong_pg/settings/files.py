"""Config files: TOML with one `name = value` a line, as people and their editors save it."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from pong_pg.settings.values import Settings, canonical
from pong_pg.support.errors import InputError
from pong_pg.support.files import check_version, reading

# The format of config.toml and study.json. Both list every setting, and a release refuses a name
# that it does not know, so the first new setting or entry after a release needs a new number.
# Format 2 added a study's tasks, and format 3 the record of which settings were given.
SETTINGS_FORMAT = 3
RUN_FORMAT = 1  # of a run's other JSON files
MAX_BYTES = 1_000_000
Reader = Callable[[Mapping[str, Any]], dict[str, Any]]
# A line's name, and its value without any comment, if that value is not a list or a table.
_LINE = re.compile(r"""\s*([\w-]+)\s*=\s*("[^"]*"|'[^']*'|[^\s"'\[{#][^#"']*+)\s*(?:#.*)?""")
_KEY = re.compile(r"\s*\[*\s*[\"']?([\w-]+)")


class _Written(Decimal):
    """A number that keeps its digits, and that prints as a plain one inside a list too."""

    __repr__ = Decimal.__str__


def read_config_file(path: Path, read: Reader, tables: Collection[str] = ()) -> Settings:
    """Read the settings in a file, and check each with `read`. An error names its line.

    Only the keys in `tables`, and those that hold a function's options, may be TOML tables.
    """
    lines = _decode(path).splitlines()
    settings: Settings = {}
    for key, value in _parse(lines, path).items():
        try:
            may_be_table = canonical(key) in tables or key.endswith("options")
            if isinstance(value, dict) and not may_be_table:
                raise InputError(f"settings have no sections. Remove [{key}].")
            if canonical(key) in settings:
                raise InputError(f"{canonical(key)} is set twice. Keep one.")
            settings |= read({key: value})
        except InputError as error:
            raise InputError(f"{_place_of(key, lines, path)}: {error}") from None
    return settings


def format_config(sections: Mapping[str, Settings]) -> str:
    """TOML for some groups of settings, each under its comment."""
    lines = [f"format_version = {SETTINGS_FORMAT}"]
    for comment, settings in sections.items():
        if settings:
            lines += ["", f"# {comment}"]
            lines += [f"{name} = {_toml(value)}" for name, value in settings.items()]
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}={_toml(inner)}" for name, inner in value.items()) + "}"
    # JSON's numbers, booleans and one-line strings are TOML's too.
    return json.dumps(value, ensure_ascii=False)


def _decode(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, which no config file is. Check the path.")
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def _parse(lines: list[str], path: Path) -> dict[str, Any]:
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty. Write settings in it, as name = value.")
    try:
        table = tomllib.loads("\n".join(map(_as_toml, lines)), parse_float=_Written)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: {error}. Write each setting once, as name = value, with plain spaces and "
            "straight quotes."
        ) from None
    check_version(table.pop("format_version", 1), SETTINGS_FORMAT, path)
    return table


def _as_toml(line: str) -> str:
    """A value that is not TOML, such as 2M, is taken as text, and so is read as a flag's is."""
    match = _LINE.fullmatch(line)
    if match is None:
        return line
    name, value = match[1], match[2].rstrip()
    try:
        tomllib.loads(f"{name} = {value}")
    except ValueError:
        value = _toml(value.strip("\"'\u201c\u201d\u2018\u2019"))
    return f"{name} = {value}"


def _place_of(key: str, lines: list[str], path: Path) -> str:
    for number, line in enumerate(lines, start=1):
        match = _KEY.match(line)
        if match and match[1] == key:
            return f"{path}, line {number}"
    return str(path)
