"""Features that a fold learns from its own targets: level effects and linear projections.

A family would trust too much a feature that betrays its row's target, so three rules hold.

1. A row's value comes from the other inner folds.
2. A feature is kept only if those values predict the targets beyond chance. If they do not, all
   that they hold is the imprint of the rows left out, whose mean is minus that of the others.
3. Where the other columns pin a feature down, the imprint would show as its departure from them.
   There the row gets the value that a new row would, which says no more than those columns do.
"""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.screening import rank_by_relevance
from distspace.models.tabular.targets import Targets
from distspace.models.tabular.views import View
from distspace.support.arrays import Array
from distspace.tables.encoding.encoder import MOST_FLAGS, Encoder

MOST_DIRECTIONS = 4  # of a target with many outputs
MOST_SMOOTH_INPUTS = 128
MOST_PROJECTED_ROWS, MOST_PROJECTED_ENTRIES = 50_000, 100_000_000
MOST_STEPS, PATIENCE = 64, 6  # of conjugate gradients
INNER_FOLDS = 8
LEAST_EVIDENCE = 3.0  # standard errors
ROWS_TO_PIN = 50  # for each number learned; with so many, one row hardly moves it
ROWS_TO_NUMBER = 20  # in a level, for a tree to make use of telling it from the others
f32 = np.float32


@dataclass(frozen=True)
class FoldFeatures:
    """The view for smooth families (True) and for the others, and the fold's own rows in it."""

    views: dict[bool, View]
    learned: Array  # the level effects and projections of the fold's own rows

    @classmethod
    def learn(
        cls,
        encoder: Encoder,
        encoded: Array,
        rows: Array,
        targets: Targets,
        rng: np.random.Generator,
        groups: Array | None = None,
    ) -> "FoldFeatures":
        """`groups` numbers the `rows` that must share an inner fold, as they share an outer one."""
        residuals, weights = _main_directions(targets.residuals()), targets.weights
        tables, effects, code_columns = [np.zeros(0, f32)], [np.zeros((0, len(rows)), f32)], []
        members = np.unique(rows if groups is None else groups, return_inverse=True)[1]
        inner = rng.permutation(members.max() + 1)[members] % INNER_FOLDS
        for source, column in zip(encoder.code_sources, encoder.blocks[3], strict=True):
            codes = encoded[column, rows].astype(np.intp)
            size, found = encoder.columns[source].other_code + 1, []
            if size > 4:  # flags say everything about two levels
                flagged = np.isin(
                    np.arange(size), encoder.flag_codes[encoder.flag_sources == source]
                )
                learned = (_level_effects(codes, flagged, r, weights, inner) for r in residuals)
                found = [effect for effect in learned if effect is not None]
                common = np.bincount(codes, minlength=size) >= ROWS_TO_NUMBER
                if not found and common.any():
                    # Levels with no effect alone may still interact: any numbers tell them apart.
                    numbers = rng.uniform(-1, 1, size) * common
                    found.append((numbers, numbers[codes]))
            if size > MOST_FLAGS:
                commonness = np.log1p(np.bincount(codes, minlength=size))
                commonness = (commonness - commonness[codes].mean()) / 2
                found.append((commonness, commonness[codes]))
            tables += [table.astype(f32) for table, _ in found]
            effects += [values[None].astype(f32) for _, values in found]
            code_columns += [column] * len(found)
        starts = np.cumsum([len(table) for table in tables], dtype=np.int32)[:-1]
        lookups = np.array(code_columns, np.int32), starts, np.concatenate(tables)

        # Beyond the encoder's columns there may be others, each as a rank and then as a value.
        extra = np.arange(len(encoder.sources), len(encoded), dtype=np.int32)
        inputs = np.r_[encoder.direct_columns(smooth=True), extra[1::2]]
        projection, intercepts, projected = _projection(
            encoded, inputs, rows, residuals, weights, inner
        )
        if len(inputs) > MOST_SMOOTH_INPUTS:
            inputs = rank_by_relevance(encoded, inputs, rows, residuals, weights)
        direct = np.r_[encoder.direct_columns(smooth=False), extra[::2]]
        rough = View(direct, *lookups, projection, intercepts, bounded=True)
        # Smooth families learn linear directions themselves, unless inputs were kept from them.
        kept = len(projection) if not 0 < len(inputs) <= MOST_SMOOTH_INPUTS else 0
        direct = np.sort(inputs[:MOST_SMOOTH_INPUTS])
        smooth = View(direct, *lookups, projection[:kept], intercepts[:kept], bounded=False)
        return cls({False: rough, True: smooth}, np.concatenate([*effects, projected]))

    def own_rows(self, view: View, encoded: Array, rows: Array) -> Array:
        """The features of the `rows` that these were learned from."""
        features = np.empty((view.width, len(rows)), f32)
        for feature, column in zip(features, view.direct, strict=False):
            feature[:] = encoded[column].take(rows)
        features[len(view.direct) :] = self.learned[: view.width - len(view.direct)]
        return view.finished(features)


def _main_directions(residuals: Array) -> Array:
    if len(residuals) == 1:
        return residuals
    directions = np.linalg.eigh(residuals @ residuals.T)[1][:, ::-1][:, :MOST_DIRECTIONS]
    return np.asarray(directions.T @ residuals)


