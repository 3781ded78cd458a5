import json
import shutil
import time
from pathlib import Path

import pytest
import torch

import pong_pg
from pong_pg.classroom import tournament
from pong_pg.classroom.entrants import find_entrants
from pong_pg.classroom.tournament import GameResult, rank
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing.policy_file import SHIPPED, SavedPolicy, pack_policy, save_policy
from pong_pg.playing.recording import short_names
from tests.helpers import DATA, read_video, write
from tests.studies.conftest import InlinePool

NETWORK = """
import os, pathlib, time, torch
pathlib.Path("ran").touch()

class Net(torch.nn.Linear):
    calls = 0

    def __init__(self, shape):
        super().__init__(1, 8)

    def forward(self, x):
        self.calls += 1
        if self.calls > 40:  # It gets through its trial, and fails in a game.
            {later}
        return super().forward(x[:, 0, 0, :1])
"""


def hand_in(folder, later="pass", code_folder=""):
    """Saves an untrained policy whose network is in a net.py of its own."""
    code = Path(folder, code_folder, "net.py")
    write(code, NETWORK.format(later=later))
    game = pong_pg.Config(actions="three").game
    with torch.random.fork_rng():
        torch.manual_seed(0)
        policy = Policy(Spaces(game.observation_shape, True, 3), f"{code}:Net", "none")
    save_policy(Path(folder, "policy.pt"), pack_policy(SavedPolicy(policy, game)))
    Path("ran").unlink()


@pytest.fixture
def short_games_here(monkeypatch):
    """The games end at 2 points, and are played in this process, by the plain networks."""
    monkeypatch.setattr("pong_pg.fast.engine.court.Court.over", property(lambda c: 2 in c.scores))
    monkeypatch.setattr(tournament, "WorkerPool", InlinePool)
    monkeypatch.setattr("pong_pg.playing.policy_file.attach_twin", lambda _: None)


def reasons(result):
    return {Path(entry["name"]).name: entry["reason"] for entry in result["withdrawn"]}


def test_the_ranking_goes_by_wins_and_then_by_points():
    games = [("a", "b", 21, 20), ("b", "c", 21, 0), ("c", "a", 21, 19), ("d", "a", 5, 5)]
    ranking = rank("dcba", [GameResult(*game) for game in games])
    figures = [(s.name, s.won, s.lost, s.points_for, s.points_against) for s in ranking]
    assert figures == [
        ("b", 1, 1, 41, 21),
        ("a", 1, 1, 45, 46),
        ("c", 1, 1, 21, 40),
        ("d", 0, 0, 5, 5),
    ]


@pytest.mark.slow
def test_a_class_is_ranked_fairly_and_its_final_is_recorded(cli, short_games_here):
    old = DATA / "release-1" / "run"
    for name in ("007", "twin é"):
        write(f"class/{name}/notes.txt", "")
        shutil.copy(old / "policy.pt", f"class/{name}")
    shutil.copy(SHIPPED["shipped-self-play"], "class/strong.pt")
    write("class/damaged.pt", "PK")
    write("class/forgot/notes.txt", "")
    hand_in("class/own")
    flags = "--tournament", "--json", "--games=1"
    status, out, _ = cli("play", "class", *flags, "--video=final.mp4", "--seconds=0.2", "--panel")
    result = json.loads(out)
    best, first_twin, second_twin = result["ranking"]
    assert (status, Path(best["name"]).name, best["won"], best["lost"]) == (0, "strong.pt", 4, 0)
    assert first_twin | {"name": second_twin["name"]} == second_twin  # Both had the same luck.
    assert len({(game["left"], game["right"]) for game in result["games"]}) == 6
    assert len(read_video(Path("final.mp4").resolve())[0]) == 6
    assert reasons(result).keys() == {"damaged.pt", "forgot", "own"}
    assert "--allow-code" in reasons(result)["own"]
    assert not Path("ran").exists()


@pytest.mark.slow
def test_an_entrant_that_ends_its_process_gets_the_blame(cli):
    hand_in("ann")
    hand_in("bob", later="os._exit(3)")
    status, _, err = cli("play", "ann", "bob", "--tournament", "--allow-code", "--workers=1")
    assert "bob is withdrawn: a worker died (exit status 3)" in err
    assert (status, "ann" in err, "fewer than two" in err) == (1, False, True)


@pytest.mark.parametrize(
    ("later", "said"),
    [("raise ValueError('\\x1b[2J')", "net.py, line"), ("time.sleep(0.3)", "real speed")],
)
def test_of_three_files_with_one_name_only_the_faulty_one_is_withdrawn(
    cli, short_games_here, monkeypatch, later, said
):
    monkeypatch.setattr(tournament, "PATIENCE", 1)
    monkeypatch.setattr(tournament, "ATARI_FPS", 1e9)
    # Only sleeping takes time, so that a busy machine cannot make an entrant too slow.
    slept = [0]
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "perf_counter", lambda: sum(slept))
    hand_in("ann")
    hand_in("bob", later)
    hand_in("cy", code_folder="code/0123456789ab")
    status, out, err = cli("play", "ann", "bob", "cy", "--tournament", "--allow-code")
    assert (status, "bob is withdrawn" in err, said in err) == (0, True, True), err
    assert "\x1b" not in err
    rows = [line.split()[:4] for line in out.splitlines()[-3:]]
    assert rows == [["1", "ann", "1", "1"], ["1", "cy", "1", "1"], ["Withdrawn:", "bob."]]


def test_a_file_that_two_entrants_could_mean_is_given_to_neither():
    hand_in("class")
    shutil.move("class/policy.pt", "class/ann.pt")
    shutil.copy("class/ann.pt", "class/bob.pt")
    entrants, refused = find_entrants([Path("class"), Path("shipped")], allow_code=True)
    assert [entrant.name for entrant in entrants] == ["shipped"]
    assert ["folder of its own" in reason for reason in refused.values()] == [True, True]


def test_long_names_in_a_video_keep_what_tells_them_apart():
    assert short_names(*(f"class/{n}/runs/ppo-pong-seed0" for n in ("ann", "bob"))) == (
        "ann",
        "bob",
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--tournament", "needs entrants"),
        ("shipped --tournament", "at least two"),
        ("shipped shipped --tournament", "entered twice"),
        ("shipped missing --tournament", "there is no missing"),
        ("a b", "or --tournament"),
        ("a b --tournament --live", "--live is not for"),
        ("a b --tournament --network a.py:B", "--allow-code"),
        ("--allow-code", "is for --tournament"),
    ],
)
def test_bad_tournaments_are_refused(cli, arguments, said):
    status, _, err = cli("play", *arguments.split())
    assert (status, said in err) == (2, True), err
