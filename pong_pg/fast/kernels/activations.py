"""What follows a layer's sums: its norm, its gain and shift, and its activation."""

import math
from typing import Any

import numpy as np

from pong_pg.fast.compiler import Array, helper
from pong_pg.fast.kernels.tables import (
    ELU,
    GAIN,
    GELU,
    IS_CHANNEL,
    LEAKY_RELU,
    NO_ACTIVATION,
    RELU,
    SHIFT,
    SIGMOID,
    TANH,
)
from pong_pg.fast.simd import (
    LANES,
    add_to,
    fma,
    if_above,
    if_positive,
    load,
    power_of_two,
    splat,
    store,
    total,
)

ROUNDING = 1.5 * 2**23  # Adding this to a float32 rounds it to a whole number.
LN2_HIGH = 0.693359375  # It has few digits, so that its whole multiples are exact.
# Abramowitz and Stegun's formula 7.1.26 for the error function, which is good to 1.5e-7.
ERF_SCALE, ERF_TERMS = (
    0.3275911,
    (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592),
)


@helper
def normalise(layer: Any, vectors: Array, sums: Array, scales: Array) -> None:
    """LayerNorm before its gain and shift, in place. Each row's scale is kept."""
    share = np.float32(1 / layer.channels)
    for row in range(1, len(sums)):
        lanes = squares = splat(0)
        for column in range(0, layer.width, LANES):
            lanes = lanes + load(sums, row, column)
        mean = splat(total(lanes) * share)
        for column in range(0, layer.width, LANES):
            centred = (load(sums, row, column) - mean) * load(vectors, IS_CHANNEL, column)
            squares = fma(centred, centred, squares)
            store(sums, row, column, centred)
        scales[row] = total(squares) * share
    for row in range(1, len(sums)):  # apart from the sums, so that no row waits for its root
        scales[row] = np.float32(1) / np.sqrt(scales[row] + layer.epsilon)
    for row in range(1, len(sums)):
        for column in range(0, layer.width, LANES):
            store(sums, row, column, load(sums, row, column) * splat(scales[row]))


@helper
def through_norm(layer: Any, normed: Array, scales: Array, slopes: Array) -> None:
    """Multiply by the Jacobian of `normalise`, which is symmetric and so serves both ways."""
    share = np.float32(1 / layer.channels)
    for row in range(1, len(slopes)):
        lanes = products = splat(0)
        for column in range(0, layer.width, LANES):
            slope = load(slopes, row, column)
            lanes, products = lanes + slope, fma(slope, load(normed, row, column), products)
        mean, along = splat(total(lanes) * share), splat(total(products) * share)
        for column in range(0, layer.width, LANES):
            rest = load(slopes, row, column) - fma(load(normed, row, column), along, mean)
            store(slopes, row, column, rest * splat(scales[row]))


@helper
def activate(layer: Any, vectors: Array, sums: Array, table: Array) -> None:
    kind, constant = layer.activation, layer.constant
    for column in range(0, layer.width, LANES):
        gain, shift = load(vectors, GAIN, column), load(vectors, SHIFT, column)
        for row in range(1, len(sums)):
            x = fma(load(sums, row, column), gain, shift)
            if kind == RELU:
                x = if_positive(x, x)
            elif kind != NO_ACTIVATION:
                x, _ = _curve(kind, constant, x)
            store(table, row, column, x)


@helper
def back_through_activation(
    layer: Any, vectors: Array, sums: Array, slopes: Array, of_vectors: Array
) -> None:
    kind, constant = layer.activation, layer.constant
    for column in range(0, layer.width, LANES):
        gain, shift = load(vectors, GAIN, column), load(vectors, SHIFT, column)
        of_gain = of_shift = splat(0)
        for row in range(1, len(sums)):
            x = load(sums, row, column)
            slope = _times_slope(kind, constant, fma(x, gain, shift), load(slopes, row, column))
            of_gain, of_shift = fma(slope, x, of_gain), of_shift + slope
            store(slopes, row, column, slope * gain)
        add_to(of_vectors, GAIN, column, of_gain)
        add_to(of_vectors, SHIFT, column, of_shift)


@helper
def on_through_activation(
    layer: Any, vectors: Array, sums: Array, slopes: Array, direction: Array
) -> None:
    kind, constant = layer.activation, layer.constant
    for column in range(0, layer.width, LANES):
        gain, shift = load(vectors, GAIN, column), load(vectors, SHIFT, column)
        by_gain, by_shift = load(direction, GAIN, column), load(direction, SHIFT, column)
        for row in range(1, len(sums)):
            x = load(sums, row, column)
            slope = fma(load(slopes, row, column), gain, fma(x, by_gain, by_shift))
            store(slopes, row, column, _times_slope(kind, constant, fma(x, gain, shift), slope))


@helper
def _times_slope(kind: int, constant: float, x: Any, factor: Any) -> Any:
    if kind == RELU:
        return if_positive(x, factor)
    if kind == NO_ACTIVATION:
        return factor
    return factor * _curve(kind, constant, x)[1]


@helper
def _curve(kind: int, constant: float, x: Any) -> tuple[Any, Any]:
    """An activation's value, and its slope."""
    zero, one, two, given = splat(0), splat(1), splat(2), splat(constant)
    if kind == LEAKY_RELU:
        slope = if_above(x, zero, one, given)
        return x * slope, slope
    if kind == ELU:
        below = given * _expm1(x)
        return if_above(x, zero, x, below), if_above(x, zero, one, below + given)
    if kind == TANH:
        grown = _expm1(x + x)
        y = grown / (grown + two)
        return y, one - y * y
    if kind == GELU:
        t = one / fma(if_above(x, zero, x, zero - x), splat(ERF_SCALE / math.sqrt(2)), one)
        series, bell = zero, _expm1(x * x * splat(-0.5)) + one
        for factor in ERF_TERMS:
            series = (series + splat(factor)) * t
        tail = series * bell * splat(0.5)
        chance = if_above(x, zero, one - tail, tail)
        return x * chance, fma(x * bell, splat(1 / math.sqrt(2 * math.pi)), chance)
    y = one / (two + _expm1(zero - x))
    if kind == SIGMOID:
        return y, y * (one - y)
    return x * y, y * fma(x, one - y, one)  # SiLU


@helper
def _expm1(x: Any) -> Any:
    """exp(x) - 1, as a power of two times a short series. Past 40 either way, x counts as 40."""
    limit = splat(40)
    x = if_above(x, splat(-40), x, splat(-40))
    x = if_above(splat(0) - x, splat(-40), x, limit)
    shifted = fma(x, splat(1 / math.log(2)), splat(ROUNDING))
    whole = shifted - splat(ROUNDING)
    rest = fma(whole, splat(LN2_HIGH - math.log(2)), fma(whole, splat(-LN2_HIGH), x))
    series = splat(1 / 5040)
    for factorial in (720, 120, 24, 6, 2, 1):
        series = fma(series, rest, splat(1 / factorial))
    scale = power_of_two(shifted)
    return fma(series * rest, scale, scale - splat(1))
