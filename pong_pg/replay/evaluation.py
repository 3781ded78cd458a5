"""Scores of whole games on stock Gymnasium. Workers run the games; the policy stays here."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from pong_pg.envs.stock import Game, StockGames
from pong_pg.policies.files import SavedPolicy
from pong_pg.replay.player import Player
from pong_pg.support.threads import one_thread
from pong_pg.support.workers import Worker, available_cores, split_evenly

GAMES_AT_ONCE = 32
MAX_PROCESSES = 6  # each costs memory, and the policy cannot keep more of them busy


def play_games(
    saved: SavedPolicy,
    games: Sequence[Game],
    greedy: bool = False,
    workers: int = 0,
    on_score: Callable[[int, float], None] = lambda number, score: None,
) -> list[float]:
    """Each game's score. Other envs step too quickly to gain from workers."""
    processes = min(workers or available_cores(), MAX_PROCESSES)
    scores: list[float] = []
    with one_thread():
        for start in range(0, len(games), GAMES_AT_ONCE):
            some = games[start : start + GAMES_AT_ONCE]
            for score in _play(
                saved, some, greedy, 1 if saved.task.family == "vector" else processes
            ):
                on_score(len(scores), score)
                scores.append(score)
    return scores


def _play(saved: SavedPolicy, games: Sequence[Game], greedy: bool, processes: int) -> list[float]:
    own, *shares = split_evenly(len(games), processes)
    player = Player(saved, [None if greedy else game.rng(1) for game in games])
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker(StockGames, saved.task, games[share])))
            for share in shares
        ]
        local = stack.enter_context(contextlib.closing(StockGames(saved.task, games[own])))
        actions = np.zeros(0)
        while True:
            for worker, share in zip(workers, shares, strict=True):
                worker.send("step", list(actions[share]))
            states = local.step(list(actions[own]))
            for worker in workers:
                states += worker.receive()
            observations, scores, over = zip(*states, strict=True)
            if all(over):
                return list(scores)
            actions = saved.policy.spaces.to_env(player.act(np.stack(observations)).actions)
