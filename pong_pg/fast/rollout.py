"""A whole rollout in compiled code: the twin of `Collector.play` with `AtariEnvs.step`.

No screen is painted: the engine hands each screen's spans straight to the network's twin.
"""

from typing import NamedTuple

import numpy as np
import torch

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.correlation import layers
from pong_pg.fast.correlation.layers import BLOCK, Lookup, Weights
from pong_pg.fast.correlation.network import CorrelationTwin
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.fast.threads import Job, first_part, next_part
from pong_pg.games.consoles import NOOP
from pong_pg.games.envs import AtariEnvs, RandomDraws
from pong_pg.games.rules import MAX_GAME_FRAMES
from pong_pg.games.screens import SPAN_FIELDS
from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS
from pong_pg.networks.policy import Policy
from pong_pg.support.heartbeat import beat


class Record(NamedTuple):
    """Arrays that begin (T, n)."""

    inputs: Array
    outputs: Array
    """(logits and then any value, T, n)"""
    actions: Array
    rewards: Array
    terminated: Array
    truncated: Array
    final_inputs: Array
    """Only where a game was truncated."""


class _Games(NamedTuple):
    """The envs' state, which the kernels change in place, and the rules that they play by."""

    inputs: Array
    states: Array
    resistances: Array
    executed: Array
    frames: Array
    start: Array
    ale_actions: Array
    most_frames: int
    uniforms: Array
    """(T, n, actions): the random numbers with which actions are sampled."""
    in_a_part: int


def play_rollout(
    envs: AtariEnvs, policy: Policy, inputs: Array, draws: RandomDraws, uniforms: Array
) -> Record:
    """Plays the games of `envs`, but leaves their screens behind, and moves `inputs` on instead."""
    consoles, shape, twin, pool = envs.consoles, uniforms.shape[:2], policy.twin, policy.twin.pool
    assert isinstance(consoles, FastConsoles)
    actions = policy.spaces.actions
    outputs = actions + len(policy.heads()) - 1
    record = Record(
        inputs=np.empty((*shape, inputs.shape[1]), np.int8),
        outputs=np.empty((outputs, *shape), np.float32),
        actions=np.empty(shape, np.int64),
        rewards=np.empty(shape, np.float64),
        terminated=np.empty(shape, bool),
        truncated=np.empty(shape, bool),
        final_inputs=np.empty((*shape, inputs.shape[1]), np.int8),
    )
    in_a_part = min(BLOCK, -(-envs.num_envs // (8 * pool.size)) * 4)
    parts = -(-envs.num_envs // in_a_part)
    state = consoles.states, consoles.resistances, envs.executed, envs.frames
    rules = consoles.start, envs.ale_actions, MAX_GAME_FRAMES
    games = _Games(inputs, *state, *rules, uniforms, in_a_part)
    if isinstance(twin, CorrelationTwin) and twin.follows(policy.trunk, policy.heads()):
        weights = twin.pack(twin.parameters)
        pool.run(_play, parts, twin.lookup, weights, twin.scratch, games, draws, record)
        return record
    for t in range(len(uniforms)):
        with torch.no_grad():
            logits, values = policy(torch.from_numpy(inputs))
        record.outputs[:actions, t] = logits.numpy().T
        if values is not None:
            record.outputs[actions, t] = values.numpy()
        pool.run(_play_one_step, parts, games, draws, record, t)
        beat()
    return record


@kernel
def _play(
    job: Job,
    lookup: Lookup,
    weights: Weights,
    scratch: Array,
    games: _Games,
    draws: RandomDraws,
    record: Record,
) -> None:
    """With the correlation network inside, a thread takes a few games from first step to last."""
    part, own = first_part(job), scratch[job.seat]
    while part >= 0:
        start, end = part * games.in_a_part, min((part + 1) * games.in_a_part, len(games.inputs))
        block = layers.Block(games.inputs[start:end], layers.passing_memory(own), 0, own)
        for t in range(len(games.uniforms)):
            layers.forward(lookup, weights, block, record.outputs[:, t, start:end])
            _act(games, start, end, draws, record, t)
        part = next_part(job)


@kernel
def _play_one_step(job: Job, games: _Games, draws: RandomDraws, record: Record, t: int) -> None:
    part = first_part(job)
    while part >= 0:
        start, end = part * games.in_a_part, min((part + 1) * games.in_a_part, len(games.inputs))
        _act(games, start, end, draws, record, t)
        part = next_part(job)


@helper
def _act(games: _Games, start: int, end: int, draws: RandomDraws, record: Record, t: int) -> None:
    """Sample an action from the recorded logits of each of these games, and play it."""
    for game in range(start, end):
        _copy(games.inputs[game], record.inputs[t, game])
        record.actions[t, game] = _sample(record.outputs[:, t, game], games.uniforms[t, game])
    for game in range(start, end):
        _step(games, game, draws, record, t)


@helper
def _sample(logits: Array, uniforms: Array) -> int:
    """The Gumbel-max trick, with the noise that NumPy would make from these numbers."""
    best, highest = 0, -np.inf
    for action in range(len(uniforms)):
        noisy = logits[action] - np.log(-np.log(1 - uniforms[action]))
        if noisy > highest:
            best, highest = action, noisy
    return best


@helper
def _step(games: _Games, game: int, draws: RandomDraws, record: Record, t: int) -> None:
    memory, inputs, action = games.states[game], games.inputs[game], record.actions[t, game]
    frames = min(wide(draws.frames[t, game]), games.most_frames - games.frames[game])
    chosen, before = wide(games.ale_actions[action]), wide(games.executed[game])
    stuck, lead = wide(draws.stuck[t, game]), console.lead(memory)
    _hold(games, game, before, min(stuck, frames))
    _hold(games, game, chosen, frames - min(stuck, frames))
    games.executed[game] = chosen if stuck < frames else before
    record.rewards[t, game] = console.lead(memory) - lead

    actions_start = len(inputs) - RECENT_ACTIONS
    newest = inputs[actions_start - SPAN_FIELDS : actions_start]
    _copy(inputs[SPAN_FIELDS:actions_start], inputs)
    display.find_spans(memory, newest, False)
    _copy(inputs[actions_start + 1 :], inputs[actions_start:])
    inputs[-1] = action

    record.terminated[t, game] = over = console.is_over(memory)
    record.truncated[t, game] = cut = games.frames[game] >= games.most_frames and not over
    if over or cut:
        _copy(inputs, record.final_inputs[t, game])
        _copy(games.start, memory)
        games.resistances[game] = display.CENTRED_RESISTANCE
        games.executed[game], games.frames[game] = NOOP, 0
        _hold(games, game, NOOP, wide(draws.waits[t, game]))
        display.find_spans(memory, newest, False)
        for place in range(len(inputs)):
            inputs[place] = newest[place % SPAN_FIELDS] if place < actions_start else NO_ACTION


@helper
def _hold(games: _Games, game: int, action: int, frames: int) -> None:
    memory = games.states[game]
    games.frames[game] += frames
    for _ in range(frames):
        if not console.is_over(memory):
            games.resistances[game] = console.run_frame(memory, games.resistances[game], action)


@helper
def _copy(source: Array, target: Array) -> None:
    for place in range(len(source)):
        target[place] = source[place]
