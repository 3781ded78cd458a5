"""What a study says before it trains: how long it will take, and whether it can give a verdict."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from pong_pg.settings.values import Settings
from pong_pg.studies.execute import still_to_do
from pong_pg.studies.results import game_played
from pong_pg.studies.statistics import BATCH, LOOKS, Standard
from pong_pg.studies.study import SEEDS_IN_A_TRIAL, Study, Variant, label_of, with_values
from pong_pg.support.errors import duration
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import kept_env, uses_own_code
from pong_pg.training.config import Config
from pong_pg.training.trainer import open_trainer

MOST_TIMED = 6  # variants. The others are taken to be as quick as the mean of these.
SECONDS_TIMED = 0.5
TRAINING_SHARE = 0.9  # of a run's time. Scoring its final policy takes the rest.
SECONDS_TO_START = 1.0  # Each run builds its envs and its network, and saves its files.


def chance_of_a_verdict(study: Study) -> Iterator[str]:
    """Say whether the seeds are enough for any verdict, and if not, how many would be."""
    tasks = len(study.tasks)
    games = 1 if tasks else len({game_played(variant.settings) for variant in study.variants})
    comparisons = len(study.variant_names) - games
    if not comparisons or study.in_batches:
        return
    needed = Standard(comparisons).fewest_seeds(max(tasks, 1))
    needed_on_a_task = Standard(comparisons * max(tasks, 1)).fewest_seeds()
    if study.seeds < needed:
        yield f"No verdict is possible with --seeds {study.seeds}. That takes --seeds {needed}."
    elif study.seeds < needed_on_a_task:
        yield (
            "There are enough seeds for a verdict over all tasks. One on each task takes "
            f"--seeds {needed_on_a_task}."
        )
    else:
        yield "There are enough seeds for a verdict, if the variants differ clearly."


def time_needed(study: Study, out: Path, pool: WorkerPool) -> Iterator[str]:
    """Time a few updates of some variants, side by side as their runs will be, and scale up."""
    steps_left = _steps_left(study, out)
    left = [variant for variant in study.variants if steps_left[variant.label]]
    if not left:
        return
    jobs = {}
    for variant in left[:: math.ceil(len(left) / MOST_TIMED)]:
        settings = with_values(variant.settings, {n: r.low for n, r in variant.ranges.items()})
        jobs[variant.label] = pool.submit(
            seconds_for_a_step, settings, out, apart=uses_own_code(settings)
        )
    # If a variant fails here, its runs will say why.
    paces = {label: job.result() for label, job in jobs.items() if not job.exception()}
    if not paces:
        return

    def seconds_for(variant: Variant, steps: int) -> float:
        pace = paces.get(variant.label, fmean(paces.values()))
        return SECONDS_TO_START + steps * pace / TRAINING_SHARE

    runs = [seconds_for(variant, steps) for variant in left for steps in steps_left[variant.label]]
    seconds = math.ceil(len(runs) / pool.size) * fmean(runs)
    yield f"Training will take about {duration(seconds)}, and the report a few minutes at most."
    if study.in_batches:
        more = sum(
            (BATCH * LOOKS - study.seeds_of(v)) * seconds_for(v, v.settings["steps"])
            for v in study.variants
        )
        yield f"Further seeds may add up to {duration(more / pool.size)}."


def _steps_left(study: Study, out: Path) -> dict[str, list[int]]:
    """For each variant, the steps that each unfinished run has yet to take, tuning included."""
    left = defaultdict(list)
    runs = study.runs(out)
    for variant in study.variants:
        if variant.is_being_tuned:
            runs += variant.trial_runs(out)
            to_plan = (study.trials - len(variant.trials)) * SEEDS_IN_A_TRIAL + len(variant.ranges)
            left[variant.label] = [variant.settings["steps"]] * to_plan
    for run in still_to_do(runs):
        steps = max(run.settings["steps"] - run.folder.steps_so_far(), 0)
        left[label_of(run.variant, run.task)].append(steps)
    return left


def seconds_for_a_step(settings: Settings, owner: Path) -> float:
    """This is called in a worker process."""
    with kept_env(settings, owner), open_trainer(Config.restored(settings, given=())) as trainer:
        budget = trainer.budget
        started, steps_before = time.perf_counter(), 0
        trainer.step()
        if not budget.spent:  # the first update also compiles, so it is left out if it can be
            started, steps_before = time.perf_counter(), budget.steps
        while not budget.spent and time.perf_counter() < started + SECONDS_TIMED:
            trainer.step()
        return (time.perf_counter() - started) / (budget.steps - steps_before)
