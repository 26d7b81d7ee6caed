"""The few columns of a wide table that say most about the target."""

import numpy as np

from distspace.support.arrays import Array, blocks


def rank_by_relevance(
    features: Array, inputs: Array, rows: Array, residuals: Array, weights: Array
) -> Array:
    """`inputs`, in order of how much they, or their squares, explain alone on `rows`."""
    explained, weighted = np.zeros(len(inputs)), (residuals * weights).T
    for block in blocks(len(inputs), len(rows)):
        values = features[inputs[block]].take(rows, axis=1)
        for signal in (values, values**2):
            centred = signal - (signal @ weights / weights.sum())[:, None]
            share = ((centred @ weighted) ** 2).sum(axis=1) / (centred**2 @ weights + 1)
            explained[block] = np.maximum(explained[block], share)
    return np.asarray(inputs[np.argsort(-explained, kind="stable")])
