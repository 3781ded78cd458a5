"""Sets how many threads torch uses, and puts the caller's number back afterwards."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """On batches this small, torch's other threads would only spin on the emulators' cores."""
    with torch_threads(1):
        yield
