"""Envelopes: the distribution of `z` in `w = centre + scale·z`, along one axis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
from scipy.special import ndtr, ndtri

from distspace.support.arrays import Array
from distspace.support.stored import stored

_legendre = cache(np.polynomial.legendre.leggauss)


class Envelope(ABC):
    """The shape of a component along one axis: the distribution of `z` in `w = centre + scale·z`.

    Subclass it with `pdf`, `cdf` and `ppf`. Each takes an array of any shape and returns one of the
    same. Override `knots` if the density has kinks, and `ramp` to give `Neuron` a closed form.

    Attributes
    ----------
    scale_per_spacing : float, default 1
        The scale, over a grid's spacing, at which neighbouring components join up.

    Examples
    --------
    >>> class Logistic(ds.Envelope):
    ...     def pdf(self, z): return self.cdf(z) * self.cdf(-z)
    ...     def cdf(self, z): return (1 + np.tanh(z / 2)) / 2
    ...     def ppf(self, level): return np.log(level / (1 - level))
    >>> len(ds.Basis.grid([(0, 1)], 8, shape=Logistic()))
    8
    """

    name: ClassVar[str] = "custom"
    scale_per_spacing: ClassVar[float] = 1.0  # the scale at which copies on a grid join up

    @abstractmethod
    def pdf(self, z: Array) -> Array:
        """The density."""

    @abstractmethod
    def cdf(self, z: Array) -> Array:
        """The probability of a value at or below `z`."""

    @abstractmethod
    def ppf(self, level: Array) -> Array:
        """The inverse of `cdf`."""

    def ramp(self, t: Array) -> Array | None:
        """`E max(t − z, 0)`, which is the integral of `cdf`, where it has a closed form."""
        return None

    @property
    def knots(self) -> Array:
        """Points that span the support, between which the density is smooth and varies little."""
        tail = 0.5 * 0.25 ** np.arange(20, 0, -1)
        return self.ppf(np.concatenate([tail, [0.3, 0.5, 0.7], 1 - tail[::-1]]))

    def fine_rule(self, low: Array, high: Array, order: int) -> tuple[Array, Array]:
        """Many nodes and weights, (k, nodes), for the envelope cut to each `low ≤ z ≤ high`."""
        nodes, weights = _legendre(order)
        edges = np.clip(self.knots, low[:, None], high[:, None])[..., None]
        half = np.diff(edges, axis=1) / 2
        z = edges[:, :-1] + half * (1 + nodes)
        mass = (np.where(half > 0, self.pdf(z), 0) * half * weights).reshape(len(low), -1)
        return z.reshape(len(low), -1), mass / mass.sum(axis=1, keepdims=True)


ENVELOPES: dict[str, type[Envelope]] = {}
EnvelopeClass = TypeVar("EnvelopeClass", bound=type[Envelope])


def _registered(cls: EnvelopeClass) -> EnvelopeClass:
    ENVELOPES[cls.name] = cls
    return stored(f"envelope/{cls.name}")(cls)


@_registered
@dataclass(frozen=True)
class Hat(Envelope):
    """The density `1 − |z|` on `|z| ≤ 1`."""

    name = "hat"

    @property
    def knots(self) -> Array:
        return np.array([-1.0, 0.0, 1.0])

    def pdf(self, z: Array) -> Array:
        return np.asarray(np.maximum(1 - np.abs(z), 0))

    def cdf(self, z: Array) -> Array:
        tail = self.pdf(z) ** 2 / 2
        return np.asarray(np.where(z < 0, tail, 1 - tail))

    def ppf(self, level: Array) -> Array:
        return np.asarray(np.sign(level - 0.5) * (1 - np.sqrt(2 * np.minimum(level, 1 - level))))

    def ramp(self, t: Array) -> Array:
        height = self.pdf(t)
        return np.asarray(np.maximum(t, 0) + height * height * height / 6)


@_registered
@dataclass(frozen=True)
class Uniform(Envelope):
    """The density `1/2` on `|z| ≤ 1`."""

    name = "uniform"
    scale_per_spacing = 0.5

    @property
    def knots(self) -> Array:
        return np.array([-1.0, 1.0])

    def pdf(self, z: Array) -> Array:
        return np.where(np.abs(z) <= 1, 0.5, 0.0)

    def cdf(self, z: Array) -> Array:
        return np.asarray(np.clip((z + 1) / 2, 0, 1))

    def ppf(self, level: Array) -> Array:
        return np.asarray(2 * level - 1)

    def ramp(self, t: Array) -> Array:
        return np.asarray(self.cdf(t) ** 2 + np.maximum(t - 1, 0))


@_registered
@dataclass(frozen=True)
class Gaussian(Envelope):
    """The standard normal density. Like every envelope, it is truncated to the basis's bounds."""

    name = "gaussian"

    @property
    def knots(self) -> Array:
        return np.linspace(-9, 9, 7)  # beyond lies a mass of 2e-19

    def pdf(self, z: Array) -> Array:
        return np.asarray(np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi))

    def cdf(self, z: Array) -> Array:
        return np.asarray(ndtr(z))

    def ppf(self, level: Array) -> Array:
        return np.asarray(ndtri(level))

    def ramp(self, t: Array) -> Array:
        return np.asarray(t * self.cdf(t) + self.pdf(t))


