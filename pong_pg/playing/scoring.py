"""Scores of whole games on stock Gymnasium. Workers run the games; the policy stays here.

Scores of many whole games on the engine that training uses, which is exact and far quicker.
"""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from pong_pg.fast.envs import Engine
from pong_pg.games.episode import EpisodeId, Episodes
from pong_pg.networks.policy import Behaviour
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.rollouts.collector import Collector, CompiledCollector, RolloutOptions
from pong_pg.support.heartbeat import beat
from pong_pg.support.torchstate import one_thread
from pong_pg.support.workers import Shares, available_cores

log = logging.getLogger(__name__)
GAMES_AT_ONCE = 32
MAX_PROCESSES = 6  # each costs memory, and the policy cannot keep more of them busy


def play_games(
    saved: SavedPolicy,
    games: Sequence[EpisodeId],
    greedy: bool = False,
    workers: int = 0,
    on_score: Callable[[int, float], None] = lambda number, score: None,
) -> list[float]:
    """Each game's score."""
    processes = min(workers or available_cores(), MAX_PROCESSES) if saved.game.emulated else 1
    scores: list[float] = []
    with one_thread():
        for start in range(0, len(games), GAMES_AT_ONCE):
            some = games[start : start + GAMES_AT_ONCE]
            for score in _play(saved, some, greedy, processes):
                on_score(len(scores), score)
                scores.append(score)
    return scores


def _play(
    saved: SavedPolicy, games: Sequence[EpisodeId], greedy: bool, processes: int
) -> list[float]:
    actor = saved.actor([None if greedy else game.rng(1) for game in games])
    actions: list[np.ndarray] = []
    with contextlib.closing(Shares(Episodes, saved.game, games, processes)) as episodes:
        for step in count(1):
            if step % 10_000 == 0:
                log.info("Still playing, after %s decisions.", f"{step:,}")
            observations, scores, over = zip(*episodes.call("step", actions), strict=True)
            if all(over):
                break
            actions = list(saved.policy.spaces.to_env(actor.act(np.stack(observations)).actions))
    return list(scores)


ENGINE_GAMES_AT_ONCE, STEPS_AT_ONCE = 1024, 64


def play_on_engine(
    saved: SavedPolicy, series: EpisodeId, games: int, engine: Engine
) -> list[float]:
    rules: dict[str, Any] = {} if saved.game.stickiness is None else {"sticky": series.sticky}
    game, rng, scores = replace(saved.game, **rules), series.rng(2), []
    for start in range(0, games, ENGINE_GAMES_AT_ONCE):
        count = min(ENGINE_GAMES_AT_ONCE, games - start)
        with contextlib.closing(engine.make_envs(game, count, copy=False)) as envs:
            behaviour = Behaviour(saved.actor([None]).forward, saved.greedy)
            compiled = CompiledCollector.can_play(envs, saved.policy, behaviour)
            options = RolloutOptions(count, STEPS_AT_ONCE if compiled else 1)
            kind = CompiledCollector if compiled else Collector
            scores += _first_games(kind(envs, saved.policy, behaviour, options, 1.0, rng))
    return scores


def _first_games(collector: Collector) -> list[float]:
    """Only each env's first: counting whichever ended soonest would favour short games."""
    collector.start_episodes()
    scores, over = np.zeros(collector.envs.num_envs), np.zeros(collector.envs.num_envs, bool)
    while not over.all():
        played = collector.play()
        ends = played.terminated | played.truncated
        scores += (played.rewards * (ends.cumsum(0) == ends)).sum(0) * ~over
        over |= ends.any(0)
        beat()
    return scores.tolist()
