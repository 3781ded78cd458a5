"""A whole rollout in compiled code: the twin of `Collector.play` with `AtariEnvs.step`.

No screen is painted: the engine hands each screen's spans straight to the network's twin.
"""

from typing import NamedTuple

import numpy as np
import torch

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.fast.kernels import passes
from pong_pg.fast.kernels.tables import Inputs, Plan
from pong_pg.fast.plan import NotPlannedError
from pong_pg.fast.plan.run import Run, Slabs, block_of
from pong_pg.fast.threads import Job, first_part, next_part
from pong_pg.games.consoles import NOOP
from pong_pg.games.envs import AtariEnvs, RandomDraws
from pong_pg.games.rules import MAX_GAME_FRAMES
from pong_pg.games.screens import SPAN_FIELDS
from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS
from pong_pg.networks.policy import Policy
from pong_pg.support.heartbeat import beat
from pong_pg.support.internals import hook_tables


class Record(NamedTuple):
    """Arrays that begin (T, n)."""

    inputs: Array
    outputs: Array
    """(T, numbers): each step's logits (n, actions), and then any values."""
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


def play_rollout(
    envs: AtariEnvs, policy: Policy, inputs: Array, draws: RandomDraws, uniforms: Array
) -> Record:
    """Plays the games of `envs`, but leaves their screens behind, and moves `inputs` on instead."""
    consoles, pool, (steps, count, actions) = envs.consoles, policy.twin.pool, uniforms.shape
    assert isinstance(consoles, FastConsoles)
    record = Record(
        inputs=np.empty((steps, *inputs.shape), np.int8),
        outputs=np.empty((steps, count * (actions + len(policy.heads()) - 1)), np.float32),
        actions=np.empty((steps, count), np.int64),
        rewards=np.empty((steps, count), np.float64),
        terminated=np.empty((steps, count), bool),
        truncated=np.empty((steps, count), bool),
        final_inputs=np.empty((steps, *inputs.shape), np.int8),
    )
    state = consoles.states, consoles.resistances, envs.executed, envs.frames
    games = _Games(inputs, *state, consoles.start, envs.ale_actions, MAX_GAME_FRAMES, uniforms)
    size = -(-count // (2 * pool.size))
    if started := _start_whole_plan(policy, torch.from_numpy(inputs)):
        run, listed = started
        size = min(size, run.layout.block_size)
        played = np.zeros(-(-count // size), np.int64)
        while True:
            seats = min(pool.size, len(played))
            slabs = run.new_slabs(count, size, run.layout.numbers_a_sample * size, seats)
            network = run.plan, run.weights, listed, slabs, run.new_scratch(slabs)
            pool.run(_play, len(played), *network, games, draws, record, played)
            if played.min() == steps:
                return record
            run.make_room()
    for t in range(steps):
        with torch.no_grad():
            outputs = [x.flatten() for x in policy(torch.from_numpy(inputs)) if x is not None]
        record.outputs[t] = torch.cat(outputs).numpy()
        pool.run(_play_one_step, -(-count // size), size, games, draws, record, t)
        beat()
    return record


@torch.no_grad()
def _start_whole_plan(policy: Policy, inputs: torch.Tensor) -> tuple[Run, Inputs] | None:
    """None if some of the network is left to torch."""
    try:
        program = policy.twin.program_of(policy, inputs)
        if not program.is_whole or any(hook_tables(policy)):
            return None
        started: tuple[Run, Inputs] = program.start(program.prepare([inputs]), policy.twin.pool)
    except NotPlannedError:
        return None
    return started


@kernel
def _play(
    job: Job,
    plan: Plan,
    weights: Array,
    listed: Inputs,
    slabs: Slabs,
    scratch: Array,
    games: _Games,
    draws: RandomDraws,
    record: Record,
    played: Array,
) -> None:
    """A thread takes a block of games from first step to last, unless its slab is too small."""
    part, own = first_part(job), scratch[job.seat]
    own[0].fill(-1)
    while part >= 0:
        (block,) = block_of(slabs, part, job.seat)
        for t in range(played[part], len(games.uniforms)):
            if not passes.forward(plan, weights, listed, block, own):
                break
            outputs = record.outputs[t]
            passes.move_outputs(plan, block, block.floats, weights, outputs, slabs.samples, False)
            _act(games, block.first, block.first + block.samples, draws, record, t)
            played[part] = t + 1
        part = next_part(job)


@kernel
def _play_one_step(
    job: Job, size: int, games: _Games, draws: RandomDraws, record: Record, t: int
) -> None:
    part = first_part(job)
    while part >= 0:
        _act(games, part * size, min((part + 1) * size, len(games.inputs)), draws, record, t)
        part = next_part(job)


@helper
def _act(games: _Games, start: int, end: int, draws: RandomDraws, record: Record, t: int) -> None:
    """Sample an action from the recorded logits of each of these games, and play it."""
    for game in range(start, end):
        _copy(games.inputs[game], record.inputs[t, game])
        logits = record.outputs[t, game * games.uniforms.shape[2] :]
        record.actions[t, game] = _sample(logits, games.uniforms[t, game])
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
