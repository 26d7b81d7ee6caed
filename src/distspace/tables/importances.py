"""How much each column moves the prediction: Sobol's total effect.

    effect_j = E ‖f(x) − f(x with column j drawn again)‖²

Rows are drawn column by column from the encoder's quantiles, so no training row need be kept.
"""

import numpy as np

from distspace.mixture import Mixture
from distspace.support.arrays import Array
from distspace.support.threads import thread_map
from distspace.tables.encoding import Encoder


def importances(encoder: Encoder, mixture: Mixture) -> Array:
    """Each column's share of the total effect."""
    columns = len(encoder.columns)
    repeats = int(np.clip(512 // columns, 1, 16))
    probes = encoder.encode(
        np.random.default_rng(0).permuted(np.tile(encoder.marginals, repeats), axis=1)
    )
    base = mixture.predict(probes.T)

    def effect(source: int) -> float:
        changed, own = probes.copy(), encoder.sources == source
        changed[own] = np.roll(probes[own], 1, axis=1)
        return float(((mixture.predict(changed.T) - base) ** 2).sum())

    effects = np.array(thread_map(effect, range(columns)))
    return np.asarray(effects / (effects.sum() or 1.0))
