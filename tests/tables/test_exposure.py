"""Exposure, and the losses with a log link."""

import dask.array
import numpy as np
import pytest
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance

import distspace as ds

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def policies(rows, loss, seed=0):
    rng = np.random.default_rng(seed)
    X, years = rng.uniform(-1, 1, (rows, 2)), rng.uniform(0.2, 2, rows)
    rate = np.exp(X[:, 0])
    claims = rng.poisson(rate * years) * 1.0
    targets = {"poisson": claims, "tweedie": rng.gamma(claims + 1e-300) * (claims > 0)}
    return X, targets.get(loss, rng.gamma(3 * years, rate / 3)), years, rate


def regress(X, y, years, loss="poisson"):
    return ds.DistributionRegressor("fast", loss=loss, cv=3).fit(X, y, exposure=years)


@pytest.fixture(scope="module", params=POWERS)
def case(request):
    X, y, years, _ = policies(3000, request.param)
    return request.param, regress(X, y, years, request.param), X, y, years


def test_the_rate_is_learned_and_the_total_matches(case):
    loss, model, X, y, years = case
    assert model.predict(X, exposure=years).sum() == pytest.approx(y.sum(), rel=1e-5)
    new, _, _, rate = policies(1000, loss, seed=1)
    assert np.std(np.log(model.predict(new, exposure=1) / rate)) < 0.1
    assert model.predict(new, exposure=3) == pytest.approx(3 * model.predict(new, exposure=1))


def test_the_scores_are_scikit_learns_deviance(case):
    loss, model, X, y, years = case
    options = {"sample_weight": years, "power": POWERS[loss]}
    deviance = mean_tweedie_deviance(y / years, model.oof_prediction_ / years, **options)
    assert model.oof_error_ == pytest.approx(deviance)
    wanted = d2_tweedie_score(y / years, model.predict(X, exposure=1), **options)
    assert model.score(X, y, exposure=years) == pytest.approx(wanted)


def test_intervals_are_of_the_total(case):
    X, y, years, _ = policies(2000, case[0], seed=1)
    low, high = case[1].predict_interval(X, exposure=years).T
    for rows in years < 0.6, years > 1.6:
        assert ((low <= y) & (y <= high))[rows].mean() > 0.85
    assert high[years > 1.6].mean() > 1.8 * high[years < 0.6].mean()


def test_no_way_to_predict_goes_without_exposure(case, tmp_path):
    _, model, X, _, years = case
    ds.save(model, tmp_path / "model.dsm")
    for own in model, ds.load(tmp_path / "model.dsm"), model.compress(5, X[:50]):
        for ask in own.predict, own.predict_interval, own.predict_quantiles:
            with pytest.raises(ValueError, match="fitted with exposure"):
                ask(X)
    lazy = [dask.array.from_array(own, chunks=1000) for own in (X, years)]
    wanted = model.predict(X, exposure=years)
    assert model.predict(lazy[0], exposure=lazy[1]).compute() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "target", "exposure", "message"),
    [
        ("poisson", 1, -1, "exposure must be .*non-negative; row 7"),
        ("poisson", 1, np.nan, "exposure must be finite.*row 7"),
        ("poisson", 1, 0, "exposure is zero in row 7"),
        ("tweedie", -1, 1, "Tweedie loss; row 7"),
        ("gamma", 0, 1, "Gamma loss.*row 7"),
    ],
)
def test_a_bad_row_is_named(loss, target, exposure, message):
    X, y, years, _ = policies(20, "gamma")
    y[7], years[7] = target, exposure
    with pytest.raises(ValueError, match=message):
        regress(X, y, years, loss)


def test_a_model_without_exposure_takes_none():
    X, y, years, _ = policies(20, "gamma")
    with pytest.raises(ValueError, match="without exposure"):
        regress(X, y, None).predict(X, exposure=years)


def test_without_a_distribution_the_width_follows_the_exposure():
    X, y, years, _ = policies(1000, "poisson")
    model = ds.DistributionRegressor("fast", loss="poisson", distribution=False)
    bounds = model.fit(X, y, exposure=years).predict_interval(X[[0] * 3], exposure=[0, 100, 400])
    assert bounds[0].tolist() == [0, 0]
    assert np.ptp(bounds[2]) == pytest.approx(2 * np.ptp(bounds[1]))