def _predicts(values: Array, residual: Array, weights: Array) -> bool:
    """Whether the weighted covariance is positive by `LEAST_EVIDENCE` standard errors."""
    shares = weights / weights.sum(dtype=float)
    values, residual = values - shares @ values, residual - shares @ residual
    error = np.sqrt(((shares * values) ** 2).sum() * (shares @ residual**2))
    return bool(shares @ (values * residual) > LEAST_EVIDENCE * error + 1e-6)


def _level_effects(
    codes: Array, flagged: Array, residual: Array, weights: Array, inner: Array
) -> tuple[Array, Array] | None:
    """Each level's mean residual, shrunk by empirical Bayes: the table, and the rows' values."""
    size, residual = len(flagged), residual - np.average(residual, weights=weights)
    places, shape = inner * size + codes, (INNER_FOLDS, size)
    masses = np.bincount(places, weights, INNER_FOLDS * size).reshape(shape)
    sums = np.bincount(places, weights * residual, INNER_FOLDS * size).reshape(shape)
    mass, total = masses.sum(axis=0), sums.sum(axis=0)
    # prior = (variance within levels) / (variance between them), by the method of moments
    noise = np.average(residual**2, weights=weights) + 1e-12
    between = ((total**2 / (mass + 1e-12)).sum() - noise * np.count_nonzero(mass)) / mass.sum()
    prior = np.clip(noise / max(between, 1e-12) - 1, 1, 50)
    table = total / (mass + prior)

    masses, sums = mass - masses, total - sums  # of the other inner folds, as is the mean
    means = sums.sum(axis=1, keepdims=True) / (masses.sum(axis=1, keepdims=True) + 1e-12)
    crossfitted = ((sums - means * masses) / (masses + prior)).ravel()[places]
    if not _predicts(crossfitted, residual, weights):
        return None
    # (Σw)²/Σw² is the number of rows of equal weight that a level is worth.
    pinned = flagged | (mass**2 > ROWS_TO_PIN * np.bincount(codes, weights**2, size))
    values = np.where(pinned[codes], table[codes], crossfitted)
    spread = max(values.std(), 0.3 * np.sqrt(noise))
    return table / spread, values / spread


def _projection(
    encoded: Array, inputs: Array, rows: Array, residuals: Array, weights: Array, inner: Array
) -> tuple[Array, Array, Array]:
    """A linear fit to each residual: its slopes and intercept, and the rows' values."""
    most = min(MOST_PROJECTED_ROWS, MOST_PROJECTED_ENTRIES // (len(inputs) + 1))
    some = slice(None, None, -(-len(rows) // most))
    values, weights = encoded[np.ix_(inputs, rows[some])], weights[some]
    pinned = weights.sum() ** 2 > ROWS_TO_PIN * len(inputs) * (weights**2).sum()
    projection = np.zeros((len(residuals), len(encoded)), f32)
    intercepts, projected = np.zeros(len(residuals), f32), np.zeros(residuals.shape, f32)
    for index, residual in enumerate(residuals[:, some]):
        slopes, crossfitted = _least_squares(values, residual, weights, inner[some])
        if _predicts(crossfitted, residual, weights):
            spread = max(crossfitted.std(), 0.02)
            projection[index, inputs] = slopes / spread
            line = (projection[index] @ encoded).take(rows)
            intercepts[index] = -np.average(line[some], weights=weights)
            projected[index] = line + intercepts[index]
            if not pinned:
                projected[index, some] = crossfitted / spread
    return projection, intercepts, projected


def _least_squares(
    values: Array, residual: Array, weights: Array, inner: Array
) -> tuple[Array, Array]:
    """The slopes of a fit to every row, and each row's prediction by the other inner folds.

    All the fits take steps of conjugate gradients together, and stop where those predictions are
    best. That shrinks them as a ridge penalty would, and needs no choice among the columns.
    """
    # One row for the fit without each inner fold; the last fit leaves nothing out.
    shares = weights * (inner != np.arange(INNER_FOLDS + 1)[:, None])
    shares /= shares.sum(axis=1, keepdims=True) + f32(1e-30)
    own = inner * len(inner) + np.arange(len(inner))
    unexplained = residual - (shares @ residual)[:, None]
    slopes = np.zeros((len(shares), len(values)), f32)
    direction, last = slopes.copy(), np.ones((len(shares), 1), f32)
    start = unexplained.take(own)  # predictions leave out the means, which hold only an imprint
    best, best_step, found = np.inf, 0, (slopes[-1], np.zeros_like(residual))
    for step in range(min(MOST_STEPS, 2 * len(values))):
        gradient = (shares * unexplained) @ values.T
        norm = (gradient**2).sum(axis=1, keepdims=True)
        if step > best_step + PATIENCE or norm.max() < 1e-10:
            break
        direction, last = gradient + norm / last * direction, norm + f32(1e-20)
        change = direction @ values
        change -= np.einsum("fn,fn->f", shares, change)[:, None]
        length = norm / (np.einsum("fn,fn,fn->f", shares, change, change)[:, None] + f32(1e-14))
        slopes = slopes + length * direction
        unexplained -= length * change
        errors = unexplained.take(own)
        if (error := shares[-1] @ errors**2) < best * (1 - 1e-4):
            best, best_step, found = error, step, (slopes[-1], start - errors)
    return found
