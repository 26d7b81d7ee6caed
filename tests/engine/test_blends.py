"""Any models and any loss, in `fit` and in the estimators."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import distspace as ds

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"t": rng.uniform(0, 4, 900), "site": rng.choice(["a", "b", "c"], 900)})
TABLE["dose"] = rng.uniform(1, 10, 900)
PHYSICS = (TABLE["dose"] * np.exp(-1.3 * TABLE["t"])).to_numpy()
Y = PHYSICS + rng.normal(0, 0.05, 900)
TRAIN, TEST = TABLE[:300], TABLE[300:]


def decay(w, X):
    return X[:, 2:] * np.exp(-X[:, :1] * w.T)


def line(w, X):
    return X[:, :1] * w.T


class Asymmetric(ds.Loss):
    """Overshooting costs `ratio` times as much, so the best prediction is an expectile."""

    def __init__(self, ratio=9.0):
        self.ratio = ratio

    def value(self, y, prediction):
        return self.curvature(y, prediction) * (prediction - y) ** 2 / 2

    def gradient(self, y, prediction):
        return self.curvature(y, prediction) * (prediction - y)

    def curvature(self, y, prediction):
        return np.where(prediction > y, self.ratio, 1.0)


class LogCosh(ds.Loss):
    def value(self, y, prediction):
        return np.logaddexp(prediction - y, y - prediction) - np.log(2)

    def gradient(self, y, prediction):
        return np.tanh(prediction - y)

    def curvature(self, y, prediction):
        return 1 - np.tanh(prediction - y) ** 2


class Gamma(ds.Loss):
    def value(self, y, prediction):
        return y * np.exp(-prediction) + prediction

    def gradient(self, y, prediction):
        return 1 - y * np.exp(-prediction)

    def curvature(self, y, prediction):
        return y * np.exp(-prediction)

    def response(self, prediction):
        return np.exp(prediction)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def physical():
    model = ds.FunctionModel(decay, [(0.1, 5)])
    models = [ds.Trees(), ("physics", model)]
    return model, ds.DistributionRegressor(models=models, loss=LogCosh()).fit(TRAIN, Y[:300])


def test_a_physical_model_earns_its_weight_beside_trees(physical):
    fit = physical[1]
    trees = ds.DistributionRegressor(models=[ds.Trees()], loss=LogCosh()).fit(TRAIN, Y[:300])
    assert fit.family_weights_["physics"] > 0.8
    assert rms(fit.predict(TEST) - PHYSICS[300:]) < rms(trees.predict(TEST) - PHYSICS[300:]) / 4
    assert fit.oof_error_ == pytest.approx(LogCosh().value(Y[:300], fit.oof_prediction_).mean())
    assert fit.feature_importances_[1] < 0.01 < fit.feature_importances_[[0, 2]].min()


def test_your_own_model_finds_its_columns_by_name_in_any_holder(physical):
    expected, turned = physical[1].predict(TEST), TEST[["dose", "site", "t"]].assign(extra=1)
    for table in (turned, pl.from_pandas(turned), dd.from_pandas(turned, 2), TEST.to_numpy()):
        assert np.asarray(physical[1].predict(table)) == pytest.approx(expected)
    assert physical[1].mixture_.predict(physical[1].encode(turned)) == pytest.approx(expected)


def test_your_own_code_is_given_again_to_load(physical, tmp_path):
    model, fit = physical
    ds.save(fit, tmp_path / "m.dsm")
    with pytest.raises(ValueError, match="your own code"):
        ds.load(tmp_path / "m.dsm")
    loaded = ds.load(tmp_path / "m.dsm", model=model, loss=LogCosh())
    assert np.array_equal(loaded.predict_interval(TEST), fit.predict_interval(TEST))


def test_models_are_loaded_in_the_order_given_even_if_one_earned_nothing(tmp_path):
    models = [ds.FunctionModel(line, [(5, 6)]), ds.FunctionModel(decay, [(0.1, 5)])]
    fit = ds.DistributionRegressor(models=models, cv=2).fit(TRAIN, Y[:300])
    assert fit.family_weights_ == {"functionmodel": 0, "functionmodel-2": 1}
    ds.save(fit, tmp_path / "m.dsm")
    assert np.array_equal(ds.load(tmp_path / "m.dsm", models).predict(TEST), fit.predict(TEST))


def test_built_in_models_are_stored_with_their_settings(tmp_path):
    models = [ds.Trees(leaves=4), ("small", ds.Network(hidden=[8])), ds.Linear(), ds.Radial()]
    fit = ds.DistributionRegressor(models=models, loss=ds.losses.Huber(0.3), cv=2)
    ds.save(clone(fit).fit(TRAIN, Y[:300]), tmp_path / "m.dsm")
    assert ds.load(tmp_path / "m.dsm").get_params() == fit.get_params()


def test_an_effort_is_a_list_of_models():
    models = [ds.Trees(), ds.Network(), ds.Radial(), ds.Linear()]
    fits = [ds.DistributionRegressor(models=m).fit(TRAIN, Y[:300]) for m in (None, models)]
    assert np.array_equal(*(fit.predict(TEST) for fit in fits))


def test_an_estimator_sees_the_frame_as_it_was_given(tmp_path):
    picker = make_column_transformer(("passthrough", ["dose"]))
    y = 3 * TABLE["dose"] + (TABLE["site"] == "a") / 4 + rng.normal(0, 0.1, 900)
    models = [ds.Trees(), make_pipeline(picker, Ridge(1e-6))]
    fit = ds.DistributionRegressor(models=models).fit(TRAIN, y[:300])
    assert min(fit.family_weights_.values()) > 0.1
    assert rms(fit.predict(TEST.iloc[:, ::-1]) - y[300:]) < 0.15
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).predict(TEST), fit.predict(TEST))
    with pytest.raises(TypeError, match=r"fitted Pipeline.*compress"):
        ds.save(fit, tmp_path / "m.dsm")
    ds.save(fit.compress(100, TABLE), tmp_path / "m.dsm")
    assert rms(ds.load(tmp_path / "m.dsm").predict(TEST) - y[300:]) < 0.3


def test_a_model_that_memorises_gains_nothing_from_copies():
    X, y = rng.normal(size=(200, 2)).repeat(3, axis=0), rng.normal(size=200).repeat(3)
    fit = ds.DistributionRegressor(models=[KNeighborsRegressor(1), ds.Linear()]).fit(X, y)
    assert fit.oof_score_ < 0.03
    assert fit.family_weights_["kneighborsregressor"] < 0.2


def test_weights_reach_an_estimator_or_are_refused():
    X, y = np.ones((100, 1)) + rng.normal(0, 1e-6, (100, 1)), np.arange(100) % 2
    fit = ds.DistributionRegressor(models=[Ridge()]).fit(X, y, sample_weight=1 + 2 * y)
    assert fit.predict(X[:1]) == pytest.approx(0.75, abs=0.01)
    with pytest.raises(ValueError, match="'kneighborsregressor' takes no sample_weight"):
        ds.DistributionRegressor(models=[KNeighborsRegressor()]).fit(X, y, sample_weight=1 + y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("member", [LogisticRegression(C=100), LinearSVC()], ids=str)
def test_a_classifier_as_a_member(classes, member):
    X = rng.normal(size=(1500, 2))
    truth = softmax(2 * X @ np.array([[1, -1, 0], [0, 0, 1]])[:, :classes], axis=1)
    labels = np.array(["x", "y", "z"])[(rng.random((1500, 1)) > truth.cumsum(axis=1)).sum(axis=1)]
    fit = ds.DistributionClassifier(models=[member, ds.Trees()], cv=3).fit(X, labels)
    assert fit.family_weights_["trees"] < 0.6
    assert rms(fit.predict_proba(X) - truth) < 0.06  # the SVM's calibration is one against the rest


def test_a_module_as_a_member_of_a_classifier():
    import torch

    X = rng.normal(size=(300, 2))
    model = ds.TorchModel(torch.nn.Linear(2, 2), steps=60, learning_rate=0.1)
    fit = ds.DistributionClassifier(models=[model], loss="softmax", cv=2)
    assert fit.fit(pd.DataFrame(X), X[:, 0] > 0).score(pd.DataFrame(X), X[:, 0] > 0) > 0.95


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_your_own_loss_finds_its_own_optimum_in_any_unit(unit):
    X, noise = rng.uniform(-1, 1, (3000, 2)), rng.normal(size=3000)
    shift = minimize_scalar(lambda c: Asymmetric().value(noise, c).mean()).x
    fit = ds.DistributionRegressor("fast", loss=Asymmetric())
    fit.fit(X, unit * (7 + 3 * np.sign(X[:, 0]) + noise))
    assert np.median(fit.predict(X) / unit - 7 - 3 * np.sign(X[:, 0])) == pytest.approx(
        shift, abs=0.1
    )


@pytest.mark.parametrize("model", [ds.Trees(), ds.Network(), ds.Radial(), ds.Linear()], ids=type)
def test_a_loss_that_is_flat_on_most_rows(model):
    X = rng.uniform(-1, 1, (1000, 2))
    y = 1000 * X[:, 0] + rng.normal(0, 30, 1000)
    mixture = ds.fit(model, X, y, loss=LogCosh(), cv=2, random_state=0)
    assert rms(mixture.predict(X) - 1000 * X[:, 0]) < 25


def test_a_loss_with_a_link():
    X = rng.uniform(-1, 1, (3000, 2))
    mean = 5000 * np.exp(X[:, 0] ** 2)
    fit = ds.DistributionRegressor("fast", loss=Gamma()).fit(X, rng.gamma(10, mean / 10))
    assert rms(fit.predict(X) / mean - 1) < 0.05
    assert 0.3 < fit.oof_score_ < 0.6
    assert Gamma().link(np.array([1e-9, 2.0, 1e9])) == pytest.approx(np.log([1e-9, 2.0, 1e9]))


@pytest.mark.parametrize("classes", [2, 3])
def test_your_own_loss_of_logits(classes, tmp_path):
    plain = ds.losses.Logistic() if classes == 2 else ds.losses.Softmax()

    def tripled(method):
        return lambda _, y, p: (method(y, p).T * np.where(y == 1, 3, 1)).T

    methods = {name: tripled(getattr(plain, name)) for name in ("value", "gradient", "curvature")}
    loss = type("Tripled", (ds.Loss,), methods)()
    X, y = rng.normal(size=(3000, 2)), np.arange(3000) % classes
    fit = ds.DistributionClassifier("fast", loss=loss).fit(X, y)
    assert fit.predict_proba(X)[:, 1].mean() == pytest.approx(3 / (2 + classes), abs=0.03)
    ds.save(fit, tmp_path / "m.dsm")
    assert np.array_equal(ds.load(tmp_path / "m.dsm", loss=loss).predict(X), fit.predict(X))


@pytest.mark.parametrize("name", [name for name in ds.losses.LOSSES if name != "log_score"])
def test_closed_forms_agree_with_the_numerical_defaults(name):
    loss, weights = ds.losses.as_loss(name), rng.uniform(1, 2, 4001)
    y = {"poisson": rng.poisson(3, 4001), "logistic": rng.random(4001) < 0.2}
    if loss.takes_labels:
        start = loss.start(np.arange(4001) % 3, weights, (3,))
        assert softmax(start) == pytest.approx(
            np.bincount(np.arange(4001) % 3, weights) / weights.sum(), 1e-3
        )
        return
    y = y.get(name, rng.exponential(size=4001)) * 1.0
    assert loss.start(y, weights, ()) == pytest.approx(
        ds.Loss.start(loss, y, weights, ()), abs=5e-3
    )
    values = expit(y[:9])
    assert loss.link(values) == pytest.approx(ds.Loss.link(loss, values))


def test_fit_takes_a_table_as_it_comes(tmp_path):
    y = PHYSICS + 2 * (TABLE["site"] == "a").to_numpy()
    mixture = ds.fit([ds.Trees(), ds.Radial()], TRAIN, y[:300], cv=3, random_state=0)
    assert rms(mixture.predict(TEST.iloc[:, ::-1]) - y[300:]) < 0.15
    assert mixture.predict(dd.from_pandas(TEST, 2)).compute() == pytest.approx(
        mixture.predict(TEST)
    )
    assert len(mixture.compress(20, TEST)) <= 20


def test_folds_of_one_function_are_still_a_distribution_over_its_parameters():
    X = TABLE.assign(site=0).to_numpy()
    mixture = ds.fit(ds.FunctionModel(decay, [(0.1, 5)]), X, Y, cv=3, random_state=0)
    w = np.linspace(0.1, 5, 5000)
    assert np.trapezoid(w * mixture.density(w), w) == pytest.approx(1.3, abs=0.03)
    assert mixture.loss == pytest.approx(0.05**2, rel=0.2)


def test_groups_in_fit():
    groups = np.arange(600) // 6
    X, y = (
        rng.normal(size=(100, 3))[groups] + rng.normal(0, 0.01, (600, 3)),
        rng.normal(size=100)[groups],
    )
    apart, together = (
        ds.fit(KNeighborsRegressor(1), X, y, groups=g, random_state=0).loss for g in (None, groups)
    )
    assert apart < 0.1 < 0.7 < together


def regress(**options):
    return ds.DistributionRegressor(**options).fit(TRAIN, Y[:300])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regress(models=[]), "empty"),
        (lambda: regress(models=[ds.Trees]), r"Trees\(\), not the class"),
        (lambda: regress(models=[decay]), "wrap a function"),
        (lambda: regress(models=[("a", ds.Trees()), ("a", ds.Linear())]), "same name"),
        (lambda: regress(models=[LogisticRegression()]), "is a classifier"),
        (lambda: regress(loss="softmax"), "not for a regression"),
        (lambda: regress(loss=Asymmetric(-5.0)), "convex"),
        (lambda: regress(loss=LogCosh(), quantile=0.9), "quantile is for"),
        (lambda: ds.DistributionClassifier(loss="huber").fit(TRAIN, Y[:300] > 1), "logits"),
        (lambda: ds.fit(ds.Trees(), TRAIN, Y[:300], validation=0.2), "takes no validation"),
        (lambda: ds.fit(ds.Trees(), TRAIN, Y[:300], tol=0.1), "tol is for"),
        (lambda: ds.fit(ds.Trees(), TRAIN, Y[:300], device="cuda"), "on the CPU"),
        (lambda: ds.fit(ds.Trees(), TRAIN, Y), "300 rows, but y has 900"),
        (lambda: ds.fit(ds.Neuron(), Y, Y, groups=Y > 1), "give cv"),
        (lambda: ds.Trees(leaves=300), "leaves must be"),
        (lambda: ds.Trees(leaves=12, symmetric=True), "symmetric"),
        (lambda: ds.Trees(learning_rate=0), "learning_rate must be positive"),
        (lambda: ds.Network(hidden=8), "hidden must list"),
        (lambda: ds.Radial(centres=0), "centres must be"),
        (lambda: ds.Linear(penalties=[1, np.nan]), "penalties must be"),
    ],
)
def test_bad_requests_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
