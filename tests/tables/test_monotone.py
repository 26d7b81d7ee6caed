"""Monotone effects hold exactly, in every row and beyond the training range."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

import distspace as ds
from distspace.models.trees.components import SoftTrees
from distspace.models.trees.monotone import MonotoneTrees, order_leaves
from distspace.support.products import padded

SIGNS = {"up": 1, "down": -1}


def table(rows, seed=0):
    """The truth falls with `up` in places, and `twin` tempts a projection."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (rows, 3)), columns=["up", "down", "free"])
    X = X.assign(twin=X["up"] + rng.normal(0, 0.3, rows), shop=rng.choice(list("abcdefgh"), rows))
    truth = X["up"] + np.sin(4 * X["up"]) * X["free"] / 3 - X["down"] ** 3 / 4 + (X["shop"] < "c")
    return X, truth.to_numpy(), rng


def worst_step(predict):
    rows, grid = table(30, seed=1)[0], np.r_[-1e6, np.linspace(-5, 5, 300), 9999]
    rows.loc[::3, "shop"], rows.loc[::4, "free"] = "new", np.nan
    swept = rows.loc[rows.index.repeat(len(grid))]
    curves = (s * predict(swept.assign(**{c: np.tile(grid, 30)})) for c, s in SIGNS.items())
    return min(np.diff(own.reshape(30, -1)).min() for own in curves)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_the_mean_is_monotone_and_still_fits(loss, effort):
    X, truth, rng = table(600)
    y = truth + 10 + rng.normal(0, 0.2, 600)
    X.loc[:5, "up"] = 9999  # would be a sentinel
    model = ds.DistributionRegressor(effort, loss=loss, monotone=SIGNS, distribution=False)
    assert worst_step(model.fit(X, y).predict) >= 0
    new, truth, _ = table(300, seed=2)
    assert np.std(model.predict(new) - truth) < 0.45


def test_probabilities_a_file_and_a_compressed_copy_are_monotone(tmp_path):
    X, truth, rng = table(600)
    model = ds.DistributionClassifier(monotone=SIGNS).fit(X, truth > rng.logistic(size=600))
    ds.save(model, tmp_path / "model.dsm")
    for own in model, ds.load(tmp_path / "model.dsm"), model.compress(20, X):
        assert worst_step(lambda rows, own=own: own.predict_proba(rows)[:, 1]) >= 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"shop": 1}}, "'shop' holds categories"),
        ({"monotone": {"nope": 1}}, "nope"),
        ({"monotone": {"up": 2}}, "1, -1 or 0"),
        ({"monotone": ["up"]}, "must be a dict"),
        ({"monotone": SIGNS, "models": [ds.Network()]}, "'network' cannot be monotone"),
    ],
)
def test_what_cannot_be_monotone_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ds.DistributionRegressor(**options).fit(*table(30)[:2])


def test_three_classes_have_no_direction():
    with pytest.raises(ValueError, match="two classes"):
        ds.DistributionClassifier(monotone=SIGNS).fit(table(30)[0], np.arange(30) % 3)


def chain(rng):
    """A tree whose leaves 0 to 7 lie in order along its one feature."""
    trees = SoftTrees.blank(1, 1, 8, 1)
    trees.sizes[0], trees.parents[0], trees.thresholds[0] = 7, range(7), np.arange(1, 8) / 8
    trees.half_widths[0], trees.values[0] = rng.choice([0, 0.2], 7), rng.normal(size=8)
    return trees


@pytest.mark.parametrize("seed", range(5))
def test_leaves_in_a_row_get_their_isotonic_regression(seed):
    rng = np.random.default_rng(seed)
    trees, mass = chain(rng), rng.uniform(1, 3, (1, 8)).astype(np.float32)
    wanted = isotonic_regression(trees.values[0, 0], weights=mass[0]).x
    order_leaves(trees.splits, 0, np.ones(1, np.int8), False, trees.values[0], mass)
    assert trees.values[0, 0] == pytest.approx(wanted, abs=0.02)


def test_the_exact_sum_is_the_usual_one():
    rng = np.random.default_rng(0)
    trees, features = chain(rng), padded(rng.random((1, 300), np.float32))
    exact = MonotoneTrees(1, *trees.splits, trees.values).scores(np.ones(1), features)
    assert exact == pytest.approx(trees.scores(np.ones(1), features), abs=1e-5)
