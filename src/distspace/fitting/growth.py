"""The growth loop: propose, add, re-solve, slide, prune. It knows no particular model."""

from dataclasses import dataclass, replace

import numpy as np

from distspace.fitting.held_out import held_out_gain, held_out_losses, left_out_losses
from distspace.fitting.running import REASONS, Context
from distspace.mixture import Mixture
from distspace.models.base import FAINT, Model, Rows, Search, Weighed
from distspace.models.components import Components
from distspace.support.arrays import Array
from distspace.weighing import limited, reweigher, weighed

MOST_OFFERED_ENTRIES = 1 << 26  # beyond this, the last solve takes only the weighted components


@dataclass(frozen=True, eq=False)
class Round:
    """The mixture after one round.

    Attributes:
        offered: The components before pruning; `current` has the weighted ones.
        held_out_losses: Each held-out row's part of their loss; None if none are held out.
        pooled_losses: The same, and each other row's when it is left out, where that can be told.
        stale: How many rounds in a row, up to this one, have gained nothing.
        ended: Why growth should end here, if it should.
    """

    current: Weighed
    offered: Components
    weights: Array
    held_out_losses: Array | None
    pooled_losses: Array | None
    stale: int = 0
    ended: str | None = None

    @property
    def loss(self) -> float:
        return self.current.loss

    def gain_over(self, other: "Round") -> float:
        """The fall in the held-out loss, or else in the loss, as a share of it."""
        gain = (other.loss - self.loss) / (abs(self.loss) or 1)
        if self.held_out_losses is None or other.held_out_losses is None:
            return gain
        pairs = [(other.held_out_losses, self.held_out_losses)]
        if other.pooled_losses is not None and self.pooled_losses is not None:
            pairs.append((other.pooled_losses, self.pooled_losses))
        # Fitting noise gains about 1/N for each component added. Far more than that is signal,
        # which a few rows should not veto on a near tie.
        added = max(len(self.current.weights) - len(other.current.weights), 0)
        if gain * len(self.current.rows) > 10 * (added + 1):
            return max(held_out_gain(*pair, margin=0) for pair in pairs)
        return held_out_gain(*pairs[-1])

    @property
    def converged(self) -> bool:
        return self.ended is not None

    @property
    def record(self) -> tuple[float, int, float | None]:
        held_out = None if self.held_out_losses is None else float(self.held_out_losses.sum())
        return self.current.gap, int(np.count_nonzero(self.current.weights)), held_out


class Growth:
    """Rounds that solve weights on `rows`, remembering the best by `held_out` or by the loss.

    With `pools`, the rows of `rows` have a say too, each as if it had been left out.
    """

    def __init__(
        self,
        search: Search,
        rows: Rows,
        held_out: Rows | None,
        context: Context,
        start: Mixture | None,
        pools: bool = False,
    ) -> None:
        self.search, self.rows, self.held_out, self.context = search, rows, held_out, context
        self.tol = context.tolerance(search.tol)
        self.pools = pools and start is None and context.max_components is None
        first = search.first() if start is None else search.resume(start.components)
        init = None if start is None else start.weights
        self.best = self._settled(_covering(search, first, rows, init))
        # A loss that falls towards zero never stops gaining: compare it with where it began.
        # A search's own `tol` may be coarse, and its start untrained, so that is not used here.
        self.exact = context.tolerance(Search.tol) ** 2 * abs(self.best.loss)
        if context.tol is None:
            self.exact = max(self.exact, search.exact_loss)

    def _settled(self, solved: Weighed) -> Round:
        """Apply the component limit, slide, prune and score."""
        limit = self.context.max_components
        kept = solved.pruned() if limit is None else limited(solved, limit)
        current = kept
        # Once the limit binds, moving the components is the only way to gain.
        for _ in range(4 if len(kept.weights) == limit else 1):
            if self.context.seconds_left > 0:
                current = self.search.slide(current, reweigher(self.rows))
        offered = solved if current is kept and limit is None else current
        losses = pooled = None
        if self.held_out is not None:
            losses = held_out_losses(current.components, current.weights, self.held_out)
            left_out = left_out_losses(current) if self.pools and self.search.blind else None
            if left_out is not None:
                ratio = self.held_out.weights.sum() / self.rows.weights.sum()
                pooled = np.concatenate([left_out, ratio * losses])
        current = current if self.search.prunes else offered
        return Round(current, offered.components, offered.weights, losses, pooled)

    def step(self, last: Round) -> Round | None:
        current = last.current
        new = self.search.propose(current, self.context.seconds_left)
        if new is None:
            return None
        joined = self.search.join(current.components, new)
        columns = np.concatenate([current.columns, new.columns(self.rows.X)], axis=1)
        init = _padded(current.weights, len(joined))
        solved = weighed(joined, self.rows, columns, init)
        latest, patience = self._settled(solved), self.search.patience
        if np.count_nonzero(solved.weights) > (self.context.max_components or np.inf):
            patience = min(patience, Search.patience)  # richer proposals would only be cut again

        gain = latest.gain_over(self.best)
        stale = 0 if gain > self.tol else last.stale + 1
        if gain > 0:
            self.best = latest
        ended = None
        if abs(self.best.loss) <= self.exact:
            ended = "the fit is exact"
        elif stale >= patience or abs(latest.loss) <= self.exact:
            ended = "the gain is negligible"
            if self.held_out is not None:
                ended = "the held-out loss stopped falling"
        return replace(latest, stale=stale, ended=ended)