class _Frozen(Envelope):
    """Asks a frozen SciPy distribution."""

    @property
    @abstractmethod
    def frozen(self) -> Any: ...

    def pdf(self, z: Array) -> Array:
        return np.asarray(self.frozen.pdf(z))

    def cdf(self, z: Array) -> Array:
        return np.asarray(self.frozen.cdf(z))

    def ppf(self, level: Array) -> Array:
        return np.asarray(self.frozen.ppf(level))

    def fine_rule(self, low: Array, high: Array, order: int) -> tuple[Array, Array]:
        # In probability rather than in z, since these densities may jump or have poles.
        nodes, weights = _legendre(order)
        tail = 0.5 * 0.125 ** np.arange(12, 0, -1)
        edges = np.concatenate([[0], tail, [0.25, 0.5, 0.75], 1 - tail[::-1], [1]])[:, None]
        half = np.diff(edges, axis=0) / 2
        share = (edges[:-1] + half * (1 + nodes)).ravel()
        below, above = self.cdf(low)[:, None], self.cdf(high)[:, None]
        z = np.clip(self.ppf(below + share * (above - below)), low[:, None], high[:, None])
        return z, np.broadcast_to((half * weights).ravel(), z.shape)


@stored("envelope/scipy")
@dataclass(frozen=True)
class NamedSciPy(_Frozen):
    """`scipy.stats.<family>(*arguments)`: the shape arguments, then `loc` and `scale`."""

    family: str
    arguments: tuple[float, ...]

    def __post_init__(self) -> None:
        if not np.isfinite(self.frozen.median()):
            raise ValueError(f"{self.arguments} are not valid for scipy.stats.{self.family}")

    @cached_property
    def frozen(self) -> Any:
        from scipy import stats

        family = getattr(stats, self.family, None)
        if not isinstance(family, stats.rv_continuous):
            raise ValueError(f"scipy.stats has no continuous distribution {self.family!r}")
        return family(*map(float, self.arguments))


@dataclass(frozen=True)
class UserSciPy(_Frozen):
    """A frozen distribution of the user's own class. It is code, so no model file holds it."""

    distribution: Any

    @property
    def frozen(self) -> Any:
        return self.distribution


def as_envelope(shape: Any) -> Envelope:
    """The envelope for a name or a frozen SciPy distribution. A point is a hat of scale zero."""
    if isinstance(shape, Envelope):
        return shape
    if isinstance(shape, str) and shape in (*ENVELOPES, "point"):
        return ENVELOPES.get(shape, Hat)()
    if not hasattr(shape, "dist"):
        raise ValueError(
            f"unknown shape {shape!r}; give point, {', '.join(ENVELOPES)}, an Envelope or a frozen "
            "SciPy distribution such as scipy.stats.beta(2, 5)"
        )
    from scipy import stats

    family: Any = shape.dist
    if not isinstance(shape.dist, stats.rv_continuous):
        raise ValueError("a discrete distribution is a set of points: use Basis.at(bounds, points)")
    named = type(getattr(stats, str(family.name), None))
    if named is not shape.dist.__class__:
        return UserSciPy(shape)
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(names, shape.args, strict=False)) | shape.kwds
    return NamedSciPy(family.name, tuple(float(given[name]) for name in names))
