"""Tables with more columns than rows, or nearly."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge

from distspace import DistributionRegressor
from distspace.losses import Squared
from distspace.models.tabular.family import Targets
from distspace.tables.fold_features import _projection


@pytest.mark.parametrize("columns", [5, 400])
def test_a_rows_projection_comes_from_a_fit_without_it(columns):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(40, columns)), rng.uniform(0.5, 2, 40)
    y = X[:, 0] + rng.normal(size=40)

    def left_out(penalty):
        others = ~np.eye(40, dtype=bool)
        fits = [Ridge(penalty).fit(X[rows], y[rows], weights[rows]) for rows in others]
        return np.array([fit.intercept_ + fit.coef_ @ x for fit, x in zip(fits, X, strict=True)])

    targets = Targets.of(Squared(), y, weights, np.zeros(()))
    encoded, residuals = X.T.astype(np.float32), y[None].astype(np.float32)
    own = _projection(encoded, np.arange(columns), np.arange(40), residuals, targets)[2][0]
    plain = min(map(left_out, 4.0 ** np.arange(-1, 8)), key=lambda fit: weights @ (fit - y) ** 2)
    assert np.corrcoef(own, plain)[0, 1] > 0.999


def test_five_columns_that_interact_are_found_among_six_hundred():
    X, y = make_friedman1(1000, 600, noise=1, random_state=0)
    assert DistributionRegressor("fast").fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.8
