"""How much each column moves the prediction: Sobol's total effect.

effect_j = E ‖f(x) − f(x with column j drawn again)‖²
"""

from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from distspace.mixture import Mixture
from distspace.support.arrays import Array
from distspace.support.threads import thread_map
from distspace.tables.components import Encoded
from distspace.tables.schema.frames import is_frame


def importances_from_quantiles(model: Encoded, weights: Array) -> Array:
    """Rows are drawn column by column from the encoder's quantiles, so none need be kept."""
    encoder, columns = model.encoder, len(model.encoder.columns)
    sources = np.array(encoder.schema.sources)
    repeats = int(np.clip(512 // columns, 1, 16))
    places = np.tile(np.arange(encoder.marginals.shape[1]), (columns, repeats))
    places = np.random.default_rng(0).permuted(places, axis=1)
    probes = np.take_along_axis(encoder.marginals, places[sources], axis=1)

    def predict(values: Array) -> Array:
        return model.with_trend(model.inner.mean(weights, encoder.encode(values).T), values)

    def effect(source: int) -> float:
        changed, own = probes.copy(), sources == source
        changed[own] = np.roll(probes[own], 1, axis=1)
        return float(((predict(changed) - base) ** 2).sum())

    base = predict(probes)
    return _as_shares(thread_map(effect, range(columns)))


def importances_from_rows(table: Any, mixture: Mixture) -> Array:
    """For a mixture that reads the table itself. The columns of `table` are shuffled apart."""
    rows, columns = table.shape
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(rows), (columns, 1)), axis=1)
    base, effects = mixture.predict(_gather(table, orders)), []
    for column in range(columns):
        changed = orders.copy()
        changed[column] = np.roll(orders[column], 1)
        effects.append(float(((mixture.predict(_gather(table, changed)) - base) ** 2).sum()))
    return _as_shares(effects)


def _gather(table: Any, orders: Array) -> Any:
    """`table` with each column in its own order."""
    if not is_frame(table):
        return np.take_along_axis(table.toarray() if issparse(table) else table, orders.T, axis=0)
    frame = nw.maybe_reset_index(nw.from_native(table, eager_only=True))
    pairs = zip(frame.iter_columns(), orders, strict=True)
    return frame.with_columns(nw.maybe_reset_index(c[order]) for c, order in pairs).to_native()


def _as_shares(effects: list[float]) -> Array:
    return np.asarray(np.divide(effects, sum(effects) or 1.0))
