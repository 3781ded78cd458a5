"""A twin is compiled code that gives the same outputs and gradients as torch, only more quickly.

It compiles each kind of call once, into a program (see plan/), and compiles it again if anything
that the code could read has changed. For a call that it cannot follow, the function itself runs.
"""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from pong_pg.fast.plan import NotPlannedError
from pong_pg.fast.plan.reads import PLAIN, Reads
from pong_pg.fast.plan.trace import leaves, mapped, record
from pong_pg.networks.policy import SCREENS_AT_ONCE, Policy, outputs_of
from pong_pg.support.errors import first_line
from pong_pg.support.internals import is_transformed, numba_obstacle, torch_obstacle

if TYPE_CHECKING:  # numba is slow to import
    from pong_pg.fast.plan.program import Program
    from pong_pg.fast.threads import ThreadPool

log = logging.getLogger(__name__)
MOST_PROGRAMS = 32
CALLS_TO_REPAY_A_COMPILE = 50
TRIAL_SAMPLES = 64


class _Compiled(NamedTuple):
    modules: list[nn.Module]
    """The call's key holds their ids. Keeping them alive stops another module from getting one."""
    reads: Reads | None
    program: "Program | str"
    """Or why there is none. That is always safe to believe, since the function then runs."""


class Twin:
    def __init__(self, pool: "ThreadPool") -> None:
        self.pool = pool
        self._compiled: dict[Any, _Compiled] = {}
        # Compiling spends this, so that code that changes on every call is not slowed by it.
        self._credit = MOST_PROGRAMS * CALLS_TO_REPAY_A_COMPILE

    def __reduce__(self) -> tuple[Any, ...]:
        return Twin, (self.pool,)  # A copy of a network compiles its own programs.

    @property
    def bytes_a_sample(self) -> int:
        """The most that any of its programs has had to keep for a backward pass."""
        programs = (one.program for one in self._compiled.values())
        return max(4 * p.layout.numbers_a_sample for p in programs if not isinstance(p, str))

    def outputs(
        self, trunk: nn.Module, heads: Sequence[nn.Module], inputs: Tensor, first_order: bool
    ) -> Any:
        """A policy's `outputs_of`, or None."""
        try:
            program = self.program_for(outputs_of, (trunk, inputs, *heads), {})
            if program.paints_screens and len(inputs) > SCREENS_AT_ONCE:
                return None
            return program([inputs], self.pool, first_order)
        except NotPlannedError:
            return None

    @torch.no_grad()
    def program_of(self, policy: Policy, inputs: Tensor) -> "Program":
        """The one that acts on inputs of this form."""
        batch = inputs[:1].expand(TRIAL_SAMPLES, *inputs.shape[1:])
        return self.program_for(outputs_of, (policy.trunk, batch, *policy.heads()), {})

    def __call__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """`function(*args, **kwargs)`, or else a NotPlannedError, and then nothing has happened."""
        tensors = list(leaves((args, kwargs), Tensor))
        return self.program_for(function, args, kwargs)(tensors, self.pool, first_order=False)

    def program_for(self, function: Callable[..., Any], args: Any, kwargs: Any) -> "Program":
        from pong_pg.fast.plan.lowering import SMALL_BATCH

        if is_transformed():
            raise NotPlannedError("torch is tracing, checkpointing or transforming it")
        is_flat = not kwargs and all(isinstance(arg, Tensor | nn.Module) for arg in args)
        given = args if is_flat else list(leaves((args, kwargs)))
        tensors = [leaf for leaf in given if isinstance(leaf, Tensor)]
        largest = max(tensors, key=Tensor.numel, default=torch.zeros(()))
        if largest.ndim < 2 or len(largest) < 2:
            raise NotPlannedError("none of its arguments is a batch of screens")
        samples = len(largest)
        kinds = tuple(_kind_of(leaf, samples) for leaf in given)
        structure = is_flat or repr(mapped(lambda _: 0, (args, kwargs), (Tensor, nn.Module)))
        key = function, kinds, structure, torch.is_grad_enabled(), samples < SMALL_BATCH
        self._credit = min(self._credit + 1, MOST_PROGRAMS * CALLS_TO_REPAY_A_COMPILE)
        compiled = self._compiled.get(key) or self._compiled.get((key, samples))
        if compiled is None or (compiled.reads and not compiled.reads.are_unchanged()):
            if self._credit < CALLS_TO_REPAY_A_COMPILE:
                raise NotPlannedError("its arguments or its attributes keep changing")
            self._credit -= CALLS_TO_REPAY_A_COMPILE
            modules = [leaf for leaf in given if isinstance(leaf, nn.Module)]
            compiled = _Compiled(modules, *_compile(function, args, kwargs, samples))
            program = compiled.program
            fits_any_batch = isinstance(program, str) or program.trace.fits_any_batch
            # Other threads may be reading the dict, so it is replaced and not changed.
            kept = [item for item in self._compiled.items() if item[0] not in (key, (key, samples))]
            newest = key if fits_any_batch else (key, samples), compiled
            self._compiled = dict([*kept[-MOST_PROGRAMS:], newest])
        if isinstance(compiled.program, str):
            raise NotPlannedError(compiled.program)
        return compiled.program


