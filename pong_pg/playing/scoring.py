"""Scores a policy by playing whole games, in either of two ways.

`play_games` uses Gymnasium's own envs, so its scores owe nothing to our engine. `play_on_engine`
uses the envs that training uses, which follow the same rules and are far quicker.
"""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from pong_pg.fast.envs import Engine
from pong_pg.fast.twins import attach_twin
from pong_pg.games.game import Envs, EpisodeId, Episodes
from pong_pg.networks.policy import Behaviour
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.rollouts.collector import Collector, CompiledCollector
from pong_pg.settings.declared import RolloutOptions
from pong_pg.support.heartbeat import beat
from pong_pg.support.torchstate import one_thread
from pong_pg.support.workers import Shares, available_cores

log = logging.getLogger(__name__)
GAMES_AT_ONCE = 32
MAX_PROCESSES = 6  # Each process costs memory, and one policy cannot keep more of them busy.
ENGINE_GAMES_AT_ONCE = 1024
COMPILED_STEPS_AT_ONCE = 64


def play_games(
    saved: SavedPolicy,
    games: Sequence[EpisodeId],
    greedy: bool = False,
    workers: int = 0,
    on_score: Callable[[int, float], None] = lambda number, score: None,
) -> list[float]:
    """Returns each game's score. Worker processes run the envs, and the policy runs here."""
    processes = 1
    if saved.game.emulated:  # Other envs are so quick that more processes would not help.
        processes = min(workers or available_cores(), MAX_PROCESSES)
    scores: list[float] = []
    with one_thread():
        for start in range(0, len(games), GAMES_AT_ONCE):
            batch = games[start : start + GAMES_AT_ONCE]
            for score in _play_together(saved, batch, greedy, processes):
                on_score(len(scores), score)
                scores.append(score)
    return scores


def _play_together(
    saved: SavedPolicy, games: Sequence[EpisodeId], greedy: bool, processes: int
) -> list[float]:
    """Steps all the games at once, so that the policy decides for them in one batch."""
    actor = saved.actor([None if greedy else game.rng(1) for game in games])
    actions: list[np.ndarray] = []  # A step without actions only fetches the first observations.
    with contextlib.closing(Shares(Episodes, saved.game, games, processes)) as episodes:
        for step in count(1):
            if step % 10_000 == 0:
                log.info("Still playing, after %s decisions.", f"{step:,}")
            observations, scores, over = zip(*episodes.call("step", actions), strict=True)
            if all(over):
                break
            chosen = actor.act(np.stack(observations)).actions
            actions = list(saved.policy.spaces.to_env(chosen))
    return list(scores)


def play_on_engine(
    saved: SavedPolicy, series: EpisodeId, games: int, engine: Engine
) -> list[float]:
    """Returns the scores of that many games. `series` gives their seed and sticky actions."""
    rules: dict[str, Any] = {}
    if saved.game.stickiness is not None:
        rules["sticky"] = series.sticky
    task = replace(saved.game, **rules)
    rng = series.rng(2)
    if saved.context is None:
        attach_twin(saved.policy, engine.workers or available_cores())
    scores: list[float] = []
    for start in range(0, games, ENGINE_GAMES_AT_ONCE):
        num_envs = min(ENGINE_GAMES_AT_ONCE, games - start)
        with one_thread(), contextlib.closing(engine.make_envs(task, num_envs, copy=False)) as envs:
            scores += _first_games(collector_for(saved, envs, rng))
    return scores


def collector_for(saved: SavedPolicy, envs: Envs, rng: np.random.Generator) -> Collector:
    """Makes what plays these envs with the policy, for a few steps in each call of its `play`."""
    behaviour = Behaviour(saved.forward(), saved.greedy)
    compiled = CompiledCollector.can_play(envs, saved.policy, behaviour)
    options = RolloutOptions(envs.num_envs, COMPILED_STEPS_AT_ONCE if compiled else 1)
    kind = CompiledCollector if compiled else Collector
    return kind(envs, saved.policy, behaviour, options, 1.0, rng)


def _first_games(collector: Collector) -> list[float]:
    """Scores each env's first game. Counting whichever ended soonest would favour short games."""
    collector.start_episodes()
    scores = np.zeros(collector.envs.num_envs)
    over = np.zeros(collector.envs.num_envs, bool)
    while not over.all():
        played = collector.play()
        ends = played.terminated | played.truncated  # (steps, envs)
        earlier_ends = ends.cumsum(axis=0) - ends
        in_first_game = (earlier_ends == 0) & ~over
        scores += (played.rewards * in_first_game).sum(axis=0)
        over |= ends.any(axis=0)
        beat()
    return scores.tolist()
