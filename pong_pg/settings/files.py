"""Config files: TOML with one `name = value` a line, as people and their editors save it."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from pong_pg.settings.values import Settings, canonical, is_one_line
from pong_pg.support.errors import InputError
from pong_pg.support.files import check_version, reading

RUN_FORMAT = 1
MAX_BYTES = 1_000_000
MAX_LINE = 2000
Reader = Callable[[Mapping[str, Any]], dict[str, Any]]
# TOML has no 2M, True or bare words, but people write them. Quoted, they are checked like flags.
_BARE_VALUE = re.compile(r"^(\s*[\w-]+\s*=\s*)([^\s\"'\[{#][^#\"']*+)(?:#.*)?$")
_TEXT_OR_SPACE = re.compile(r"""("(?:\\.|[^"\\])*+"?|'[^']*'?)|\s""")
# TOML's parser takes very long over a key that has many dots.
_DEEP_KEY = re.compile(r"(?:^|[\[{,])(?:[\w\s-]++\.){9}")
_KEY = re.compile(r"\s*\[*\s*[\"']?([\w-]+)")


def read_config_file(path: Path, read: Reader, tables: Collection[str] = ()) -> Settings:
    """Read the settings in a file, and check each with `read`. An error names its line.

    Only the keys in `tables`, and those that hold a function's options, may be TOML tables.
    """
    lines = _decode(path).splitlines()
    _refuse_huge_lines(lines, path)
    lines = [_plain_spaces(line) for line in lines]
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


def format_config(config: Settings) -> str:
    """Write every setting but `out`, so that the text can start the same run elsewhere."""
    settings = {"format_version": RUN_FORMAT} | config
    del settings["out"]
    # JSON's numbers, booleans and one-line strings are TOML's too.
    return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in settings.items())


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


def _refuse_huge_lines(lines: list[str], path: Path) -> None:
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}, line {number}: over the limit of {MAX_LINE:,} characters.")
        without_text = _TEXT_OR_SPACE.sub("x", line).partition("#")[0]
        if _DEEP_KEY.search(without_text):
            raise InputError(f"{path}, line {number}: no setting's name has so many dots.")


def _parse(lines: list[str], path: Path) -> dict[str, Any]:
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty. Write settings in it, as name = value.")
    try:
        table = tomllib.loads("\n".join(map(_quote_bare_value, lines)), parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}. Write each setting once, as name = value.") from None
    check_version(table.pop("format_version", RUN_FORMAT), RUN_FORMAT, path)
    return table


def _place_of(key: str, lines: list[str], path: Path) -> str:
    for number, line in enumerate(lines, start=1):
        match = _KEY.match(line)
        if match and match[1] == key:
            return f"{path}, line {number}"
    return str(path)


def _plain_spaces(line: str) -> str:
    """Text pasted from a web page has no-break spaces, which TOML refuses and nobody can see."""
    return _TEXT_OR_SPACE.sub(lambda match: match[1] or " ", line)


def _quote_bare_value(line: str) -> str:
    match = _BARE_VALUE.match(line)
    if match is None:
        return line
    value = match[2].rstrip()
    if not is_one_line(value):
        return line
    try:
        tomllib.loads(f"key = {value}")
    except ValueError:
        return f"{match[1]}'{value}'"
    return line
