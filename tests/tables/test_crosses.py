"""Crossed categories."""

import numpy as np
import pandas as pd
import pytest

import distspace as ds
from distspace.tables.encoding import cross_search
from distspace.tables.encoding.crosses import cross_features


def table(rows, levels, columns, seed=0):
    codes = np.random.default_rng(seed).integers(levels, size=(rows, columns))
    return pd.DataFrame(codes).map("level {}".format).add_prefix("c"), codes


def regress(X, y):
    return ds.DistributionRegressor("fast", distribution=False).fit(X, y)


@pytest.mark.parametrize(("levels", "members"), [(30, [1, 3]), (9, [0, 2, 3])])
def test_a_combination_with_effects_of_its_own_is_found(levels, members, tmp_path):
    (X, codes), rng = table(8000, levels, 5), np.random.default_rng(1)
    truth = rng.normal(size=(levels,) * len(members))[tuple(codes[:, members].T)]
    model = regress(X[:7000], truth[:7000] + rng.normal(0, 0.5, 7000))
    assert members in [cross.columns.tolist() for cross in model.fitted_.encoder.crosses]
    assert np.std(model.predict(X[7000:]) - truth[7000:]) < 0.3
    ds.save(model, tmp_path / "model.dsm")
    new = X[:50].assign(c3=["never seen", *X["c3"][1:50]])
    assert np.array_equal(ds.load(tmp_path / "model.dsm").predict(new), model.predict(new))


@pytest.mark.parametrize("seed", range(4))
def test_noise_and_effects_that_only_add_up_get_no_cross(seed):
    (_, codes), rng = table(5000, 40, 6, seed), np.random.default_rng(seed)
    logits = rng.normal(0, seed / 4, (6, 40))[np.arange(6), codes].sum(axis=1)
    y = 1.0 * (logits - 2 > rng.logistic(size=5000))
    signals = np.float32([(y - y.mean()) / y.std()])
    given = signals, 0 * signals, np.ones(5000, np.float32), rng.integers(8, size=5000)
    assert cross_search.choose_crosses(codes.T.copy(), np.full(6, 42), *given) == []


def test_a_rows_feature_does_not_depend_on_its_own_target():
    rng = np.random.default_rng(0)
    codes, inner, signal = rng.integers(200, size=900), rng.integers(8, size=900), rng.random(900)
    before = cross_features(codes, 200, signal[None], np.ones(900), inner)[1]
    signal[inner == 3] = rng.permutation(signal[inner == 3])
    after = cross_features(codes, 200, signal[None], np.ones(900), inner)[1]
    assert after[:, inner == 3] == pytest.approx(before[:, inner == 3])
    assert after[0, inner != 3] != pytest.approx(before[0, inner != 3])


def test_the_trials_are_linear_in_the_columns(monkeypatch):
    tried = []
    monkeypatch.setattr(cross_search._Search, "_promise", lambda _, own: tried.append(own) or 0)
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((1, 500), np.float32)
    given = signals, 0 * signals, np.ones(500, np.float32), rng.integers(8, size=500)
    cross_search.choose_crosses(rng.integers(20, size=(200, 500)), np.full(200, 22), *given)
    assert 200 < len(tried) <= cross_search.TRIALS_A_COLUMN * 200
