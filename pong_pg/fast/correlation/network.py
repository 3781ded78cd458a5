"""The correlation network with its heads, compiled, as a function that autograd can go through."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pong_pg.fast.compiler import Array, helper, kernel
from pong_pg.fast.correlation import layers
from pong_pg.fast.correlation.features import Lookup, tabulate
from pong_pg.fast.correlation.layers import (
    BLOCK,
    FIRST,
    HEAD,
    HEAD_BIAS,
    MATRICES,
    Block,
    Memory,
    Weights,
)
from pong_pg.fast.simd import aligned
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.networks.correlation import CorrelationNetwork

MOST_PARTS = 32


class CompiledNetwork:
    """Encoded inputs (B, ...) to the output of each of `heads`.

    It holds no weights of its own: each call reads those of the plain modules.
    """

    def __init__(self, trunk: CorrelationNetwork, heads: Sequence[Any], pool: ThreadPool) -> None:
        self.pool, self.lookup, self.width = pool, tabulate(trunk.fixed), trunk.features
        self.scratch = layers.new_scratch(pool.size, self.width)
        self.height = MATRICES + self.width + len(trunk.first)
        vectors = [trunk.first_bias, *trunk.first_norm.parameters()]
        vectors += [trunk.second.bias, *trunk.second_norm.parameters()]
        # Where in the rows each parameter lies.
        places: dict[Tensor, Any] = {trunk.first: slice(MATRICES + self.width, None)}
        places[trunk.second.weight] = slice(MATRICES, MATRICES + self.width)
        places |= {vector: row for row, vector in enumerate(vectors, FIRST)}
        self.heads: list[slice] = []
        self.outputs = 0
        for head in heads:
            start, self.outputs = self.outputs, self.outputs + head.out_features
            self.heads.append(slice(start, self.outputs))
            places[head.weight] = slice(HEAD + start, HEAD + self.outputs)
            places[head.bias] = HEAD_BIAS, self.heads[-1]
        self.parameters, self._places = list(places), list(places.values())

    def __call__(self, inputs: Tensor) -> tuple[Tensor, ...]:
        call = _Call(self, inputs.contiguous().numpy())
        if torch.is_grad_enabled():
            return _Forward.apply(call, *self.parameters)
        return call.forward(remember=False)

    def pack(self, parameters: Sequence[Tensor]) -> Weights:
        rows, transposed = aligned(self.height, self.width), aligned(self.width, self.width)
        rows[:MATRICES] = 0
        for view, parameter in zip(self.unpack(rows), parameters, strict=True):
            view[...] = parameter.detach().numpy()
        transposed[...] = rows[MATRICES : MATRICES + self.width].T
        return Weights(rows, transposed)

    def unpack(self, rows: Array) -> list[Array]:
        return [rows[place] for place in self._places]


class _Call:
    """The network on one batch, at the weights that it had then."""

    def __init__(self, network: CompiledNetwork, inputs: Array) -> None:
        self.network, self.inputs = network, inputs
        self.weights = network.pack(network.parameters)
        # Each part sums a gradient of its own, so their number must not depend on the threads'.
        self.parts = min(1 << max(len(inputs).bit_length() // 2 - 3, 0), MOST_PARTS)

    def forward(self, remember: bool) -> tuple[Tensor, ...]:
        self.memory = layers.new_memory(len(self.inputs) * remember, self.network.width)
        return self._outputs_of(_forward)

    def backward(self, upstream: Sequence[Tensor]) -> tuple[Tensor, ...]:
        gradients = aligned(self.parts, *self.weights.rows.shape)
        above = np.empty((self.network.outputs, len(self.inputs)), np.float32)
        for head, slopes in zip(self.network.heads, upstream, strict=True):
            above[head] = slopes.detach().numpy().T
        self._run(_backward, above, gradients)
        return tuple(map(torch.from_numpy, self.network.unpack(gradients.sum(0))))

    def differentiate(self, direction: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self._outputs_of(_differentiate, self.network.pack(direction))

    def _outputs_of(self, work: Any, *arguments: Any) -> tuple[Tensor, ...]:
        # Samples lie innermost, which is the order in which torch is quick on few actions.
        outputs = np.empty((self.network.outputs, len(self.inputs)), np.float32)
        self._run(work, outputs, *arguments)
        return tuple(torch.from_numpy(outputs[head].T) for head in self.network.heads)

    def _run(self, work: Any, *arguments: Any) -> None:
        network, size = self.network, -(-len(self.inputs) // self.parts)
        samples = _Samples(self.inputs, self.memory, network.scratch, size)
        network.pool.run(work, self.parts, network.lookup, self.weights, samples, *arguments)


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        return call.forward(remember=True)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        if torch.is_grad_enabled():
            return None, *_Backward.apply(ctx.call, *upstream)
        return None, *ctx.call.backward(upstream)


class _Backward(torch.autograd.Function):
    """Its own gradient leaves out the network's curvature, which is multiplied by `upstream`.

    That is 0 for the KL at the old policy, so TRPO's Fisher products are exact.
    """

    @staticmethod
    def forward(ctx: Any, call: _Call, *upstream: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        return call.backward(upstream)

    @staticmethod
    def backward(ctx: Any, *direction: Tensor) -> Any:
        return None, *ctx.call.differentiate(direction)


class _Samples(NamedTuple):
    inputs: Array
    memory: Memory
    scratch: Array
    in_a_part: int


@helper
def _block(samples: _Samples, job: Job, part: int, offset: int) -> tuple[Block, int, int]:
    """The block that far into a part, with its first sample and the one past its last."""
    start, scratch = part * samples.in_a_part + offset, samples.scratch[job.seat]
    end = min(start + BLOCK, (part + 1) * samples.in_a_part, len(samples.inputs))
    kept = len(samples.memory.first) > 0  # for a backward pass
    memory = samples.memory if kept else layers.passing_memory(scratch)
    return Block(samples.inputs[start:end], memory, start * kept, scratch), start, end


@kernel
def _forward(job: Job, lookup: Lookup, weights: Weights, samples: _Samples, outputs: Array) -> None:
    part = first_part(job)
    while part >= 0:
        for offset in range(0, samples.in_a_part, BLOCK):
            block, start, end = _block(samples, job, part, offset)
            layers.forward(lookup, weights, block, outputs[:, start:end])
        part = next_part(job)


@kernel
def _backward(
    job: Job, lookup: Lookup, weights: Weights, samples: _Samples, upstream: Array, gradients: Array
) -> None:
    part = first_part(job)
    while part >= 0:
        gradients[part].fill(0)
        for offset in range(0, samples.in_a_part, BLOCK):
            block, start, end = _block(samples, job, part, offset)
            layers.backward(lookup, weights, block, upstream[:, start:end], gradients[part])
        part = next_part(job)


@kernel
def _differentiate(
    job: Job, lookup: Lookup, weights: Weights, samples: _Samples, outputs: Array, along: Weights
) -> None:
    part = first_part(job)
    while part >= 0:
        for offset in range(0, samples.in_a_part, BLOCK):
            block, start, end = _block(samples, job, part, offset)
            layers.differentiate(lookup, weights, block, outputs[:, start:end], along)
        part = next_part(job)
