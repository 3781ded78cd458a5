"""Flags made from the declared settings, on a parser whose errors are one plain line."""

import argparse
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pong_pg.settings.values import flag, read_number
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.shell import command
from pong_pg.training.config import FIELDS, Config

_VALUE_NAMES = {int: "N", float: "X", str: "TEXT"}
_COMMON = {"algo", "surrogate", "preset", "env", "sticky", "steps"}
_COMMON |= {"seed", "out", "init", "workers"}


class Parser(argparse.ArgumentParser):
    def __init__(self, verb: str, usage: str, description: str) -> None:
        super().__init__(command(verb), f"%(prog)s {usage}", description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, strays = self.parse_known_args(list(map(_with_dashes, arguments)))
        if strays and strays[0].startswith("-"):
            raise unknown("flag", strays[0].partition("=")[0], self._option_string_actions)
        if strays:
            self.error(f"unexpected {strays[0]!r}; a value needs its flag before it")
        return options

    def add_number(
        self, name: str, default: Any, help: str, low: float, high: float, whole: bool = True
    ) -> None:
        def convert(text: str) -> Any:
            try:
                return read_number("it", text, whole, low, high)
            except InputError as error:
                raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None

        self.add_argument(name, type=convert, default=default, help=help, metavar="XN"[whole])

    def add_settings(self, leave_out: Collection[str] = ()) -> None:
        """A flag for each setting, the common ones first. Flags not given leave no trace."""
        groups: dict[str, Any] = {"": self}
        defaults = Config().as_dict()
        for name, declared in FIELDS.items():
            if name in leave_out:
                continue
            facts, options = declared.metadata, dict[str, Any](default=argparse.SUPPRESS)
            title = "" if name in _COMMON else facts["group"]
            if title not in groups:
                groups[title] = self.add_argument_group(title)
            if declared.type is bool:
                options["action"] = argparse.BooleanOptionalAction
            else:
                options["metavar"] = "|".join(facts["choices"]) or _VALUE_NAMES[declared.type]  # type: ignore[index]
            shown = f" [{defaults[name]}]" if defaults[name] != "" else ""
            groups[title].add_argument(flag(name), help=facts["help"] + shown, **options)
        self.add_argument(
            "--config", type=user_path, metavar="FILE.toml", help="flags beat this file"
        )


def user_path(text: str) -> Path:
    """A shell leaves ~ alone inside quotes or after =, and on Windows."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in FIELDS}


def _with_dashes(argument: str) -> str:
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument
