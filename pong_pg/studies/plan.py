"""From what was asked for to a Study: its variants, their settings and their common budget."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pong_pg.fast.envs import numba_obstacle
from pong_pg.settings.values import Settings, flag
from pong_pg.studies.request import AUTO, Request, check_size
from pong_pg.studies.statistics import BATCH, LOOKS
from pong_pg.studies.study import (
    SEEDS_IN_A_TRIAL,
    Range,
    Study,
    Variant,
    digest,
    folder_name,
    with_values,
)
from pong_pg.support.errors import InputError
from pong_pg.training.code import anchored, code_references, identified
from pong_pg.training.config import FIELDS, Config, overlay
from pong_pg.training.conflicts import refuse_large_batches
from pong_pg.usercode.copies import is_copy
from pong_pg.usercode.references import is_reference, source_of

DEFAULT_SEEDS, DEFAULT_TRIALS = 5, 12
# A study fills the cores with runs, and has no use for each run's own plot and video.
RUN_DEFAULTS = {"threads": 1, "video": False, "curve": False}
ALWAYS = {"workers": 1, "stop_at_points": 0.0}


def plan_study(request: Request, earlier: Study | None = None) -> Study:
    """A new study, or an earlier one with more seeds or variants. What it has run cannot change."""
    asked, before = anchored(request.shared), earlier or Study({}, [], 0, 0, [])
    known = {variant.name: variant for variant in before.variants}
    in_batches = request.seeds == AUTO or before.in_batches
    if in_batches and isinstance(request.seeds, int):
        raise InputError(
            "this study adds its own seeds. Leave out --seeds, or choose another --out."
        )
    seeds = max(request.seeds if isinstance(request.seeds, int) else 0, before.seeds)
    seeds = max(seeds, BATCH) if in_batches else seeds or DEFAULT_SEEDS
    tuning = sum(map(bool, request.ranges.values()))
    trials = _trials(request.trials, before.trials, bool(tuning))
    most, tuning_runs = max(seeds, BATCH * LOOKS * in_batches), tuning * trials * SEEDS_IN_A_TRIAL
    check_size(most * len(known.keys() | request.variants.keys()) + tuning_runs)

    changes = {name: anchored(layer) for name, layer in request.variants.items()}
    shared = overlay(_inherited(earlier), asked) if earlier else asked
    drafts = {name: _config(name, shared, layer) for name, layer in changes.items()}
    frames = earlier.frames if earlier else _frames(shared, drafts)
    if earlier and "steps" in asked:
        steps = earlier.shared.get("steps", earlier.variants[0].settings["steps"])
        if asked["steps"] != steps:
            raise InputError("this study ran with other --steps. Choose another --out.")
    for name, variant in known.items():
        _require_same(variant, asked, changes.get(name))
        if _ends(request.ranges.get(name, {})) not in (_ends(variant.ranges), {}):
            raise InputError(f"this study did not tune {name!r} so. Choose another --out.")

    variants, usual = list(known.values()), RUN_DEFAULTS | _scoring(drafts, earlier)
    for name in (name for name in drafts if name not in known):
        budget = {"steps": -(-frames // drafts[name].game.frames_per_step)}
        config = _config(name, usual, shared, budget, changes[name], ALWAYS)
        ranges = _common_ranges(before, changes[name]) | request.ranges.get(name, {})
        variants.append(_variant(name, config, changes[name], ranges))
    if any(variant.settings["seed"] + most > 2**32 for variant in variants):
        raise InputError(f"--seed leaves no room for {most} seeds. Lower it.")
    if seeds > before.seeds:
        variants = [replace(v, seeds=v.seeds and max(v.seeds, seeds)) for v in variants]
    extended = (
        before.extended
        or 0 < before.seeds < seeds
        or bool(earlier and in_batches > before.in_batches)
    )
    return Study(shared, variants, seeds, frames, before.commands, in_batches, trials, extended)


def _ends(ranges: dict[str, Range]) -> dict[str, tuple[float, float]]:
    return {name: span[:2] for name, span in ranges.items()}


def _common_ranges(study: Study, changes: Settings) -> dict[str, Range]:
    """A variant that joins a study is tuned in the settings that all the others were."""
    first = study.variants[0].ranges if study.variants else {}
    return {
        name: span
        for name, span in first.items()
        if name in FIELDS.keys() - changes.keys()
        and all(variant.ranges.get(name) == span for variant in study.variants)
    }


def _variant(name: str, config: Config, changes: Settings, ranges: dict[str, Range]) -> Variant:
    if not config.evaluate:
        raise InputError("a study compares scores, so it cannot do without --evaluate.")
    for both in ranges.keys() & changes.keys():
        raise InputError(f"{flag(both)} of {name!r} is both set and tuned. Leave one out.")
    settings = {key: value for key, value in config.as_dict().items() if key != "out"}
    ranges = {key: span.fitted_to(key, settings) for key, span in ranges.items()}
    for end in (0, 1):
        ends = {key: span[end] for key, span in ranges.items()}
        refuse_large_batches(_config(name, with_values(settings, ends)) if ends else config)
    return Variant(name, folder_name(name), changes, settings, _code(settings), ranges=ranges)


def _trials(asked: int | None, before: int, tuning: bool) -> int:
    """Every variant of a study gets as many."""
    if asked and not (tuning or before):
        raise InputError("--trials is for tuning. Add --tune, such as --tune lr=1e-3..1e-2.")
    if asked and before and asked != before:
        raise InputError(f"this study ran with --trials {before}. Choose another --out.")
    return asked or before or DEFAULT_TRIALS * tuning


def _scoring(drafts: Mapping[str, Config], earlier: Study | None) -> Settings:
    """The same for every variant: many games on the exact engine, if that can play them all."""
    if earlier:
        return {name: earlier.variants[0].settings[name] for name in ("eval_on", "eval_games")}
    slow = any(c.game.obstacle_to_fast_engine or c.engine == "ale" for c in drafts.values())
    return {} if slow or numba_obstacle() else {"eval_on": "engine", "eval_games": 100}


def _inherited(study: Study) -> Settings:
    """Its shared settings, naming its own copy of any code in them."""
    shared = dict(study.shared)
    for name in [*code_references(shared), *shared.keys() & {"init"}]:
        users = (v for v in study.variants if name not in overlay(v.changes))
        shared[name] = next((variant.settings[name] for variant in users), shared[name])
    return shared


def _config(name: str, *layers: Settings) -> Config:
    try:
        return Config(**overlay(*layers))
    except InputError as error:
        raise InputError(f"in variant {name!r}: {error}") from None


def _frames(shared: Settings, drafts: Mapping[str, Config]) -> int:
    """`--steps` counts the baseline's steps. Without it, the hungriest variant sets the budget."""
    if "steps" in shared:
        return int(shared["steps"]) * next(iter(drafts.values())).game.frames_per_step

    return max(config.steps * config.game.frames_per_step for config in drafts.values())


def _code(settings: Settings) -> str:
    named = identified(settings)
    own = [named[name] for name in settings if named[name] != settings[name]]
    return digest("".join(own))


def _require_same(before: Variant, shared: Settings, changes: Settings | None) -> None:
    """Only what is asked for now counts: defaults can change, and the study has its own code."""
    overridden = overlay(before.changes).keys() if changes is None else set()
    asked = {k: v for k, v in overlay(shared, changes or {}).items() if k not in overridden}
    own = code_references(before.settings)
    now = before.settings | {name: asked[name] for name in own if name in asked}
    files = [Path(text.rpartition(":")[0]) for text in code_references(now).values()]
    # A study of the first release has no copies, so it needs the user's files as they were.
    live = ":" in asked.get("env", "") or not all(is_copy(file.parent) for file in files)
    if live and all(file.is_file() for file in files):
        first_release = digest("".join(map(source_of, files))) if files else None
        if before.code not in (_code(now), first_release):
            raise InputError(f"the code of {before.name!r} has changed. Choose another --out.")
    for name in before.changes.keys() - asked.keys() - overridden:
        raise InputError(f"this study ran {before.name!r} with {flag(name)}. Choose another --out.")
    free = {*ALWAYS, *before.ranges} | ({"steps"} - (changes or {}).keys())
    if identified(asked).get("init") == identified(before.settings)["init"]:  # it names a copy
        free |= {"init"}
    won = with_values(before.settings | asked, before.tuned or {})
    for name in (asked.keys() & before.settings.keys()) - free:
        if won[name] != before.settings[name] and not (name in own and is_reference(asked[name])):
            raise InputError(
                f"this study ran {before.name!r} with {flag(name)} {before.settings[name]}, not "
                f"{asked[name]}. Choose another --out."
            )
