"""Tables with more columns than rows, or nearly."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from distspace import DistributionRegressor
from distspace.tables.encoding.effects import least_squares


@pytest.mark.parametrize("columns", [5, 400])
def test_a_rows_projection_comes_from_a_fit_without_its_fold(columns):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 5)) @ rng.normal(size=(5, columns)), rng.uniform(0.5, 2, 80)
    X += rng.normal(size=X.shape)
    y, inner = X[:, :5].sum(axis=1) + rng.normal(size=80), np.arange(80) % 8
    slopes, own = least_squares(*map(np.float32, (X.T, y, weights)), inner)

    ridge, params = Ridge(1e-3), {"sample_weight": weights}
    expected = cross_val_predict(ridge, X, y, cv=PredefinedSplit(inner), params=params)
    assert np.corrcoef(own, expected)[0, 1] > 0.995
    assert np.corrcoef(slopes, ridge.fit(X, y, weights).coef_)[0, 1] > 0.9
    assert np.std(own - y) > 0.95 * np.std(expected - y)


def test_five_columns_that_interact_are_found_among_six_hundred():
    X, y = make_friedman1(1000, 600, noise=1, random_state=0)
    assert DistributionRegressor("fast").fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.8
