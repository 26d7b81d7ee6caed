"""A set of components: envelopes moved to centres, shrunk to scales and cut to a box."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from distspace.basis.envelopes import Envelope, as_envelope
from distspace.basis.nodes import gauss_rule, sobol_points
from distspace.basis.space import Bounds, Space, as_space
from distspace.support.arrays import Array, Seed, require_array, require_indices
from distspace.support.stored import stored

LARGEST_GRID = 1 << 22
MOST_ORDER, PANEL_ORDER = 128, 16  # one rule costs the cube of its order, so more nodes get panels
GAUSS_AXES = 3  # with more axes than this, Sobol nodes beat a product of Gauss rules


@stored("basis")
@dataclass(frozen=True, eq=False, repr=False)
class Basis:
    """Components `φ_i`: along each axis, `w = centre + scale·z`, conditioned to lie in bounds.

    Build one with `grid`, `sobol` or `at`, and join two with `|`. A `shape` is "hat", "gaussian",
    "uniform", "point", a frozen SciPy distribution of `z`, or an `Envelope`.

    `bounds` are written as for `FunctionModel`; give the model's own. Along a logarithmic axis,
    `log10 w = log10 centre + scale·z`: centres are in natural units, and scales in decades.

    Attributes
    ----------
    bounds : ndarray of shape (p, 2)
        One (low, high) a parameter.
    centres, scales : ndarray of shape (n, p)
        A scale of zero makes the component a point along that axis.
    envelopes : tuple of Envelope
        The shapes in use.
    kinds : ndarray of shape (n,)
        Each component's place in `envelopes`.
    log : tuple of int
        The numbers of the logarithmic axes.

    Examples
    --------
    >>> ds.Basis.grid([(0, 1)], 5) | ds.Basis.at([(0, 1)], [0.3])
    <Basis of 6 components over 1 parameters>
    """

    bounds: Array
    centres: Array
    scales: Array
    envelopes: tuple[Envelope, ...]
    kinds: Array
    log: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require_array("bounds", self.bounds, np.float64, (None, 2))
        low, high = self.space.bounds.T
        require_array("centres", self.centres, np.float64, (None, len(low)))
        require_array("scales", self.scales, np.float64, self.centres.shape)
        require_array("kinds", self.kinds, np.int64, (len(self),))
        require_indices("kinds", self.kinds, len(self.envelopes))
        if not len(self) or not all(isinstance(shape, Envelope) for shape in self.envelopes):
            raise ValueError("a basis needs one or more components, each with an envelope")
        if (self.scales < 0).any():
            raise ValueError("scales must not be negative")
        for index, _ in np.argwhere((self.centres < low) | (self.centres > high)):
            raise ValueError(f"centre {index}, {self.centres[index].tolist()}, is out of bounds")
        # Every component has at least `reach` of its scales within the bounds, on one side.
        reach = self.space.span.min() / 2 / (self.scales.max() or 1) * np.array([-1, 0, 1])
        if not all((np.diff(envelope.cdf(reach)) > 0).all() for envelope in self.envelopes):
            for index, _ in np.argwhere(~(self._truncation[1] > 0)):
                raise ValueError(f"component {index} has no mass inside the bounds")

    @cached_property
    def space(self) -> Space:
        return Space(self.bounds, log=self.log)

    @cached_property
    def places(self) -> Array:
        """The centres, with logarithms along the logarithmic axes."""
        return self.space.to_places(self.centres)

    @classmethod
    def at(
        cls, bounds: Bounds, centres: ArrayLike, scales: ArrayLike = 0.0, shape: Any = "hat"
    ) -> Self:
        """Components at given centres.

        Parameters
        ----------
        bounds : array-like of shape (p, 2), list or dict
        centres : array-like of shape (n, p), or (n,) for one parameter
        scales : float, or array-like of shape (p,) or (n, p), default 0
            Zero gives point masses.
        shape : str, Envelope or frozen SciPy distribution, default "hat"

        Returns
        -------
        Basis

        Examples
        --------
        >>> ds.Basis.at([(0, 1), (0, 9)], [[0.5, 3]], scales=[0.1, 2]).scales
        array([[0.1, 2. ]])
        """
        space = as_space(bounds)
        places, widths = np.array(centres, dtype=np.float64), np.array(scales, dtype=np.float64)
        if len(space) == 1 and places.ndim == 1:
            places, widths = places[:, None], widths.reshape(-1, 1)
        if widths.shape[::-1] not in {(), (1,), (1, 1), places.shape[1:], places.shape[::-1]}:
            raise ValueError(f"scales has shape {widths.shape}, but centres has {places.shape}")
        widths = np.broadcast_to(widths, places.shape) * (shape != "point")
        kinds = np.zeros(len(places), np.int64)
        return cls(space.bounds, places, widths, (as_envelope(shape),), kinds, space.log)

    @classmethod
    def grid(cls, bounds: Bounds, count: int | Sequence[int], shape: Any = "hat") -> Self:
        """Evenly spaced components, wide enough to join up.

        Parameters
        ----------
        bounds : array-like of shape (p, 2), list or dict
        count : int, or one for each axis
            The centres along each axis. A single one stands in the middle.
        shape : str, Envelope or frozen SciPy distribution, default "hat"

        Returns
        -------
        Basis

        Examples
        --------
        >>> ds.Basis.grid([(0, 1)], 3).centres.ravel()
        array([0. , 0.5, 1. ])
        """
        space = as_space(bounds)
        box = space.box
        counts = _checked_counts(count, len(box))
        require_small_grid(math.prod(counts.tolist()))
        axes = [
            np.linspace(ends[0], ends[1], n) if n > 1 else ends.mean(keepdims=True)
            for ends, n in zip(box, counts, strict=True)
        ]
        places = np.indices(counts.tolist()).reshape(len(box), -1)
        centres = np.column_stack([axis[own] for axis, own in zip(axes, places, strict=True)])
        scales = space.span / np.maximum(counts - 1, 1) * as_envelope(shape).scale_per_spacing
        return cls.at(bounds, space.to_values(centres), scales, shape)

    @classmethod
    def sobol(cls, bounds: Bounds, count: int, shape: Any = "hat", random_state: Seed = 0) -> Self:
        """Components at scrambled Sobol points, as wide as on a grid of that size.

        Parameters
        ----------
        bounds : array-like of shape (p, 2), list or dict
        count : int
            The number of components in all.
        shape : str, Envelope or frozen SciPy distribution, default "hat"
        random_state : int, numpy.random.Generator or None, default 0

        Returns
        -------
        Basis

        Examples
        --------
        >>> ds.Basis.sobol([(0, 1)] * 5, 64).centres.shape
        (64, 5)
        """
        space = as_space(bounds)
        _checked_counts(count, 1)
        seed = int(np.random.default_rng(random_state).integers(1 << 32))
        scales = space.span * count ** (-1 / len(space)) * as_envelope(shape).scale_per_spacing
        places = space.box[:, 0] + space.span * sobol_points(int(count), len(space), seed)
        return cls.at(bounds, space.to_values(places), scales, shape)

    @staticmethod
    def product(blocks: Sequence["Basis"], tied: bool = False) -> "ProductBasis":
        """Independent blocks of parameters, end to end, each with a mixture of its own.

        The problem is convex in one untied block at a time, and not as a whole.

        Parameters
        ----------
        blocks : sequence of Basis
        tied : bool, default False
            Whether all the blocks share one set of weights.

        Returns
        -------
        ProductBasis
            For the `basis` argument of `fit`.

        Examples
        --------
        >>> ds.Basis.product([ds.Basis.grid([(0, 1)], 8)] * 3).bounds.shape
        (3, 2)
        """
        if tied and any(len(block) != len(blocks[0]) for block in blocks):
            raise ValueError("tied blocks must have the same number of components")
        distinct = list(dict.fromkeys(blocks))  # a layer repeats one basis: hold it once
        return ProductBasis(tuple(distinct), tuple(map(distinct.index, blocks)), tied)

    def __len__(self) -> int:
        return len(self.centres)

    def __repr__(self) -> str:
        return f"<Basis of {len(self)} components over {len(self.bounds)} parameters>"

    def __or__(self, other: "Basis") -> "Basis":
        if not np.array_equal(self.bounds, other.bounds) or self.log != other.log:
            raise ValueError("bases in a union must have the same bounds")
        envelopes = self.envelopes + tuple(e for e in other.envelopes if e not in self.envelopes)
        renumbered = np.array([envelopes.index(e) for e in other.envelopes], dtype=np.int64)
        return Basis(
            self.bounds,
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.scales, other.scales]),
            envelopes,
            np.concatenate([self.kinds, renumbered[other.kinds]]),
            self.log,
        )

    def take(self, indices: Array | slice) -> Self:
        """The components at `indices`."""
        centres, scales, kinds = self.centres[indices], self.scales[indices], self.kinds[indices]
        return replace(self, centres=centres, scales=scales, kinds=kinds)

    def by_envelope(self, indices: Array | None = None) -> Iterator[tuple[Envelope, Array]]:
        """Each envelope in use, with the places (in `indices`, if given) that have it."""
        kinds = self.kinds if indices is None else self.kinds[indices]
        for kind, envelope in enumerate(self.envelopes):
            if len(places := np.flatnonzero(kinds == kind)):
                yield envelope, places

    def limits(self, indices: Array) -> tuple[Array, Array]:
        """The bounds in terms of `z`, each (k, p). They are infinite where the scale is zero."""
        scales = self.scales[indices]
        with np.errstate(all="ignore"):
            low, high = (self.space.box.T[:, None] - self.places[indices]) / scales
        return np.where(scales > 0, low, -np.inf), np.where(scales > 0, high, np.inf)

    @cached_property
    def _truncation(self) -> tuple[Array, Array]:
        """Each envelope's probability below the bounds, and within them; each is (n, p)."""
        below, mass = np.zeros(self.scales.shape), np.ones(self.scales.shape)
        for envelope, own in self.by_envelope() if self.scales.any() else ():
            below[own], above = map(envelope.cdf, self.limits(own))
            mass[own] = above - below[own]
        return below, mass

    def quantiles(self, indices: Array, levels: Array) -> Array:
        """For each of `indices`, the parameters at `levels`, (k, p), of that component's axes."""
        if not len(axes := np.flatnonzero(self.scales.any(axis=0))):
            return self.centres.take(indices, axis=0)
        scales, below, mass = (
            a[:, axes].take(indices, axis=0) for a in (self.scales, *self._truncation)
        )
        z = below + mass * levels[:, axes]
        for envelope, places in self.by_envelope(indices):
            own = slice(None) if len(places) == len(z) else places
            z[own] = envelope.ppf(z[own])
        places = self.places.take(indices, axis=0)
        places[:, axes] += scales * np.where(scales > 0, z, 0)
        return self.space.to_values(places)

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        """One draw `w ~ φ_i` for each `i` of `indices`, of shape (k, p)."""
        return self.quantiles(indices, rng.random((len(indices), len(self.bounds))))

    def density(self, points: Array, axes: Sequence[int]) -> Array:
        """Each component's marginal density over `axes` at `points`, of shape (k, n)."""
        axes, places = list(axes), self.space.take(axes).to_places(points)
        result = np.empty((len(points), len(self)))
        for envelope, own in self.by_envelope():
            centres, scales, mass = (
                a[own][:, axes] for a in (self.places, self.scales, self._truncation[1])
            )
            along = envelope.pdf((places[:, None] - centres) / scales)
            result[:, own] = (along / (scales * mass)).prod(axis=2)
        low, high = self.bounds[axes].T
        return np.where(((low <= points) & (points <= high)).all(axis=1)[:, None], result, 0)

    def mass_within(self, low: float, high: float, axis: int) -> Array:
        """Each component's probability of `low ≤ w ≤ high` along `axis`, of shape (n,)."""
        centres, scales = self.centres[:, axis], self.scales[:, axis]
        result = 1.0 * ((low <= centres) & (centres <= high))
        ends = np.clip([[low], [high]], *self.bounds[axis])
        ends = self.space.take([axis]).to_places(ends)
        spread = np.flatnonzero(scales)
        for envelope, places in self.by_envelope(spread):
            own = spread[places]
            below, above = envelope.cdf((ends - self.places[own, axis]) / scales[own])
            result[own] = (above - below) / self._truncation[1][own, axis]
        return result

    def rule(self, indices: Array, nodes: int, seed: int = 0) -> tuple[Array, Array]:
        """At most `nodes` points, (k, m, p), and their weights, (k, m), for each component.

        The components must spread along the same axes. A few axes get a product of Gauss rules;
        more get the Sobol points scrambled by `seed`.
        """
        axes = np.flatnonzero(self.scales[indices[0]])
        if len(axes) > GAUSS_AXES:
            levels = np.zeros((len(indices), nodes, len(self.bounds)))
            levels[..., axes] = sobol_points(nodes, len(axes), seed)
            points = self.quantiles(indices.repeat(nodes), levels.reshape(-1, len(self.bounds)))
            return points.reshape(levels.shape), np.full(levels.shape[:2], 1 / nodes)

        points, weights = self.places[indices][:, None], np.ones((len(indices), 1))
        for axis in axes.tolist():
            z, mass = self._axis_rule(indices, axis, int(nodes ** (1 / len(axes)) + 1e-9))
            points = points[:, :, None].repeat(z.shape[1], axis=2)
            points[..., axis] += (self.scales[indices, axis, None] * z)[:, None]
            points = points.reshape(len(indices), -1, len(self.bounds))
            weights = (weights[:, :, None] * mass[:, None]).reshape(len(indices), -1)
        return self.space.to_values(points), weights

    def _axis_rule(self, indices: Array, axis: int, order: int) -> tuple[Array, Array]:
        panels, order = (order // PANEL_ORDER, PANEL_ORDER) if order > MOST_ORDER else (1, order)
        z, mass = np.empty((2, len(indices), panels * order))
        for envelope, places in self.by_envelope(indices):
            # Components that the bounds do not cut share one rule.
            ends = np.stack(self.limits(indices[places]))[..., axis]
            ends, owner = np.unique(
                np.clip(ends, *envelope.knots[[0, -1]]), axis=1, return_inverse=True
            )
            low, high = ends
            if panels > 1:  # of equal mass
                levels = np.linspace(envelope.cdf(low), envelope.cdf(high), panels + 1, axis=1)
                edges = np.column_stack([low, envelope.ppf(levels[:, 1:-1]), high])
                low, high = edges[:, :-1].ravel(), edges[:, 1:].ravel()
            rules = gauss_rule(*envelope.fine_rule(low, high, order + 8), order)
            z[places], mass[places] = (r.reshape(-1, z.shape[1])[owner.ravel()] for r in rules)
        return z, mass / panels


def require_small_grid(total: int) -> None:
    """Refuse a grid before it is built."""
    if total > LARGEST_GRID:
        raise ValueError(
            f"this grid has {total:,} components, too many for memory; use fewer centres, "
            "Basis.sobol or Basis.product, or give no basis and let fit grow one"
        )


def _checked_counts(count: int | Sequence[int], axes: int) -> Array:
    counts = np.asarray(count)
    if counts.dtype.kind not in "iu" or counts.shape not in {(), (axes,)} or (counts < 1).any():
        raise ValueError(f"count must be a positive integer, or one for each axis, not {count!r}")
    return np.broadcast_to(counts, (axes,))


@stored("product-basis")
@dataclass(frozen=True, eq=False)
class ProductBasis:
    """Blocks of parameters, end to end: block `j` has the basis `bases[layout[j]]`."""

    bases: tuple[Basis, ...]
    layout: tuple[int, ...]
    tied: bool

    def __post_init__(self) -> None:
        if not self.layout or not all(isinstance(basis, Basis) for basis in self.bases):
            raise ValueError("a product needs one or more blocks, each a Basis")
        require_indices("layout", np.asarray(self.layout), len(self.bases))

    @property
    def blocks(self) -> list[Basis]:
        return [self.bases[place] for place in self.layout]

    @property
    def bounds(self) -> Array:
        return np.concatenate([block.bounds for block in self.blocks])

    @property
    def log(self) -> tuple[int, ...]:
        flags = [axis in block.log for block in self.blocks for axis in range(len(block.bounds))]
        return tuple(np.flatnonzero(flags).tolist())
