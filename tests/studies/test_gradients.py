"""The measurements behind the pictures that explain a surrogate."""

import math

import numpy as np
import pytest

import pong_pg
from pong_pg.studies.gradients import gradient_noise, noise_to_signal, samples_after_an_update
from pong_pg.studies.results import find_runs, read_run
from pong_pg.studies.surrogate_plots import samples_figure

SMALL = dict(env="CartPole-v1", steps=512, num_envs=8, rollout_steps=32)
SMALL |= dict(evaluate=False, video=False, curve=False, threads=1, out="run")


def trained(**settings):
    (run,) = find_runs([pong_pg.train(SMALL | settings).out])
    return read_run(run)


@pytest.mark.parametrize("truth", [0.1, 3, 30])
def test_the_noise_has_no_scale_and_its_interval_holds_the_truth(truth):
    rng = np.random.default_rng(0)
    studies = 1 + math.sqrt(truth) * rng.normal(size=(200, 32, 20))
    found = [noise_to_signal(gradients) for gradients in studies]
    assert np.mean([one.low <= truth <= one.high for one in found]) >= 0.93
    assert np.median([one.centre for one in found]) == pytest.approx(truth, rel=0.25)
    assert noise_to_signal(1000 * studies[0]) == pytest.approx(found[0])


def test_the_noise_falls_where_the_theory_says_and_nowhere_else():
    run = trained(algo="reinforce", same_starts=False, num_envs=16, steps=1024)
    whole = run.settings | dict(credit="total", normaliser="none")
    future = whole | dict(credit="future")
    normalised = future | dict(normaliser="global-z")
    clipped = normalised | dict(objective="clip", entropy=0.5, reduction="sum")
    variants = dict(whole=whole, future=future, normalised=normalised, clipped=clipped)
    noise = {n: one.centre for n, one in gradient_noise(run, variants).noise_to_signal.items()}
    assert noise["whole"] > noise["future"] > noise["normalised"]
    assert noise["clipped"] == pytest.approx(noise["normalised"], rel=1e-3)


@pytest.mark.parametrize(
    ("surrogate", "is_silenced"),
    [
        ("clip", lambda ratio, advantage: np.where(advantage > 0, ratio > 1.2, ratio < 0.8)),
        ("ratio-first", lambda ratio, _: ratio > 1.2),
        ("ratio", lambda ratio, _: ratio < 0),
    ],
)
def test_the_samples_that_are_marked_are_those_that_the_objective_silences(surrogate, is_silenced):
    run = trained(surrogate=surrogate, lr=0.02, epochs=6, entropy=0.01)
    before = {file: file.read_bytes() for file in run.folder.path.iterdir()}
    samples = samples_after_an_update(run)
    expected = is_silenced(samples.ratios, samples.advantages)
    assert samples.advantages.std() == pytest.approx(1, abs=1e-3)
    assert (abs(samples.ratios - 1) > 0.2).any()
    _, silenced, pushed_back, *_ = samples_figure({surrogate: samples}).axes[0].lines
    assert silenced.get_ydata().tolist() == samples.advantages[expected].tolist()
    assert not len(pushed_back.get_ydata())
    assert before == {file: file.read_bytes() for file in run.folder.path.iterdir()}
