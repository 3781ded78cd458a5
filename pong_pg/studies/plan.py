"""Turns a Request into a Study, with every setting of every variant and one budget for all.

A variant's own setting overrides the study's. No setting may be in vain: a variant must read each
of its own, and a setting of the study or of a task must reach at least one variant.

A request may also add seeds or variants to an earlier study. What that has run cannot change.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pong_pg.algorithms.choose import declared_algorithm
from pong_pg.games.choose import game_class
from pong_pg.recipes import SCORING_OF_PONG
from pong_pg.settings.choosing import surrogate_settings, with_implied
from pong_pg.settings.declared import FIELDS
from pong_pg.settings.readers import Reader
from pong_pg.settings.values import Settings, fields_of, flag, not_read
from pong_pg.studies.request import AUTO, MAX_RUNS, Request, check_size
from pong_pg.studies.results import game_played
from pong_pg.studies.statistics import BATCH, LOOKS, Standard
from pong_pg.studies.study import (
    SEEDS_IN_A_TRIAL,
    Range,
    Study,
    Task,
    Variant,
    at_both_ends,
    digest,
    folder_name,
    label_of,
    split_option,
    with_values,
)
from pong_pg.support.errors import InputError
from pong_pg.training.code import anchored, code_references, identified
from pong_pg.training.config import Config, given_in_vain, settle
from pong_pg.training.resolving import unread, uses_fast_engine
from pong_pg.training.saved import SAVED
from pong_pg.usercode.copies import is_copy
from pong_pg.usercode.references import (
    is_reference,
    parse_reference,
    source_of,
)
from pong_pg.usercode.signatures import Parameter, parameters_of

DEFAULT_TRIALS = 12
# A study fills the cores with runs, and has no use for each run's own plot and video.
RUN_DEFAULTS = {"threads": 1, "video": False, "curve": False}
# No request can change these. A run that stopped early would have had a smaller budget.
ALWAYS = {"workers": 1, "stop_at_points": 0.0}
# The default network depends on the preset, and the other defaults depend on both.
RECIPE_CHOICES = ("preset", "network")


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

    if request.shared.get("stop_at_points"):
        raise InputError("a study gives every run the same budget. Leave out --stop-at-points.")
    shared = _with_own_copies(before.shared, before.variants) | anchored(request.shared)
    variants, planned_tasks = [], []
    for task in tasks:
        on_task, frames = _plan_task(request, task, shared, before)
        variants += on_task
        planned_tasks.append(replace(task, frames=frames))
    if len(variants) > len(before.variants):
        _refuse_unreached(request, variants)
    room = most_seeds + tasks[-1].seed_offset
    if any(variant.settings["seed"] + room > 2**32 for variant in variants):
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
        against=request.against or before.against,
    )


def _seeds(request: Request, before: Study) -> tuple[int, bool]:
    """How many seeds each variant begins with, and whether more are added in batches."""
    if request.seeds == AUTO or before.in_batches:
        if isinstance(request.seeds, int):
            raise InputError(
                "this study adds its own seeds. Leave out --seeds, or choose another --out."
            )
        return max(before.seeds, BATCH), True
    # By default there are just enough for every variant to have a verdict on every task.
    comparisons = (len(request.variants) - 1) * max(len(request.tasks), 1)
    enough = Standard(max(comparisons, 1)).fewest_seeds()
    return max(int(request.seeds or 0), before.seeds) or enough, False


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
        if not any("seed" in task.changes for task in tasks):
            tasks = [replace(task, seed_offset=MAX_RUNS * n) for n, task in enumerate(tasks)]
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
    asked = anchored(request.shared) | asked_of_task
    shared = shared | _with_own_copies(task_settings, known) | asked_of_task

    changes = {}
    for name, own in request.variants.items():
        _refuse_overlap(task, name, own, request.ranges[name])
        changes[name] = _with_options(shared, anchored(own) | task_options)
    known_names = {variant.name for variant in known}
    drafts = {}
    for name in changes:
        if name not in known_names:
            with _in_variant(label_of(name, task.name)):
                ranges = _common_ranges(known, changes[name]) | request.ranges[name]
                drafts[name] = _draft(shared, changes[name], ranges, task, known)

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
    variants = list(known)
    for name, draft in drafts.items():
        steps = changes[name].get("steps", math.ceil(frames / draft.game.frames_per_step))
        supplied = {key: value for key, value in usual.items() if key not in draft.given}
        with _in_variant(label_of(name, task.name)):
            settings = draft.as_dict() | supplied | {"steps": steps} | ALWAYS
            config = Config.restored(settings, draft.given)
            ranges = _common_ranges(known, changes[name]) | request.ranges[name]
            idle = _idle_ranges(ranges, config, request)
        ranges = {key: span for key, span in ranges.items() if key not in idle}
        missed = _not_reaching(shared, draft, overridden=[*ranges, *request.variants[name]])
        variant = _new_variant(name, task.name, config, changes[name], ranges)
        variants.append(replace(variant, not_reached_by=[*missed, *idle]))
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
    settings = {name: value for name, value in changes.items() if name in FIELDS}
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
        users = [variant for variant in variants if name not in with_implied(variant.changes)]
        if users:
            settings[name] = users[0].settings[name]
    return settings


@contextlib.contextmanager
def _in_variant(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"in variant {label!r}: {error}") from None


def _draft(
    shared: Settings, changes: Settings, ranges: dict[str, Range], task: Task, known: list[Variant]
) -> Config:
    """A variant's settings before it gets a budget. It is given the shared ones that it reads."""
    _refuse_contradiction(shared, changes, task)
    for name in ALWAYS:
        if name in changes or name in task.changes:
            raise InputError(f"{flag(name)} is the same for every run of a study. Leave it out.")
    asked = _with_study_preset(shared | changes)
    earlier_defaults = _defaults_that_have_changed(shared, changes, known)
    asked |= {name: earlier_defaults[name] for name in RECIPE_CHOICES if name in earlier_defaults}
    # Leaving out one setting can leave another without a reader, so this looks again.
    while idle := given_in_vain(asked, _never_read(settle(asked)[0], ranges)):
        for name in idle:
            if name in changes:
                raise InputError(not_read(name, idle[name], "this run"))
            del asked[name]
    settings, given = settle(asked)
    return Config.restored(settings | earlier_defaults, given)


