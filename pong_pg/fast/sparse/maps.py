"""A batch of feature maps as a background and its sites, and the layers that keep it so."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear

from pong_pg.fast.compiler import Array
from pong_pg.fast.sparse.products import Layer, convolve
from pong_pg.fast.sparse.sites import (
    Axis,
    Sites,
    follow,
    largest_in_windows,
    sites_of_screens,
    sites_of_spans,
    sliding,
    windows_of,
)
from pong_pg.fast.threads import ThreadPool
from pong_pg.games.screens import PONG_SIZE

_BITS_OF = {torch.uint8: np.uint8, torch.float32: np.uint32}


@dataclass(frozen=True)
class Maps:
    """(B, C, H, W). Every sample equals the background, except at its sites."""

    background: Tensor
    """(1, C, H, W), or (1, C, 1, 1) while it is the same everywhere."""
    rows: Tensor
    """(sites, C, 1, 1). In this shape, a layer that treats each place alike applies to both."""
    sites: Sites
    size: tuple[int, ...]
    """(H, W)"""
    pool: ThreadPool

    @staticmethod
    def of_screens(screens: Tensor, pool: ThreadPool) -> "Maps | None":
        """None if they are of another type than bytes or floats, or are too full."""
        if screens.dtype not in _BITS_OF:
            return None
        pixels = screens.contiguous().flatten(2).numpy()
        found = sites_of_screens(pixels.view(_BITS_OF[screens.dtype]), pool)
        if found is None:
            return None
        rows, background = (torch.from_numpy(bits.view(pixels.dtype)) for bits in found[1:])
        background = background.view(1, *screens.shape[1:])
        if not found[2].any():
            background = background[..., :1, :1].contiguous()
        return Maps(background, rows[..., None, None], found[0], tuple(screens.shape[2:]), pool)

    @staticmethod
    def of_spans(spans: Array, pool: ThreadPool) -> "Maps":
        sites, rows = sites_of_spans(spans, pool)
        background = torch.zeros(1, rows.shape[1], 1, 1, dtype=torch.uint8)
        size = PONG_SIZE, PONG_SIZE
        return Maps(background, torch.from_numpy(rows)[..., None, None], sites, size, pool)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sites.samples, self.rows.shape[1], *self.size

    @property
    def places(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def is_uniform(self) -> bool:
        return self.background.shape[2:] == (1, 1)

    @property
    def whole_background(self) -> Tensor:
        return self.background.expand(1, -1, *self.size)

    def holding(self, background: Tensor, rows: Tensor) -> "Maps":
        """Other values at the same sites."""
        return Maps(background, rows, self.sites, self.size, self.pool)

    def dense(self) -> Tensor:
        dense = self.whole_background.flatten(2).repeat(self.sites.samples, 1, 1)
        samples = torch.from_numpy(self.sites.sample_of_each_row())
        dense[samples, :, torch.from_numpy(self.sites.places).long()] = self.rows.flatten(1)
        return dense.view(self.shape)

    def convolved(self, weight: Tensor, base: Tensor, down: Axis, across: Axis) -> "Maps":
        """`weight` is (out, C, taps), and `base` is the same convolution of the background."""
        windows = windows_of(down, across, *self.size, weight.shape[2] > 1)
        outputs, pairs = follow(self.sites, windows, self.pool)
        below, above = _table(self.background), _table(base)
        layer = Layer(self.sites, outputs, pairs, len(below), len(above), self.pool)
        rows = convolve(layer, self.rows.flatten(1), below, weight, above)
        return Maps(base, rows[..., None, None], outputs, (len(down), len(across)), self.pool)

    def through_conv2d(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Any,
        dilation: Sequence[int],
        groups: int,
    ) -> "Maps":
        kernel = weight.shape[2:]
        reach = [step * (taps - 1) + 1 for taps, step in zip(kernel, dilation, strict=True)]
        size = [(n - r) // step + 1 for n, r, step in zip(self.size, reach, stride, strict=True)]
        if self.is_uniform and padding == (0, 0) and groups == 1 and min(size) > 0:
            base = linear(self.background.flatten(1), weight.sum((2, 3)), bias)[..., None, None]
        else:
            base = conv2d(self.whole_background, weight, bias, stride, padding, dilation, groups)
            size = list(base.shape[2:])
        if padding == "same":
            padding = [(length - 1) // 2 for length in reach]
        weight = weight.flatten(2)
        if groups > 1:  # the same layer, with zeros between the groups
            own = torch.eye(groups, dtype=weight.dtype)[:, None, :, None, None]
            weight = (
                (weight.unflatten(0, (groups, -1))[:, :, None] * own).flatten(2, 3).flatten(0, 1)
            )
        return self.convolved(weight, base, *map(sliding, size, kernel, stride, padding, dilation))

    def through_linear(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Flatten and Linear: an ordinary tensor (B, out)."""
        channels, height, width = self.shape[1:]
        base = linear(self.whole_background.reshape(1, -1), weight, bias)[..., None, None]
        whole = sliding(1, height, 1, 0), sliding(1, width, 1, 0)
        result = self.convolved(weight.unflatten(1, (channels, -1)), base, *whole)
        return result.rows.flatten(1).contiguous()

    def averaged(self, base: Tensor, down: Axis, across: Axis, shares: Tensor) -> "Maps":
        """`base` is the pooled background, and `shares` (H, W) what one input counts in each."""
        identity = torch.eye(self.shape[1], dtype=base.dtype)[..., None]
        sums = self.convolved(identity, base / shares, down, across)
        of_each_row = shares.flatten()[torch.from_numpy(sums.sites.places)]
        return sums.holding(base, sums.rows * of_each_row.view(-1, 1, 1, 1))

    def max_pooled(self, base: Tensor, down: Axis, across: Axis) -> "Maps":
        pooled, _ = follow(self.sites, windows_of(down, across, *self.size, False), self.pool)
        table, members = self._whole_table(), _members(down, across, *self.shape[2:])
        winners = largest_in_windows(table.detach().numpy(), self.sites, pooled, members, self.pool)
        rows = table.gather(0, torch.from_numpy(winners))
        return Maps(base, rows[..., None, None], pooled, (len(down), len(across)), self.pool)

    def padded(self, base: Tensor, top: int, left: int) -> "Maps":
        """`base` is the padded background. The sites only move."""
        y, x = np.divmod(self.sites.places, self.shape[3])
        places = (y + top) * base.shape[3] + x + left
        sites = self.sites._replace(places=places)
        return Maps(base, self.rows.clone(), sites, tuple(base.shape[2:]), self.pool)

    def at(self, sites: Sites) -> "Maps | None":
        """The same maps with rows for these sites, as a residual sum needs. None if any is lost."""
        if sites is self.sites:
            return self
        row_at = np.tile(np.arange(self.places, dtype=np.int32), (self.sites.samples, 1))
        own_rows = self.places + np.arange(len(self.rows), dtype=np.int32)
        row_at[self.sites.sample_of_each_row(), self.sites.places] = own_rows
        picked = row_at[sites.sample_of_each_row(), sites.places]
        if np.count_nonzero(picked >= self.places) < len(self.rows):
            return None
        rows = self._whole_table().index_select(0, torch.from_numpy(picked))
        return Maps(self.background, rows[..., None, None], sites, self.size, self.pool)

    def _whole_table(self) -> Tensor:
        return torch.cat([_table(self.whole_background), self.rows.flatten(1)])


def _table(background: Tensor) -> Tensor:
    """(1, C, H, W) to a row for each place."""
    return background.reshape(background.shape[1], -1).T


@lru_cache(256)
def _members(down: Axis, across: Axis, height: int, width: int) -> Array:
    """The input places in each output's window. Short rows repeat their last."""
    ys, xs = _without_padding(down, height), _without_padding(across, width)
    places = ys[:, None, :, None] * width + xs[None, :, None, :]
    return places.reshape(len(down) * len(across), -1)


def _without_padding(axis: Sequence[Sequence[int]], length: int) -> Array:
    windows = [[position for position in window if 0 <= position < length] for window in axis]
    longest = max(map(len, windows))
    return np.array([window + window[-1:] * (longest - len(window)) for window in windows])
