"""A run's own copy of the user's code that its settings name, and of the policy it starts from."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pong_pg.settings.values import Settings
from pong_pg.training import init
from pong_pg.usercode import copies
from pong_pg.usercode.loading import OwnImports
from pong_pg.usercode.references import absolute_reference, is_reference, local_file, local_modules

NAMES_CODE = ("surrogate", "objective", "network", "credit", "algo")


def code_references(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that name a user's FILE:NAME."""
    return {name: settings[name] for name in NAMES_CODE if is_reference(settings.get(name, ""))}


def uses_own_code(settings: Settings) -> bool:
    return bool(code_references(settings) or _env_module(settings))


def anchored(settings: Settings) -> Settings:
    """With users' files named so that they are found from any folder."""
    return _renamed(settings, absolute_reference, init.anchored)


def relocated(settings: Settings, owner: Path) -> Settings:
    """After the run or study `owner` has been moved, with its copies."""
    return _renamed(settings, copies.relocated, init.relocated, owner)


def keep_code(settings: Settings, owner: Path, source: Path | None = None) -> Settings:
    """Copy it into the run or study `owner`, and return settings that name the copies.

    An env's id cannot name a copy, so that is taken from `source`, another owner, if it has one.
    """
    if (module := _env_module(settings)) and not copies.is_copy(own := _env_copy(module, owner)):
        if source and copies.is_copy(theirs := _env_copy(module, source)):
            copies.copy_files(copies.files_in(theirs), own, copies.origin_of(theirs))
        elif files := _live_env_files(module):
            copies.copy_files(files, own, Path.cwd())
    return _renamed(settings, copies.keep, init.keep, owner)


def kept_env(settings: Settings, owner: Path) -> contextlib.AbstractContextManager[None]:
    """Inside this, the env's module is imported from its copy."""
    copy = _env_copy(_env_module(settings), owner.resolve())
    return OwnImports(copy, (), {}) if copies.is_copy(copy) else contextlib.nullcontext()


def identified(settings: Settings, owner: Path | None = None) -> Settings:
    """For comparing: equal where the code is equal, and different where it is not."""
    known = _renamed(settings, copies.identity, init.identity)
    if module := _env_module(settings):
        copy = _env_copy(module, owner) if owner else None
        files = copies.files_in(copy) if copy else _live_env_files(module)
        known["env"] = settings["env"] + f" (code {copies.digest_of(files)[:8]})" * bool(files)
    return known


def _renamed(
    settings: Settings, code: Callable[..., str], policy: Callable[..., str], *owner: Path
) -> Settings:
    renamed = {name: code(text, *owner) for name, text in code_references(settings).items()}
    start = {"init": policy(settings["init"], *owner)} if settings.get("init") else {}
    return settings | renamed | start


def _env_module(settings: Settings) -> str:
    module = settings.get("env", "").rpartition(":")[0]
    is_own = module != "ale_py" and all(map(str.isidentifier, module.split(".")))
    return module if is_own else ""


def _env_copy(module: str, owner: Path) -> Path:
    return owner / "code" / f"env-{module}"


def _live_env_files(module: str) -> dict[str, Path]:
    file = local_file(module, Path())
    return copies.by_place(local_modules(file, module)) if file else {}
