"""Torch's global settings and modes: changing them for a `with` block, and noticing them."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Lets torch compute on `count` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


# Playing uses small batches. More threads would not speed those up, and would take cores from the
# processes that run the games.
one_thread = partial(torch_threads, 1)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Restores torch's defaults, whatever the caller has set: float32, the CPU, and gradients."""
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def is_transformed() -> bool:
    """Whether torch is tracing, exporting, vectorising or casting the code that now runs.

    Compiled twins are opaque to all of those, so they stand aside.
    """
    return bool(
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
    )


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether anyone has asked to be called when this module, or a part of it, runs."""
    if module._forward_hooks or module._forward_pre_hooks:
        return True
    if module._backward_hooks or module._backward_pre_hooks:
        return True
    return any(part is not None and has_hooks(part) for part in module._modules.values())


def one_gradient_at_a_time(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For the `backward` of compiled code, which cannot read a batch of gradients.

    Torch sends such a batch for `is_grads_batched=True`, and so for a vectorised Jacobian.
    """

    @wraps(backward)
    def in_turn(ctx: Any, *upstream: Tensor) -> Any:
        batched = [x for x in upstream if torch._C._functorch.is_legacy_batchedtensor(x)]
        if not batched:
            return backward(ctx, *upstream)
        torch._C._vmapmode_increment_nesting()
        level = torch._C._vmapmode_decrement_nesting()
        count = len(torch._remove_batch_dim(batched[0], level, 0, 0))
        stacks = [torch._remove_batch_dim(x, level, count, 0) for x in upstream]
        results = [backward(ctx, *(stack[i] for stack in stacks)) for i in range(count)]
        return tuple(
            None if each[0] is None else torch._add_batch_dim(torch.stack(each), 0, level)
            for each in zip(*results, strict=True)
        )

    return in_turn
