"""The out-of-fold figures must say what new rows will show."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from distspace import DistributionClassifier, DistributionRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def score(X, y, cv=4, **options):
    return DistributionRegressor("fast", cv=cv).fit(X, y, **options).oof_score_


def test_identifiers_and_noise_earn_no_score(rng):
    table = pd.DataFrame(rng.normal(size=(1500, 30)), columns=[f"c{i}" for i in range(30)])
    table["id"] = [f"row {i}" for i in range(1500)]
    table["shop"] = rng.integers(400, size=1500).astype(str)
    fit = DistributionRegressor().fit(table, rng.normal(size=1500))
    assert abs(fit.oof_score_) < 0.01
    assert fit.columns_[30].levels == ()
    assert fit.predict(table).std() < 0.25


@pytest.mark.parametrize(("columns", "copies"), [(1, 5), (4, 20)])
def test_copies_of_rows_earn_no_score(rng, columns, copies):
    X, y = rng.normal(size=(300, columns)), rng.integers(2, size=300)
    assert score(np.tile(X, (copies, 1)), np.tile(y, copies)) < 0.04


@pytest.mark.parametrize(
    ("values", "columns", "copies"), [(100, 6, 10), (100, 6, 5 + np.arange(600) % 30), (10, 2, 10)]
)
def test_copies_of_rows_of_whole_numbers_earn_no_score(rng, values, columns, copies):
    X, y = rng.integers(values, size=(600, columns)), rng.integers(2, size=600)
    assert score(X.repeat(copies, axis=0), y.repeat(copies)) < 0.04


def test_rows_sorted_by_target_score_as_new_rows_do(rng):
    X = rng.normal(size=(4000, 3))
    y = X[:, 0] + rng.normal(size=4000)
    order = np.argsort(y[:1500])
    fit = DistributionRegressor("fast", cv=4).fit(X[order], y[order])
    assert fit.oof_score_ == pytest.approx(fit.score(X[1500:], y[1500:]), abs=0.05)
    assert np.sqrt(np.mean((fit.oof_prediction_ - y[order]) ** 2)) == pytest.approx(fit.oof_error_)


@pytest.mark.parametrize("flipped", [0.0, 0.2])
def test_repeats_in_a_coarse_table_are_separate_observations(rng, flipped):
    X = rng.integers(2, size=(1000, 2))
    y = X[:, 0] ^ X[:, 1] ^ (rng.random(1000) < flipped)
    probabilities = DistributionClassifier().fit(X, y).predict_proba([[0, 1], [1, 1]])[:, 1]
    seen = [y[(cell == X).all(axis=1)].mean() for cell in ([0, 1], [1, 1])]
    assert probabilities == pytest.approx(seen, abs=0.03)


@pytest.mark.parametrize("form", ["plain", "weighted", "counted", "shares", "copied"])
def test_repeats_of_many_levels_are_separate_observations(rng, form):
    level = rng.integers(100, size=4000)
    table = pd.DataFrame({"level": level.astype(str), "y": (level % 2 == 0)})
    table["y"] ^= rng.random(4000) < 0.3
    given = {
        "plain": table.assign(count=1),
        "weighted": table.assign(count=rng.uniform(0.5, 1.5, 4000)),
        "counted": table.value_counts().reset_index(),
        "shares": table.value_counts(normalize=True).reset_index(name="count"),
        "copied": pd.concat([table] * 2).assign(count=1),
    }[form]
    fit = DistributionClassifier("fast").fit(given[["level"]], given["y"], given["count"])
    assert fit.score(table[["level"]], level % 2 == 0) > 0.95


def test_levels_of_a_few_rows_that_all_agree_are_learned(rng):
    level = rng.integers(500, size=2500)
    table, even = pd.DataFrame({"level": level.astype(str)}), level % 2 == 0
    fit = DistributionClassifier("fast").fit(table, even ^ (rng.random(2500) < 0.05))
    assert fit.score(table, even) > 0.95


def test_a_lookup_table_is_learned(rng):
    level, answers = np.arange(2000) % 100, rng.normal(size=100)
    table = pd.DataFrame({"level": level.astype(str)})
    fit = DistributionRegressor("fast").fit(table, answers[level])
    assert fit.predict(table[:100]) == pytest.approx(answers, abs=0.1)


def test_groups_are_held_out_together(rng):
    groups = np.repeat(np.arange(100), 8)
    X = rng.normal(size=(100, 3))[groups] + rng.normal(0, 0.01, (800, 3))
    y = rng.normal(size=100)[groups]
    assert score(X, y) > 0.8
    assert score(X, y, groups=groups) < 0.15
    assert score(X, y, cv=GroupKFold(3), groups=groups) < 0.15


def test_time_ordered_folds_never_predict_the_first_rows(rng):
    X = rng.normal(size=(400, 2))
    fit = DistributionRegressor("fast", cv=TimeSeriesSplit(3)).fit(X, X[:, 0])
    assert np.array_equal(np.isnan(fit.oof_prediction_), np.arange(400) < 100)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_new_rows(rng, coverage):
    X = rng.normal(size=(8000, 2))
    y = X[:, 0] ** 2 + rng.standard_t(3, 8000)
    fit = DistributionRegressor("fast", cv=4).fit(X[:3000], y[:3000])
    low, high = fit.predict_interval(X[3000:], coverage).T
    assert np.mean((low <= y[3000:]) & (y[3000:] <= high)) == pytest.approx(coverage, abs=0.03)
    assert np.isinf(fit.predict_interval(X[:1], 0.9999)).all()


def test_time_ordered_folds_still_learn_from_the_latest_rows(rng):
    time = np.arange(1000.0)[:, None]
    y = time[:, 0] // 150 + rng.normal(0, 0.1, 1000)  # no fold trains on the last step
    fit = DistributionRegressor("fast", cv=TimeSeriesSplit(5)).fit(time, y)
    assert fit.predict([[990]]) == pytest.approx(6, abs=0.5)


def test_an_identifier_does_not_disguise_copies(rng):
    table = pd.DataFrame(np.tile(rng.normal(size=(300, 3)), (3, 1)), columns=list("abc"))
    table["id"] = [f"row {i}" for i in range(900)]
    assert score(table, np.tile(rng.normal(size=300), 3)) < 0.04


@pytest.mark.parametrize("discrete", [False, True])
def test_whole_survey_weights_are_not_taken_for_repeats(rng, discrete):
    X, y = rng.integers(5, size=(600, 4)), rng.normal(size=600)
    assert score(X, y > 0 if discrete else y, sample_weight=rng.integers(50, 500, 600)) < 0.06


@pytest.mark.parametrize(
    "weights", [0.8 ** np.arange(400), np.full(400, 1e307), np.full(400, 1e-320)]
)
def test_weights_of_any_size(rng, weights):
    X = rng.normal(size=(400, 2))
    fit = DistributionRegressor("fast").fit(X, X[:, 0], sample_weight=weights)
    assert np.corrcoef(fit.predict(X), X[:, 0])[0, 1] > 0.7


def test_a_quantile_covers_its_share_where_the_noise_is_small(rng):
    X = rng.normal(size=(4000, 2))
    y = 100 * X[:, 0] + rng.normal(size=4000)
    fit = DistributionRegressor("fast", loss="quantile", quantile=0.9, cv=4).fit(X[:2000], y[:2000])
    assert np.mean(y[2000:] <= fit.predict(X[2000:])) == pytest.approx(0.9, abs=0.05)
