"""The CPU kernel for small networks: each draw runs whole on a few rows, within the cache.

A unit is one number a row, held for `LANES` rows as a vector. Unit 0 is zero; then come the input's
units, and each layer's. A layer's taps are the units that each of its positions reads: a linear
layer has one position, and a convolution one a pixel.
"""

import math
from typing import Any

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import inlined, kernel
from distspace.support.lanes import load, splat, store, where_less

LANES = 32
PART = 16  # the rows of a product's innermost loop, whose sums must fit in registers
LEAST_LOG_LIKELIHOOD = -300.0  # so that its reciprocal can be squared
AFFINE, MAXIMUM, SUM, BATCH_NORM, LAYER_NORM, TANH, SIGMOID, SILU, GELU = range(9)
ROLES = ("weight", "bias", "running_mean", "running_var")
# `first` is its first unit; `table` and `count` place its taps; a role places a tensor in a draw,
# or is -1; `floor` is 0 where a ReLU follows, and otherwise minus infinity.
LAYER = np.dtype(
    [(name, np.int64) for name in ("kind", "first", "channels", "positions", "table", "count")]
    + [(role, np.int64) for role in ROLES]
    + [("floor", np.float32), ("eps", np.float32)]
)
ONE, HALF, LN2, MOST_EXPONENT = np.array([1, 0.5, np.log(2), 87], np.float32)
EXPM1 = tuple(np.float32(1 / math.factorial(k)) for k in range(7, 0, -1))
# erfc(h) = t·series(t)·exp(−h²) with t = 1/(1 + p·h), within 1.5e-7: Abramowitz and Stegun, 7.1.26
ERFC = tuple(map(np.float32, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)))
ERFC_P = np.float32(0.3275911 / 2**0.5)


