"""Fits of `y = terms·baseline + total·E u_w`, in which the total and the baseline are solved too.

Both enter linearly, so the problem stays convex. Within a limit on their size it is again one over
a simplex, whose corners are each column at its greatest strength, each term at either extreme, and
zero. An optimum that does not reach the limit is the optimum without it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.models.components import Components
from distspace.models.rows import Rows, Weighed
from distspace.support.arrays import Array, per_row, unmasked

FIRST_REACH = 4.0  # the first limit, over the size of the targets
REACH_STEP, MOST_STEPS = 16.0, 8
FAINTEST = 1e-8  # a column this far below the largest is not scaled up any further


@dataclass(frozen=True, eq=False)
class ScaledRows(Rows):
    """Rows of a measured curve.

    Attributes
    ----------
    total : float or None
        None is free.
    terms : ndarray of shape (N, k) or (N, k, outputs)
        The baseline's, which may be none.
    offset : bool
        The baseline is one constant, which needs no terms to predict.
    noise_known : bool
        The weights are one over the variances of `y`, and not only in proportion to that.
    """

    total: float | None
    terms: Array
    offset: bool = False
    noise_known: bool = False

    @classmethod
    def of(cls, rows: Rows) -> "ScaledRows":
        """`rows` themselves, or with a total of one and no baseline."""
        if isinstance(rows, ScaledRows):
            return rows
        terms = np.empty((len(rows), 0, *rows.y.shape[1:]))
        return cls(rows.X, rows.y, rows.weights, rows.loss, 1.0, terms)

    def take(self, indices: Array) -> Self:
        return replace(super().take(indices), terms=self.terms[indices])

    @property
    def given_terms(self) -> Array | None:
        """What `Mixture.predict` needs to be told of the baseline on these rows."""
        return self.terms if self.terms.size and not self.offset else None

    def reported(self, coefficients: Array) -> float | Array:
        """The baseline as a `Mixture` holds it: a number, unless the user gave terms."""
        return float(coefficients.sum()) if self.given_terms is None else coefficients

    def draw_noise(self, residuals: Array, fitted: int, rng: np.random.Generator) -> Array:
        """Noise like that in `y`, from the `residuals` of a fit of so many `fitted` parameters.

        Each residual keeps its row, so noise that varies along the curve is kept too.
        """
        draws = rng.standard_normal(self.y.shape)
        left = max(self.y.size - fitted - self.terms.shape[1], 1) / self.y.size
        if not self.noise_known:
            return np.asarray(draws * residuals / np.sqrt(left))
        excess = max(np.mean(per_row(self.weights, residuals) * residuals**2) / left, 1)
        return np.asarray(draws * per_row(np.sqrt(excess / self.weights), draws))

    def flatten(self, columns: Array) -> Array:
        """As (N·outputs, k), and weighted so that a squared norm is a mean square."""
        block = np.moveaxis(columns * per_row(np.sqrt(self.shares), columns), 1, -1)
        return block.reshape(self.y.size, columns.shape[1])

    def norms(self, columns: Array) -> Array:
        return np.asarray(np.linalg.norm(self.flatten(columns), axis=0))

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """`Q` and `R⁻¹`, for the flattened terms `QR`."""
        q, r = np.linalg.qr(self.flatten(self.terms))
        if len(r) < r.shape[1] or (np.abs(r.diagonal()) <= 1e-12 * self.norms(self.terms)).any():
            raise ValueError("one of the baseline's terms is a combination of the others; drop it")
        return q, np.linalg.inv(r)

    def regress(self, columns: Array) -> tuple[Array, Array]:
        """The least-squares baseline of each column, (k, n), and the columns without it."""
        q, inverse = self._factors
        baselines = inverse @ (q.T @ self.flatten(columns))
        return baselines, columns - combine(self.terms, baselines) if len(baselines) else columns

    @property
    def orthonormal(self) -> Array:
        """The baselines, (k, k), whose curves are orthonormal."""
        return self._factors[1]


def checked_terms(baseline: Any, shape: tuple[int, ...]) -> Array:
    """A baseline's terms as columns, for targets of this `shape`. One term needs no axis."""
    terms = unmasked(baseline, np.float64)
    terms = terms[:, None] if terms.shape == shape else terms
    if terms.ndim < 2 or (len(terms), *terms.shape[2:]) != shape:
        wanted = ", ".join(map(str, (shape[0], "terms", *shape[1:])))
        raise ValueError(f"baseline has shape {terms.shape}; expected ({wanted})")
    if not np.isfinite(terms).all():
        raise ValueError("baseline holds a value that is not finite")
    return terms


def combine(columns: Array, weights: Array) -> Array:
    """`Σ_j weights[j]·columns[:, j]`. Weights of shape (n, m) give `m` new columns."""
    result = np.moveaxis(columns, 1, -1) @ weights
    return np.asarray(np.moveaxis(result, -1, 1) if weights.ndim == 2 else result)


