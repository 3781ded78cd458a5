"""A whole rollout in compiled code: the twin of `Collector.play` with `AtariEnvs.step`.

Games do not affect each other, so a thread takes a few of them from the first step to the last.
No screen is painted: the engine hands its spans straight to the network.
"""

from typing import NamedTuple

import numpy as np

from pong_pg.fast.compiler import Array, helper, kernel, wide
from pong_pg.fast.correlation import layers
from pong_pg.fast.correlation.features import Lookup
from pong_pg.fast.correlation.layers import BLOCK, Weights
from pong_pg.fast.correlation.network import CompiledNetwork
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import FastConsoles
from pong_pg.fast.threads import Job, first_part, next_part
from pong_pg.games.consoles import NOOP
from pong_pg.games.envs import AtariEnvs, RandomDraws
from pong_pg.games.rules import MAX_GAME_FRAMES
from pong_pg.games.screens import SPAN_FIELDS
from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS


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
    inputs: Array
    states: Array
    resistances: Array
    executed: Array
    frames: Array
    start: Array
    ale_actions: Array
    most_frames: int
    uniforms: Array
    scratch: Array
    in_a_part: int


class CompiledRollout:
    """Plays the games of `envs`, whose screens it leaves behind. Each call reuses one Record."""

    def __init__(self, envs: AtariEnvs, network: CompiledNetwork, steps: int) -> None:
        self.envs, self.network = envs, network
        shape = (steps, envs.num_envs)
        size = envs.rules.frame_stack * SPAN_FIELDS + RECENT_ACTIONS
        inputs = np.zeros((*shape, size), np.int8)
        outputs = np.zeros((network.outputs, *shape), np.float32)
        outcomes = (np.zeros(shape, kind) for kind in (np.int64, np.float64, bool, bool))
        self.record = Record._make([inputs, outputs, *outcomes, inputs.copy()])
        self._games_in_a_part = min(BLOCK, -(-envs.num_envs // (8 * network.pool.size)) * 4)
        self._parts = -(-envs.num_envs // self._games_in_a_part)

    def play(self, inputs: Array, draws: RandomDraws, uniforms: Array) -> Record:
        """Moves `inputs` on, in place. `uniforms` (T, n, actions) become the Gumbel noise."""
        envs, network, consoles = self.envs, self.network, self.envs.consoles
        assert isinstance(consoles, FastConsoles)
        state = (consoles.states, consoles.resistances, envs.executed, envs.frames)
        rules = (consoles.start, envs.ale_actions, MAX_GAME_FRAMES)
        games = _Games(inputs, *state, *rules, uniforms, network.scratch, self._games_in_a_part)
        weights = network.pack(network.parameters)
        network.pool.run(_play, self._parts, network.lookup, weights, games, draws, self.record)
        return self.record


@kernel
def _play(
    job: Job, lookup: Lookup, weights: Weights, games: _Games, draws: RandomDraws, record: Record
) -> None:
    scratch, uniforms, size = games.scratch, games.uniforms, games.in_a_part
    part, own = first_part(job), scratch[job.seat]
    while part >= 0:
        start, end = part * size, min((part + 1) * size, len(games.inputs))
        block = layers.Block(games.inputs[start:end], layers.passing_memory(own), 0, own)
        for t in range(len(uniforms)):
            layers.forward(lookup, weights, block, record.outputs[:, t, start:end])
            for game in range(start, end):
                _copy(games.inputs[game], record.inputs[t, game])
                record.actions[t, game] = _sample(record.outputs[:, t, game], uniforms[t, game])
            for game in range(start, end):
                _step(games, game, draws, record, t)
        part = next_part(job)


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
