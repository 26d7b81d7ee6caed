import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import distspace as ds

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
Y = X[:, 0] + np.abs(X[:, 1]) + 0.3 * rng.normal(size=200)


def regressors():
    return [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=4, random_state=0))]


def classifiers():
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    return [("logistic", LogisticRegression()), ("tree", tree)]


def folds_of(X, y, groups=None):
    rows, splits, _ = ds.StackingRegressor([Ridge()])._folds(X, y * 1.0, np.ones(len(y)), groups, 5)
    return [[np.flatnonzero(np.isin(rows.owners, part)) for part in split] for split in splits]


@parametrize_with_checks(
    [
        ds.StackingRegressor([Ridge(tol=1e-12), Ridge(100, tol=1e-12)], cv=2),
        ds.StackingClassifier([LogisticRegression(C=c, tol=1e-12) for c in (0.01, 1)], cv=2),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_weights_are_the_optimum_on_out_of_fold_predictions():
    stack = ds.StackingRegressor(regressors(), cv=KFold(4), penalty=0).fit(X, Y)
    first, second = (cross_val_predict(member, X, Y, cv=4) for _, member in regressors())
    share = (Y - second) @ (first - second) / ((first - second) ** 2).sum()
    assert stack.named_weights_ == pytest.approx({"ridge": share, "tree": 1 - share})
    refitted = np.column_stack([member.fit(X, Y).predict(X) for _, member in regressors()])
    assert_allclose(stack.predict(X), refitted @ stack.weights_)


def test_only_members_of_positive_weight_are_refitted():
    useless = DummyRegressor(strategy="constant", constant=1e3)
    stack = ds.StackingRegressor([useless, LinearRegression(), DummyRegressor()]).fit(X, X[:, 0])
    assert stack.weights_ == pytest.approx([0, 1, 0])
    assert list(stack.named_estimators_) == ["linearregression"]


def test_the_penalty_pulls_to_equal_weights_in_any_unit():
    exact, pulled, rescaled = (
        ds.StackingRegressor(regressors(), penalty=penalty).fit(X, y).weights_
        for penalty, y in [(0, Y), (100, Y), (100, 1e6 * Y + 1e7)]
    )
    assert abs(pulled[0] - 0.5) < 0.8 * abs(exact[0] - 0.5)
    assert_allclose(rescaled, pulled, atol=1e-6)


def test_folds_need_not_cover_every_row():
    assert ds.StackingRegressor(regressors(), cv=TimeSeriesSplit(3)).fit(X, Y).score(X, Y) > 0.7


def test_prefit_members_are_weighed_as_they_are():
    fitted = [(name, member.fit(X[:100], Y[:100])) for name, member in regressors()]
    stack = ds.StackingRegressor(fitted, cv="prefit", penalty=0).fit(X[100:], Y[100:])
    columns = np.column_stack([member.predict(X[100:]) for _, member in fitted])
    assert_allclose(stack.weights_, ds.solve(columns, Y[100:]).weights)
    assert stack.estimators_[0] is fitted[0][1]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_copies_of_rows_do_not_reward_memorising(kind):
    noise = np.random.default_rng(1).normal(size=200)
    stack = ds.StackingRegressor([KNeighborsRegressor(1), DummyRegressor()])
    assert stack.fit(kind(np.tile(X, (3, 1))), np.tile(noise, 3)).weights_[0] < 0.2


def test_rows_that_repeat_by_chance_are_still_learned():
    coin = np.random.default_rng(0).random((600, 2))
    feature = coin[:, :1] < 0.5
    y = feature[:, 0] ^ (coin[:, 1] < 0.2)
    stack = ds.StackingClassifier([DecisionTreeClassifier(), DummyClassifier()])
    assert stack.fit(feature, y).weights_[0] > 0.9


def test_many_patterns_that_all_recur_by_chance_are_still_learned():
    rng = np.random.default_rng(0)
    pattern = rng.integers(100, size=4000)
    y = rng.random(4000) < np.where(pattern % 2, 0.3, 0.7)
    stack = ds.StackingClassifier([DecisionTreeClassifier(), DummyClassifier()])
    assert stack.fit(pattern[:, None], y).weights_[0] > 0.6


@pytest.mark.parametrize("kind", ["wide", "text", "mixed frame"])
def test_copies_share_a_fold_and_no_other_rows_are_tied(kind):
    original = np.tile(np.arange(60), 2)
    rows = {
        "wide": np.outer(original, np.arange(40) == 1),
        "text": [f"document {number}" for number in original],
        "mixed frame": pd.DataFrame({"gap": np.nan, "id": original.astype(str), "none": None}),
    }[kind]
    for _, held in folds_of(rows, original % 2):
        assert sorted(np.unique(original[held], return_counts=True)[1]) == [2] * 12


def test_groups_stay_whole():
    groups = np.arange(200) % 7
    for train, held in folds_of(X, Y, groups):
        assert not set(groups[train]) & set(groups[held])
        assert len(train) + len(held) == 200


@pytest.mark.parametrize("loss", ["log_score", "squared"])
@pytest.mark.parametrize("counts", [(10, 9, 1), (2,) * 6, (19, 1), (17, 3)])
def test_rare_classes(counts, loss):
    labels = np.repeat(list("fedcba")[: len(counts)], counts)
    stack = ds.StackingClassifier([*classifiers(), ("scores", RidgeClassifier())], cv=3, loss=loss)
    stack.fit(X[: len(labels)], labels)
    probabilities = stack.predict_proba(X)
    assert probabilities.shape == (200, len(counts))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert set(stack.predict(X)) <= set(labels)


def test_a_classifier_without_probabilities_is_calibrated():
    stack = ds.StackingClassifier([RidgeClassifier(), DummyClassifier()]).fit(X, Y > 0.8)
    assert stack.weights_[0] > 0.9
    assert stack.score(X, Y > 0.8) > 0.75


@pytest.mark.filterwarnings("error")
def test_sample_weights_reach_a_calibrated_pipeline():
    weight = np.arange(200) < 80
    stack = ds.StackingClassifier([make_pipeline(StandardScaler(), RidgeClassifier())], cv=2)
    stack.fit(X, np.where(weight, X[:, 0], X[:, 1]) > 0, sample_weight=weight)
    assert abs(np.corrcoef(stack.predict_proba(X)[:, 1], X[:, 1])[0, 1]) < 0.3
    assert stack.score(X, X[:, 0] > 0) > 0.8


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_and_sample_weights_reach_pipelines(frame):
    table = frame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    encode = make_column_transformer((OneHotEncoder(), ["side"]), (StandardScaler(), ["x"]))
    y = X[:, 0] + (X[:, 1] > 0)
    weight = np.arange(200) >= 10
    stack = ds.StackingRegressor([make_pipeline(encode, LinearRegression()), DummyRegressor()])
    stack.fit(table, np.where(weight, y, 1e3), sample_weight=weight)
    assert_allclose(stack.predict(table), y, atol=1e-8)
    assert stack.feature_names_in_.tolist() == ["x", "side"]


def test_several_outputs():
    both = np.c_[Y, X[:, 2]]
    assert ds.StackingRegressor(regressors()).fit(X, both).score(X, both) > 0.7


def test_members_can_be_tuned_and_dropped():
    grid = {"ridge__alpha": [1e9, 1], "tree": ["drop"]}
    search = GridSearchCV(ds.StackingRegressor(regressors(), cv=2), grid, cv=2).fit(X, Y)
    assert search.best_params_["ridge__alpha"] == 1
    assert search.best_estimator_.named_weights_ == {"ridge": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": []}, "list of estimators"),
        ({"estimators": [("a", Ridge()), ("a", Ridge())]}, "repeated"),
        ({"estimators": [LogisticRegression()]}, "a classifier"),
        ({"loss": "poisson"}, "poisson"),
        ({"cv": 1}, "cv"),
        ({"repeats": "twice"}, "repeats must be"),
        ({"repeats": "copies", "cv": KFold()}, "repeats"),
        ({"repeats": "observations", "cv": "prefit"}, "prefit"),
        ({"penalty": -1}, "penalty"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        ds.StackingRegressor(**{"estimators": regressors()} | options).fit(X, Y)


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_robust_losses_do_not_depend_on_the_targets_unit(loss):
    stack = ds.StackingRegressor([LinearRegression(), DummyRegressor()], loss=loss, random_state=0)
    small, large = (stack.fit(X, factor * Y).weights_ for factor in (1e-4, 1e4))
    assert_allclose(small, large, atol=1e-5)
    assert small[0] > 0.8


@pytest.mark.parametrize("form", ["weights", "join"])
def test_coarse_rows_that_repeat_do_not_reward_memorising(form):
    rng = np.random.default_rng(0)
    bits, coin, times = (
        rng.integers(2, size=(500, 10)),
        rng.random(500) < 0.5,
        rng.integers(1, 10, 500),
    )
    stack = ds.StackingClassifier([DecisionTreeClassifier(random_state=0), DummyClassifier()])
    given = (
        (bits, coin, times) if form == "weights" else (bits.repeat(times, 0), coin.repeat(times))
    )
    assert stack.fit(*given).weights_[0] < 0.2
    assert stack.set_params(repeats="observations").fit(*given).weights_[0] > 0.6


def test_a_table_of_counts_is_learned():
    table = np.array([[a, b, y] for a in (0, 1) for b in (0, 1) for y in (0, 1)])
    counts = np.where(table.sum(axis=1) % 2, 20, 80)
    stack = ds.StackingClassifier([DecisionTreeClassifier(), DummyClassifier()])
    assert stack.fit(table[:, :2], table[:, 2], counts).weights_[0] > 0.8


def test_the_order_of_the_rows_does_not_matter():
    stack = ds.StackingRegressor(regressors())
    assert_allclose(stack.fit(X, Y).weights_, stack.fit(X[::-1], Y[::-1]).weights_)


def test_precomputed_kernels_give_what_their_features_do():
    on_kernel, on_features = (
        ds.StackingRegressor([KernelRidge(a, kernel=kernel) for a in (1, 300)], cv=KFold(3))
        for kernel in ("precomputed", "linear")
    )
    expected = cross_val_predict(on_features, X, Y, cv=2)
    assert_allclose(cross_val_predict(on_kernel, X @ X.T, Y, cv=2), expected, atol=1e-6)
    stack = ds.StackingClassifier([SVC(kernel="precomputed"), DummyClassifier()])
    stack.fit(X[:150] @ X[:150].T, X[:150, 0] > 0)
    assert stack.score(X[150:] @ X[:150].T, X[150:, 0] > 0) > 0.9


@pytest.mark.parametrize("name", ["sample_weight", "alias"])
def test_metadata_goes_to_the_members_that_request_it(name):
    weight, request = np.arange(200) >= 10, True if name == "sample_weight" else name
    with config_context(enable_metadata_routing=True):
        line = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            LinearRegression().set_fit_request(sample_weight=request),
        )
        stack = ds.StackingRegressor([line], cv=GroupKFold(2))
        params = {name: weight, "groups": np.arange(200) % 7}
        y = np.where(weight, X[:, 0], 1e3)
        assert_allclose(cross_val_predict(stack, X, y, cv=GroupKFold(2), params=params), X[:, 0])
        scores = RidgeClassifier().set_fit_request(sample_weight=request)
        stack = ds.StackingClassifier([scores]).fit(X, X[:, 0] > 0, **{name: weight})
        assert stack.score(X, X[:, 0] > 0) > 0.9
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        stack.fit(X, Y > 0, alias=weight)
