"""A run's saved settings: what was given, what was supplied, and how older files become that.

A saved config lists every setting, and a person may edit any of them. Its last entry, `saved`,
repeats the values as they were saved, in the two tables `given` and `supplied`. So a setting counts
as given if it was given then, or if it has been edited since.
"""

from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from pong_pg.recipes import NAMED_SURROGATES
from pong_pg.settings.choosing import with_implied
from pong_pg.settings.declared import BEFORE_IT_EXISTED, DECLARED_DEFAULTS
from pong_pg.settings.files import read_config_file
from pong_pg.settings.values import Settings
from pong_pg.support.errors import InputError
from pong_pg.training.code import read_settings, relocated
from pong_pg.training.resolving import resolve
from pong_pg.usercode.references import is_reference

SAVED = "saved"
# Earlier releases saved this in place of SAVED. It names the run's preset and its surrogate.
SPELLED_OUT = "spelled_out"
RECORDS = (SAVED, SPELLED_OUT)
# The other settings' values follow from these, and each of these from the ones before it.
CHOOSE_THE_RECIPE = ("env", "algo", "preset", "screens", "frame_difference", "network")


def record_of(settings: Settings, given: Collection[str]) -> dict[str, Settings]:
    """The value of SAVED for a run with these settings, of which those in `given` were given."""
    names = [name for name in DECLARED_DEFAULTS if name != "out"]
    return {
        "given": {name: settings[name] for name in names if name in given},
        "supplied": {name: settings[name] for name in names if name not in given},
    }


def read_entries(entries: Mapping[str, Any]) -> Settings:
    """`read_settings`, for entries that may include a saved config's record."""
    read = read_settings({key: value for key, value in entries.items() if key not in RECORDS})
    if SPELLED_OUT in entries:
        read[SPELLED_OUT] = str(entries[SPELLED_OUT])
    if entries.get(SAVED) is not None:
        try:
            parts = {part: read_settings(values) for part, values in entries[SAVED].items()}
        except AttributeError:
            raise InputError(f"`{SAVED}` is not as pong_pg wrote it. Restore it.") from None
        read[SAVED] = parts
    return read


def read_config(path: Path) -> Settings:
    """What a config file gives. If a run saved it, this includes the entry SAVED."""
    return opened(read_config_file(path, read_entries, tables=[SAVED]), path.parent)


def opened(entries: Settings, owner: Path | None = None) -> Settings:
    """Of a saved config's entries, keep only SAVED and those that count as given.

    Any other entries are all given. `owner` is the folder that holds their copies of users' files.
    """
    entries = migrate(entries)
    if SAVED in entries:
        supplied = entries[SAVED]["supplied"]
        entries = {name: value for name, value in entries.items() if supplied.get(name) != value}
    if owner is None:
        return entries
    if SAVED in entries:
        entries[SAVED] = {part: relocated(values, owner) for part, values in entries[SAVED].items()}
    return relocated(entries, owner)


def resolve_from(saved: Mapping[str, Settings] | None, given: Settings) -> Settings:
    """`resolve`, for a run that may repeat a `saved` one, with some settings changed.

    It keeps the values that were supplied then, since the recipes may have changed. They give way
    only if they were supplied for another command than this: for another recipe or named
    surrogate, or beside a setting that is no longer given.
    """
    if saved is None:
        return resolve(given)
    before = saved["given"] | saved["supplied"]
    changed = {name: value for name, value in given.items() if value != before.get(name)}
    surrogates = {before["surrogate"], changed.get("surrogate")} if "surrogate" in changed else ()
    if (
        changed.keys() & {*CHOOSE_THE_RECIPE, "init"}
        or NAMED_SURROGATES.keys() & surrogates
        or saved["given"].keys() - given.keys()
    ):
        return resolve(given)
    return DECLARED_DEFAULTS | before | with_implied(changed) | given


def as_it_runs(entries: Settings) -> Settings:
    """Every setting of a run that has begun, from its `opened` config. No recipe is consulted."""
    given = {name: value for name, value in entries.items() if name != SAVED}
    settings = entries[SAVED]["given"] | entries[SAVED]["supplied"] | given
    if settings["surrogate"] not in NAMED_SURROGATES:
        settings["surrogate"] = settings["objective"]  # it is the objective that trains
    return {name: settings[name] for name in DECLARED_DEFAULTS if name != "out"}


def migrate(entries: Settings) -> Settings:
    """Turn a config that any release saved into today's form. Other entries stay as they are."""
    if SAVED in entries:
        given, supplied = (entries[SAVED].get(part, {}) for part in ("given", "supplied"))
        added = {name: value for name, value in BEFORE_IT_EXISTED.items() if name not in given}
        if not _is_complete(added | supplied | given):
            raise InputError(f"`{SAVED}` is not as pong_pg wrote it. Restore it.")
        return entries | {SAVED: entries[SAVED] | {"given": given, "supplied": added | supplied}}

    lines = {name: value for name, value in entries.items() if name != SPELLED_OUT}
    if SPELLED_OUT not in entries and not _is_complete(BEFORE_IT_EXISTED | lines):
        return entries
    # These releases did not save what was given. So whatever today's recipe would not supply is.
    before = _before_edits(BEFORE_IT_EXISTED | lines, entries.get(SPELLED_OUT))
    given = {}
    for name in (*CHOOSE_THE_RECIPE, "surrogate", "discount", "steps", "engine", "eval_on"):
        if name in before and before[name] != resolve(given, opens_files=False)[name]:
            given[name] = before[name]
    usual = resolve(given, opens_files=False)
    given |= {name: before[name] for name in usual.keys() & before if before[name] != usual[name]}
    record = record_of(usual | before, given)
    return record["given"] | lines | {SAVED: record | {"inferred": record["given"]}}


def _is_complete(settings: Settings) -> bool:
    return all(name in settings for name in DECLARED_DEFAULTS if name != "out")


def _before_edits(lines: Settings, spelled_out: str | None) -> Settings:
    """An older config's lines, with the preset and the surrogate that it was saved with."""
    if spelled_out is None:
        return lines
    preset, _, surrogate = spelled_out.partition(" ")
    before = lines | read_settings({"preset": preset})
    if is_reference(surrogate):  # only the end of its path was noted
        paths = [lines.get(name, "") for name in ("surrogate", "objective")]
        surrogate = next((p for p in paths if PureWindowsPath(p).match(surrogate)), paths[0])
    before["surrogate"] = surrogate
    if surrogate not in NAMED_SURROGATES:
        before["objective"] = surrogate
    return before
