"""What repeats and weights mean, and what a splitter of the user's does."""

import itertools

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

from distspace import DistributionClassifier, DistributionRegressor
from distspace.fitting.repeats import DistinctRows

X = np.random.default_rng(0).normal(size=(120, 2))
Y = X[:, 0] + X[:, 1] ** 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def repeated(form, X, y, rng):
    """The arguments of `fit`, for rows that are weighted or copied."""
    if form == "join":
        times = rng.integers(1, 6, len(y))
        return X.repeat(times, axis=0), y.repeat(times)
    return X, y, rng.integers(1, 10, len(y)) if form == "whole" else rng.lognormal(6, 0.7, len(y))


@pytest.mark.parametrize(
    ("form", "rows", "columns", "values"),
    [
        *((form, 500, 10, 2) for form in ("whole", "survey", "join")),
        ("join", 1500, 5, 4),
        ("whole", 500, 6, 2),
        ("survey", 600, 3, 5),
    ],
)
def test_repeats_do_not_teach_a_coin(rng, form, rows, columns, values):
    X, new = rng.integers(values, size=(2, rows, columns))
    fit = DistributionClassifier("fast", cv=4)
    fit.fit(*repeated(form, X, rng.integers(2, size=rows), rng))
    assert fit.oof_error_ > 0.65
    assert -np.log(fit.predict_proba(new)).mean() < 0.73  # the expected log-loss; log 2 is 0.69


@pytest.mark.parametrize("form", ["whole", "survey", "join"])
@pytest.mark.parametrize(("columns", "values"), [(10, 2), (3, 4), (1, 10**6)])
def test_repeats_do_not_teach_a_noisy_quantity(rng, form, columns, values):
    X, new = rng.integers(values, size=(2, 500, columns))
    fit = DistributionRegressor("fast", cv=4).fit(*repeated(form, X, rng.normal(size=500), rng))
    assert fit.oof_score_ < 0.05
    assert np.mean(fit.predict(new) ** 2) < 0.06


@pytest.fixture
def counted(rng):
    """Counts over three coarse columns, each cell with a rate of its own."""
    cells = np.array(list(itertools.product(range(4), range(3), range(5))))
    rates, totals = rng.uniform(0.1, 0.9, 60), rng.integers(100, 400, 60)
    ones = rng.binomial(totals, rates)
    return np.tile(cells, (2, 1)), np.repeat([1, 0], 60), np.r_[ones, totals - ones], rates


def test_a_table_of_counts_is_learned_as_its_rows_are(counted):
    X, y, counts, rates = counted
    fit = DistributionClassifier()
    learned = fit.fit(X, y, counts).predict_proba(X[:60])[:, 1]
    assert np.abs(learned - rates).mean() < 0.04
    assert_allclose(
        fit.fit(X.repeat(counts, 0), y.repeat(counts)).predict_proba(X[:60])[:, 1], learned
    )


@pytest.mark.parametrize("repeats", ["auto", "copies", "observations"])
def test_folds_ignore_the_order_constant_columns_and_a_small_change_of_weight(
    rng, counted, repeats
):
    def folds(X, y, weights):
        rows = DistinctRows.merge(X.T * 1.0, y, weights, repeats)
        rows, splits = rows.assign_folds(y, None, 5, np.random.default_rng(0))
        held = np.concatenate([held for _, held in splits])
        return np.c_[X[rows.indices, :3], y[rows.indices], rows.counts][held]

    sparse = rng.integers(9, size=(120, 3)), counted[1], rng.integers(1, 10, 120)
    for X, y, weights in (counted[:3], sparse):
        expected, order = folds(X, y, weights), rng.permutation(120)
        assert_array_equal(folds(X[order], y[order], weights[order]), expected)
        assert_array_equal(
            folds(np.c_[X, np.ones(120), np.full(120, np.nan)], y, weights), expected
        )
        for change in (-0.001, 0.001):
            assert_array_equal(folds(X, y, weights + change), expected)


def test_repeats_overrides_the_rule(rng, counted):
    copied = X.repeat(8, axis=0), rng.normal(size=120).repeat(8)
    assert DistributionRegressor("fast", cv=4, repeats="observations").fit(*copied).oof_score_ > 0.8
    fit = DistributionClassifier("fast", cv=4, repeats="copies").fit(*counted[:3])
    assert fit.oof_error_ > 0.97 * fit.baseline_error_


def test_levels_with_attributes_of_their_own_are_learned(rng):
    shop, effect = rng.integers(100, size=3000), rng.normal(size=100)
    table = pd.DataFrame({"shop": shop.astype(str), "area": rng.random(100)[shop]})
    y = effect[shop] + rng.normal(size=3000)
    assert DistributionRegressor("fast").fit(table, y).score(table, effect[shop]) > 0.9
    assert DistributionClassifier("fast").fit(table, y > 0).score(table, effect[shop] > 0) > 0.85


def test_features_that_are_much_of_the_table_reach_every_fold(rng):
    X, y = np.r_[np.zeros((200, 2)), rng.normal(size=(400, 2))], np.arange(600) < 200
    fit = DistributionClassifier("fast", cv=4).fit(X, y)
    assert fit.oof_prediction_[0, 1] > 0.9