def _never_read(settings: Settings, ranges: dict[str, Range]) -> dict[str, Reader]:
    """The settings that are `unread` at both ends of whatever is tuned."""
    ends = [unread(at_an_end) for at_an_end in at_both_ends(settings, ranges)]
    return {name: reader for name, reader in ends[0].items() if name in ends[-1]}


def _refuse_contradiction(shared: Settings, changes: Settings, task: Task) -> None:
    """A variant or task that is named after a surrogate must run all that the name stands for."""
    for named, others in ((changes, shared), (task.changes, shared | changes)):
        if "surrogate" not in named:
            continue
        for setting, value in surrogate_settings(named["surrogate"]).items():
            if setting not in named and others.get(setting, value) != value:
                raise InputError(
                    f"{Path(named['surrogate']).name} stands for {flag(setting)} {value}, so it "
                    f"cannot have {flag(setting)} {others[setting]}. Leave one of the two out."
                )


def _with_study_preset(asked: Settings) -> Settings:
    """On Pong, a variant has the study's preset unless something has chosen another."""
    if "preset" in asked or SAVED in asked:
        return asked
    settings = settle(asked)[0]
    if settings["preset"] != "default" or game_class(settings["env"]).kind != "pong":
        return asked
    return asked | {"preset": "study"}


def _defaults_that_have_changed(
    shared: Settings, changes: Settings, known: list[Variant]
) -> Settings:
    """The old defaults that a variant needs in order to join a study that began under them.

    Its fellow is the `known` variant whose game and algorithm are most like its own. Wherever the
    two would have the same default today, it gets the value that the fellow really ran with.
    """
    if not known or SAVED in shared:
        return {}
    ours = _with_study_preset(shared | changes)
    today = settle(ours)[0]
    fellow = max(known, key=lambda v: [v.settings[name] == today[name] for name in ("env", "algo")])
    ran_with = fellow.settings
    named = {*shared, *fellow.changes} & ran_with.keys()
    theirs = _with_study_preset({name: ran_with[name] for name in named})
    tuned = with_values({}, dict.fromkeys(fellow.ranges, 0))
    no_defaults = {*with_implied(shared | changes), *tuned}

    earlier: Settings = {}
    for names in (*([name] for name in RECIPE_CHOICES), ran_with):
        ours_today, theirs_today = settle(ours | earlier)[0], settle(theirs | earlier)[0]
        for name in set(names) - no_defaults:
            if ours_today[name] == theirs_today[name] != ran_with[name]:
                earlier[name] = ran_with[name]
    return earlier


