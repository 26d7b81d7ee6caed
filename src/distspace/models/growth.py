"""Search-and-re-solve: each round proposes components, solves the weights, slides and prunes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distspace.models.components import Components
from distspace.models.rows import MIN_LIKELIHOOD, Rows, Weighed
from distspace.models.search import Search
from distspace.models.stages import Fold, Stage
from distspace.models.validation import held_out_gain, predict_rows
from distspace.models.weighing import limit_components, make_reweigh, weigh
from distspace.support.arrays import Array

MOST_OFFERED_ENTRIES = 1 << 26  # beyond this, the last solve takes only the weighted components


@dataclass(frozen=True, eq=False, kw_only=True)
class Round(Stage):
    """The mixture after one round. Its `loss` is on the rows that the weights were solved on.

    Attributes
    ----------
    current : Weighed
        What the next round builds on.
    offered : tuple of (Components, ndarray)
        The components and their weights before pruning.
    row_losses : tuple of ndarray
        Each held-out row's part of their loss, by one estimate or more, the fullest last.
    """

    search: Search
    fold: Fold
    current: Weighed
    offered: tuple[Components, Array]
    row_losses: tuple[Array, ...]

    def gain_over(self, best: Stage) -> float:
        assert isinstance(best, Round)
        gain = (best.loss - self.loss) / (abs(self.loss) or 1)
        if not (pairs := list(zip(best.row_losses, self.row_losses, strict=False))):
            return gain
        # Fitting noise gains about 1/N for each component added. Far more than that is signal,
        # so any held-out gain then counts, without the usual margin for chance.
        added = max(len(self.weights) - len(best.weights), 0)
        if gain * len(self.current.rows) > 10 * (added + 1):
            return max(held_out_gain(*pair, margin=0) for pair in pairs)
        return held_out_gain(*pairs[-1])

    @property
    def record(self) -> tuple[float, int, float | None]:
        held_out = float(self.row_losses[0].sum()) if self.row_losses else None
        return self.current.gap, int(np.count_nonzero(self.weights)), held_out

    def finish(self) -> tuple[Weighed, float | None]:
        final, rows = self.current.pruned(), self.fold.all_rows
        if rows is not None:
            small = len(self.offered[1]) * rows.y.size <= MOST_OFFERED_ENTRIES
            components, init = self.offered if small else (final.components, final.weights)
            final = _weigh_covering(self.search, components, rows, init).pruned()
            if self.fold.max_components is not None:
                final = limit_components(final, self.fold.max_components)
        return final, self.search.estimated_gap(final)


def grow_rounds(search: Search, fold: Fold) -> Iterator[Round]:
    """The rounds of `search`, with weights that are solved on `fold.train`."""
    rows, limit = fold.train, fold.max_components
    first = search.first() if fold.start is None else search.resume(fold.start[0])
    solved = _weigh_covering(search, first, rows, fold.start and fold.start[1])
    exact, patience = None, search.patience
    while True:
        kept = solved.pruned() if limit is None else limit_components(solved, limit)
        current = kept
        # At `max_components`, moving the components is the only way to gain.
        for _ in range(4 if len(kept.weights) == limit else 1):
            if fold.seconds_left() > 0:
                current = search.slide(current, make_reweigh(rows))
        offered = solved if current is kept and limit is None else current

        prediction, row_losses = current.prediction, list[Array]()
        if (held := fold.held_out) is not None:
            prediction = predict_rows(current.components, current.weights, held)
            row_losses.append(held.row_losses(prediction))
        current = current if search.prunes else offered
        ended = "the fit is exact" if exact is not None and abs(current.loss) <= exact else None
        if exact is None:
            # A loss that tends to zero keeps its relative gains, so stop at tol² of the first.
            exact = (Search.tol if fold.tol is None else fold.tol) ** 2 * abs(current.loss)
            exact = max(exact, search.exact_loss if fold.tol is None else 0)
        yield Round(
            current.components,
            current.weights,
            prediction,
            current.loss,
            patience,
            tol=search.tol if fold.tol is None else fold.tol,
            candidate=False,
            max_stages=search.max_rounds,
            ended=ended,
            search=search,
            fold=fold,
            current=current,
            offered=(offered.components, offered.weights),
            row_losses=tuple(row_losses),
        )

        if (new := search.propose(current, fold.seconds_left())) is None:
            return
        joined = search.join(current.components, new)
        columns = np.concatenate([current.columns, new.columns(rows.X)], axis=1)
        solved = weigh(joined, rows, columns, _pad(current.weights, len(joined)))
        patience = search.patience
        if np.count_nonzero(solved.weights) > (limit or np.inf):
            patience = min(patience, Search.patience)  # the limit would drop later proposals too


def _weigh_covering(
    search: Search, components: Components, rows: Rows, init: Array | None
) -> Weighed:
    """`components` weighed, with more where the log score finds a row without likelihood."""
    columns = components.columns(rows.X)
    if not rows.loss.needs_targets and columns.ndim == 2:
        missed = np.flatnonzero(columns.max(axis=1) <= MIN_LIKELIHOOD)
        if len(missed) and (new := search.cover_rows(rows.X[missed])) is not None:
            components = search.join(components, new)
            columns = np.concatenate([columns, new.columns(rows.X)], axis=1)
    return weigh(components, rows, columns, None if init is None else _pad(init, len(components)))


def _pad(weights: Array, count: int) -> Array:
    return np.concatenate([weights, np.zeros(count - len(weights))])
