"""Likelihoods `f(x | w)` as models. A row of `X` holds an observation and what is known of it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln, xlogy

from distspace.basis import Basis, checked_bounds
from distspace.estimators.mixing.search import ModeSearch
from distspace.models.base import Rows, Search
from distspace.models.bounded import BoundedModel
from distspace.support.arrays import Array, blocks
from distspace.support.stored import UserCode, stored

LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class Kernel(BoundedModel):
    """As a model, `u_w(x) = f(x | w) / exp(peak)`, with each row's peak as its last input.

    Attributes:
        known: The argument that gives what is known of each row, such as its standard error.
        default: Its value when it is not given; None where it must be.
        domain: The values that a parameter can take.
    """

    box: Array | None = None
    known: ClassVar[str | None] = None
    default: ClassVar[float | None] = None
    domain: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    @abstractmethod
    def table(self, x: Array, known: Any) -> Array:
        """Checked rows, from observations (N,) or (N, d)."""

    @abstractmethod
    def log_likelihoods(self, w: Array, X: Array) -> Array:
        """`log f(x | w)` for `w`, (k, p): of shape (N, k)."""

    @abstractmethod
    def modes(self, X: Array) -> Array:
        """The `w` within bounds that explains each row best."""

    @abstractmethod
    def peaks(self, X: Array) -> Array:
        """Each row's log-likelihood at its mode."""

    @abstractmethod
    def bounded(self, X: Array, bounds: Any) -> Self:
        """This kernel on `bounds`, or else on a box that holds the maximum for `X`."""

    @property
    def bounds(self) -> Array:
        if self.box is None:
            raise ValueError("a kernel gets its bounds from npmle")
        return self.box

    def evaluate(self, w: Array, X: Array) -> Array:
        ratios = self.log_likelihoods(w, X[:, :-1]) - X[:, -1:]
        # The floor is far below any row's share; it keeps `exp` off its slow path for underflow.
        return np.asarray(np.exp(np.maximum(ratios, -300, out=ratios), out=ratios))

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        return ModeSearch(self, rows, rng, self.modes(rows.X[:, :-1]))


class Family(Kernel):
    """A kernel with a formula for its mode, and with one peak along each axis."""

    @abstractmethod
    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        """Along one axis. The arguments broadcast."""

    @abstractmethod
    def estimate(self, x: Array, known: Array) -> Array:
        """The mode."""

    @abstractmethod
    def check(self, x: Array, known: Array) -> None:
        """Refuse values that the kernel cannot have produced."""

    def table(self, x: Array, known: Any) -> Array:
        known = np.asarray(known, dtype=np.float64)
        known = known[:, None] if known.shape == (len(x),) else known
        x = x.reshape(len(x), -1)
        if known.shape not in {(), x.shape[1:], (1, x.shape[1]), (len(x), 1), x.shape}:
            raise ValueError(f"{self.known} has shape {known.shape}, but x has {x.shape}")
        known = np.broadcast_to(known, x.shape)
        require(
            str(self.known), known, np.isfinite(known) & (known >= 0), "finite and not negative"
        )
        self.check(x, known)
        if self.box is not None and len(self.box) != x.shape[1]:
            raise ValueError(f"x has {x.shape[1]} columns; the fit had {len(self.box)}")
        return np.hstack([x, known])

    def log_likelihoods(self, w: Array, X: Array) -> Array:
        x, known = np.ascontiguousarray(X.T).reshape(2, w.shape[1], -1)
        terms = map(self.log_density, w.T[:, :, None], x, known)
        return np.asarray(sum(terms, start=next(terms)).T)

    def modes(self, X: Array) -> Array:
        return np.asarray(np.clip(self.estimate(*np.hsplit(X, 2)), *self.bounds.T))

    def peaks(self, X: Array) -> Array:
        return np.asarray(self.log_density(self.modes(X), *np.hsplit(X, 2)).sum(axis=1))

    def bounded(self, X: Array, bounds: Any) -> Self:
        if bounds is None:  # beyond the rows' modes, moving inwards raises every likelihood
            modes = self.estimate(*np.hsplit(X, 2))
            low, high = modes.min(axis=0), modes.max(axis=0)
            room = np.where(low < high, 0, 1e-6 * np.maximum(np.abs(low), 1))
            bounds = np.clip(np.column_stack([low - room, high + room]), *self.domain)
        box = checked_bounds(bounds)
        if 2 * len(box) != X.shape[1] or box.min() < self.domain[0] or box.max() > self.domain[1]:
            raise ValueError(f"bounds must be one pair for each column of x, within {self.domain}")
        return replace(self, box=box)


KERNELS: dict[str, type[Family]] = {}


def _registered(name: str) -> Callable[[type[Family]], type[Family]]:
    def register(cls: type[Family]) -> type[Family]:
        KERNELS[name] = cls
        return stored(f"mixing/{name}")(cls)

    return register


