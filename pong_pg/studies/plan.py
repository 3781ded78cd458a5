"""Turns a Request into a Study, with every setting of every variant and one budget for all.

A request may also add seeds or variants to an earlier study. What that has run cannot change.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pong_pg.algorithms.choose import declared_algorithm
from pong_pg.games.choose import game_class
from pong_pg.settings.declared import FIELDS
from pong_pg.settings.merging import SCORING_OF_PONG, SPELLED_OUT
from pong_pg.settings.values import Settings, fields_of, flag
from pong_pg.studies.request import AUTO, Request, check_size
from pong_pg.studies.results import game_played
from pong_pg.studies.statistics import BATCH, LOOKS
from pong_pg.studies.study import (
    SEEDS_IN_A_TRIAL,
    Range,
    Study,
    Task,
    Variant,
    digest,
    folder_name,
    label_of,
    split_option,
    with_values,
)
from pong_pg.support.errors import InputError
from pong_pg.training.code import anchored, code_references, identified
from pong_pg.training.config import Config, overlay, refuse_large_batches, uses_fast_engine
from pong_pg.usercode.copies import is_copy
from pong_pg.usercode.references import is_reference, is_whole, parameters_of, source_of

DEFAULT_SEEDS, DEFAULT_TRIALS = 5, 12
# A study fills the cores with runs, and has no use for each run's own plot and video.
RUN_DEFAULTS = {"threads": 1, "video": False, "curve": False}
# No request can change these. A run that stopped early would have had a smaller budget.
ALWAYS = {"workers": 1, "stop_at_points": 0.0}


def plan_study(request: Request, earlier: Study | None = None) -> Study:
    before = earlier or Study(shared={}, variants=[], seeds=0, frames=0, commands=[])
    seeds, in_batches = _seeds(request, before)
    tuned_variants = sum(1 for ranges in request.ranges.values() if ranges)
    trials = _trials(request.trials, before.trials, tuned_variants > 0)
    tasks = _tasks(request, earlier)

    most_seeds = max(seeds, BATCH * LOOKS) if in_batches else seeds
    names = {*before.variant_names, *request.variants}
    runs_of_a_task = len(names) * most_seeds + tuned_variants * trials * SEEDS_IN_A_TRIAL
    check_size(runs_of_a_task * len(tasks))

    shared = overlay(_with_own_copies(before.shared, before.variants), anchored(request.shared))
    variants, planned_tasks = [], []
    for task in tasks:
        on_task, frames = _plan_task(request, task, shared, before)
        variants += on_task
        planned_tasks.append(replace(task, frames=frames))
    if any(variant.settings["seed"] + most_seeds > 2**32 for variant in variants):
        raise InputError(f"--seed leaves no room for {most_seeds} seeds. Lower it.")
    variants = [replace(v, seeds=max(v.seeds, seeds)) if v.seeds else v for v in variants]

    grew = earlier is not None and (seeds > before.seeds or in_batches != before.in_batches)
    return Study(
        shared=shared,
        variants=variants,
        seeds=seeds,
        frames=planned_tasks[0].frames,
        commands=before.commands,
        in_batches=in_batches,
        trials=trials,
        extended=before.extended or grew,
        tasks=[task for task in planned_tasks if task.name],
    )


def _seeds(request: Request, before: Study) -> tuple[int, bool]:
    """How many seeds each variant begins with, and whether more are added in batches."""
    if request.seeds == AUTO or before.in_batches:
        if isinstance(request.seeds, int):
            raise InputError(
                "this study adds its own seeds. Leave out --seeds, or choose another --out."
            )
        return max(before.seeds, BATCH), True
    return max(int(request.seeds or 0), before.seeds) or DEFAULT_SEEDS, False


def _trials(asked: int | None, before: int, tuning: bool) -> int:
    """Every tuned variant of a study gets the same number of trials."""
    if asked and not (tuning or before):
        raise InputError("--trials is for tuning. Add --tune, such as --tune lr=1e-3..1e-2.")
    if asked and before and asked != before:
        raise InputError(f"this study ran with --trials {before}. Choose another --out.")
    return asked or before or (DEFAULT_TRIALS if tuning else 0)


def _tasks(request: Request, earlier: Study | None) -> list[Task]:
    """A study without --across has one task, which has no name and changes nothing."""
    tasks = [replace(task, changes=anchored(task.changes)) for task in request.tasks]
    if earlier is None:
        return tasks or [Task("", {}, {})]
    if tasks and [task.values for task in tasks] != [task.values for task in earlier.tasks]:
        known = ", ".join(task.name for task in earlier.tasks)
        ran = f"across {known}" if known else "without --across"
        raise InputError(f"this study ran {ran}. Choose another --out.")
    return earlier.tasks or [Task("", {}, {}, earlier.frames)]


def _plan_task(
    request: Request, task: Task, shared: Settings, before: Study
) -> tuple[list[Variant], int]:
    """The old and the new variants on one task, and the frames that each of their runs gets."""
    known = [variant for variant in before.variants if variant.task == task.name]
    task_settings, task_options = _settings_and_options(task.changes)
    named_now = [one.changes for one in request.tasks if one.values == task.values]
    asked_of_task = anchored(_settings_and_options(named_now[0])[0]) if named_now else {}
    asked = overlay(anchored(request.shared), asked_of_task)
    shared = overlay(shared, _with_own_copies(task_settings, known), asked_of_task)

    changes = {}
    for name, own in request.variants.items():
        _refuse_overlap(task, name, own, request.ranges[name])
        changes[name] = _with_options(shared, anchored(own) | task_options)
    drafts = {
        name: _draft(label_of(name, task.name), shared, changes[name], before) for name in changes
    }

    if known and "steps" in asked:
        steps = (before.shared | task_settings).get("steps", known[0].settings["steps"])
        if asked["steps"] != steps:
            raise InputError("this study ran with other --steps. Choose another --out.")
    for variant in known:
        _require_same_code(variant, asked, changes.get(variant.name))
        _require_same_settings(variant, asked, changes.get(variant.name))
        _require_same_ranges(variant, request.ranges.get(variant.name, {}))

    frames = task.frames or _frames(shared, drafts)
    usual = RUN_DEFAULTS | _scoring(drafts, known)
    known_names = {variant.name for variant in known}
    variants = list(known)
    for name, draft in drafts.items():
        if name not in known_names:
            preset = {"preset": draft.preset}
            budget = {"steps": math.ceil(frames / draft.game.frames_per_step)}
            config = _config(
                label_of(name, task.name), usual, preset, shared, budget, changes[name], ALWAYS
            )
            ranges = _common_ranges(known, changes[name]) | request.ranges[name]
            variants.append(_new_variant(name, task.name, config, changes[name], ranges))
    if task.name and len({game_played(variant.settings) for variant in variants}) > 1:
        raise InputError(
            "the variants play different games, whose scores cannot be compared. Move the "
            "setting that chooses the game into --across."
        )
    return variants, frames


def _refuse_overlap(task: Task, name: str, changes: Settings, ranges: Mapping[str, Range]) -> None:
    for setting in task.changes:
        if setting in changes or setting in ranges:
            raise InputError(
                f"{setting} is in --across, so the variant {name!r} cannot also set or tune it. "
                "Leave one of the two out."
            )


def _settings_and_options(changes: Settings) -> tuple[Settings, Settings]:
    """Separate the settings of a run from the options of its functions."""
    settings = {name: value for name, value in changes.items() if name in (*FIELDS, SPELLED_OUT)}
    return settings, {name: value for name, value in changes.items() if name not in settings}


def _with_options(shared: Settings, changes: Settings) -> Settings:
    """The changes as settings alone: each option joins the other options of its function."""
    settings, options = _settings_and_options(changes)
    whole = with_values(shared | settings, options)
    holders = [f"{split_option(name)[0]}_options" for name in options]
    return settings | {holder: whole[holder] for holder in holders}


def _with_own_copies(settings: Settings, variants: list[Variant]) -> Settings:
    """Settings that these variants share, naming the study's own copies of the user's files."""
    settings = dict(settings)
    for name in [*code_references(settings), *settings.keys() & {"init"}]:
        users = [variant for variant in variants if name not in overlay(variant.changes)]
        if users:
            settings[name] = users[0].settings[name]
    return settings


def _config(label: str, *settings: Settings) -> Config:
    try:
        return Config(**overlay(*settings))
    except InputError as error:
        raise InputError(f"in variant {label!r}: {error}") from None


def _draft(label: str, shared: Settings, changes: Settings, before: Study) -> Config:
    """A variant's settings before it gets a budget. On Pong, they start from the study's preset."""
    config = _config(label, shared, changes)
    if config.preset != "default" or "preset" in shared | changes or config.game.kind != "pong":
        return config
    # A variant that joins a study of an earlier release must train as the others there did.
    on_pong = [v for v in before.variants if game_class(v.settings["env"]).kind == "pong"]
    if on_pong and all(variant.settings["preset"] != "study" for variant in on_pong):
        return config
    return _config(label, {"preset": "study"}, shared, changes)


def _frames(shared: Settings, drafts: Mapping[str, Config]) -> int:
    """--steps counts the baseline's steps. Without it, the longest default run is the budget."""
    configs = list(drafts.values())
    if "steps" in shared:
        return int(shared["steps"]) * configs[0].game.frames_per_step
    return max(config.steps * config.game.frames_per_step for config in configs)