@dataclass(frozen=True, eq=False)
class ScaledWeighed(Weighed):
    """With the `total`, and the `baseline`'s coefficients, that were solved with the weights."""

    rows: ScaledRows
    total: float
    baseline: Array

    @cached_property
    def prediction(self) -> Array:
        mean = combine(self.columns, self.weights)
        return self.total * mean + combine(self.rows.terms, self.baseline)

    @property
    def free_directions(self) -> Array:
        """How the prediction can change other than by an exchange of weight, as columns."""
        if self.rows.total is not None:
            return self.rows.terms
        return np.concatenate([self.rows.terms, combine(self.columns, self.weights[:, None])], 1)

    def gap_to(self, lowest: float) -> float:
        return max(
            self.gap, self.total * float(self.gradient(self.columns) @ self.weights - lowest)
        )


# The weights on the simplex, the loss and the gap, for rows, columns and weights to start from.
Solver = Callable[[Rows, Array, Any], tuple[Array, float, float]]


def weigh_with(
    solve: Solver, components: Components, rows: Rows, columns: Array, init: Any
) -> Weighed:
    """The best weights, with the total and the baseline where the rows ask for them."""
    if not isinstance(rows, ScaledRows):
        return Weighed(components, rows, columns, *solve(rows, columns, init))
    # Taking the baseline's share out of everything first keeps the corners from being alike.
    shares, apart = rows.regress(columns)
    level, y = np.zeros(len(shares)), rows.y
    if rows.loss.of_residual:
        level, y = (part[:, 0] for part in rows.regress(rows.y[:, None]))
    plain = Rows(rows.X, y, rows.weights, rows.loss)
    solved = rows.loss.quadratic and rows.loss.of_residual  # then nothing of the baseline is left
    ends = np.hstack([rows.orthonormal, -rows.orthonormal])[:, : 0 if solved else None]
    lift = _lift_free if rows.total is None else _lift_fixed
    # Log-rates and logits have a unit of their own, whatever the size of the targets.
    size = float(rows.norms(y[:, None])[0]) if rows.loss.of_residual else 1.0
    reach = FIRST_REACH * (size or 1.0)
    warm = None
    for _ in range(MOST_STEPS):
        corners, start, lower = lift(rows, apart, reach * ends, reach, init)
        weights, loss, gap = solve(plain, corners, start if warm is None else warm)
        strengths, baseline, used = lower(weights)
        if used < 0.9:
            break
        reach *= REACH_STEP
        if rows.total is None:  # the same fit in the wider limit, where a link cannot overflow
            warm = weights / REACH_STEP
            warm[-1] += 1 - 1 / REACH_STEP
    else:
        raise ValueError("the loss falls without end as the total or the baseline grows")
    total = require_total(strengths.sum())
    fitted = rows.total or total, level + baseline - shares @ strengths
    return ScaledWeighed(components, rows, columns, strengths / total, loss, gap, *fitted)


def require_total(total: float) -> float:
    if not total > 0:
        raise ValueError(
            "the best total is zero: no component improves on the baseline alone; check the signs "
            "of y and of the function, and the bounds"
        )
    return float(total)


# The corners; weights on them to start from; and a function from such weights to each component's
# strength, the baseline, and the share of the limit that they use.
Lifted = tuple[Array, Array | None, Callable[[Array], tuple[Array, Array, float]]]


def _lift_free(rows: ScaledRows, columns: Array, ends: Array, reach: float, init: Any) -> Lifted:
    norms, count = rows.norms(columns), columns.shape[1]
    greatest = reach / np.maximum(norms, FAINTEST * norms.max() or 1)
    others = combine(rows.terms, np.pad(ends, ((0, 0), (0, 1))))
    corners = np.concatenate([columns * per_row(greatest, columns[0]), others], axis=1)
    start = None
    if init is not None:
        start = np.append(init / greatest, np.zeros(others.shape[1]))
        start[-1] = (FIRST_REACH - 1) * start.sum()

    def lower(weights: Array) -> tuple[Array, Array, float]:
        # Weight on both ends of a term cancels, and uses none of the limit.
        up, down = weights[count:-1].reshape(2, -1)
        used = weights[:count].sum() + np.abs(up - down).sum()
        return weights[:count] * greatest, ends @ weights[count:-1], float(used)

    return corners, start, lower


def _lift_fixed(rows: ScaledRows, columns: Array, ends: Array, reach: float, init: Any) -> Lifted:
    """The product of two simplices has a corner for each pair of theirs."""
    assert rows.total is not None
    total = rows.total
    ends = ends if ends.size else np.zeros((len(ends), 1))
    pairs = total * columns[:, :, None] + combine(rows.terms, ends)[:, None]

    def lower(weights: Array) -> tuple[Array, Array, float]:
        table = weights.reshape(columns.shape[1], -1)
        baseline = ends @ table.sum(axis=0)
        used = np.abs(np.linalg.solve(rows.orthonormal, baseline)).sum() / reach
        return total * table.sum(axis=1), baseline, float(used)

    start = None if init is None else np.repeat(init, ends.shape[1])
    return pairs.reshape(len(rows), -1, *columns.shape[2:]), start, lower
