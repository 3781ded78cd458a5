"""Searches each variant's ranges with Optuna, a round of trials at a time.

Nothing is kept but the trials' values and their run folders, and a round's values depend only on
the rounds before it. So a search resumes, and is the same on any number of workers.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from pong_pg.settings.values import Settings
from pong_pg.studies.analysis import Analysis
from pong_pg.studies.results import read_run
from pong_pg.studies.statistics import present
from pong_pg.studies.study import Study, Variant, with_values
from pong_pg.support.errors import MachineError

TRIALS_IN_A_ROUND = 4


def next_round(study: Study, out: Path) -> Study:
    """With more trials for each variant that is being tuned, or else with its winner."""
    variants = []
    for variant in study.variants:
        if variant.tuned is None and variant.ranges:
            scores = trial_scores(variant, out)
            if count := min(TRIALS_IN_A_ROUND, study.trials - len(variant.trials)):
                asked = _ask(variant, scores, count, spread=2 * len(scores) < study.trials)
                variant = replace(variant, trials=variant.trials + asked)
            else:
                variant = _with_winner(variant, scores, out)
        variants.append(variant)
    return replace(study, variants=variants)


def trial_scores(variant: Variant, out: Path) -> list[float | None]:
    """None for a trial that the machine lost."""
    trials = [list(map(read_run, runs)) for runs in variant.trial_runs(out)]
    if not trials:
        return []
    analysis = Analysis([run for runs in trials for run in runs])
    scores = (present(list(map(analysis.score_of, runs))) for runs in trials)
    return [fmean(some) if some else None for some in scores]


def _with_winner(variant: Variant, scores: list[float | None], out: Path) -> Variant:
    known = {number: score for number, score in enumerate(scores) if score is not None}
    if not any(read_run(run).counts for runs in variant.trial_runs(out) for run in runs):
        raise MachineError(f"every trial of {variant.name} was lost. Run the same command again.")
    best = variant.trials[max(known, key=known.__getitem__, default=0)]
    return replace(variant, tuned=best, settings=with_values(variant.settings, best))


def _ask(variant: Variant, scores: list[float | None], count: int, spread: bool) -> list[Settings]:
    """Early rounds are `spread` evenly, alike for all variants. The rest follow the scores."""
    import optuna
    from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

    space: dict[str, BaseDistribution] = {
        name: IntDistribution(int(r.low), int(r.high), r.logarithmic)
        if r.whole
        else FloatDistribution(r.low, r.high, r.logarithmic)
        for name, r in variant.ranges.items()
    }
    done, verbosity = len(scores), optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that these samplers are experimental
            if spread:
                sampler = optuna.samplers.QMCSampler(scramble=True, seed=0)
                search = optuna.create_study(sampler=sampler)
                search.tell(search.ask(space), 0)  # it learns the space from a first trial
                asked = [search.ask(space) for _ in range(done + count)][done:]
            else:
                tpe = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, seed=done)
                search = optuna.create_study(direction="maximize", sampler=tpe)
                for values, score in zip(variant.trials, scores, strict=True):
                    if score is not None:
                        trial = optuna.create_trial(params=values, distributions=space, value=score)
                        search.add_trial(trial)
                asked = [search.ask(space) for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [{n: variant.ranges[n].rounded(x) for n, x in trial.params.items()} for trial in asked]
