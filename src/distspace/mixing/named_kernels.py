"""The kernels that have a name."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, xlogy

from distspace.basis import as_space
from distspace.mixing.kernels import Kernel, require
from distspace.support.arrays import Array, unmasked
from distspace.support.stored import stored

LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


class NamedKernel(Kernel):
    """A kernel with a formula for its mode, and with one peak along each axis."""

    @abstractmethod
    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        """Along one axis. The arguments broadcast."""

    @abstractmethod
    def estimate(self, x: Array, known: Array) -> Array:
        """The mode."""

    @abstractmethod
    def place(self, x: Array, known: Array, typical: Array) -> Array:
        """Where the likelihood lies, in standard errors of a row whose `known` is `typical`."""

    @abstractmethod
    def check(self, x: Array, known: Array) -> None:
        """Refuse values that the kernel cannot have produced."""

    def table(self, x: Array, known: Any) -> Array:
        known = unmasked(known, np.float64)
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

    @property
    def factors(self) -> list[tuple[int, ...]]:
        return [(axis,) for axis in range(len(self.space))]

    def factor(self, axes: tuple[int, ...], w: Array, X: Array) -> Array:
        x, known = np.hsplit(X, 2)
        return self.log_density(w.T, x[:, axes], known[:, axes])

    def rough_modes(self, X: Array) -> Array:
        return self.estimate(*np.hsplit(X, 2))

    def modes(self, X: Array) -> tuple[Array, Array]:
        x, known = np.hsplit(X, 2)
        modes = np.clip(self.estimate(x, known), *self.space.bounds.T)
        return modes, self.log_density(modes, x, known).sum(axis=1)

    def with_bounds(self, X: Array, bounds: Any) -> Self:
        if bounds is None:  # beyond the rows' modes, moving inwards raises every likelihood
            modes = self.estimate(*np.hsplit(X, 2))
            low, high = modes.min(axis=0), modes.max(axis=0)
            room = np.where(low < high, 0, 1e-6 * np.maximum(np.abs(low), 1))
            bounds = np.clip(np.column_stack([low - room, high + room]), *self.domain)
        space = as_space(bounds)
        box = space.bounds
        if 2 * len(box) != X.shape[1] or box.min() < self.domain[0] or box.max() > self.domain[1]:
            raise ValueError(f"bounds must be one pair for each column of x, within {self.domain}")
        return self.within(space)


KERNELS: dict[str, type[NamedKernel]] = {}


def _registered(name: str) -> Callable[[type[NamedKernel]], type[NamedKernel]]:
    def register(cls: type[NamedKernel]) -> type[NamedKernel]:
        KERNELS[name] = cls
        return stored(f"mixing/{name}")(cls)

    return register


def _require_counts(name: str, values: Array) -> None:
    require(name, values, (values >= 0) & (values == np.floor(values)), "a whole number from 0 up")


@_registered("normal")
class Normal(NamedKernel):
    """`x ~ N(w, scale²)`."""

    known, default = "scale", 1.0

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        z = x - w
        z *= np.sqrt(0.5) / known
        z *= z
        return np.asarray(np.subtract(-np.log(known) - LOG_ROOT_TAU, z, out=z))

    def estimate(self, x: Array, known: Array) -> Array:
        return x

    def place(self, x: Array, known: Array, typical: Array) -> Array:
        return np.asarray(x / typical)

    def check(self, x: Array, known: Array) -> None:
        require("scale", known, known > 0, "positive")


@_registered("normal_scale")
class NormalScale(NamedKernel):
    """`x ~ N(0, w² + scale²)`."""

    known, default, domain = "scale", 0.0, (0.0, np.inf)

    def table(self, x: Array, known: Any) -> Array:
        return super().table(np.abs(x), known)

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        variance = w**2 + known**2
        with np.errstate(all="ignore"):
            density = -0.5 * (x**2 / variance + np.log(variance)) - LOG_ROOT_TAU
        # With no variance, only a zero is possible. Its density is kept finite, for posteriors.
        return density if variance.all() else np.where(variance, density, np.where(x, -np.inf, 350))

    def estimate(self, x: Array, known: Array) -> Array:
        return np.asarray(np.sqrt(np.maximum(x**2 - known**2, 0)))

    def place(self, x: Array, known: Array, typical: Array) -> Array:
        return np.asarray(np.sqrt(2) * np.log(x + np.hypot(x, typical)))

    def check(self, x: Array, known: Array) -> None:
        if self.box is None:
            wanted = "non-zero where scale is zero, or the likelihood has no maximum"
            require("x", x, (x != 0) | (known > 0), wanted)


@_registered("poisson")
class Poisson(NamedKernel):
    """`x ~ Poisson(w·exposure)`."""

    known, default, domain = "exposure", 1.0, (0.0, np.inf)

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        return np.asarray(_times_log(x, w) - w * known + (xlogy(x, known) - gammaln(x + 1)))

    def estimate(self, x: Array, known: Array) -> Array:
        return np.asarray(x / known)

    def place(self, x: Array, known: Array, typical: Array) -> Array:
        return np.asarray(2 * np.sqrt(typical * x / known))

    def check(self, x: Array, known: Array) -> None:
        _require_counts("x", x)
        require("exposure", known, known > 0, "positive")


@_registered("binomial")
class Binomial(NamedKernel):
    """`x ~ Binomial(trials, w)`."""

    known, domain = "trials", (0.0, 1.0)

    def log_density(self, w: Array, x: Array, known: Array) -> Array:
        ways = gammaln(known + 1) - gammaln(x + 1) - gammaln(known - x + 1)
        return np.asarray(_times_log(x, w) + _times_log(known - x, 1 - w) + ways)

    def estimate(self, x: Array, known: Array) -> Array:
        return np.asarray(x / np.maximum(known, 1))

    def place(self, x: Array, known: Array, typical: Array) -> Array:
        return np.asarray(2 * np.sqrt(typical) * np.arcsin(np.sqrt(self.estimate(x, known))))

    def check(self, x: Array, known: Array) -> None:
        _require_counts("x", x)
        _require_counts("trials", known)
        require("x", x, x <= known, "at most the number of trials")


def _times_log(count: Array, chance: Array) -> Array:
    """`count·log(chance)` with `0·log 0 = 0`, like `xlogy` but with one logarithm a chance."""
    product = count * np.log(np.where(chance > 0, chance, 1))
    # The count of a summarised row can be zero give or take round-off.
    return product if chance.all() else np.where((chance == 0) & (count > 0.5), -np.inf, product)
