"""Features that a fold learns from its own targets: level effects and linear projections.

A family would trust too much a feature that betrays its row's target, so three rules hold.

1. A row's value comes from the other inner folds.
2. A feature is kept only if those values predict the targets beyond chance. If they do not, all
   that they hold is the imprint of the rows left out, whose mean is minus that of the others.
3. Where the other columns pin a feature down, the imprint would show as its departure from them.
   There the row gets the value that a new row would, which says no more than those columns do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from distspace.losses.numerics import standard_deviation
from distspace.models.tabular.base import TabularModel
from distspace.models.tabular.screening import rank_by_relevance, select_forward
from distspace.models.tabular.targets import Targets
from distspace.models.tabular.views import View
from distspace.support.arrays import Array
from distspace.tables.encoding.effects import (
    ROWS_TO_PIN,
    inner_folds,
    is_pinned,
    least_squares,
    level_effects,
    main_directions,
    predicts,
)
from distspace.tables.encoding.encoder import MOST_FLAGS, Encoder

MOST_SMOOTH_INPUTS = 128
MOST_PROJECTED_ROWS, MOST_PROJECTED_ENTRIES = 50_000, 100_000_000
ROWS_TO_NUMBER = 20  # in a level, for a tree to make use of telling it from the others
f32 = np.float32


@dataclass(frozen=True)
class FoldFeatures:
    """The view for smooth families (True) and for the others, and the fold's own rows in it."""

    encoded: Array
    views: dict[bool, View]
    learned: Array  # the level effects and projections of the fold's own rows
    screen: Callable[[], Array]  # gives the few encoded columns that plainly matter
    crossed: Array  # encoded columns

    def view(self, model: TabularModel, crosses: bool) -> View:
        view = self.views[model.smooth]
        view = self._screened if model.screened and len(view.direct) else view
        kept = ~np.isin(view.direct, self.crossed)
        return view if crosses or not kept.any() else replace(view, direct=view.direct[kept])

    @cached_property
    def _screened(self) -> View:
        view = self.views[True]
        projection, intercepts = view.projection[:0], view.intercepts[:0]
        direct = np.sort(self.screen())
        return replace(view, direct=direct, projection=projection, intercepts=intercepts)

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
        residuals, weights = main_directions(targets.residuals()), targets.weights
        tables, effects, code_columns = [np.zeros(0, f32)], [np.zeros((0, len(rows)), f32)], []
        inner = inner_folds(rows if groups is None else groups, rng)
        for source, column in zip(encoder.code_sources, encoder.blocks[3], strict=True):
            codes = encoded[column, rows].astype(np.intp)
            size, found = encoder.columns[source].other_code + 1, []
            if size > 4:  # flags say everything about two levels
                flagged = np.isin(
                    np.arange(size), encoder.flag_codes[encoder.flag_sources == source]
                )
                learned = (_level_feature(codes, flagged, r, weights, inner) for r in residuals)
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
        extra = np.arange(encoder.width, len(encoded), dtype=np.int32)
        inputs = np.r_[encoder.direct_columns(smooth=True), extra[1::2]]
        # A projection would undo a monotone effect, or hand crosses to the models that go without.
        free = inputs[(encoder.signs(inputs) == 0) & ~np.isin(inputs, encoder.crossed)]
        projection, intercepts, projected = project(encoded, free, rows, residuals, weights, inner)
        if len(inputs) > MOST_SMOOTH_INPUTS:
            inputs = rank_by_relevance(encoded, inputs, rows, residuals, weights)
        direct = np.r_[encoder.direct_columns(smooth=False), extra[::2]]
        rough = View(direct, *lookups, projection, intercepts, bounded=True)
        # Smooth families learn linear directions themselves, unless inputs were kept from them.
        kept = len(projection) if not 0 < len(inputs) <= MOST_SMOOTH_INPUTS else 0
        direct = np.sort(inputs[:MOST_SMOOTH_INPUTS])
        smooth = View(direct, *lookups, projection[:kept], intercepts[:kept], bounded=False)
        screen = partial(select_forward, encoded, inputs, rows, residuals, weights)
        own = np.concatenate([*effects, projected])
        return cls(encoded, {False: rough, True: smooth}, own, screen, encoder.crossed)

    def own_rows(self, view: View, rows: Array) -> Array:
        """The features of the `rows` that these were learned from."""
        features = np.empty((view.width, len(rows)), f32)
        for feature, column in zip(features, view.direct, strict=False):
            feature[:] = self.encoded[column].take(rows)
        features[len(view.direct) :] = self.learned[: view.width - len(view.direct)]
        return view.finished(features)


def _level_feature(
    codes: Array, flagged: Array, residual: Array, weights: Array, inner: Array
) -> tuple[Array, Array] | None:
    """The levels' effects and the rows' values, at about unit size, if they predict anything."""
    table, crossfitted = level_effects(codes, len(flagged), residual, weights, inner)
    if not predicts(crossfitted, residual, weights):
        return None
    values = np.where(flagged[codes] | is_pinned(codes, weights), table[codes], crossfitted)
    spread = max(values.std(), 0.3 * float(standard_deviation(residual, weights)) + 1e-7)
    return table / spread, values / spread


def project(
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
        slopes, crossfitted = least_squares(values, residual, weights, inner[some])
        if predicts(crossfitted, residual, weights):
            spread = max(crossfitted.std(), 0.02)
            projection[index, inputs] = slopes / spread
            line = (projection[index] @ encoded).take(rows)
            intercepts[index] = -np.average(line[some], weights=weights)
            projected[index] = line + intercepts[index]
            if not pinned:
                projected[index, some] = crossfitted / spread
    return projection, intercepts, projected
