"""Blends with models, losses and inputs that come from outside the library."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import distspace as ds
from distspace.cli.process import run

rng = np.random.default_rng(0)
X, NEW = rng.uniform(-1, 1, (2, 300, 3))
FRAME = pd.DataFrame(X, columns=list("abc"))
Y, TRUTH = 3 * X[:, 0] + rng.normal(0, 0.3, 300), 3 * NEW[:, 0]
TREES = ds.Trees(max_trees=64)
LINE = ds.FunctionModel(lambda w, X: X[:, :1] * w.T, bounds=[(0, 6)])


def rms(errors):
    return np.sqrt(np.mean(errors**2))


class LogLoss(ds.Loss):
    def value(self, y, prediction):
        return np.logaddexp(0, prediction) - y * prediction

    def gradient(self, y, prediction):
        return expit(prediction) - y

    def curvature(self, y, prediction):
        return expit(prediction) * expit(-prediction)

    def response(self, prediction):
        return expit(prediction)


class CrossEntropy(ds.Loss):
    takes_labels = True

    def value(self, y, prediction):
        return logsumexp(prediction, axis=1) - prediction[np.arange(len(y)), y]

    def gradient(self, y, prediction):
        return self.response(prediction) - np.eye(prediction.shape[1])[y]

    def curvature(self, y, prediction):
        return self.response(prediction) * (1 - self.response(prediction))

    def response(self, prediction):
        return softmax(prediction, axis=1)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("model", [TREES, ds.Linear()])
def test_fit_learns_a_small_output_beside_a_large_one(model, loss):
    mix = ds.fit(model, X, np.c_[Y, -1000 * Y], loss=loss, cv=3, random_state=0)
    assert rms(mix.predict(NEW)[:, 0] - TRUTH) < 0.25


@pytest.mark.parametrize("loss", ["huber", "quantile"])
@pytest.mark.parametrize("other", [Ridge(), DecisionTreeRegressor(random_state=0)])
def test_a_far_cluster_is_reached_beside_an_estimator(loss, other):
    y = np.where(X[:, 2] > 0.7, 1e5, 10 + Y)
    reg = ds.DistributionRegressor(models=[ds.Trees(), other], loss=loss)
    predicted = reg.fit(X, y).predict(NEW)
    assert np.median(predicted[NEW[:, 2] > 0.75]) == pytest.approx(1e5, rel=0.01)
    assert np.median(abs(predicted - 10 - TRUTH)[NEW[:, 2] < 0.6]) < 0.3


def test_models_that_run_in_turn_share_the_time_limit(monkeypatch):
    now, granted = [0.0], []
    monkeypatch.setattr(time, "time", lambda: now[0])

    class Greedy(ds.FunctionModel):
        def stages(self, fold):
            granted.append(fold.seconds_left())
            now[0] += granted[-1]
            return super().stages(fold)

    ds.fit(Greedy(lambda w, X: X[:, :1] * w.T, bounds=[(0, 6)]), X, Y, cv=2, max_seconds=100)
    assert granted == [50, 50]


def test_a_users_link_keeps_a_certain_answer_finite():
    assert np.abs(LogLoss().link(np.array([0.0, 1.0]))).max() < 30
    models = [LogisticRegression(), DecisionTreeClassifier(random_state=0)]
    own, usual = (
        ds.DistributionClassifier(models=models, loss=loss, cv=3).fit(X, Y > 0).oof_error_
        for loss in (LogLoss(), None)
    )
    assert own == pytest.approx(usual, rel=0.15)


@pytest.mark.parametrize("model", [ds.Linear(), LogisticRegression()])
def test_a_users_loss_may_take_labels(model):
    labels = np.digitize(Y, [-1, 1])
    own, usual = (
        ds.fit(model, X, labels, loss=loss, cv=3, random_state=0).loss
        for loss in (CrossEntropy(), "softmax")
    )
    assert own == pytest.approx(usual, rel=0.1)


@pytest.mark.parametrize("model", [TREES, LogisticRegression()])
def test_a_loss_of_the_wrong_shape_is_named(model):
    class Averaged(LogLoss):
        def value(self, y, prediction):
            return super().value(y, prediction).mean()

    with pytest.raises(ValueError, match=r"Averaged.value.*must return shape \(3,\), not \(\)"):
        ds.fit(model, X, 1.0 * (Y > 0), loss=Averaged())


def test_an_estimator_need_not_follow_every_convention():
    class Homemade:
        """Like CatBoost, it copies a list that it is given, so `clone` refuses it."""

        def __init__(self, columns):
            self.columns = list(columns)

        def get_params(self, deep=True):
            return {"columns": self.columns}

        def fit(self, X, y):
            self.inner = LogisticRegression().fit(X[:, self.columns], y)

        def predict(self, X):
            return self.inner.predict(X[:, self.columns])

        def predict_proba(self, X):
            return self.inner.predict_proba(X[:, self.columns])

    model = Homemade([0])
    clf = ds.DistributionClassifier(models=[model]).fit(X, np.where(Y > 0, "up", "down"))
    assert clf.score(NEW, np.where(TRUTH > 0, "up", "down")) > 0.95
    assert not hasattr(model, "inner")


@pytest.mark.parametrize(
    ("models", "form"),
    [
        ([Ridge()], sparse.coo_matrix),
        ([TREES, LINE], sparse.csr_matrix),
        ([TREES, Ridge()], lambda X: X[:, 0]),
        ([TREES, Ridge()], lambda X: pd.Series(X[:, 0])),
    ],
)
def test_a_blend_predicts_from_the_form_that_it_was_fitted_on(models, form):
    mix = ds.fit(models, form(X), Y, cv=2, random_state=0)
    assert rms(mix.predict(form(NEW)) - TRUTH) < 0.15


def test_splits_that_train_on_their_held_out_rows_are_refused():
    with pytest.raises(ValueError, match="trains on rows that it holds out"):
        ds.fit(TREES, X, Y, cv=[(np.arange(300), np.arange(100))])


def test_a_loaded_blend_can_be_saved_again(tmp_path):
    useless = ds.FunctionModel(lambda w, X: 100 + X[:, :1] * w.T, bounds=[(0, 6)])
    models, path = [ds.Linear(), useless, LINE], tmp_path / "blend.dsm"
    loaded = reg = ds.DistributionRegressor(models=models, cv=2).fit(FRAME, Y)
    assert reg.family_weights_["functionmodel-2"] > 0
    for _ in range(2):
        ds.save(loaded, path)
        loaded = ds.load(path, model=models)
        np.testing.assert_array_equal(loaded.predict(FRAME), reg.predict(FRAME))
        np.testing.assert_array_equal(loaded.feature_importances_, reg.feature_importances_)


def test_a_loaded_estimator_refits_under_the_users_loss(tmp_path):
    clf = ds.DistributionClassifier(models=[ds.Linear()], loss=LogLoss()).fit(X, Y > 0)
    ds.save(clf, tmp_path / "own.dsm")
    assert ds.load(tmp_path / "own.dsm", loss=clf.loss).loss is clf.loss


def test_the_command_shows_a_blend_that_it_cannot_run(tmp_path, capsys):
    model, table = str(tmp_path / "neuron.dsm"), str(tmp_path / "rows.csv")
    ds.save(ds.DistributionRegressor(models=[ds.Neuron()], cv=2).fit(FRAME, Y), model)
    FRAME.to_csv(table, index=False)
    assert not run(["show", model])
    assert run(["predict", model, table])
    assert "open it in Python" in capsys.readouterr().err


def test_a_plot_of_an_estimator_shows_its_predictions():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    table = 100 * FRAME
    reg = ds.DistributionRegressor(models=[TREES], cv=2).fit(table, Y)
    np.testing.assert_allclose(
        ds.plot(reg, table, Y).axes[1].lines[0].get_xdata(), reg.predict(table)
    )
    labels = np.where(Y > 0, "up", "down")
    clf = ds.DistributionClassifier(models=[TREES], cv=2).fit(table, labels)
    assert sum(bar.get_height() for bar in ds.plot(clf, table, labels).axes[1].patches[10:]) > 270
    pyplot.close("all")
