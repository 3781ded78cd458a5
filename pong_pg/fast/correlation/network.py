"""The correlation network with its heads, compiled, as a function that autograd can go through."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.fast.compiler import Array, helper, kernel
from pong_pg.fast.correlation import layers
from pong_pg.fast.correlation.layers import (
    BLOCK,
    FIRST,
    HEAD,
    HEAD_BIAS,
    MATRICES,
    Block,
    Lookup,
    Memory,
    Weights,
    tabulate,
)
from pong_pg.fast.simd import LANES, aligned
from pong_pg.fast.threads import Job, ThreadPool, first_part, next_part
from pong_pg.games.screens import LONGEST, PONG_SIZE, SPAN_FIELDS
from pong_pg.maths.trust_region import differentiable_gradients
from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS, holds_spans
from pong_pg.support.torchstate import has_hooks, is_transformed, one_gradient_at_a_time

MOST_PARTS = 32
NARROWEST = 64  # the rows that hold a sample's list of features must have room for it


class CorrelationTwin:
    """Encoded inputs (B, ...) to the output of each of `heads`.

    It holds no weights of its own: each call reads those of the plain modules.
    """

    def __init__(self, trunk: Any, heads: Sequence[Any], pool: ThreadPool) -> None:
        self.trunk, self.head_layers, self.pool = trunk, list(heads), pool
        self.lookup, self.width = tabulate(trunk.fixed), trunk.features
        outputs = sum(head.out_features for head in heads)
        if self.width % LANES or self.width < NARROWEST or outputs > layers.MOST_OUTPUTS:
            raise ValueError("the twin was not written for layers of these sizes")
        self._made_for = _description(trunk, heads)
        self._lowest, self._highest = _limits(self.lookup)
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

    def __reduce__(self) -> tuple[Any, ...]:
        return CorrelationTwin, (self.trunk, self.head_layers, self.pool)

    def follows(self, trunk: nn.Module, heads: Sequence[nn.Module]) -> bool:
        """Whether these are still the modules that it was made for, and are called as usual."""
        unchanged = _description(trunk, heads) == self._made_for
        return unchanged and not any(map(has_hooks, (trunk, *heads))) and not is_transformed()

    def __call__(
        self, trunk: Any, heads: Sequence[Any], inputs: Tensor, first_order: bool = False
    ) -> tuple[Tensor, ...] | None:
        """Each head's output, or None if the modules themselves must run."""
        if not self.follows(trunk, heads) or not self._is_in_the_tables(inputs):
            return None
        # The backward pass reads the inputs again, and by then the caller may have changed theirs.
        call = _Call(self, inputs.numpy().copy(), first_order)
        if torch.is_grad_enabled():
            return _Forward.apply(call, *self.parameters)
        return call.forward(remember=False)

    def _is_in_the_tables(self, inputs: Tensor) -> bool:
        if not (holds_spans(inputs) and inputs.is_cpu and len(inputs)):
            return False
        if inputs.shape[1] != len(self._lowest):
            return False
        return _all_within(inputs.contiguous().numpy(), self._lowest, self._highest)

    def pack(self, parameters: Sequence[Tensor]) -> Weights:
        rows, transposed = aligned(self.height, self.width), aligned(self.width, self.width)
        rows[:MATRICES] = 0
        for view, parameter in zip(self.unpack(rows), parameters, strict=True):
            view[...] = parameter.detach().numpy()
        transposed[...] = rows[MATRICES : MATRICES + self.width].T
        return Weights(rows, transposed)

    def unpack(self, rows: Array) -> list[Array]:
        return [rows[place] for place in self._places]


def _description(trunk: nn.Module, heads: Sequence[nn.Module]) -> list[Any]:
    """Equal only for the very same layers and parameters, which nobody has converted or patched."""
    found: list[Any] = []
    waiting = [trunk, *heads]
    while waiting:  # This runs before every call, and torch's own ways to walk a module are slow.
        module = waiting.pop()
        waiting += [part for part in module._modules.values() if part is not None]
        found += [id(module), type(module).forward, getattr(type(module), "layers", None)]
        found += [id(value) for name, value in vars(module).items() if name != "training"]
        parameters = [p for p in module._parameters.values() if p is not None]
        found += [(id(p), p.dtype, p.shape, p.is_cpu) for p in parameters]
    return found


def _limits(lookup: Lookup) -> tuple[Array, Array]:
    """The least and the most that each number of an input may be."""
    frames = lookup.readings[:, 0].max() // SPAN_FIELDS + 1
    one_screen = [most for length in LONGEST for most in (PONG_SIZE - 1, length)]
    lowest = [0] * frames * SPAN_FIELDS + [NO_ACTION] * RECENT_ACTIONS
    highest = one_screen * frames + [lookup.actions - 1] * RECENT_ACTIONS
    return np.array(lowest, np.int8), np.array(highest, np.int8)


@kernel
def _all_within(inputs: Array, lowest: Array, highest: Array) -> bool:
    outside = False
    for sample in range(len(inputs)):
        for i in range(len(lowest)):
            outside |= (inputs[sample, i] < lowest[i]) | (inputs[sample, i] > highest[i])
    return not outside


class _Call:
    """The network on one batch, at the weights that it had then."""

    def __init__(self, network: CorrelationTwin, inputs: Array, first_order: bool) -> None:
        self.network, self.inputs, self.first_order = network, inputs, first_order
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
        ctx.save_for_backward(*parameters)
        return call.forward(remember=True)

    @staticmethod
    @one_gradient_at_a_time
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        if not torch.is_grad_enabled():
            return None, *ctx.call.backward(upstream)
        if ctx.call.first_order:
            return None, *_Backward.apply(ctx.call, *upstream)
        # This gradient will be differentiated in turn, which only the modules can do exactly.
        network, parameters = ctx.call.network, ctx.saved_tensors
        features = network.trunk(torch.from_numpy(ctx.call.inputs))
        outputs = [head(features) for head in network.head_layers]
        return None, *differentiable_gradients(outputs, upstream, parameters)


class _Backward(torch.autograd.Function):
    """Its own gradient leaves out the network's curvature, which is multiplied by `upstream`.

    That is 0 for the KL at the old policy, so TRPO's Fisher products are exact.
    """

    @staticmethod
    def forward(ctx: Any, call: _Call, *upstream: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        return call.backward(upstream)

    @staticmethod
    @one_gradient_at_a_time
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
