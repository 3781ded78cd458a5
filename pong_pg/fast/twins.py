"""Gives a policy, or any module, a compiled twin: code that does the same, only more quickly.

A twin is first compared with its module, in output and in gradient. If they differ, or if the twin
would be no quicker, the module runs. It also runs for any later call that the twin cannot follow.
"""

import copy
import gc
import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from pong_pg.fast.envs import numba_obstacle
from pong_pg.games.screens import LONGEST, PONG_SIZE, SPAN_FIELDS
from pong_pg.networks.correlation import CorrelationNetwork
from pong_pg.networks.network import RECENT_ACTIONS, ScreenNetwork, screens_from_spans
from pong_pg.networks.policy import Policy
from pong_pg.support.errors import first_line
from pong_pg.support.torchstate import is_transformed

log = logging.getLogger(__name__)
Module = TypeVar("Module", bound=nn.Module)
TRIAL_SAMPLES = 32
NO_GAIN = "no convolution or linear layer reads the screens in a way that it can follow"


def compile_for_training(policy: Policy, threads: int) -> None:
    """Gives the policy its twin, and the threads that the optimiser's twin works with."""
    if reason := attach_twin(policy, threads):
        log.warning("The network runs without its compiled twin, because %s.", reason)
    if policy.device.type == "cpu" and not numba_obstacle():
        from pong_pg.fast.threads import ThreadPool

        policy.pool = policy.twin.pool if policy.twin else ThreadPool(threads)


def attach_twin(policy: Policy, threads: int = 1) -> str | None:
    """Returns the reason, if the policy's network has a twin that cannot be used."""
    is_correlation = isinstance(policy.trunk, CorrelationNetwork)
    reads_screens = isinstance(policy.trunk, ScreenNetwork) and policy.spaces.pixels
    if policy.twin or policy.device.type != "cpu" or not (is_correlation or reads_screens):
        return None
    if obstacle := numba_obstacle():
        return obstacle
    from pong_pg.fast.correlation.network import CorrelationTwin
    from pong_pg.fast.sparse.twin import SparseTwin
    from pong_pg.fast.threads import ThreadPool

    kind = CorrelationTwin if is_correlation else SparseTwin

    def trial() -> str | None:
        trunk, heads = _shaken((policy.trunk, nn.ModuleList(policy.heads())))
        twin, inputs = kind(trunk, list(heads), ThreadPool(1)), _trial_inputs(policy)

        def plain() -> list[Tensor]:
            features = trunk(inputs)
            return [head(features) for head in heads]

        parameters = [*trunk.parameters(), *heads.parameters()]
        difference = _difference(lambda: twin(trunk, list(heads), inputs), plain, parameters)
        return NO_GAIN if isinstance(twin, SparseTwin) and not twin.has_gained else difference

    if reason := _reason_against(trial):
        return reason
    pool = ThreadPool(threads)
    policy.twin = kind(policy.trunk, policy.heads(), pool)
    if policy.critic_trunk is not None and policy.value_head is not None:
        policy.critic_twin = kind(policy.critic_trunk, [policy.value_head], pool)
    return None


def _trial_inputs(policy: Policy) -> Tensor:
    """Encoded screens with a ball and two paddles in random places, and random past actions."""
    rng, (frames, *size) = np.random.default_rng(0), policy.spaces.observation_shape
    starts = rng.integers(12, PONG_SIZE - 12, (TRIAL_SAMPLES, frames, len(LONGEST)))
    spans = np.stack([starts, np.broadcast_to(LONGEST, starts.shape)], -1)
    screens = screens_from_spans(torch.from_numpy(spans.reshape(-1, frames * SPAN_FIELDS)))
    screens = nn.functional.pad(screens, (0, size[1] - PONG_SIZE, 0, size[0] - PONG_SIZE))
    past_actions = rng.integers(-1, policy.spaces.actions, (TRIAL_SAMPLES, RECENT_ACTIONS))
    return torch.from_numpy(policy.trunk.encode(screens.numpy(), past_actions))


def _reason_against(trial: Callable[[], str | None]) -> str | None:
    """Runs a comparison so that it leaves no trace in torch's random numbers."""
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            return trial()
    except Exception as error:  # the module may do anything, and then it runs by itself
        return f"trying it gave {first_line(error)}"


def _shaken(modules: Sequence[nn.Module]) -> Any:
    """Copies with some noise in every weight, since a weight of 0 could hide a difference."""
    copies, noise = copy.deepcopy(modules), torch.Generator().manual_seed(0)
    for parameter in (p for module in copies for p in module.parameters()):
        parameter.data = parameter.data + 0.02 * torch.randn(parameter.shape, generator=noise)
    return copies


