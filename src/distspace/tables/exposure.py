"""Exposure: the time at risk, or the size, that a row's target is a total over.

The models fit the rate `y/exposure`, with the exposure as a weight. For the Poisson loss that is
the usual offset; for the others it is the likelihood of a sum of so many independent units.
"""

from typing import Any

import numpy as np

from distspace.support.arrays import Array, BadRowError, unmasked


def checked_exposure(exposure: Any, rows: int) -> Array:
    """One finite, non-negative number a row. A single number serves every row."""
    try:
        given = unmasked(exposure, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"exposure must hold a number for each row: {error}") from None
    if given.shape not in ((), (rows,)):
        raise ValueError(f"exposure has shape {given.shape}; expected ({rows},)")
    given = np.broadcast_to(given, rows)
    if (bad := np.flatnonzero(~np.isfinite(given) | (given < 0))).size:
        raise ValueError(
            f"exposure must be finite and non-negative; row {bad[0]} is {given[bad[0]]}"
        )
    return given


def to_rates(y: Array, exposure: Array | None) -> Array:
    """A row of no exposure has no weight, and must have no target either."""
    if exposure is None:
        return y
    if (bad := np.flatnonzero((exposure == 0) & y.reshape(len(y), -1).any(axis=1))).size:
        raise BadRowError("exposure is zero in", bad[0], f", but the target there is {y[bad[0]]}")
    return np.asarray((y.T / np.where(exposure > 0, exposure, 1)).T)


def to_totals(rates: Array, exposure: Array | None) -> Array:
    return rates if exposure is None else np.asarray((rates.T * exposure).T)