@kernel
def add_outputs(
    layers: Array,
    taps: Array,
    draws: Array,
    x: Array,
    softmax: bool,
    labels: Array,
    sums: Array,
    weights: Array,
    totals: Array,
) -> None:
    """totals[row, sums[j]] += weights[j]·(draw j's outputs, their softmax, or the label's)."""
    first, outputs = layers[-1].first * LANES, layers[-1].channels * layers[-1].positions
    spare = np.empty(first + (outputs + 1) * LANES, np.float32)
    units = spare[-spare.ctypes.data % 64 // 4 :]  # aligned, so that no load spans cache lines
    units[: (1 + x.shape[1]) * LANES] = 0
    shares, pending = np.empty(LANES), np.zeros((totals.shape[2], LANES))
    for start in range(0, len(x), LANES):
        rows = min(LANES, len(x) - start)
        for row in range(rows):
            for k in range(x.shape[1]):
                units[np.uint64((1 + k) * LANES + row)] = x[np.uint64(start + row), k]
        for j in range(len(draws)):
            draw = draws[j]
            for layer in layers:
                _run(layer, taps, draw, units, rows)
            shares[:] = weights[j]
            if softmax:
                _softmax(units, first, outputs, labels[start : start + rows], shares)
            for k in range(len(pending)):
                for row in range(LANES):
                    value = 1 if len(labels) else units[np.uint64(first + k * LANES + row)]
                    pending[k, row] += shares[row] * value
            if j + 1 == len(draws) or sums[j + 1] != sums[j]:
                for row in range(rows):
                    for k in range(len(pending)):
                        totals[np.uint64(start + row), np.uint64(sums[j]), k] += pending[k, row]
                pending[:] = 0


@inlined
def _run(layer: Any, taps: Array, draw: Array, units: Array, rows: int) -> None:
    if layer.kind == AFFINE:
        _affine(layer, taps, draw, units, rows)
    elif layer.kind in (MAXIMUM, SUM):
        _pooled(layer, taps, units)
    elif layer.kind == BATCH_NORM:
        _batch_norm(layer, taps[layer.table], draw, units)
    elif layer.kind == LAYER_NORM:
        _layer_norm(layer, taps[layer.table], draw, units)
    else:
        _curve(layer, taps[layer.table], units)


@inlined
def _affine(layer: Any, taps: Array, draw: Array, units: Array, rows: int) -> None:
    count, weight, bias, last = layer.count, layer.weight, layer.bias, layer.channels - 1
    first, table, positions = layer.first, layer.table, layer.positions
    floor = splat(layer.floor, PART)
    for a in range(0, last + 1, 4):  # four channels at a time share the loads
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        ba, bb = _entry(draw, bias, a, 0), _entry(draw, bias, b, 0)
        bc, bd = _entry(draw, bias, c, 0), _entry(draw, bias, d, 0)
        for position in range(positions):
            for part in range(0, rows, PART):
                sa, sb, sc, sd = splat(ba, PART), splat(bb, PART), splat(bc, PART), splat(bd, PART)
                for k in range(count):
                    tap = taps[np.uint64(table + position * count + k)]
                    h = load(units, tap * LANES + part, PART)
                    sa = sa + splat(draw[np.uint64(weight + a * count + k)], PART) * h
                    sb = sb + splat(draw[np.uint64(weight + b * count + k)], PART) * h
                    sc = sc + splat(draw[np.uint64(weight + c * count + k)], PART) * h
                    sd = sd + splat(draw[np.uint64(weight + d * count + k)], PART) * h
                at, stride = (first + position) * LANES + part, positions * LANES
                store(units, at + a * stride, where_less(sa, floor, floor, sa))
                store(units, at + b * stride, where_less(sb, floor, floor, sb))
                store(units, at + c * stride, where_less(sc, floor, floor, sc))
                store(units, at + d * stride, where_less(sd, floor, floor, sd))


@inlined
def _pooled(layer: Any, taps: Array, units: Array) -> None:
    for position in range(layer.positions):
        reads = layer.table + position * layer.count
        total = _unit(units, taps[reads])
        for k in range(1, layer.count):
            h = _unit(units, taps[np.uint64(reads + k)])
            total = total + h if layer.kind == SUM else _maximum(total, h)
        _write(layer, position, total, units)


@inlined
def _batch_norm(layer: Any, source: int, draw: Array, units: Array) -> None:
    # (h − mean)/√(variance + eps)·weight + bias
    for c in range(layer.channels):
        deviation = np.sqrt(draw[layer.running_var + c] + layer.eps)
        gain = splat(_entry(draw, layer.weight, c, 1) / deviation, LANES)
        mean = splat(draw[layer.running_mean + c], LANES)
        bias = splat(_entry(draw, layer.bias, c, 0), LANES)
        for k in range(c * layer.positions, (c + 1) * layer.positions):
            _write(layer, k, (_unit(units, source + k) - mean) * gain + bias, units)


@inlined
def _layer_norm(layer: Any, source: int, draw: Array, units: Array) -> None:
    # The same, with each row's own mean and variance.
    mean = squares = splat(0, LANES)
    for k in range(layer.channels):
        mean = mean + _unit(units, source + k)
    mean = mean * splat(1 / layer.channels, LANES)
    for k in range(layer.channels):
        squares = squares + (_unit(units, source + k) - mean) * (_unit(units, source + k) - mean)
    store(units, layer.first * LANES, squares)
    for k in range(np.uint64(layer.first * LANES), np.uint64((layer.first + 1) * LANES)):
        units[k] = ONE / np.sqrt(units[k] / np.float32(layer.channels) + layer.eps)
    gain = _unit(units, layer.first)
    for k in range(layer.channels):
        weight, bias = _entry(draw, layer.weight, k, 1), _entry(draw, layer.bias, k, 0)
        h = (_unit(units, source + k) - mean) * gain
        _write(layer, k, h * splat(weight, LANES) + splat(bias, LANES), units)


@inlined
def _curve(layer: Any, source: int, units: Array) -> None:
    kind, given, result = layer.kind, np.uint64(source * LANES), np.uint64(layer.first * LANES)
    places = range(np.uint64(layer.channels * LANES))
    if kind == TANH:
        for k in places:
            power, excess = _exp_parts(units[given + k] + units[given + k])
            expm1 = power * excess + (power - ONE)
            units[result + k] = expm1 / (expm1 + (ONE + ONE))
    elif kind == GELU:  # h·Φ(h)
        for k in places:
            h = units[given + k]
            tail = HALF * _series(ERFC, ONE / (ONE + ERFC_P * abs(h))) * _exp(-HALF * h * h)
            units[result + k] = h * (tail if h < 0 else ONE - tail)
    else:
        for k in places:
            h = units[given + k]
            units[result + k] = (h if kind == SILU else ONE) / (ONE + _exp(-h))


@inlined
def _softmax(units: Array, first: int, outputs: int, labels: Array, shares: Array) -> None:
    """Turn the logits into odds, and divide `shares` by their sums, times the labels' own odds."""
    places, most = range(first, first + outputs * LANES, LANES), load(units, first, LANES)
    for at in places:
        most = _maximum(most, load(units, at, LANES))
    for at in places:
        store(units, at, load(units, at, LANES) - most)
    for row in range(len(labels)):  # in double precision, for its range
        log = units[first + labels[row] * LANES + row]
        shares[row] *= np.exp(LEAST_LOG_LIKELIHOOD if log < LEAST_LOG_LIKELIHOOD else log)
    for k in range(np.uint64(first), np.uint64(first + outputs * LANES)):
        units[k] = _exp(units[k])
    total = splat(0, LANES)
    for at in places:
        total = total + load(units, at, LANES)
    store(units, 0, total)
    for row in range(LANES):
        shares[row] /= units[row]
    store(units, 0, splat(0, LANES))


@inlined
def _exp_parts(t: Any) -> tuple[Any, Any]:
    """`exp(t) = 2ⁿ·(1 + excess)`, for `t` cut to float32's range. Unlike libm's, it vectorises."""
    t = np.copysign(MOST_EXPONENT, t) if abs(t) > MOST_EXPONENT else t
    n = np.rint(t / LN2) if t == t else ONE
    return np.int32((np.int32(n) + 127) << 23).view(np.float32), _series(EXPM1, t - n * LN2)


@inlined
def _exp(t: Any) -> Any:
    power, excess = _exp_parts(t)
    return power + power * excess


@inlined
def _series(coefficients: tuple[Any, ...], t: Any) -> Any:
    """A polynomial with no constant term, highest power first."""
    total = np.float32(0)
    for coefficient in coefficients:
        total = (total + coefficient) * t
    return total


@inlined
def _unit(units: Array, number: int) -> Any:
    return load(units, number * LANES, LANES)


@inlined
def _entry(draw: Array, place: int, index: int, absent: float) -> Any:
    return np.float32(absent) if place < 0 else draw[np.uint64(place + index)]


@inlined
def _write(layer: Any, number: int, h: Any, units: Array) -> None:
    floor = splat(layer.floor, LANES)
    store(units, (layer.first + number) * LANES, where_less(h, floor, floor, h))


@inlined
def _maximum(a: Any, b: Any) -> Any:
    """NaN if either is."""
    return where_less(b, a, a, where_less(a, splat(np.inf, LANES), b, a))
