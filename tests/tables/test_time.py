"""`time=`, trends, and the local clock."""

import numpy as np
import pandas as pd
import pytest

import distspace as ds


def forecast(X, y, **options):
    return ds.DistributionRegressor("fast", time="day", **options).fit(X, y)


def shops(slopes):
    """Two years of days for each shop, then half a year more; the truth; which rows are past."""
    days = pd.date_range("2021-01-04", periods=900)
    X = pd.merge(pd.DataFrame({"day": days}), pd.DataFrame({"shop": list(slopes)}), how="cross")
    age = (X["day"] - days[0]).dt.days
    truth = 100 + X["shop"].map(slopes) * age + 10 * (X["day"].dt.dayofweek > 4)
    return X, truth.to_numpy(), (age < 720).to_numpy()


@pytest.fixture(scope="module")
def case():
    X, truth, past = shops({"rising": 0.1, "falling": -0.05, "level": 0.0})
    y = truth + np.random.default_rng(0).normal(0, 2, len(X))
    return forecast(X[past], y[past]), X[~past], truth[~past], y[~past]


def test_each_series_keeps_its_trend_and_its_week(case):
    model, X, truth, y = case
    assert np.abs(model.predict(X) - truth).max() < 2
    low, high = model.predict_interval(X).T
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.995
    assert model.forward_error_ == model.oof_error_ == pytest.approx(2.05, abs=0.2)


def test_a_file_and_a_compressed_copy_keep_the_trend(case, tmp_path):
    model, X, truth, _ = case
    ds.save(model, tmp_path / "model.dsm")
    assert np.array_equal(ds.load(tmp_path / "model.dsm").predict(X), model.predict(X))
    assert np.abs(model.compress(30, X).predict(X) - truth).max() < 2.5


def test_a_new_series_follows_the_common_trend(case):
    model, X, _, _ = case
    with pytest.warns(ds.ColumnWarning):
        new = model.predict(X.assign(shop="new"))
    assert new.mean() == pytest.approx(model.predict(X).mean(), rel=0.03)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_a_steady_trend_goes_on_along_a_number(loss):
    day = np.arange(260.0)
    truth = 50 * np.exp(day / 200) if loss == "poisson" else 50 + day / 2
    X, y = pd.DataFrame({"day": day}), truth + np.random.default_rng(0).normal(0, 1, 260)
    found = forecast(X[:200], y[:200], loss=loss).predict(X[200:])
    assert found == pytest.approx(truth[200:], rel=0.03)


def test_the_final_model_learns_from_the_last_rows():
    X = pd.DataFrame({"day": np.arange(600.0), "x": np.random.default_rng(0).random(600)})
    X["new"] = (X["day"] > 560) & (X["day"] % 2 == 0)
    y = 5 * X["x"] + 3 * X["new"]
    rows = pd.DataFrame({"day": 601.0, "x": 0.5, "new": [False, True]})
    assert np.diff(forecast(X, y).predict(rows))[0] > 1.5


def test_the_score_is_that_of_the_future():
    rng = np.random.default_rng(0)
    X, walk = pd.DataFrame({"day": np.arange(800.0)}), rng.normal(size=800).cumsum()
    filled_in = ds.DistributionRegressor("fast").fit(X, walk).oof_error_
    assert forecast(X, walk).oof_error_ > 2 * filled_in


def test_classes_drift_too():
    rng, X = np.random.default_rng(0), pd.DataFrame({"day": np.linspace(-3, 2, 5000)})
    y = X["day"] > rng.logistic(size=5000)
    model = ds.DistributionClassifier("fast", time="day").fit(X[:3000], y[:3000])
    assert model.predict_proba(X[-1:])[0, 1] == pytest.approx(0.88, abs=0.1)


@pytest.mark.parametrize(
    ("cell", "message"), [(pd.NaT, "missing in row 5"), ("2201-01-09", "row 5 that is far")]
)
def test_a_bad_time_is_named(cell, message):
    X = pd.DataFrame({"day": pd.date_range("2021-01-04", periods=200)})
    X.loc[5, "day"] = pd.Timestamp(cell)
    with pytest.raises(ValueError, match=message):
        forecast(X, np.arange(200))


def test_what_cannot_order_the_rows_is_refused():
    X = pd.DataFrame({"day": ["a", "b", "c"] * 9, "x": range(27)})
    for time, message in ("day", "holds categories"), ("nope", "nope"):
        with pytest.raises(ValueError, match=message):
            ds.DistributionRegressor(time=time).fit(X, X["x"])
    with pytest.raises(ValueError, match="no groups"):
        ds.DistributionRegressor(time="x").fit(X, X["x"], groups=X["day"])


@pytest.mark.parametrize("spell", [lambda t: t, lambda t: t.astype(str)], ids=["zoned", "text"])
def test_the_day_follows_the_local_clock_when_it_changes(spell):
    hours = pd.Series(pd.date_range("2023-02-01", "2023-04-10", freq="h", tz="Europe/Paris"))
    X, y = pd.DataFrame({"at": spell(hours)}), 1.0 * (hours.dt.hour == 8)
    winter = hours < "2023-03-20"
    model = ds.DistributionRegressor("fast", distribution=False).fit(X[winter], y[winter])
    assert np.abs(model.predict(X[~winter]) - y[~winter]).max() < 0.2


def test_a_driver_that_drifted_keeps_its_effect():
    rng = np.random.default_rng(0)
    price = np.r_[np.linspace(10, 22, 360), np.linspace(22, 12, 60)] + rng.normal(0, 0.5, 420)
    X, y = pd.DataFrame({"day": range(420), "price": price}), 200 - 5 * price
    model = forecast(X[:360], y[:360] + rng.normal(size=360))
    assert np.abs(model.predict(X[360:]) - y[360:]).mean() < 4


@pytest.mark.parametrize("last", [30, 200])
def test_one_odd_last_row_does_not_steer_the_trend(last):
    X, y = pd.DataFrame({"day": range(420)}), np.random.default_rng(0).normal(100, 1, 360)
    model = forecast(X[:360], np.r_[y[:-1], last], models=[ds.Linear()])
    assert np.abs(model.predict(X[360:]) - 100).max() < 2


def test_events_may_begin_late():
    X, y = pd.DataFrame({"day": range(400)}), np.isin(np.arange(400), [230, 260, 290, 390])
    chances = ds.DistributionClassifier("fast", time="day").fit(X, y).predict_proba(X[-50:])
    assert 0.001 < chances[:, 1].mean() < 0.2


def test_a_new_series_is_known_by_its_columns():
    sizes = {f"shop {size}": size for size in (100, 200, 300, 450, 600, 800, 900, 700)}
    X, _, past = shops(dict.fromkeys(sizes, 0))
    X["size"], new = X["shop"].map(sizes), X["shop"] == "shop 700"
    y = X["size"] + np.random.default_rng(0).normal(size=len(X))
    model = forecast(X[past & ~new], y[past & ~new], models=[ds.Linear()])
    assert model.predict(X[~past])[new[~past]].mean() > 550


def test_what_was_never_negative_stops_at_zero():
    X = pd.DataFrame({"day": range(200)})
    assert forecast(X[:100], 101 - X["day"][:100]).predict(X[150:]).tolist() == [0] * 50


def test_a_wrong_forecast_of_equal_targets_scores_nothing():
    assert forecast(pd.DataFrame({"day": range(3)}), [1.0, 2.0, 9.0]).oof_score_ == 0
