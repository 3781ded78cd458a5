"""The global sources of random numbers: torch's, a GPU's, NumPy's and Python's.

pong_pg draws from generators of its own, but a user's code may draw from any of these.
"""

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch


@contextlib.contextmanager
def repeatable(seed: int, device: str) -> Iterator[None]:
    """Seeds them all, and asks a GPU to give the same results every time.

    Afterwards, the caller's own random numbers go on as if nothing had been drawn.
    """
    cudnn = torch.backends.cudnn
    flags, states = (cudnn.deterministic, cudnn.benchmark), random_states(device)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        seed_all(seed, device)
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = flags
        set_random_states(states, device)


def seed_all(seed: int, device: str) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    if _has_generator(device):
        getattr(torch, device).manual_seed(seed)


def random_states(device: str) -> dict[str, Any]:
    """Their states, as tensors and plain values that a checkpoint can hold."""
    kind, key, *rest = np.random.get_state()
    states = {
        "torch_rng": torch.get_rng_state(),
        "numpy_rng": [kind, np.asarray(key).tolist(), *rest],
        "python_rng": random.getstate(),
    }
    if _has_generator(device):
        states[f"{device}_rng"] = getattr(torch, device).get_rng_state()
    return states


def set_random_states(states: Mapping[str, Any], device: str) -> None:
    """A checkpoint from another device, or from an earlier release, lacks some of them."""
    torch.set_rng_state(states["torch_rng"])
    if "numpy_rng" in states:
        np.random.set_state(tuple(states["numpy_rng"]))
        version, key, gaussian = states["python_rng"]
        random.setstate((version, tuple(key), gaussian))
    if states.get(f"{device}_rng") is not None:
        getattr(torch, device).set_rng_state(states[f"{device}_rng"])


def _has_generator(device: str) -> bool:
    """Whether this is a GPU for which torch was built, and so has random numbers of its own."""
    return device in ("cuda", "mps") and bool(getattr(torch.backends, device).is_built())
