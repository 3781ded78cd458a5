"""Runs a network on sparse screens, wherever that is exact and would be quicker."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from pong_pg.fast.sparse.maps import Maps
from pong_pg.fast.sparse.rules import sparse_tensor
from pong_pg.fast.sparse.tensor import SparseTensor, made_dense
from pong_pg.fast.threads import ThreadPool
from pong_pg.networks.network import RECENT_ACTIONS, ScreenNetwork, holds_spans
from pong_pg.support.torchstate import has_hooks, is_transformed

# With fewer samples or smaller pictures than these, torch alone is the quicker.
FEWEST_SAMPLES, SMALLEST_SIDE = 8, 16


class SparseTwin:
    """The twin of a ScreenNetwork. It keeps nothing of one, and so follows any change to it."""

    def __init__(self, trunk: nn.Module, heads: Sequence[nn.Module], pool: ThreadPool) -> None:
        self.pool = pool
        self.has_gained = False
        """Whether any layer ran on sites in the last call."""

    def __call__(
        self, trunk: Any, heads: Sequence[nn.Module], inputs: Tensor, first_order: bool = False
    ) -> list[Tensor] | None:
        """Each head's output, or None if the module itself should run."""
        if not isinstance(trunk, ScreenNetwork) or not inputs.is_cpu:
            return None
        if is_transformed() or has_hooks(trunk):
            return None
        screens: SparseTensor | None
        if holds_spans(inputs) and len(inputs):
            spans, past_actions = inputs.tensor_split([-RECENT_ACTIONS], dim=1)
            screens = sparse_tensor(Maps.of_spans(spans.numpy(), self.pool))
        else:
            dense, past_actions = trunk.decode(inputs)
            screens = as_sparse(dense, trunk, self.pool)
        if screens is None:
            return None
        features = call_on_sparse(trunk.from_observations, screens, past_actions)
        self.has_gained = bool(screens.held.record)
        return [head(features) for head in heads]


def as_sparse(screens: Tensor, module: nn.Module, pool: ThreadPool) -> SparseTensor | None:
    """None if `module` must see the screens as they are, or would be quicker if it did."""
    if screens.ndim not in (3, 4) or not screens.is_cpu or screens.layout != torch.strided:
        return None
    if len(screens) < FEWEST_SAMPLES or min(screens.shape[-2:]) < SMALLEST_SIDE:
        return None
    # The gradient of a pixel is not sparse, and a hook may ask for that of any activation.
    if screens.requires_grad or any(map(has_hooks, module.children())):
        return None
    maps = Maps.of_screens(screens if screens.ndim == 4 else screens[:, None], pool)
    return None if maps is None else sparse_tensor(maps, screens)


def call_on_sparse(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return made_dense(function(*args, **kwargs))


@cache
def shared_pool(threads: int) -> ThreadPool:
    return ThreadPool(threads)
