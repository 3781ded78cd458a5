"""Real training on Pong, for as long as it takes to see that it works."""

import os
import subprocess
import sys

import imageio.v2 as imageio
import pytest

import pong_pg
from pong_pg.training.folder import RunFolder
from tests.helpers import NO_CLOSING, ROOT, TINY


@pytest.mark.slow
@pytest.mark.parametrize("network", ["correlation", "cnn"])
def test_the_quick_preset_wins_most_points(network):
    result = pong_pg.train({"network": network, "preset": "quick", "workers": 1} | NO_CLOSING)
    won = RunFolder(result.out).read_metrics()["points_won"]
    assert won[-1] > 0.6  # Random play wins about 0.03 of its points.


@pytest.mark.slow
def test_the_one_file_example_runs():
    command = [sys.executable, ROOT / "examples" / "ppo.py", "0", "1"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    assert "8,192 steps" in done.stdout
    assert "without its compiled twin" not in done.stderr


@pytest.mark.slow
def test_a_run_s_filters_are_drawn_beside_their_start(cli):
    run = pong_pg.train(TINY | {"network": "cnn", "curve": False}).out
    assert cli("play", run, "--filters", "both.png").status == 0
    (run / "policy-untrained.pt").unlink()
    assert cli("play", run, "--filters", "trained.png").status == 0
    both, trained = imageio.imread("both.png"), imageio.imread("trained.png")
    assert len(both) > len(trained)
    assert (trained[..., 0] != trained[..., 2]).mean() > 0.05  # the filters' reds and blues


def test_a_network_without_filters_is_refused(cli):
    run = pong_pg.train(TINY | {"network": "correlation"}).out
    status, _, err = cli("play", run, "--filters", "filters.png")
    assert status == 2
    assert "--network cnn" in err
