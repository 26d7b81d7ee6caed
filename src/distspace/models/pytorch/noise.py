"""Draws around a centre, as a function of a seed that is the same on every device.

A draw's noise is a window into one long sequence of truncated normal numbers. That costs no
arithmetic, whereas PyTorch's generators are slow on a CPU and differ between devices. The
sequence and the rule for windows are part of the model file format.
"""

import enum
from functools import lru_cache

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from distspace.models.pytorch.batches import sent
from distspace.support.arrays import Array

WINDOWS = 1 << 18
STRIDE = 162_013  # odd, so that a component's windows are distinct; WINDOWS over the golden ratio
TRUNCATION = 3.0


class Kind(enum.IntEnum):
    """How a draw `w` comes from the centre `μ`, the noise `z` and its tensor's scale `s`."""

    POINT = 0  # w = μ
    GAUSSIAN = 1  # w = μ + s·z
    DROPCONNECT = 2  # each weight is zero with probability s, and otherwise μ/(1 − s)
    DROPOUT = 3  # the same, for all the weights that leave one unit: the tensor's second axis


def _quantile(level: Array) -> Array:
    tail = ndtr(-TRUNCATION)
    return np.asarray(ndtri(tail + level * (1 - 2 * tail)))


@lru_cache(maxsize=4)
def _sequence(length: int, device: torch.device) -> Tensor:
    # NumPy promises that a bit generator's raw stream never changes.
    level = (np.random.PCG64(0).random_raw(length) >> np.uint64(11)) * 2.0**-53
    return torch.from_numpy(_quantile(level).astype(np.float32)).to(device)


def windows(size: int, device: torch.device) -> Tensor:
    """Every window of `size` numbers, by its start. They are views of the one sequence."""
    return _sequence((size // WINDOWS + 2) * WINDOWS, device).unfold(0, size, 1)


def perturb(centres: list[Tensor], kind: Kind, scales: Array, seeds: Array, numbers: Array) -> None:
    """Turn `centres[:][j]` into draw `numbers[j]` of the component with `scales[j]` and `seeds[j]`.

    Draws come in pairs with opposite noise, which cancels the first-order error of their mean.
    """
    sizes = [centre.numel() // len(centre) for centre in centres]
    device, dtype = centres[0].device, centres[0].dtype
    starts = sent((seeds % WINDOWS + numbers // 2 * STRIDE) % WINDOWS, device)
    flat = windows(sum(sizes), device).index_select(0, starts).to(dtype)
    noise = [z.view(c.shape) for z, c in zip(flat.split(sizes, dim=1), centres, strict=True)]
    sign = (1 - 2 * (numbers % 2))[:, None]

    def by_tensor(values: Array) -> list[Tensor]:
        table = sent(np.broadcast_to(values, scales.shape).T, device, dtype)
        return [row.view(-1, *[1] * (c.ndim - 1)) for row, c in zip(table, centres, strict=True)]

    if kind == Kind.GAUSSIAN:
        for centre, scale, z in zip(centres, by_tensor(sign * scales), noise, strict=True):
            centre.addcmul_(scale, z)
        return
    thresholds = np.where(scales > 0, _quantile(scales), -np.inf)
    parts = (centres, noise, *map(by_tensor, (sign, thresholds, 1 / (1 - scales))))
    for centre, z, flip, threshold, gain in zip(*parts, strict=True):
        if kind == Kind.DROPOUT:
            z = z[(slice(None), slice(1), slice(None), *[slice(1)] * z.ndim)[: z.ndim]]
        centre.mul_((z * flip).ge_(threshold).mul_(gain))
