"""Simple truths that a table model must not miss."""

import numpy as np
import pandas as pd
import pytest

import distspace as ds
from distspace.models.tabular.screening import select_forward


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def regress(X, y, **options):
    return ds.DistributionRegressor(cv=3, distribution=False, **options).fit(X, y)


def error(X, truth, noise, rows=1000):
    model = regress(X[:rows], (truth + noise)[:rows])
    return np.sqrt(np.mean((model.predict(X[rows:]) - truth[rows:]) ** 2))


def test_useless_columns_hide_no_product(rng):
    X = rng.normal(size=(1300, 150))
    truth = 2 * X[:, 9] + np.sin(2 * X[:, 30]) + X[:, 77] * X[:, 140]
    assert error(X, truth, rng.normal(0, 0.3, 1300)) < 0.3


def test_an_exclusive_or_is_found_among_many_columns(rng):
    X = rng.integers(2, size=(900, 200))
    y = X[:, 17] ^ X[:, 101]
    assert ds.DistributionClassifier("fast").fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.98


def test_forward_selection_takes_what_matters_and_little_else(rng):
    X = rng.standard_normal((300, 800), np.float32)
    y = X[5] ** 2 + X[20] * X[250] + rng.standard_normal(800, np.float32) / 3
    chosen = select_forward(X, np.arange(300), np.arange(800), y[None], np.ones(800, np.float32))
    assert {5, 20, 250} <= set(chosen)
    assert len(chosen) <= 5


def test_a_small_difference_of_large_columns(rng, tmp_path):
    a, y = rng.normal(0, 1e4, 1300), rng.normal(size=1300)
    X = np.c_[a, a + y, rng.random(1300)]
    assert error(X, y, rng.normal(0, 0.05, 1300)) < 0.02
    classifier = ds.DistributionClassifier("fast").fit(X[:1000], y[:1000] > 0)
    ds.save(classifier, tmp_path / "model.dsm")
    assert ds.load(tmp_path / "model.dsm").score(X[1000:], y[1000:] > 0) > 0.97


def test_a_line_holds_to_its_ends_and_no_wild_value_is_followed(rng):
    X = rng.lognormal(0, 1.5, (1000, 1))
    model = regress(X, 2 * X[:, 0])
    assert model.predict(X) == pytest.approx(2 * X[:, 0], rel=1e-3, abs=0.05)
    wild, missing = model.predict([[1e12], [np.nan]])
    assert 0 < missing < 2 * X.max() < wild < 10 * X.max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_that_are_codes_have_their_own_effects(rng, dtype):
    codes = rng.integers(200, size=4500)
    X, y = codes[:, None] / 10, rng.normal(size=200)[codes]
    model = regress(X[:4000], y[:4000] + rng.normal(0, 0.3, 4000))
    assert np.std(model.predict(X[4000:].astype(dtype)) - y[4000:]) < 0.12


@pytest.mark.parametrize("value", [0, 37])
def test_one_special_value_stands_out(rng, value):
    X = np.c_[rng.integers(101, size=3000), rng.normal(size=3000)]
    truth = X[:, 0] / 50 + X[:, 1] + 10 * (X[:, 0] == value)
    assert error(X, truth, rng.normal(0, 0.3, 3000), 2000) < 0.2


def test_a_smooth_effect_of_repeated_numbers_needs_no_such_feature(rng):
    X = rng.integers(101, size=(3000, 2))
    model = regress(X, np.sin(X[:, 0] / 10) + X[:, 1] / 30 + rng.standard_t(4, 3000) / 3)
    assert model.fitted_.encoder.crosses == ()


def test_holidays_are_forecast(rng):
    days = pd.Series(pd.date_range("2008-01-01", "2020-12-31"))
    fixed = (days.dt.month == 7) & (days.dt.day == 4)
    moving = (days.dt.month == 11) & (days.dt.dayofweek == 3) & days.dt.day.between(22, 28)
    X, y, past = days.to_frame("day"), 20.0 - 10 * (fixed | moving), days.dt.year < 2020
    model = regress(X[past], y[past] + rng.normal(size=past.sum()), time="day")
    assert np.abs(model.predict(X[~past]) - y[~past]).max() < 3


def test_a_gap_in_the_line_is_inferred_from_the_other_numbers(rng):
    a, y = rng.normal(0, 1e4, 1300), rng.normal(size=1300)
    X, gaps = np.c_[a, a + y], np.arange(1300) % 50 == 0
    X[gaps, 0] = np.nan
    found = regress(X[:1000], y[:1000]).predict(X)
    assert np.std((found - y)[~gaps]) < 0.1
    assert np.abs(found[gaps]).max() < 1