def _difference(
    twin: Callable[[], Any], plain: Callable[[], Any], parameters: Sequence[Tensor]
) -> str | None:
    """What differs between the two, beyond rounding. `twin` gives None if it would not gain."""
    from pong_pg.fast.sparse.tensor import STORAGES

    results, trained = [], [p for p in parameters if p.requires_grad]
    earlier = set(STORAGES)
    for compute in (twin, plain):
        torch.default_generator.manual_seed(0)  # for dropout, and for the direction below
        if (result := compute()) is None:
            return NO_GAIN
        # The output would not depend on such an activation's dense form, as Grad-CAM needs it to.
        if _keeps_an_activation(earlier):
            return "it keeps one of its activations after `forward` has returned"
        outputs = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        if not outputs:
            return "the module's output holds no tensors to compare"
        gradients: Sequence[Tensor] = []
        total = sum((x * torch.randn(x.shape)).sum() for x in outputs if x.requires_grad)
        if isinstance(total, Tensor) and trained:
            gradients = torch.autograd.grad(total, trained, materialize_grads=True)
        results.append((outputs, gradients))
    (our_outputs, our_gradients), (outputs, gradients) = results
    if not _agree(our_outputs, outputs, 1e-4):
        return "its outputs differ from the module's"
    # A sum that rounds to the other side of a ReLU's corner moves a gradient by far more.
    if not _agree(our_gradients, gradients, 3e-2):
        return "its gradients differ from the module's"
    return None


def _keeps_an_activation(earlier: set[Any]) -> bool:
    """Whether a sparse activation that is not among the `earlier` ones can still be reached."""
    from pong_pg.fast.sparse.tensor import STORAGES

    def is_any_alive() -> bool:
        return any(kept.original is None for kept in set(STORAGES) - earlier)

    if not is_any_alive():
        return False
    gc.collect()  # Garbage may be all that holds it, as when numba has just compiled a kernel.
    return is_any_alive()


def _agree(ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: float) -> bool:
    if [(x.shape, x.dtype) for x in ours] != [(x.shape, x.dtype) for x in theirs]:
        return False
    pairs = [(a.detach().double(), b.detach().double()) for a, b in zip(ours, theirs, strict=True)]
    floor = 1e-5 * sum(b.norm() for _, b in pairs)
    return all((a - b).norm() <= tolerance * b.norm() + floor for a, b in pairs)


def accelerate(module: Module) -> Module:
    """The same module, but quicker on mostly empty screens (B, channels, height, width) on a CPU.

    It has the very same parameters, and the same outputs and gradients up to rounding.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"accelerate needs a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, _Accelerated):
        return module
    plain_class: type = type(module)
    return cast(Module, _same_module_as(_accelerated_class(plain_class), module))


def _same_module_as(kind: type, module: nn.Module) -> Any:
    other: Any = object.__new__(kind)
    object.__setattr__(other, "__dict__", module.__dict__)
    return other


class _Accelerated:
    """Goes before a module's own class, to send its `forward` through the twin."""

    plain_class: Any

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        plain = _same_module_as(self.plain_class, self)
        return call_through_twin(self, plain, self.plain_class.forward, *args, **kwargs)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return accelerate, (_same_module_as(self.plain_class, self),)


@cache
def _accelerated_class(kind: type) -> type:
    return type(kind.__name__, (_Accelerated, kind), {"plain_class": kind})


# For each module, whether its twin passed the comparison: by function, mode and kind of input.
_verdicts: WeakKeyDictionary[nn.Module, dict[Any, bool]] = WeakKeyDictionary()


def call_through_twin(
    owner: nn.Module, module: nn.Module, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """`function(module, *args, **kwargs)`, whose first argument is the screens.

    The result of the comparison is kept for as long as `owner` lives.
    """
    screens = args[0] if args else None
    if type(screens) is not Tensor or is_transformed() or numba_obstacle():
        return function(module, *args, **kwargs)
    from pong_pg.fast.sparse.twin import as_sparse, call_on_sparse, shared_pool

    pool = shared_pool(torch.get_num_threads())
    verdicts = _verdicts.setdefault(owner, {})
    case = function, module.training, screens.shape[1:], screens.dtype
    sparse = as_sparse(screens, module, pool) if verdicts.get(case, True) else None
    if sparse is None:
        return function(module, *args, **kwargs)

    def trial() -> str | None:
        (copied,) = _shaken([module])
        others, named = copy.deepcopy((args[1:], kwargs), _leaves_of((args[1:], kwargs)))
        # Other arguments may have a row for each sample, so only lone screens can be cut short.
        few = screens if others or named else screens[:TRIAL_SAMPLES]

        def twin() -> Any:
            start = as_sparse(few.clone(), copied, pool)
            if start is None:
                return None
            result = call_on_sparse(function, copied, start, *others, **named)
            return result if start.held.record else None

        def plain() -> Any:
            return function(copied, few.clone(), *others, **named)

        return _difference(twin, plain, list(copied.parameters()))

    if case not in verdicts:
        reason = _reason_against(trial)
        verdicts[case] = reason is None
        if reason:
            log.warning(
                "%s runs without its compiled twin, because %s.", type(module).__name__, reason
            )
            return function(module, *args, **kwargs)
    return call_on_sparse(function, module, sparse, *args[1:], **kwargs)


def _leaves_of(arguments: Any) -> dict[int, Any]:
    """For deepcopy, which would refuse a tensor that has a gradient's history."""
    return {id(x): x.detach().clone() for x in tree_leaves(arguments) if isinstance(x, Tensor)}
