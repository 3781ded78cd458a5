"""Changes torch's global settings for a `with` block."""

import contextlib
from collections.abc import Iterator
from functools import partial

import torch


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
