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
MAX_BYTES, MAX_LINE = 1_000_000, 2000
Reader = Callable[[Mapping[str, Any]], dict[str, Any]]
# TOML has no 2M, True or bare words, but people write them. Quoted, they are checked like flags.
_BARE_VALUE = re.compile(r"^(\s*[\w-]+\s*=\s*)([^\s\"'\[{#][^#\"']*+)(?:#.*)?$")
_TEXT_OR_SPACE = re.compile(r"""("(?:\\.|[^"\\])*+"?|'[^']*'?)|\s""")
_DEEP_KEY = re.compile(r"(?:^|[\[{,])(?:[\w\s-]++\.){9}")  # which takes TOML's parser long
_KEY = re.compile(r"\s*\[*\s*[\"']?([\w-]+)")


def read_config_file(path: Path, read: Reader, tables: Collection[str] = ()) -> Settings:
    """The settings in a file, each checked by `read`. Errors name the line."""
    lines = _decode(path).splitlines()
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}, line {number}: over the limit of {MAX_LINE:,} characters.")
        if _DEEP_KEY.search(_TEXT_OR_SPACE.sub("x", line).partition("#")[0]):
            raise InputError(f"{path}, line {number}: no setting's name has so many dots.")
    lines = list(map(_plain_spaces, lines))
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty. Write settings in it, as name = value.")
    try:
        table = tomllib.loads("\n".join(map(_quote_bare_value, lines)), parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}. Write each setting once, as name = value.") from None
    check_version(table.pop("format_version", RUN_FORMAT), RUN_FORMAT, path)
    settings: dict[str, Any] = {}
    for key, value in table.items():
        try:
            if (
                isinstance(value, dict)
                and canonical(key) not in tables
                and not key.endswith("options")
            ):
                raise InputError(f"settings have no sections. Remove [{key}].")
            if canonical(key) in settings:
                raise InputError(f"{canonical(key)} is set twice. Keep one.")
            settings |= read({key: value})
        except InputError as error:
            keys = [match[1] if (match := _KEY.match(line)) else None for line in lines]
            place = f", line {keys.index(key) + 1}" if key in keys else ""
            raise InputError(f"{path}{place}: {error}") from None
    return settings


def format_config(config: Settings) -> str:
    """Every setting but the folder, so that the text can start the same run elsewhere."""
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


def _plain_spaces(line: str) -> str:
    """Text pasted from a web page has no-break spaces, which TOML refuses and nobody can see."""
    return _TEXT_OR_SPACE.sub(lambda match: match[1] or " ", line)


def _quote_bare_value(line: str) -> str:
    match = _BARE_VALUE.match(line)
    if match is None or not is_one_line(value := match[2].rstrip()):
        return line
    try:
        tomllib.loads(f"key = {value}")
    except ValueError:
        return f"{match[1]}'{value}'"
    return line