def _kind_of(leaf: Any, samples: int) -> Any:
    if isinstance(leaf, nn.Module):
        return id(leaf)
    if isinstance(leaf, PLAIN):
        return type(leaf), leaf
    if type(leaf) not in (Tensor, nn.Parameter) or not leaf.is_cpu or leaf.layout != torch.strided:
        raise NotPlannedError(f"it is given a {type(leaf).__name__} that is no tensor on the CPU")
    shape = ("batch", *leaf.shape[1:]) if leaf.shape[:1] == (samples,) else leaf.shape
    return shape, leaf.dtype, leaf.requires_grad


def _compile(
    function: Callable[..., Any], args: Any, kwargs: Any, samples: int
) -> tuple[Reads | None, "Program | str"]:
    from pong_pg.fast.plan.program import Program

    try:
        reads = Reads(function, *args, *kwargs.values())
    except NotPlannedError as error:
        return None, str(error)
    if reads.has_hooks:
        return reads, "one of its layers has a hook"
    program: Program | str
    try:
        trace = record(function, (args, kwargs), samples)
        if not all(map(reads.includes, trace.constants.values())):
            raise NotPlannedError("it makes a tensor in a way that cannot be followed")
        program = Program(trace)
    except NotPlannedError as error:
        program = str(error)
    except Exception as error:  # Whatever the compiler cannot do, torch still can.
        program = f"compiling it gave {first_line(error)}"
    if reads.are_unchanged():
        return reads, program
    reads.undo_changes()
    return None, "it keeps something for after the call"


def obstacle() -> str | None:
    """Why no twin can run here, or None if one can."""
    return numba_obstacle() or torch_obstacle()


def compile_for_training(policy: Policy, threads: int) -> None:
    """Gives the policy its twin, and the threads that the optimiser's twin works with."""
    if reason := attach_twin(policy, threads):
        log.warning("The network runs without its compiled twin, because %s.", reason)
    if policy.device.type == "cpu" and not obstacle():
        from pong_pg.fast.threads import ThreadPool

        policy.pool = policy.twin.pool if policy.twin else ThreadPool(threads)


def attach_twin(policy: Policy, threads: int = 1) -> str | None:
    """Returns the reason, if the policy's network reads screens and still can have no twin."""
    if policy.twin or policy.device.type != "cpu" or not policy.trunk.has_twin:
        return None
    if reason := obstacle():
        return reason
    from pong_pg.fast.threads import ThreadPool

    twin = Twin(ThreadPool(threads))
    try:
        twin.program_of(policy, policy.blank_input())
    except NotPlannedError as error:
        return str(error)
    policy.twin = twin
    return None
