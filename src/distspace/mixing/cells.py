"""Integrals of a likelihood over Gaussian components, by cells around nodes.

A component's mass in a cell is exact, and the likelihood is taken at the cell's node. Some of what
a component has beyond a bound lies on that bound, so a rate of exactly zero stays possible.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from distspace.mixing.kernels import Kernel
from distspace.support.arrays import Array

REACH, STEP = 5.0, 0.2  # of nodes around a component, in its widths
# The most nodes along an axis, by the number of axes that a likelihood ties together.
MOST_NODES = {1: 1024, 2: 48, 3: 16}
ON_BOUND = 0.2  # that share; the rest is dropped
TINY = 1e-300  # the cell of exactly zero is this wide, and a point mass far narrower


def place_nodes(centres: Array, widths: Array, most: int) -> Array:
    """Nodes along one axis, as close everywhere as the narrowest component nearby needs."""
    ends = np.unique([centres - REACH * widths, centres + REACH * widths])
    near = np.abs((ends[1:] + ends[:-1])[:, None] / 2 - centres) < REACH * widths
    steps = np.append(0, np.cumsum(np.diff(ends) * (near / widths).max(axis=1) / STEP + 1e-3))
    levels = np.linspace(0, steps[-1], min(int(steps[-1]) + 2, most))
    return np.asarray(np.interp(levels, steps, ends))


def within(nodes: Array, low: float, high: float) -> Array:
    """The nodes in order and in bounds. A bound that they reach gets a cell of no width."""
    nodes = np.clip(nodes, low, high)
    beside = [np.nextafter(end, to) for end, to in ((low, high), (high, low)) if end in nodes]
    return np.union1d(nodes, beside)


@dataclass(frozen=True, eq=False)
class Cells:
    """A grid over the `axes` of one factor of the likelihood. `box` holds all the bounds."""

    kernel: Kernel
    box: Array
    axes: tuple[int, ...]
    nodes: tuple[Array, ...]

    @cached_property
    def edges(self) -> list[Array]:
        return [np.r_[own[0], (own[1:] + own[:-1]) / 2, own[-1]] for own in self.nodes]

    @cached_property
    def values(self) -> Array:
        """Every node in natural units, of shape (cells, len(axes))."""
        values = np.stack(np.meshgrid(*self.nodes, indexing="ij"), axis=-1)
        values = values.reshape(-1, len(self.axes))
        space = self.kernel.space
        return space.take(self.axes).to_values(values) if space.log else values

    def masses(self, centres: Array, widths: Array) -> Array:
        """Each component's probability of each cell, of shape (components, cells)."""
        result = np.ones((len(centres), 1))
        for axis, edges in zip(self.axes, self.edges, strict=True):
            centre, width = centres[:, [axis]], widths[:, [axis]]
            with np.errstate(over="ignore"):
                z = (edges - centre) / width
                beyond = ndtr((self.box[axis] - centre) / width * [1, -1])
            # Tails keep their digits, and a flat trace leaves no row without a posterior.
            along = np.diff(z > 0, axis=1) - np.diff(np.where(z > 0, 1, -1) * ndtr(-np.abs(z)))
            along += 1e-30 * np.diff(edges) / width.max()
            along[:, [0, -1]] += ON_BOUND * beyond * (edges[[0, -1]] == self.box[axis])
            along /= 1 - (1 - ON_BOUND) * beyond.sum(axis=1, keepdims=True)
            result = (result[:, :, None] * along[:, None]).reshape(len(centres), -1)
        return result

    def likelihoods(self, X: Array) -> Array:
        """Of each row at each node, over the row's greatest; or zeros, if it has none."""
        logs = self.kernel.factor(self.axes, self.values, X)
        peaks = logs.max(axis=1, keepdims=True)
        logs -= np.where(peaks > -np.inf, peaks, 0)
        # The floor keeps `exp` off its slow path for underflow.
        np.exp(np.maximum(logs, -300, out=logs), out=logs)
        logs[peaks[:, 0] == -np.inf] = 0
        return logs
