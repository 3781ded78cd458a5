"""Flags made from the declared settings, on a parser whose errors are one plain line."""

import argparse
import os
from collections.abc import Collection, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any, NoReturn

from pong_pg.settings.choosing import find_recipe
from pong_pg.settings.declared import DECLARED_DEFAULTS, FIELDS, MOST_NEEDED, SECTIONS
from pong_pg.settings.values import fields_of, flag, read_number
from pong_pg.support.errors import InputError, command, unknown

_VALUE_NAMES: dict[Any, str] = {int: "N", float: "X", str: "TEXT"}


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
        """Add a flag for a number between `low` and `high`, which may be written as 2M or 2e6."""

        def convert(text: str) -> Any:
            try:
                return read_number("it", text, whole, low, high)
            except InputError as error:
                raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None

        metavar = "N" if whole else "X"
        self.add_argument(name, type=convert, default=default, help=help, metavar=metavar)

    def add_settings(self, leave_out: Collection[str] = (), note: str = "") -> None:
        """Add a flag for each setting. One that is not given is left out of the result."""
        self.add_argument(
            "--config",
            type=user_path,
            metavar="FILE.toml",
            help="read settings from this file, such as a run's config.toml; flags override it",
        )
        defaults = DECLARED_DEFAULTS | find_recipe("pong", None, "ppo", "default").values()
        if note:
            self.add_argument_group("Training settings", note)
        first = self.add_argument_group("The flags that most people need")
        for name in MOST_NEEDED:
            if name not in leave_out:
                _add_setting(first, FIELDS[name], defaults[name])
        if not note:  # the command has few flags of its own, so they can wait
            self._action_groups.insert(0, self._action_groups.pop())
        done = {*leave_out, *MOST_NEEDED}
        for title, introduction, groups in SECTIONS:
            section = self.add_argument_group(title, introduction or None)
            for name, declared in fields_of(*groups).items():
                if name not in done:  # a group also holds the settings that it inherits
                    _add_setting(section, declared, defaults[name])
                    done.add(name)


def shown_default(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _add_setting(section: Any, declared: Field[Any], default: Any) -> None:
    help = declared.metadata["help"]
    if default != "":
        help += f" [{shown_default(default)}]"
    options = {"default": argparse.SUPPRESS, "help": help}
    if declared.type is bool:
        options["action"] = argparse.BooleanOptionalAction
    else:
        options["metavar"] = "|".join(declared.metadata["choices"]) or _VALUE_NAMES[declared.type]
    section.add_argument(flag(declared.name), **options)


def user_path(text: str) -> Path:
    """Expand ~, which a shell leaves alone inside quotes, after =, and on Windows."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in FIELDS}


def _with_dashes(argument: str) -> str:
    """Turn --num_envs into --num-envs."""
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument
