import logging
import random
from itertools import product

import numba
import numpy as np
import pytest

import pong_pg
from benchmarks.exactness import EnginesDiffer, check_play, games_for
from benchmarks.sweep import UP, Placing, placings, sweep
from pong_pg.fast import envs as engines
from pong_pg.fast.engine import console, consoles
from pong_pg.fast.engine.translator import Instruction, Program, translated
from pong_pg.games.consoles import open_ale
from pong_pg.games.pong import DIFFICULTIES, MODES, Pong
from pong_pg.games.screens import AGENT, OPPONENT


@pytest.mark.parametrize(("player", "game"), [("random", 3), ("scripted", 6), ("trained", 0)])
def test_play_equals_ale_on_every_frame(player, game):
    """`check_play` raises at a difference, which proves little unless much happens."""
    played = check_play(player, games_for(player)[game], frames=4500, seed=1, games=1)
    assert played.frames >= 4500
    assert played.returns >= {"random": 1, "scripted": 5, "trained": 10}[player]
    assert played.games >= (player == "random")
    assert (played.won > played.lost) == (player == "trained")


@pytest.mark.parametrize(("mode", "difficulty"), list(product(MODES, DIFFICULTIES))[1:])
def test_every_other_task_equals_ale_too(mode, difficulty):
    game = Pong(actions="all", mode=mode, difficulty=difficulty)
    played = check_play("scripted", game, frames=1000, seed=1, games=1)
    assert played.returns >= 1
    assert played.won + played.lost >= 1


@pytest.mark.parametrize(("difficulty", "rows"), [(1, (4, 8)), (2, (8, 4)), (3, (4, 4))])
def test_a_difficulty_halves_its_paddles_on_the_fast_engine(difficulty, rows):
    envs = pong_pg.make_vec(1, engine="fast", difficulty=difficulty, noop_max=1)
    envs.reset(seed=0)
    for _ in range(16):  # The opponent appears on frame 59.
        screen = envs.step(np.zeros(1, int))[0][0, -1]
    assert tuple((screen == grey).any(axis=1).sum() for grey in (OPPONENT, AGENT)) == rows


@pytest.mark.parametrize("difficulty", [1, 2, 3])
def test_a_slice_of_the_sweep_equals_ale_with_half_paddles(difficulty):
    cases = random.Random(difficulty).sample(list(placings()), 300)
    assert list(sweep(open_ale(Pong(difficulty=difficulty)), cases)) == []


def test_a_slice_of_the_sweep_equals_ale():
    cases = random.Random(0).sample(list(placings()), 1200)
    # A delayed ball at the far right appears on the upper wall's last line.
    cases += [Placing(x, 48, agent, 40, UP) for x in range(196, 208) for agent in (40, 120)]
    # In the last pass, no next one comes to switch it on.
    cases += [Placing(x, 220, 212, 212, UP) for x in range(196, 208)]
    assert list(sweep(open_ale(Pong()), cases)) == []


@pytest.fixture
def checked_anew(monkeypatch):
    monkeypatch.setattr(engines, "checked_start", engines.checked_start.__wrapped__)


def test_the_checks_notice_a_wrong_engine(checked_anew, monkeypatch, caplog):
    monkeypatch.setattr(consoles, "CENTRED_RESISTANCE", consoles.CENTRED_RESISTANCE + 20_000)
    with pytest.raises(EnginesDiffer):
        check_play("random", Pong(), frames=500, seed=0, games=1)
    with caplog.at_level(logging.INFO):
        assert pong_pg.make_vec(1).engine == "ale"
    assert "differs from this version of ALE" in caplog.text


@pytest.mark.parametrize("obstacle", ["numba", "ROM", "Pong only"])
def test_auto_falls_back_on_ale_and_says_why(obstacle, checked_anew, monkeypatch, caplog):
    options = {}
    if obstacle == "numba":
        monkeypatch.setattr(engines, "numba_obstacle", lambda: "numba is missing")
    if obstacle == "ROM":
        monkeypatch.setattr(console, "pong_rom", lambda: bytes(2048))
    if obstacle == "Pong only":
        options = {"env": "ALE/Breakout-v5"}
    with caplog.at_level(logging.INFO):
        assert pong_pg.make_vec(1, **options).engine == "ale"
    assert obstacle in caplog.text
    with pytest.raises(pong_pg.InputError, match=obstacle):
        pong_pg.make_vec(1, engine="fast", **options)


def test_a_mode_that_pong_lacks_is_refused():
    with pytest.raises(pong_pg.InputError, match="no mode 2"):
        pong_pg.Config(mode=2)


def compiled(code, **options):
    """The code, followed by a STOP, as a function of page zero and the port."""
    program = Program(bytes(code), 0x1000, {0x1000 + len(code): Instruction("STOP")}, **options)
    run = translated(lambda: program, 0x1000)
    return numba.njit(lambda memory, port: run(memory, port))


def test_a_translation_subtracts_as_a_6502_does():
    # SEC; LDA 90; SBC 0280; STA 80; BVC +2; INC 81; BCC +2; INC 82
    code = [0x38, 0xA5, 0x90, 0xED, 0x80, 2, 0x85, 0x80, 0x50, 2, 0xE6, 0x81, 0x90, 2, 0xE6, 0x82]
    run = compiled(code, ports={0x280: None})
    for a, b in np.ndindex(256, 256):
        memory = np.zeros(256, np.uint8)
        memory[0x90] = a
        assert run(memory, b)
        signed = (a ^ 128) - (b ^ 128)
        assert memory[0x80:0x83].tolist() == [(a - b) % 256, not -128 <= signed < 128, a >= b]


def test_what_was_not_translated_is_refused_and_not_guessed():
    # JMP (0080); PHA, which is unsupported; LDA 0300, which is unmapped; RTS, with no caller
    code = [0x6C, 0x80, 0, 0x48, 0xAD, 0, 3, 0x60]
    run = compiled(code, indirect_targets=(0x1003, 0x1004, 0x1007, 0x1008))
    memory, stopped = np.zeros(256, np.uint8), []
    for target in (3, 4, 5, 7, 8):
        memory[0x80:0x82] = target, 0x10
        stopped.append(run(memory, 0))
    assert stopped == [False, False, False, False, True]


def test_a_game_that_leaves_the_translation_raises():
    envs = pong_pg.make_vec(200, workers=2)
    envs.reset(seed=0)
    envs.consoles.states[150, 0xA1:0xA5] = 0xF1  # where its indirect jumps lead
    with pytest.raises(RuntimeError, match="translated"):
        for _ in range(40):
            envs.step(np.zeros(200, int))