def _scoring(drafts: Mapping[str, Config], known: list[Variant]) -> Settings:
    """All variants are scored alike: by many games on the fast engine, if it can play them all."""
    if known:
        return {name: known[0].settings[name] for name in ("eval_on", "eval_games")}
    if all(map(uses_fast_engine, drafts.values())):
        return SCORING_OF_PONG
    return {"eval_on": "stock"}


def _common_ranges(known: list[Variant], changes: Settings) -> dict[str, Range]:
    """A variant that joins a study is tuned in the settings that all the others were."""
    if not known:
        return {}
    common = {}
    for name, span in known[0].ranges.items():
        tuned_by_all = all(variant.ranges.get(name) == span for variant in known)
        if tuned_by_all and name in FIELDS and name not in changes:
            common[name] = span
    return common


def _new_variant(
    name: str, task: str, config: Config, changes: Settings, ranges: dict[str, Range]
) -> Variant:
    label = label_of(name, task)
    if not config.evaluate:
        raise InputError("a study compares scores, so it cannot do without --evaluate.")
    for setting in ranges:
        if setting in changes:
            raise InputError(f"{flag(setting)} of {name!r} is both set and tuned. Leave one out.")
    settings = {key: value for key, value in config.as_dict().items() if key != "out"}
    ranges = {key: _fitted(span, key, settings) for key, span in ranges.items()}
    if ranges:
        lows = {key: span.low for key, span in ranges.items()}
        highs = {key: span.high for key, span in ranges.items()}
        for ends in (lows, highs):
            refuse_large_batches(_config(label, with_values(settings, ends)))
    else:
        refuse_large_batches(config)
    code = _code_digest(settings)
    return Variant(name, folder_name(label), changes, settings, code, ranges=ranges, task=task)


