"""A trace that is ready to replay: torch's calls before the plan, the plan, and those after it.

The plan is one ordinary node of autograd, and runs at once. All that comes out is plain tensors.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pong_pg.fast.compiler import Array
from pong_pg.fast.kernels import tables
from pong_pg.fast.plan import NotPlannedError
from pong_pg.fast.plan.layout import FIXED_NUMBERS, Layout
from pong_pg.fast.plan.lowering import Lowering
from pong_pg.fast.plan.run import Run
from pong_pg.fast.plan.sources import Sources
from pong_pg.fast.plan.trace import Call, Slot, Trace, leaves, mapped
from pong_pg.fast.threads import ThreadPool
from pong_pg.support.errors import first_line
from pong_pg.support.internals import version_of

Values = dict[Slot, Tensor]


class Program:
    def __init__(self, trace: Trace) -> None:
        self.trace, lowering = trace, Lowering(trace)
        plain = [call for call in trace.calls if call not in lowering.held.values()]
        wanted = [*leaves(trace.result, Slot), *(slot for call in plain for slot in call.reads)]
        outputs, replayed = {}, set(plain)
        for slot in wanted:  # It grows, by what the calls that torch must make after all read.
            if output := lowering.output_for(slot):
                outputs[slot] = output
            elif slot in lowering.held and lowering.held[slot] not in replayed:
                replayed.add(lowering.held[slot])
                wanted += lowering.held[slot].reads
        if not outputs:
            raise NotPlannedError("no convolution or dense layer reads a batch of screens")
        self.outputs = list(outputs)
        self.layout = Layout(list(outputs.values()), trace.kinds, lowering.fixed)

        self.sources = Sources(self.layout.sources)
        self.held = _calls_for(self.outputs, lowering.held)
        """The calls that the plan stands for."""
        made = {call.result for call in self.held}
        self.operands = list({s: 0 for call in self.held for s in call.reads if s not in made})
        """What those calls read."""
        read = [*self.layout.weights, *(s for call in lowering.preparations for s in call.reads)]
        replayed.update(_calls_for(read, lowering.held))
        early = {
            c for c in replayed if lowering.early.issuperset([*c.reads, *leaves(c.result, Slot)])
        }
        self.before = [call for call in trace.calls if call in early] + lowering.preparations
        self.after = [call for call in trace.calls if call in replayed and call not in early]

    @property
    def is_whole(self) -> bool:
        """Whether the plan alone goes from encoded inputs to the results, as a rollout needs."""
        reads_inputs = any(slot in self.trace.inputs for call in self.before for slot in call.reads)
        is_encoded = all(source.kind != tables.LISTED for source in self.layout.sources)
        is_last = not self.after and list(leaves(self.trace.result)) == self.outputs
        return is_encoded and is_last and not reads_inputs

    @property
    def paints_screens(self) -> bool:
        return any(call.name == "screens_from_spans" for call in (*self.before, *self.after))

    def __call__(self, tensors: Sequence[Tensor], pool: ThreadPool, first_order: bool) -> Any:
        """What the function would return. With `first_order`, see `_Gradients`."""
        random_state = torch.get_rng_state() if self.before or self.after else None
        try:
            values = self.prepare(tensors)
            node = _Node(self, values, pool, first_order)
            values.update(zip(self.outputs, node.outputs(values), strict=True))
            self.replay(self.after, values)
        except NotPlannedError:
            if random_state is not None:
                torch.set_rng_state(random_state)
            raise
        return mapped(values.__getitem__, self.trace.result, Slot)

    def prepare(self, tensors: Sequence[Tensor]) -> Values:
        values = self.trace.constants | dict(zip(self.trace.inputs, tensors, strict=True))
        self.replay(self.before, values)
        return values

    def replay(self, calls: Iterable[Call], values: Values) -> None:
        """Every answer that the function was given must still hold, and so must every size."""
        trace = self.trace
        for call in calls:
            try:
                result = call.on(values.__getitem__)
            except (IndexError, RuntimeError, ValueError) as error:
                # If the function fails too, its own traceback is the useful one.
                raise NotPlannedError(f"replaying it gave {first_line(error)}") from error
            for was, now in zip_longest(leaves(call.result), leaves(result)):
                if isinstance(was, Slot) and isinstance(now, Tensor):
                    values[was] = now
                    is_same = trace.fits_any_batch or now.shape == trace.kinds[was].shape
                else:
                    is_same = not isinstance(now, Tensor) and was == now
                if not is_same:
                    raise NotPlannedError("the path that it takes depends on its data")

    def start(self, values: Values, pool: ThreadPool) -> tuple[Run, tables.Inputs]:
        """Reads the weights, and lists the sources."""
        weights = []
        for slot in self.layout.weights:
            weight, kind = values[slot], self.trace.kinds[slot]
            if (weight.shape, weight.dtype) != kind[:2] or not weight.is_cpu:
                raise NotPlannedError("one of its weights is no longer float32, or on the CPU")
            weights.append(weight.detach().numpy())
        background, inputs = self.sources.listed(values, pool)
        return Run(self.layout, pool, weights, background), inputs


def _calls_for(slots: Iterable[Slot], held: dict[Slot, Call]) -> list[Call]:
    """Those of the `held` calls that these tensors come from, in order."""
    wanted, found = set(slots), []
    for slot, call in reversed(held.items()):
        if slot in wanted:
            wanted.update(call.reads)
            found.append(call)
    return found[::-1]


class _Node:
    """What the forward pass leaves for the backward one."""

    def __init__(
        self, program: Program, values: Values, pool: ThreadPool, first_order: bool
    ) -> None:
        self.program, self.first_order = program, first_order
        self.run, self.inputs = program.start(values, pool)
        self.samples = len(values[program.layout.sources[0].slot])
        self.weights = [values[slot] for slot in program.layout.weights]

    def outputs(self, values: Values) -> Sequence[Tensor]:
        if not torch.is_grad_enabled() or not any(w.requires_grad for w in self.weights):
            return _tensors(self.run.forward(self.inputs, self.samples, keep=False))
        self.operands = [values[slot] for slot in self.program.operands]
        self.versions = list(map(version_of, self.operands))
        outputs: Sequence[Tensor] = _Plan.apply(self, *self.weights, *self.operands)
        return outputs

    def weights_under(self, output: int) -> set[int]:
        layout = self.program.layout
        return layout.weights_of[layout.outputs[output].layer]

    def gradients(self, upstream: Sequence[Array | None]) -> list[Tensor | None]:
        """As in torch, a weight that no used output depends on has none, and not one of 0."""
        slopes, used = [], set()
        for number, (given, output) in enumerate(
            zip(upstream, self.run.layout.outputs, strict=True)
        ):
            used |= set() if given is None else self.weights_under(number)
            slopes.append(
                np.zeros(self.samples * output.numbers.size, "f") if given is None else given
            )
        joined, start, found = self.run.backward(slopes), len(FIXED_NUMBERS), []
        for number, weight in enumerate(self.weights):
            own, start = joined[start : start + weight.numel()], start + weight.numel()
            found.append(torch.from_numpy(own.reshape(weight.shape)) if number in used else None)
        return found

    def plain_gradients(self, upstream: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Those of the operands, by torch, which can differentiate them again or vectorise them."""
        if list(map(version_of, self.operands)) != self.versions:
            raise RuntimeError("a tensor needed for the gradient has been modified in place")
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # One operand may come from another, and each must get only its own share.
            operands = [operand.view_as(operand) for operand in self.operands]
        values = dict(zip(self.program.operands, operands, strict=True))
        self.program.replay(self.program.held, values)
        pairs = zip(self.program.outputs, upstream, strict=True)
        outputs, slopes = zip(*((values[s], x) for s, x in pairs if x is not None), strict=True)
        learned = [operand for operand in operands if operand.requires_grad]
        options = dict(create_graph=create_graph, allow_unused=True)
        found = iter(torch.autograd.grad(outputs, learned, slopes, **options))
        return [next(found) if operand.requires_grad else None for operand in operands]


