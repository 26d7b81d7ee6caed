"""The few columns of a wide table that say most about the target."""

import numpy as np
from scipy.special import chdtri

from distspace.support.arrays import Array, blocks

MOST_CHOSEN, MOST_ROWS, MOST_PRODUCTS = 32, 4000, 2e9
CHANCE = 0.1  # of a useless column, or pair, in each round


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


def select_forward(
    features: Array, inputs: Array, rows: Array, residuals: Array, weights: Array
) -> Array:
    """The few `inputs` that explain more than chance would, by a cubic each or by a pair's product.

    Each round tests what a fit to the earlier choices has left. `inputs` are in order of relevance.
    """
    some = slice(None, None, -(-len(rows) // MOST_ROWS))
    rows, roots = rows[some], np.sqrt(weights[some] / weights[some].mean())
    inputs = inputs[: int((MOST_PRODUCTS / len(rows)) ** 0.5)]
    bounded = np.tanh(features[inputs].take(rows, axis=1) / 2)
    powers = [np.broadcast_to(roots / np.linalg.norm(roots), bounded.shape)]
    for _ in range(3):  # orthonormal, column by column
        power = powers[-1] * bounded
        for lower in powers:
            power -= lower * (lower * power).sum(axis=1, keepdims=True)
        powers.append(power / (np.linalg.norm(power, axis=1, keepdims=True) + 1e-4))
    cubics, lines, terms = np.stack(powers[1:], axis=1), powers[1] / roots, [roots]
    chosen: dict[int, None] = {}
    while len(chosen) < MOST_CHOSEN and len(terms) < len(rows) / 3:
        basis = np.linalg.qr(np.array(terms).T)[0]
        left = residuals[:, some] * roots
        left = left - left @ basis @ basis.T
        alone = ((cubics @ left.T) ** 2).sum(axis=(1, 2)) / (np.mean(left**2) + 1e-12)
        alone[list(chosen)] = 0
        best = np.argsort(-alone)[:8]
        found = best[alone[best] > chdtri(3 * len(left), CHANCE / len(inputs))].tolist()
        if not found:
            # Each pair's (Σ a·b·e)²/Σ (a·b·e)², for the leading residual e.
            signal = left[0] * roots
            pairs = ((lines * signal) @ lines.T) ** 2 / (
                (lines * signal) ** 2 @ (lines**2).T + 1e-20
            )
            pairs[np.ix_(list(chosen), list(chosen))] = 0
            found = list(map(int, np.unravel_index(np.triu(pairs, 1).argmax(), pairs.shape)))
            if pairs[*found] < chdtri(1, 2 * CHANCE / len(inputs) ** 2) or found[0] == found[1]:
                break
            terms.append(lines[found].prod(axis=0) * roots)
        terms += [term for column in found if column not in chosen for term in cubics[column]]
        chosen |= dict.fromkeys(found)
    return np.asarray(inputs[list(chosen) or [0]])
