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


def windows(starts: Array, centres: list[Tensor]) -> list[Tensor]:
    """For each of `centres`, which are stacked (k, ...), noise of its shape and type."""
    sizes = [centre.numel() // len(centre) for centre in centres]
    total = sum(sizes)
    sequence = _sequence((total // WINDOWS + 2) * WINDOWS, centres[0].device)
    rows = [sequence[start : start + total] for start in starts.tolist()]
    noise = (torch.stack(rows) if len(rows) > 1 else rows[0][None]).to(centres[0].dtype)
    return [z.view(c.shape) for z, c in zip(noise.split(sizes, dim=1), centres, strict=True)]


def drawn(
    centres: list[Tensor], kind: Kind, scales: Array, seeds: Array, numbers: Array
) -> list[Tensor]:
    """Draw `numbers[j]` of the component with `centres[:][j]`, `scales[j]` and `seeds[j]`.

    Draws come in pairs with opposite noise, which cancels the first-order error of their mean.
    They overwrite `centres`.
    """
    if kind == Kind.POINT:
        return centres
    noise = windows((seeds % WINDOWS + numbers // 2 * STRIDE) % WINDOWS, centres)
    sign = (1 - 2 * (numbers % 2))[:, None]

    def by_tensor(values: Array) -> list[Tensor]:
        table = torch.tensor(np.broadcast_to(values, scales.shape).T).to(centres[0])
        return [row.view(-1, *[1] * (c.ndim - 1)) for row, c in zip(table, centres, strict=True)]

    if kind == Kind.GAUSSIAN:
        return list(map(Tensor.addcmul_, centres, by_tensor(sign * scales), noise))
    if kind == Kind.DROPOUT:
        noise = [
            z[(slice(None), slice(1), slice(None), *[slice(1)] * z.ndim)[: z.ndim]] for z in noise
        ]
    thresholds = np.where(scales > 0, _quantile(scales), -np.inf)
    parts = (centres, noise, *map(by_tensor, (sign, thresholds, 1 / (1 - scales))))
    return [
        centre.mul_((z * flip).ge_(threshold).mul_(gain))
        for centre, z, flip, threshold, gain in zip(*parts, strict=True)
    ]