def test_a_common_value_among_many_is_shared_among_the_folds(rng):
    X = rng.integers(2, size=(3000, 2))
    y = rng.exponential(size=3000) * (rng.random(3000) < np.where(X[:, 0] ^ X[:, 1], 0.8, 0.2))
    fit = DistributionRegressor("fast").fit(X, y)
    assert fit.predict([[0, 1], [1, 1]]) == pytest.approx([0.8, 0.2], abs=0.08)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), KFold(3), ShuffleSplit(1, random_state=0)])
@pytest.mark.parametrize("order", ["city", "month"])
def test_a_splitter_on_a_sorted_table_costs_the_model_nothing(rng, cv, order):
    city, month = np.indices((12, 36)).reshape(2, -1)
    table = pd.DataFrame({"city": city.astype(str), "month": month}).sort_values(order)
    y = (rng.lognormal(size=12)[city] * (2 + month / 36))[table.index]
    plain, split = (DistributionRegressor("fast", cv=c).fit(table, y) for c in (None, cv))
    assert_array_equal(split.predict(table), plain.predict(table))
    held = np.concatenate([held for _, held in cv.split(table)])
    error = np.sqrt(np.mean((split.oof_prediction_ - y)[held] ** 2))
    assert split.oof_error_ == pytest.approx(error)
    if order == "city" and not isinstance(cv, ShuffleSplit):  # it is scored on unseen cities
        assert error > 5 * plain.oof_error_


def test_stratified_runs_of_a_sorted_table_cost_the_model_nothing():
    plain, split = (DistributionClassifier("fast", cv=cv) for cv in (None, StratifiedKFold(3)))
    assert_array_equal(*(fit.fit(X, Y > 1).predict_proba(X) for fit in (plain, split)))


def test_a_splitter_reads_the_table_as_given_and_its_folds_choose_the_model(rng):
    class ByShop:
        def split(self, X, y, groups):
            assert set(y) == {"no", "yes"}
            return [(X["shop"] % 3 != k, X["shop"] % 3 == k) for k in range(3)]

    shop = np.arange(600) % 100
    table = pd.DataFrame({"shop": shop, "x": rng.normal(size=100)[shop] + rng.normal(0, 1e-3, 600)})
    y = rng.choice(["no", "yes"], 100)[shop]
    fit = DistributionClassifier("fast", cv=ByShop()).fit(table, y)
    assert fit.oof_error_ < 1.02 * fit.baseline_error_
    assert fit.predict_proba(table)[:, 0].std() < 0.2


def test_out_of_fold_predictions_are_whole_or_say_how_to_get_them(rng):
    X, weights = rng.normal(size=(500, 2)), np.arange(500) > 0
    fit = DistributionRegressor("fast").fit(X, X[:, 0], weights)
    with pytest.raises(AttributeError, match="cv=5"):
        _ = fit.oof_prediction_
    fit.set_params(cv=5).fit(X, X[:, 0], weights)
    assert_array_equal(np.isfinite(fit.oof_prediction_), weights)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({}, [1, 2, None] * 40, "missing in row 2"),
        ({}, [1, np.nan] * 60, "missing in row 1"),
        ({}, ["a", "b", np.nan] * 40, "missing in row 2"),
        ({}, pd.array(["a", None] * 60, "string"), "missing in row 1"),
        ({}, [1] * 120, "two or more groups"),
        ({"cv": KFold(3)}, [1, 2] * 60, "parts the rows of a group"),
        ({"repeats": "copies"}, [1, 2] * 60, "repeats"),
        ({"repeats": "once"}, None, "auto, copies, observations"),
    ],
)
def test_an_argument_that_cannot_be_followed_is_refused(options, groups, message):
    with pytest.raises(ValueError, match=message):
        DistributionRegressor("fast", **options).fit(X, Y, groups=groups)


def test_class_weight_may_name_an_absent_class_as_in_scikit_learn():
    def fit(class_weight):
        return DistributionClassifier("fast", cv=2, class_weight=class_weight).fit(X, (Y > 1) * 1)

    assert_array_equal(fit({0: 1, 1: 3, 2: 9}).predict_proba(X), fit({1: 3}).predict_proba(X))
    with pytest.raises(ValueError, match="class_weight"):
        fit({0: 1, "1": 3})


def test_the_multiprocessing_backend_gives_the_same_model():
    fit = DistributionRegressor("fast", cv=2, n_jobs=2)
    expected = fit.fit(X, Y).predict(X)
    with joblib.parallel_config(backend="multiprocessing"):
        assert_array_equal(fit.fit(X, Y).predict(X), expected)


@pytest.mark.filterwarnings("error")
def test_intervals_of_a_dask_frame():
    import dask.dataframe as dd

    table = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    lazy, fit = dd.from_pandas(table, npartitions=3), DistributionRegressor("fast", cv=2)
    with pytest.raises(NotFittedError):
        fit.predict(lazy)
    fit.fit(table, Y)
    pairs = zip(fit.predict_with_interval(lazy), fit.predict_with_interval(table), strict=True)
    for part, expected in pairs:
        assert_allclose(part.compute(), expected, atol=1e-6)
