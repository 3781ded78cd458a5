"""What a study says before it trains."""

import pytest

from pong_pg.studies import forecast, run

ASKED = ["compare", "--env=CartPole-v1", "--surrogates", "clip", "ratio", "--out=out"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--seeds=3", "No verdict is possible with --seeds 3. That takes --seeds 5."),
        ("--seeds=5", "There are enough seeds for a verdict, if"),
        ("--seeds=3 --across=epochs=1,2,3,4", "over all tasks. One on each task takes --seeds 8."),
        ("--across=epochs=1,2", "There are enough seeds for a verdict, if"),
    ],
)
def test_it_says_whether_the_seeds_can_reach_a_verdict(pretend, cli, flags, said):
    pretend(lambda settings: 100.0)
    assert said in cli(*ASKED, *flags.split()).out.splitlines()[0]


def test_the_time_is_that_of_the_runs_that_are_left(pretend, cli, monkeypatch):
    pretend(lambda settings: 100.0)
    monkeypatch.setattr(run, "time_needed", forecast.time_needed)
    monkeypatch.setattr(run.WorkerPool, "size", 2)
    monkeypatch.setattr(forecast, "seconds_for_a_step", lambda *_: 0.009)
    # A run takes ten minutes, and two go at once.
    assert "about 30 min," in cli(*ASKED, "--steps=60k", "--seeds=3").out
    assert "about 10 min," in cli(*ASKED, "--steps=60k", "--seeds=4").out
    assert "will take" not in cli(*ASKED, "--steps=60k", "--seeds=4").out
