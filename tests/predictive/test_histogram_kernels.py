"""The compiled parts of a predictive distribution, beside plain twins."""

import numpy as np
import pytest
from scipy.stats import norm

import distspace as ds
from distspace.models.neighbours import Neighbours
from distspace.models.neighbours.components import Bins, Located
from distspace.predictive.knots import interpolate, pool


def test_the_crps_of_a_normal_has_its_closed_form():
    t, y = np.linspace(-9, 9, 4000), np.array([-1.3, 0.0, 2.1])
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - np.pi**-0.5
    assert ds.losses.CRPS(t).value(y, np.tile(norm.cdf(t), (3, 1))) == pytest.approx(
        exact, abs=5e-3
    )


def test_pooled_functions_are_the_sum_of_their_interpolations():
    rng = np.random.default_rng(0)
    first, second = np.sort(rng.normal(size=(6, 9))), np.sort(rng.normal(size=7))
    sums = [np.c_[np.zeros(6), rng.random((6, count)).cumsum(axis=1)] for count in (8, 6)]
    points = rng.normal(0, 2, (6, 30))
    found = interpolate(*pool(first, sums[0], second, sums[1]), points, True)[0]
    for x, knots, own, other, values in zip(points, first, *sums, found, strict=True):
        plain = np.interp(x, knots, own) + np.interp(x, second, other)
        assert values == pytest.approx(plain / (own[-1] + other[-1]))


def test_a_forest_gives_its_leaves_histograms_shrunk_to_their_parents():
    rng = np.random.default_rng(0)
    features, weights = rng.random((3, 300), np.float32), rng.uniform(0.5, 2, 300)
    z, bins = rng.normal(size=300) * features[0], Bins(np.linspace(-3, 3, 9), True)
    X = Located(features, np.zeros(300), np.ones(300), z=z)
    rows = ds.Rows(X, z, weights, ds.losses.CRPS(bins.edges))
    forest = Neighbours(bins, trees=2, priors=(7.0,)).grow(rows, rng)
    counts = np.eye(8)[bins.locate(z)] * (weights / weights.mean())[:, None]

    def histogram(tree, x):
        node, inside, shares = 0, np.ones(300, bool), counts.sum(axis=0) / counts.sum()
        while child := forest.children[tree, node]:
            feature, cut = forest.features[tree, node], forest.cuts[tree, node]
            inside &= (features[feature] > cut) == (x[feature] > cut)
            shares = (counts[inside].sum(axis=0) + 7 * shares) / (counts[inside].sum() + 7)
            node = child + (x[feature] > cut)
        assert 6 <= inside.sum() < 300
        return shares

    plain = [(histogram(0, x) + histogram(1, x)).cumsum() / 2 for x in features.T[:40]]
    assert forest.mean(np.ones(1), X[:40])[:, 1:] == pytest.approx(np.array(plain), abs=1e-5)
