"""A linear layer straight from the pixels, for the fine detail that the convolution blurs.

Pong reads the controller on every other frame, so in half of all games the paddle answers a frame
late. Only its exact pixels show which half, and a shot that wins in one can lose in the other.

`dense` says what it computes. `sparse` gets the same numbers from the lit pixels alone.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.envs.preprocessing import PONG_SIZE
from pong_pg.policies.geometry import DETAIL_GAINS, HIDDEN
from pong_pg.policies.linear_maps import apply_map
from pong_pg.policies.lit import COLOURS, colour_planes, compiled_kernels


class DetailLayer(nn.Module):
    """Lit pixels (B, frames, MAX_LIT) to (B, HIDDEN).

    A pixel's weight is one for its row plus one for its column. Each of those is the difference
    of two neighbouring parameters, so that images a pixel apart learn apart.
    """

    def __init__(self, frames: int) -> None:
        super().__init__()
        # From zero, so that the convolution's general lessons come first.
        self.weight = nn.Parameter(torch.zeros(frames * COLOURS * 2 * PONG_SIZE, HIDDEN))

    def forward(self, lit: Tensor) -> Tensor:
        return self.sparse(lit) if lit.is_cpu and compiled_kernels() else self.dense(lit)

    def dense(self, lit: Tensor) -> Tensor:
        planes = colour_planes(lit)
        sums = torch.stack([planes.sum(-1), planes.sum(-2)], -2)
        sums = sums * sums.new_tensor(DETAIL_GAINS)[..., None]
        return sums.diff(prepend=torch.zeros_like(sums[..., :1])).flatten(1) @ self.weight

    def sparse(self, lit: Tensor) -> Tensor:
        return apply_map(_Layer(lit.contiguous().numpy(), self.weight.shape), self.weight)


class _Layer:
    def __init__(self, lit: np.ndarray, weight_shape: torch.Size) -> None:
        self.lit, self.weight_shape = lit, weight_shape
        self.kernels: Any = compiled_kernels()

    def apply(self, *weights: Tensor) -> Tensor:
        outputs = np.zeros((len(self.lit), HIDDEN), np.float32)
        self.kernels.detail(self.lit, weights[0].detach().contiguous().numpy(), outputs, False)
        return torch.from_numpy(outputs)

    def apply_transpose(self, outputs: Tensor) -> tuple[Tensor, ...]:
        weight = torch.zeros(self.weight_shape)
        self.kernels.detail(self.lit, weight.numpy(), outputs.detach().contiguous().numpy(), True)
        return (weight,)
