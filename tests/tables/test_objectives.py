"""Each regression loss: what it reaches, the range that it keeps to, and how it is scored."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import huber
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import distspace as ds
from distspace.cli import run

ROBUST = [{"loss": "huber"}, {"loss": "quantile"}, {"quantile": 0.9}, {"quantile": 0.1}]


def flagged(rows, seed, height=1e5, share=0.2):
    """Columns, their noisy target, and its median."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(rows, 2)), rng.random(rows) < share]
    truth = 10 + X[:, 0] + height * X[:, 2]
    return X, truth + rng.normal(0, 0.5, rows), truth


def far_error(fit, **options):
    X, _, truth = flagged(500, 1, **options)
    errors = np.abs(fit.predict(X) - truth)
    return max(np.quantile(errors[X[:, 2] == flag], 0.8) for flag in (0, 1))


@pytest.mark.parametrize("options", ROBUST, ids=str)
@pytest.mark.parametrize("shape", [{}, {"height": -1e9}, {"height": 30}, {"share": 0.45}], ids=str)
def test_a_robust_loss_reaches_large_structure(options, shape):
    fit = ds.DistributionRegressor("fast", **options).fit(*flagged(200, 0, **shape)[:2])
    assert far_error(fit, **shape) < (10 if "share" in shape else 5)


@pytest.mark.parametrize("effort", ["fast", "balanced", "best"])
@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_large_structure_is_reached_while_wild_targets_are_ignored(effort, loss):
    X, y, _ = flagged(200, 0)
    y[::25] = [1e9, -1e7, 1e3, 1e12] * 2
    assert far_error(ds.DistributionRegressor(effort, loss=loss, cv=3).fit(X, y)) < 1


@pytest.mark.parametrize("options", ROBUST, ids=str)
def test_a_target_free_of_noise_is_met_closely(options):
    X = flagged(200, 0)[0]
    y = np.where(X[:, 2], 1e5, 10)
    fit = ds.DistributionRegressor("fast", **options).fit(X, y)
    assert fit.predict(X) == pytest.approx(y, rel=0.01)


def test_outliers_are_not_reached_by_extrapolating():
    X, y, _ = flagged(400, 0, height=0)
    y[::20] = 1e6
    fit = ds.DistributionRegressor("fast", loss="huber").fit(X, y)
    far = X * [100, 1, 1]
    assert fit.predict(far).max() < 20
    assert np.array_equal(fit.predict(far), fit.mixture_.predict(fit.encode(far)))


def test_far_values_of_several_outputs_survive_saving_and_compression(tmp_path):
    X, y, _ = flagged(300, 0)
    y = np.c_[X[:, 1], -y]
    fit = ds.DistributionRegressor("fast", loss="huber").fit(X, y)
    ds.save(fit, tmp_path / "model.dsm")
    assert np.array_equal(ds.load(tmp_path / "model.dsm").predict(X), fit.predict(X))
    for model in (fit, fit.compress(60, X)):
        assert np.quantile(np.abs(model.predict(X) - y), 0.9) < 1.5


@pytest.mark.parametrize("options", [{}, *ROBUST, {"quantile": 0.97}], ids=str)
@pytest.mark.parametrize(("bound", "side"), [(0, 1), (100, -1)])
def test_predictions_keep_to_a_bound_that_targets_pile_up_at(options, bound, side):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = bound + side * (X[:, 0] + rng.normal(0, 0.5, 3000) > 1.65) * rng.exponential(50, 3000)
    fit = ds.DistributionRegressor("fast", **options).fit(X[:1000], y[:1000])
    predicted = fit.predict(X)
    assert (side * (predicted - bound)).min() >= 0
    assert "quantile" not in options or np.ptp(np.r_[predicted, y[:1000]]) == np.ptp(y[:1000])
    assert fit.oof_error_ < fit.baseline_error_ * 1.01


def test_a_mean_may_follow_a_trend_past_the_targets():
    X = np.random.default_rng(0).uniform(0, 1, (300, 1))
    fit = ds.DistributionRegressor("fast").fit(X, X[:, 0])
    assert fit.predict([[-0.2], [1.2]]) == pytest.approx([-0.2, 1.2], abs=0.1)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_a_quantile_with_another_loss_is_refused(loss):
    with pytest.raises(ValueError, match="for the quantile loss"):
        ds.DistributionRegressor(loss=loss, quantile=0.5).fit(*flagged(20, 0)[:2])


def huber_loss(y, answers):
    typical = np.quantile(np.abs(y - np.median(y)), 0.68, method="inverted_cdf")
    return huber(typical / 2, answers - y).mean()


@pytest.mark.parametrize(
    ("options", "name", "measure"),
    [
        (
            {"quantile": 0.9},
            "pinball loss at 0.9",
            lambda *pair: mean_pinball_loss(*pair, alpha=0.9),
        ),
        ({"loss": "poisson"}, "Poisson deviance", mean_poisson_deviance),
        ({"loss": "huber"}, "Huber loss", huber_loss),
    ],
)
def test_a_model_is_scored_by_its_own_loss(options, name, measure, tmp_path, capsys):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(301, 1))
    y = rng.gamma(2, np.exp(X[:, 0] / 2))
    fit = ds.DistributionRegressor("fast", **options).fit(X, y)
    constant = minimize_scalar(lambda c: measure(y, np.full(301, c)), bounds=(0.1, 20)).fun
    assert fit.oof_error_ == pytest.approx(measure(y, fit.oof_prediction_))
    assert fit.baseline_error_ == pytest.approx(constant, rel=1e-4)
    assert 0 < fit.oof_score_ == pytest.approx(1 - fit.oof_error_ / constant, rel=1e-3)

    model, table = str(tmp_path / "model.dsm"), str(tmp_path / "table.csv")
    ds.save(fit, model)
    np.savetxt(table, np.c_[X, y], delimiter=",", header=f"{fit.columns_[0].name},y", comments="")
    assert run(["show", model]) == 0
    assert f"Out of fold: {name} " in capsys.readouterr().out
    assert run(["evaluate", model, table, "--target", "y"]) == 0
    line = capsys.readouterr().out.splitlines()[1].lower()
    error, *_, baseline = line.removeprefix(name.lower()).rstrip(")").split()
    assert float(error) == pytest.approx(measure(y, fit.predict(X)), rel=1e-3)
    assert float(baseline) == pytest.approx(constant, rel=1e-3)


def test_a_file_that_holds_an_rmse_says_so(request, capsys):
    assert (
        run(["show", str(request.config.rootpath / "tests/files/format-1/table-quantile.dsm")]) == 0
    )
    assert "Out of fold: RMSE" in capsys.readouterr().out