def _tensors(arrays: Iterable[Array]) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, arrays))


def _arrays(tensors: Iterable[Tensor | None]) -> list[Array | None]:
    return [None if tensor is None else tensor.detach().numpy() for tensor in tensors]


class _Plan(torch.autograd.Function):
    """Its inputs are the plan's weights, and then the operands of the calls that it stands for.

    The kernels give gradients to the first, and torch, when it has to, gives them to the second.
    """

    @staticmethod
    def forward(ctx: Any, node: _Node, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.node = node
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(w for w in node.weights if w.ndim > 1 and not w.is_inference()))
        outputs = _tensors(node.run.forward(node.inputs, node.samples, keep=True))
        learned = {number for number, weight in enumerate(node.weights) if weight.requires_grad}
        fixed = (x for number, x in enumerate(outputs) if not learned & node.weights_under(number))
        ctx.mark_non_differentiable(*fixed)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        node: _Node = ctx.node
        _ = ctx.saved_tensors  # Torch objects here if a weight has been changed since.
        no_weights, no_operands = [None] * len(node.weights), [None] * len(node.operands)
        if torch.is_grad_enabled() and node.first_order:
            return None, *_Gradients.apply(node, *upstream), *no_operands
        try:
            slopes = None if torch.is_grad_enabled() else _arrays(upstream)
        except RuntimeError:  # It is a batch of gradients, as for a vectorised Jacobian.
            slopes = None
        if slopes is None:
            return None, *no_weights, *node.plain_gradients(upstream)
        return None, *node.gradients(slopes), *no_operands


class _Gradients(torch.autograd.Function):
    """Its own gradient leaves out the network's curvature, which is multiplied by `upstream`.

    That is 0 for the KL at the old policy, so TRPO's Fisher products are exact.
    """

    @staticmethod
    def forward(ctx: Any, node: _Node, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.node, ctx.used = node, [slopes is not None for slopes in upstream]
        return tuple(node.gradients(_arrays(upstream)))

    @staticmethod
    def backward(ctx: Any, *direction: Tensor | None) -> Any:
        pairs = zip(_arrays(direction), ctx.node.weights, strict=True)
        moves = [np.zeros(weight.numel(), "f") if x is None else x for x, weight in pairs]
        changes = _tensors(ctx.node.run.differentiate(moves))
        return None, *(
            change if is_used else None for change, is_used in zip(changes, ctx.used, strict=True)
        )