def _idle_ranges(ranges: dict[str, Range], config: Config, request: Request) -> list[str]:
    """The study's ranges that this variant would not read. One of its own is refused."""
    never_read = _never_read(config.as_dict(), ranges)
    idle = {name: reader for name, reader in never_read.items() if name in ranges}
    for name, reader in idle.items():
        if name not in request.shared_ranges and any(name in r for r in request.ranges.values()):
            raise InputError(not_read(name, reader, "its tuning"))
    return list(idle)


def _not_reaching(shared: Settings, draft: Config, overridden: list[str]) -> list[str]:
    """The shared settings that a variant does not read, or has its own value of."""
    names = [name for name in shared if name in FIELDS and not _only_repeats_a_run(name, shared)]
    return [name for name in names if name not in draft.given or name in overridden]


def _only_repeats_a_run(name: str, shared: Settings) -> bool:
    """A study may start from a run's config, and vary what that run was given."""
    return bool(shared.get(SAVED, {}).get("given", {}).get(name) == shared[name])


def _refuse_unreached(request: Request, variants: list[Variant]) -> None:
    """Refuse a setting of the study, or of its tasks, that no variant would run with."""
    of_tasks = [name for task in request.tasks for name in task.changes]
    asked = [name for name in request.shared if not _only_repeats_a_run(name, request.shared)]
    for name in (*asked, *of_tasks, *request.shared_ranges):
        if name in asked and name in of_tasks:
            raise InputError(f"{flag(name)} is also in --across. Leave one of the two out.")
        if name not in FIELDS or any(name not in variant.not_reached_by for variant in variants):
            continue
        reader = unread(variants[0].settings).get(name)
        if reader:
            raise InputError(not_read(name, reader, "these variants"))
        raise InputError(f"{flag(name)} would reach no variant: each has its own. Leave it out.")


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
    if all(uses_fast_engine(draft.as_dict()) for draft in drafts.values()):
        return SCORING_OF_PONG
    on_stock = [settle(draft.given | {"eval_on": "stock"})[0] for draft in drafts.values()]
    return {"eval_on": "stock", "eval_games": max(one["eval_games"] for one in on_stock)}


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
    for at_an_end in at_both_ends(settings, ranges):
        with _in_variant(label):
            Config.restored(at_an_end, given=())  # It refuses bad values.
    code = _code_digest(settings)
    variant = Variant(name, folder_name(label), changes, settings, code, ranges=ranges, task=task)
    return replace(variant, given=list(config.given))


def _fitted(span: Range, name: str, settings: Settings) -> Range:
    """Search whole numbers if the ends are whole, and the user's option counts something."""
    owner, option = split_option(name)
    code = settings["objective" if owner == "surrogate" else owner]
    if name in FIELDS or not is_reference(code) or span.low % 1 or span.high % 1:
        return span
    if owner == "algo":
        declared = fields_of(declared_algorithm(code).Options)
        parameters = {key: Parameter(None, field.type) for key, field in declared.items()}
    else:
        parameters = parameters_of(code)
    whole = option in parameters and parameters[option].is_whole
    return Range(int(span.low), int(span.high), whole=True) if whole else span


def _code_digest(settings: Settings) -> str:
    named = identified(settings)
    return digest("".join(named[name] for name in settings if named[name] != settings[name]))


# The next functions refuse a request that would change a variant that has run. Only what is asked
# for now is compared, because defaults can change between releases. `changes` is None when the
# request does not name the variant.


def _asked_of(variant: Variant, shared: Settings, changes: Settings | None) -> Settings:
    own = variant.changes if changes is None else changes
    reaching = {key: value for key, value in shared.items() if key not in variant.not_reached_by}
    asked = with_implied(reaching | own)
    left_out = with_implied(own) if changes is None else {}
    return {name: value for name, value in asked.items() if name not in (*left_out, SAVED)}


def _require_same_code(variant: Variant, shared: Settings, changes: Settings | None) -> None:
    asked = _asked_of(variant, shared, changes)
    named_again = {name: asked[name] for name in code_references(variant.settings) if name in asked}
    now = variant.settings | named_again
    files = [Path(parse_reference(text).file) for text in code_references(now).values()]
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

    idle = [name for name in variant.not_reached_by if name not in variant.ranges]
    asked = {name: span for name, span in asked.items() if name not in idle}
    if asked and ends(asked) != ends(variant.ranges):
        raise InputError(
            f"this study did not tune {variant.label!r} over these ranges. Choose another --out."
        )
