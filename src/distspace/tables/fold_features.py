"""Features that a fold learns from its own targets: level effects and linear projections.

A row never sees its own target in these, or a family would learn to trust them too much.
"""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Targets
from distspace.models.tabular.screening import by_relevance
from distspace.models.tabular.views import View
from distspace.support.arrays import Array
from distspace.tables.encoding import MOST_FLAGS, Encoder

MOST_DIRECTIONS = 4  # of a target with many outputs
MOST_SMOOTH_INPUTS = 128
MOST_PROJECTED_INPUTS = 2048
MOST_PROJECTED_ROWS = 50_000
INNER_FOLDS = 8
f32 = np.float32


@dataclass(frozen=True)
class FoldFeatures:
    """The view for smooth families (True) and for the others, and the fold's own rows in it."""

    views: dict[bool, View]
    learned: Array  # the level effects and projections, each made without its row's target

    @classmethod
    def learn(
        cls,
        encoder: Encoder,
        encoded: Array,
        rows: Array,
        targets: Targets,
        rng: np.random.Generator,
    ) -> "FoldFeatures":
        residuals = _main_directions(targets.residuals())
        tables, effects, code_columns = [np.zeros(0, f32)], [np.zeros((0, len(rows)), f32)], []
        inner = rng.integers(INNER_FOLDS, size=len(rows))
        for source, column in zip(encoder.code_sources, encoder.blocks[3], strict=True):
            codes, size = (
                encoded[column, rows].astype(np.intp),
                encoder.columns[source].other_code + 1,
            )
            found = []
            if size > 4:  # flags say everything about two levels
                found = [_level_effects(codes, size, r, targets.weights, inner) for r in residuals]
            if size > MOST_FLAGS:
                commonness = np.log1p(np.bincount(codes, minlength=size))
                commonness = (commonness - commonness[codes].mean()) / 2
                found.append((commonness, commonness[codes]))
            tables += [table.astype(f32) for table, _ in found]
            effects += [values[None].astype(f32) for _, values in found]
            code_columns += [column] * len(found)
        starts = np.cumsum([len(table) for table in tables], dtype=np.int32)[:-1]
        lookups = np.array(code_columns, np.int32), starts, np.concatenate(tables)

        inputs = encoder.direct_columns(smooth=True)
        if len(inputs) > MOST_SMOOTH_INPUTS:
            inputs = by_relevance(encoded, inputs, rows, residuals)
        linear = np.sort(inputs[:MOST_PROJECTED_INPUTS])
        projection, intercepts, projected = _projection(encoded, linear, rows, residuals, targets)
        learned = np.concatenate([*effects, projected])
        direct = encoder.direct_columns(smooth=False)
        rough = View(direct, *lookups, projection, intercepts, bounded=True)
        # Smooth families learn linear directions themselves, unless inputs were kept from them.
        kept = len(projection) if not 0 < len(inputs) <= MOST_SMOOTH_INPUTS else 0
        direct = np.sort(inputs[:MOST_SMOOTH_INPUTS])
        smooth = View(direct, *lookups, projection[:kept], intercepts[:kept], bounded=False)
        return cls({False: rough, True: smooth}, learned)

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


def _level_effects(
    codes: Array, size: int, residual: Array, weights: Array, inner: Array
) -> tuple[Array, Array]:
    """Each level's mean residual, shrunk by empirical Bayes: the table, and the rows' values."""
    places, shape = inner * size + codes, (INNER_FOLDS, size)
    masses = np.bincount(places, weights, INNER_FOLDS * size).reshape(shape)
    sums = np.bincount(places, weights * residual, INNER_FOLDS * size).reshape(shape)
    mass, total = masses.sum(axis=0), sums.sum(axis=0)
    # prior = (variance within levels) / (variance between them), by the method of moments
    noise = np.average(residual**2, weights=weights) + 1e-12
    between = ((total**2 / (mass + 1e-12)).sum() - noise * np.count_nonzero(mass)) / mass.sum()
    prior = np.clip(noise / max(between, 1e-12) - 1, 1, 50)
    table = total / (mass + prior)
    # One row hardly moves a common level's mean; a rare level's comes from the other inner folds.
    apart = ((total - sums) / (mass - masses + prior)).ravel()[places]
    values = np.where(np.bincount(codes, minlength=size)[codes] >= 100, table[codes], apart)
    spread = max(values.std(), 0.3 * np.sqrt(noise))
    return table / spread, values / spread


def _projection(
    encoded: Array, inputs: Array, rows: Array, residuals: Array, targets: Targets
) -> tuple[Array, Array, Array]:
    """Ridge regression, with the penalty and the rows' own values by leave-one-out."""
    some = slice(None, None, -(-len(rows) // MOST_PROJECTED_ROWS))
    roots = np.sqrt(targets.weights[some]).astype(f32)
    values = encoded[np.ix_(inputs, rows[some])]
    shares = roots**2 / (roots**2).sum()
    means, wanted = values @ shares, residuals[:, some]
    values, wanted = (values - means[:, None]) * roots, (wanted - np.c_[wanted @ shares]) * roots
    spectrum, axes = np.linalg.eigh(values @ values.T)
    turned = axes.T @ values
    squares, moments = turned**2, wanted @ turned.T
    fits = []
    for penalty in 4.0 ** np.arange(-1, 8):
        shrink = 1 / (spectrum.clip(0) + f32(penalty))
        # The intercept has leverage too. Without it, a row of a wide table is minus the sum of the
        # others, and so is its target: it would be "predicted" exactly.
        unexplained = wanted - moments * shrink @ turned
        apart = wanted - unexplained / np.maximum(1 - shrink @ squares - shares, f32(1e-6))
        fits.append((((apart - wanted) ** 2).sum(), moments * shrink @ axes.T, apart / roots))
    _, slopes, apart = min(fits, key=lambda fit: fit[0])

    spread = np.maximum(apart.std(axis=1, keepdims=True), f32(0.02))
    projection = np.zeros((len(residuals), len(encoded)), f32)
    projection[:, inputs] = slopes / spread
    intercepts = -projection[:, inputs] @ means
    projected = (projection @ encoded).take(rows, axis=1) + intercepts[:, None]
    projected[:, some] = apart / spread
    return projection, intercepts, projected