def grown(
    model: Model,
    rows: Rows,
    validation: float | Rows,
    start: Mixture | None,
    context: Context,
) -> Mixture:
    """Grow a basis. Rows that were held out only to say when to stop join the last solve."""
    growing, held_out = rows, validation if isinstance(validation, Rows) else None
    if model.growth_rows is not None and len(rows) > model.growth_rows:
        growing = rows.take(np.sort(context.rng.choice(len(rows), model.growth_rows, False)))
    if not isinstance(validation, Rows) and validation > 0 and len(rows) > 1:
        if start is not None and model.weighs_held_out:
            raise ValueError(
                "a random share of the rows would include some that init was trained on, and the "
                "weights would reward its overfitting; give validation=(X, y), rows that it was "
                "not trained on"
            )
        growing, held_out = growing.split(validation, context.rng)
    search = model.search(growing, context.rng)
    if model.weighs_held_out:
        growth = Growth(search, held_out or growing, None, context, start)
    else:
        pools = not isinstance(validation, Rows)
        growth = Growth(search, growing, held_out, context, start, pools)
    last, status = context.run(growth.best, growth.step, search.max_rounds)
    context.warn_if_cut_short(status)

    best = growth.best
    final = best.current.pruned()
    if growing is not rows and not model.weighs_held_out:
        small = len(best.offered) * rows.y.size <= MOST_OFFERED_ENTRIES
        last_basis, init = (
            (best.offered, best.weights) if small else (final.components, final.weights)
        )
        final = _covering(search, last_basis, rows, init).pruned()
        if context.max_components is not None:
            final = limited(final, context.max_components)
    return Mixture.from_weighed(
        final,
        estimated_gap=search.estimated_gap(final),
        stopped=last.ended or REASONS.get(status, "the search has no more components"),
        history=context.history,
    )


def _covering(search: Search, components: Components, rows: Rows, init: Array | None) -> Weighed:
    """`components` weighed, with more where the log score finds a row without likelihood."""
    columns = components.columns(rows.X)
    if not rows.loss.needs_targets and columns.ndim == 2:
        missed = np.flatnonzero(columns.max(axis=1) <= FAINT)
        if len(missed) and (new := search.explaining(rows.X[missed])) is not None:
            components = search.join(components, new)
            columns = np.concatenate([columns, new.columns(rows.X)], axis=1)
    init = None if init is None else _padded(init, len(components))
    return weighed(components, rows, columns, init)


def _padded(weights: Array, count: int) -> Array:
    return np.concatenate([weights, np.zeros(count - len(weights))])