def require(name: str, values: Array, good: Array, wanted: str) -> None:
    if not good.all():
        place = tuple(np.argwhere(~good)[0])
        raise ValueError(f"{name} must be {wanted}; row {place[0]} is {values[place]}")


def _require_counts(name: str, values: Array) -> None:
    require(name, values, (values >= 0) & (values == np.floor(values)), "a whole number from 0 up")


@_registered("normal")
class Normal(Family):
    """`x ~ N(w, scale²)`."""

    known, default = "scale", 1.0

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        z = x - w
        z *= np.sqrt(0.5) / known
        z *= z
        return np.asarray(np.subtract(-np.log(known) - LOG_ROOT_TAU, z, out=z))

    def estimate(self, x: Array, known: Array) -> Array:
        return x

    def check(self, x: Array, known: Array) -> None:
        require("scale", known, known > 0, "positive")


@_registered("normal_scale")
class NormalScale(Family):
    """`x ~ N(0, w² + scale²)`."""

    known, default, domain = "scale", 0.0, (0.0, np.inf)

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        variance = np.maximum(w**2 + known**2, np.finfo(np.float64).tiny)
        with np.errstate(over="ignore"):
            return np.asarray(-0.5 * (x**2 / variance + np.log(variance)) - LOG_ROOT_TAU)

    def estimate(self, x: Array, known: Array) -> Array:
        return np.asarray(np.sqrt(np.maximum(x**2 - known**2, 0)))

    def check(self, x: Array, known: Array) -> None:
        if self.box is None:
            wanted = "non-zero where scale is zero, or the likelihood has no maximum"
            require("x", x, (x != 0) | (known > 0), wanted)


@_registered("poisson")
class Poisson(Family):
    """`x ~ Poisson(w·exposure)`."""

    known, default, domain = "exposure", 1.0, (0.0, np.inf)

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        return np.asarray(x * _log(w) - w * known + (xlogy(x, known) - gammaln(x + 1)))

    def estimate(self, x: Array, known: Array) -> Array:
        return np.asarray(x / known)

    def check(self, x: Array, known: Array) -> None:
        _require_counts("x", x)
        require("exposure", known, known > 0, "positive")


@_registered("binomial")
class Binomial(Family):
    """`x ~ Binomial(trials, w)`."""

    known, domain = "trials", (0.0, 1.0)

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        ways = gammaln(known + 1) - gammaln(x + 1) - gammaln(known - x + 1)
        return np.asarray(x * _log(w) + (known - x) * _log(1 - w) + ways)

    def estimate(self, x: Array, known: Array) -> Array:
        return np.asarray(x / np.maximum(known, 1))

    def check(self, x: Array, known: Array) -> None:
        _require_counts("x", x)
        _require_counts("trials", known)
        require("x", x, x <= known, "at most the number of trials")


def _log(values: Array) -> Array:
    """The logarithm, finite at zero so that a count of zero times it is zero."""
    return np.asarray(np.log(np.maximum(values, np.finfo(np.float64).tiny)))


@dataclass(frozen=True)
class OwnCode(UserCode):
    function: Callable[[Array, Array], Any]

    def __call__(self, w: Array, X: Array) -> Any:
        return self.function(w, X)


@stored("mixing/own")
@dataclass(frozen=True, eq=False)
class OwnKernel(Kernel):
    """The user's `function(w, X)` of log-likelihoods. Modes are read off a fixed set of points."""

    function: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.function, OwnCode):
            object.__setattr__(self, "function", OwnCode(self.function))

    def table(self, x: Array, known: Any) -> Array:
        return x.reshape(len(x), -1)

    def log_likelihoods(self, w: Array, X: Array) -> Array:
        values = np.asarray(self.function(w.copy(), X.copy()), dtype=np.float64)
        if values.shape != (len(X), len(w)):
            raise ValueError(f"the kernel returned shape {values.shape}, not {(len(X), len(w))}")
        for row, place in np.argwhere(~(values < np.inf)):
            raise ValueError(
                f"the kernel returned {values[row, place]} at w = {w[place].tolist()} and "
                f"x = {X[row].tolist()}; it must return log-likelihoods"
            )
        return values

    def _best(self, X: Array) -> tuple[Array, Array]:
        points = Basis.sobol(self.bounds, 512 * len(self.bounds), "point").centres
        parts = (self.log_likelihoods(points, X[rows]) for rows in blocks(len(X), len(points)))
        places, peaks = np.hstack([(part.argmax(axis=1), part.max(axis=1)) for part in parts])
        return points[places.astype(np.intp)], peaks

    def modes(self, X: Array) -> Array:
        return self._best(X)[0]

    def peaks(self, X: Array) -> Array:
        return self._best(X)[1]

    def bounded(self, X: Array, bounds: Any) -> Self:
        if bounds is None:
            raise ValueError("a kernel of your own needs bounds, one (low, high) a parameter")
        return replace(self, box=checked_bounds(bounds))
