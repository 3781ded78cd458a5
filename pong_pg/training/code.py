"""A run's own copy of the user's code that its settings name, and of its --init policy.

Most functions here take settings, and return them with those files named in another way. An
`owner` is the folder of the run or study that keeps the copies, under code/.
"""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pong_pg.settings.declared import FIELDS
from pong_pg.settings.values import Settings, canonical, read_values
from pong_pg.training import init
from pong_pg.usercode import copies
from pong_pg.usercode.loading import OwnImports, write_options
from pong_pg.usercode.objects import reference_to
from pong_pg.usercode.references import absolute_reference, is_reference, local_file, local_modules

# These settings may name a function or class in a file.
NAMES_CODE = ("surrogate", "objective", "network", "screens", "credit", "algo")


def read_settings(settings: Mapping[str, Any]) -> Settings:
    """Check each name and value by itself, and give them in their usual form."""
    read = read_values(FIELDS, {key: _as_text(key, value) for key, value in settings.items()})
    for name in NAMES_CODE:
        if name in read and not is_reference(read[name]):
            read[name] = read[name].strip().lower().replace("_", "-")
    return read


def _as_text(key: str, value: Any) -> Any:
    """In Python, a function or class may stand for its file, and a dict for its options."""
    if callable(value) and canonical(key) in NAMES_CODE:
        return reference_to(value)
    if isinstance(value, Mapping) and canonical(key).endswith("_options"):
        return write_options(value)
    return value


def code_references(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that name a user's FILE:NAME."""
    return {name: settings[name] for name in NAMES_CODE if is_reference(settings.get(name, ""))}


def uses_own_code(settings: Settings) -> bool:
    return bool(code_references(settings) or _env_module(settings))


def anchored(settings: Settings) -> Settings:
    """Name the user's files by their whole paths, so that they are found from any folder."""
    return _renamed(settings, absolute_reference, init.anchored)


def relocated(settings: Settings, owner: Path) -> Settings:
    """Name the copies where they are now, in case `owner` has been moved."""
    return _renamed(settings, copies.relocated, copies.relocated, owner)


def keep_code(settings: Settings, owner: Path, source: Path | None = None) -> Settings:
    """Copy the files into `owner`, and return settings that name the copies.

    An env's id cannot name a copy. So if `source`, another owner, has a copy of the env's module,
    it is taken from there.
    """
    module = _env_module(settings)
    if module and not copies.is_copy(_env_copy(module, owner)):
        _keep_env(module, owner, source)
    return _renamed(settings, copies.keep, copies.keep_policy, owner)


def _keep_env(module: str, owner: Path, source: Path | None) -> None:
    if source is not None and copies.is_copy(_env_copy(module, source)):
        theirs = _env_copy(module, source)
        files, origin = copies.files_in(theirs), copies.origin_of(theirs)
    else:
        files, origin = _live_env_files(module), Path.cwd()
    if files:
        copies.copy_files(files, _env_copy(module, owner), origin)


def kept_env(settings: Settings, owner: Path) -> contextlib.AbstractContextManager[None]:
    """Inside this, the env's module is imported from its copy."""
    copy = _env_copy(_env_module(settings), owner.resolve())
    return OwnImports(copy, (), {}) if copies.is_copy(copy) else contextlib.nullcontext()


def identified(settings: Settings, owner: Path | None = None) -> Settings:
    """Name each file by its content, so that settings are equal just when their code is."""
    known = _renamed(settings, copies.identity, copies.policy_identity)
    module = _env_module(settings)
    if module:
        copy = _env_copy(module, owner) if owner else None
        files = copies.files_in(copy) if copy else _live_env_files(module)
        if files:
            known["env"] = f"{settings['env']} (code {copies.digest_of(files)[:8]})"
    return known


def _renamed(
    settings: Settings, code: Callable[..., str], policy: Callable[..., str], *owner: Path
) -> Settings:
    """Rename each reference to code with the function `code`, and --init with `policy`."""
    renamed = {name: code(text, *owner) for name, text in code_references(settings).items()}
    if settings.get("init"):
        renamed["init"] = policy(settings["init"], *owner)
    return settings | renamed


def _env_module(settings: Settings) -> str:
    """The user's module in an --env of the form MODULE:ID, or "" if there is none."""
    module = settings.get("env", "").rpartition(":")[0]
    is_own = module not in ("ale_py", "pong_pg") and all(map(str.isidentifier, module.split(".")))
    return module if is_own else ""


def _env_copy(module: str, owner: Path) -> Path:
    return owner / "code" / f"env-{module}"


def _live_env_files(module: str) -> dict[str, Path]:
    file = local_file(module, Path())
    return copies.by_place(local_modules(file, module)) if file else {}
