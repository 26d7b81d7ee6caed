"""Losses, outputs, weights, limits of time and size: each against a known truth."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.datasets import make_blobs, make_friedman1

import distspace as ds
from distspace.fitting import clock as clock_module

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (3000, 3))
noise = rng.normal(size=3000)


def distance(estimator, y, truth):
    return np.sqrt(np.mean((estimator.fit(X, y).predict(X) - truth) ** 2))


def test_the_quantile_loss_finds_a_quantile_that_varies():
    spread = 10 * (1.2 + X[:, 0])
    estimator = ds.DistributionRegressor("fast", loss="quantile", quantile=0.9)
    assert distance(estimator, spread * noise, spread * norm.ppf(0.9)) < 2.5


def test_the_huber_loss_ignores_wild_targets():
    y = X[:, 0] + 0.1 * noise + 1e6 * (np.arange(3000) % 50 == 0)
    assert distance(ds.DistributionRegressor("fast", loss="huber"), y, X[:, 0]) < 0.05


def test_the_poisson_loss_finds_the_rate():
    rate = np.exp(1 + 2 * X[:, 0] * X[:, 1])
    y = np.random.default_rng(1).poisson(rate)
    assert distance(ds.DistributionRegressor("fast", loss="poisson"), y, rate) < 0.45


def test_outputs_in_different_units_are_each_learned():
    truth = np.column_stack([1e6 * X[:, 0], 1e-6 * np.sin(3 * X[:, 1])])
    fit = ds.DistributionRegressor("fast").fit(X, truth)
    assert ((fit.predict(X) - truth).std(axis=0) < 0.03 * truth.std(axis=0)).all()
    assert fit.predict_interval(X[:5]).shape == (5, 2, 2)


def test_twenty_six_classes():
    points, labels = make_blobs(2000, 6, centers=26, random_state=0)
    fit = ds.DistributionClassifier("fast").fit(points[:1000], labels[:1000])
    assert fit.score(points[1000:], labels[1000:]) > 0.97


@pytest.mark.parametrize(
    ("class_weight", "share"), [(None, 0.1), ("balanced", 0.5), ({1: 3}, 0.25)]
)
def test_class_weights_move_the_odds(class_weight, share):
    fit = ds.DistributionClassifier("fast", class_weight=class_weight)
    fit.fit(X, (np.arange(3000) % 10 == 0) * 1)
    assert fit.predict_proba(X)[:, 1].mean() == pytest.approx(share, abs=0.04)


def test_a_category_with_a_thousand_levels():
    draw = np.random.default_rng(1)
    shop = draw.integers(1000, size=9000)
    table, truth = pd.DataFrame({"shop": shop.astype(str)}), draw.normal(size=1000)[shop]
    fit = ds.DistributionRegressor("fast").fit(table, truth + draw.normal(0, 0.5, 9000))
    assert fit.score(table, truth) > 0.94


def test_importances_are_shares_of_the_variance():
    fit = ds.DistributionRegressor("fast").fit(X, 2 * X[:, 0] + X[:, 1] + 0.1 * noise)
    assert fit.feature_importances_ == pytest.approx([0.8, 0.2, 0], abs=0.04)
    assert sum(fit.family_weights_.values()) == pytest.approx(1)


def test_more_effort_lowers_the_error():
    points, y = make_friedman1(1400, random_state=0)
    fits = [ds.DistributionRegressor(e, cv=2).fit(points[:400], y[:400]) for e in ("fast", "best")]
    fast, best = (fit.score(points[400:], y[400:]) for fit in fits)
    assert 0.9 < fast < best


@pytest.mark.parametrize("share", [0.001, 0.8])
def test_a_time_limit_keeps_only_what_was_grown_in_time(monkeypatch, share):
    clock = itertools.count()  # one second passes whenever the time is asked for
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(time=lambda: next(clock)))
    y = np.sign(X[:, 0]) + X[:, 1]
    fit = ds.DistributionRegressor("fast", cv=12, n_jobs=1).fit(X[:600], y[:600])
    fit.set_params(time_limit=share * next(clock)).fit(X[:600], y[:600])
    assert not hasattr(fit, "oof_prediction_")  # only some folds were fitted
    assert fit.score(X, y) > 0.8


@pytest.mark.parametrize("kind", [ds.DistributionRegressor, ds.DistributionClassifier])
def test_compression_meets_its_size_and_reports_its_cost(kind, tmp_path):
    y = np.digitize(np.sin(3 * X[:, 0]) + X[:, 1] + 0.2 * noise, [-0.5, 0.5])
    large = kind("fast").fit(X[:1000], y[:1000])
    small = large.compress(21, X[:1000])
    assert len(small.mixture_) <= 21 < len(large.mixture_)
    moved = np.subtract(*(fit.mixture_.predict(fit.encode(X[1000:])) for fit in (small, large)))
    assert small.mixture_.compression_error == pytest.approx(np.sqrt(np.mean(moved**2)), rel=0.5)
    assert small.score(X[1000:], y[1000:]) > large.score(X[1000:], y[1000:]) - 0.03
    ds.save(small, tmp_path / "small.dsm")
    assert np.array_equal(ds.load(tmp_path / "small.dsm").predict(X), small.predict(X))
