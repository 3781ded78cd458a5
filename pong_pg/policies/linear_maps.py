"""Lets autograd through a compiled layer that is linear in its weights.

A linear map and its transpose are each other's gradient, which gives TRPO second derivatives.
"""

from typing import Any, Protocol

import torch
from torch import Tensor


class LinearMap(Protocol):
    """A layer on one batch of inputs, as a function of its weights."""

    def apply(self, *weights: Tensor) -> Tensor: ...

    def apply_transpose(self, outputs: Tensor) -> tuple[Tensor, ...]: ...


def apply_map(layer: LinearMap, *weights: Tensor) -> Tensor:
    return _Apply.apply(layer, *weights) if torch.is_grad_enabled() else layer.apply(*weights)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: LinearMap, *weights: Tensor) -> Tensor:
        ctx.layer = layer
        return layer.apply(*weights)

    @staticmethod
    def backward(ctx: Any, outputs: Tensor) -> Any:
        return None, *_Transpose.apply(ctx.layer, outputs)


class _Transpose(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: LinearMap, outputs: Tensor) -> tuple[Tensor, ...]:
        ctx.layer = layer
        return layer.apply_transpose(outputs)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> Any:
        return None, _Apply.apply(ctx.layer, *weights)