def _fitted(span: Range, name: str, settings: Settings) -> Range:
    """Search whole numbers if the ends are whole, and the user's option counts something."""
    owner, option = split_option(name)
    code = settings["objective" if owner == "surrogate" else owner]
    if name in FIELDS or not is_reference(code) or span.low % 1 or span.high % 1:
        return span
    if owner == "algo":
        declared = fields_of(declared_algorithm(code).Options)
        whole = option in declared and is_whole(None, declared[option].type)
    else:
        whole = parameters_of(code).get(option, False)
    return Range(int(span.low), int(span.high), whole=True) if whole else span


def _code_digest(settings: Settings) -> str:
    named = identified(settings)
    return digest("".join(named[name] for name in settings if named[name] != settings[name]))


# The next functions refuse a request that would change a variant that has run. Only what is asked
# for now is compared, because defaults can change between releases. `changes` is None when the
# request does not name the variant.


def _asked_of(variant: Variant, shared: Settings, changes: Settings | None) -> Settings:
    if changes is not None:
        return overlay(shared, changes)
    own = overlay(variant.changes)
    return {name: value for name, value in shared.items() if name not in own}


def _require_same_code(variant: Variant, shared: Settings, changes: Settings | None) -> None:
    asked = _asked_of(variant, shared, changes)
    named_again = {name: asked[name] for name in code_references(variant.settings) if name in asked}
    now = variant.settings | named_again
    files = [Path(text.rpartition(":")[0]) for text in code_references(now).values()]
    # A study of the first release kept no copies, so it names the user's own files too.
    names_users_files = ":" in asked.get("env", "") or not all(is_copy(f.parent) for f in files)
    if names_users_files and all(file.is_file() for file in files):
        as_first_release = digest("".join(map(source_of, files))) if files else None
        if variant.code not in (_code_digest(now), as_first_release):
            raise InputError(f"the code of {variant.label!r} has changed. Choose another --out.")


def _require_same_settings(variant: Variant, shared: Settings, changes: Settings | None) -> None:
    asked = _asked_of(variant, shared, changes)
    dropped = [name for name in variant.changes if name not in asked]
    if changes is not None and dropped:
        raise InputError(
            f"this study ran {variant.label!r} with {flag(dropped[0])}. Choose another --out."
        )
    may_differ = {*ALWAYS, *variant.ranges}
    if "steps" not in (changes or {}):
        may_differ.add("steps")  # each variant's steps are worked out from the study's frames
    if identified(asked).get("init") == identified(variant.settings)["init"]:
        may_differ.add("init")  # the study names its own copy of the same policy
    for name in code_references(variant.settings):
        if is_reference(asked.get(name, "")):
            may_differ.add(name)  # code is compared by its text, and not by its path
    now = with_values(variant.settings | asked, variant.tuned or {})
    for name, saved in variant.settings.items():
        if name in asked and name not in may_differ and now[name] != saved:
            raise InputError(
                f"this study ran {variant.label!r} with {flag(name)} {saved}, not {asked[name]}. "
                "Choose another --out."
            )


def _require_same_ranges(variant: Variant, asked: Mapping[str, Range]) -> None:
    def ends(ranges: Mapping[str, Range]) -> dict[str, tuple[float, float]]:
        return {name: (span.low, span.high) for name, span in ranges.items()}

    if asked and ends(asked) != ends(variant.ranges):
        raise InputError(
            f"this study did not tune {variant.label!r} over these ranges. Choose another --out."
        )
