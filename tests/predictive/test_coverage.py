"""Coverage where the held-out rows are not simply like the new ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

import distspace as ds


def regress(X, y, *given, **options):
    return ds.DistributionRegressor("fast", **options).fit(X, y, *given)


def coverage(model, X, y):
    bounds = model.predict_interval(X)
    return ((bounds[..., 0] <= y) & (y <= bounds[..., 1])).mean(axis=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_repeats_of_a_few_rows_count_as_observations(rng):
    X = rng.integers(2, size=(5000, 1))
    y = 1.0 * (rng.random(5000) < 0.2 + 0.6 * X[:, 0]) + (rng.random(5000) < 0.01)
    d = regress(X, y).predict_distribution([[0], [1]])
    assert d.cdf(0) == pytest.approx([0.8, 0.2], abs=0.05)
    assert d.interval(0.9).tolist() == [[0, 1], [0, 1]]


def test_a_mass_at_zero_is_whole_where_the_columns_foretell_it(rng):
    X = rng.random((3000, 2))
    y = rng.gamma(2, 50, 3000) * (rng.random(3000) < np.select([X[:, 0] > 0.5], [0.6]))
    masses = regress(X, y).predict_distribution(X).cdf(0)
    assert [masses[X[:, 0] < 0.4].mean(), masses[X[:, 0] > 0.6].mean()] == pytest.approx(
        [1, 0.4], abs=0.1
    )


def test_a_positive_target_has_no_mass_at_zero(rng):
    X = rng.random((1000, 1))
    d = regress(X, rng.lognormal(6 * X[:, 0], 1)).predict_distribution(X)
    assert d.ppf(0.001).min() > 0
    assert d.cdf(0).max() == 0


def test_a_value_that_is_unknown_widens_the_interval(rng):
    X = pd.DataFrame({"x": rng.uniform(-5, 5, 2000), "kind": rng.choice(list("abcde"), 2000)})
    y = X["x"] + 3 * X["kind"].map(ord) + rng.normal(0, 0.3, 2000)
    model, hidden = regress(X, y), X.index % 2 == 0
    for name, cell in ("x", np.nan), ("kind", "new"):
        table = X.assign(**{name: X[name].mask(hidden, cell)})
        assert coverage(model, table, y) > 0.88
        assert np.diff(model.predict_interval(table))[~hidden].mean() < 1.3


def cities(rng, count):
    city = np.repeat(np.arange(count), 40)
    X = np.c_[rng.normal(size=(count, 2))[city], rng.normal(size=len(city))]
    return X, X[:, 2] + rng.normal(0, 2, count)[city] + rng.normal(0, 0.1, len(city)), city


def test_the_users_folds_keep_their_groups_apart(rng):
    X, y, city = cities(rng, 100)
    model = regress(X, y, cv=list(GroupKFold(5).split(X, y, city)))
    assert coverage(model, *cities(rng, 300)[:2]) > 0.83


def test_a_few_groups_still_have_a_distribution(rng):
    X, y, city = cities(rng, 4)
    assert regress(X, y, None, city, cv=2).predict_quantiles(X).shape == (160, 3)


@pytest.mark.parametrize("distribution", [True, False])
def test_compression_widens_each_output_by_its_own_error(rng, distribution):
    X = rng.uniform(-1, 1, (4000, 3))
    y = np.c_[np.sin(4 * X.sum(axis=1)), 0 * X[:, 0]] + rng.normal(0, [0.02, 1], (4000, 2))
    small = regress(X[:2000], y[:2000], distribution=distribution).compress(10, X[:2000])
    assert coverage(small, X[2000:], y[2000:]) == pytest.approx([0.9, 0.9], abs=0.06)


def test_compression_keeps_the_coverage_of_sets(rng):
    X = rng.uniform(-1, 1, (5000, 3))
    y = np.digitize(np.sin(4 * X.sum(axis=1)), [-0.5, 0.5])
    small = ds.DistributionClassifier("fast").fit(X[:3000], y[:3000]).compress(5, X[:3000])
    assert small.predict_set(X[3000:], 0.9)[np.arange(2000), y[3000:]].mean() > 0.85


@pytest.mark.parametrize("fault", ["another date", "a mistyped year"])
def test_the_future_is_wider_whatever_other_dates_there_are(rng, fault):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1300)})
    y = np.arange(1300) / 50 + rng.normal(size=1300)
    if fault == "another date":
        X["expires"] = rng.permutation(pd.date_range("2030-01-01", periods=1300))
    else:
        X.loc[500, "day"] = pd.Timestamp("2201-05-15")
    assert coverage(regress(X[:1000], y[:1000], models=[ds.Trees()]), X[1000:], y[1000:]) > 0.7


def test_an_axis_of_one_output_broadcasts(rng):
    X = rng.random((200, 1))
    d = regress(X, 100 * X + rng.normal(size=(200, 1))).predict_distribution(X[:5])
    assert np.array_equal(d.ppf([0.1, 0.9]), np.hstack([d.ppf(0.1), d.ppf(0.9)]))
    with pytest.raises(ValueError, match="one number"):
        d.interval([0.8, 0.9])


def test_a_fan_pools_the_rows_of_one_place(rng):
    x = rng.integers(3, size=600)
    d = regress(x[:, None], 10 * x + rng.normal(size=600)).predict_distribution(x[:, None])
    bars = d.plot_fan(x).collections[0].get_segments()
    assert np.array(bars)[:, :, 1] == pytest.approx(np.add.outer([0, 10, 20], [-1.6, 1.6]), abs=0.5)
