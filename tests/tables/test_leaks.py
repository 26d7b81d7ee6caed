"""No feature that a fold learns may betray its own row's target."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.model_selection import GroupKFold

from distspace import DistributionRegressor
from distspace.losses import Squared
from distspace.models.tabular.screening import rank_by_relevance
from distspace.models.tabular.targets import Targets
from distspace.tables.encoding.fold_features import FoldFeatures

SEEDS = range(6)
WEIGHTS = {
    "equal": lambda rng, rows: np.ones(rows),
    "skewed": lambda rng, rows: rng.lognormal(0, 1.5, rows),
}


def levels(rng, count, rows):
    return pd.DataFrame({"level": [f"level {code}" for code in rng.integers(count, size=rows)]})


TABLES = {
    "one number": lambda rng: pd.DataFrame(rng.normal(size=(300, 1))),
    "flags": lambda rng: pd.DataFrame(rng.integers(2, size=(300, 4)) * 1.0),
    "wide": lambda rng: pd.DataFrame(rng.normal(size=(200, 300))),
    "very wide": lambda rng: pd.DataFrame(rng.normal(size=(100, 2500))),
    "few levels": lambda rng: levels(rng, 5, 300),
    "rare levels": lambda rng: levels(rng, 300, 1000),
    "many common levels": lambda rng: levels(rng, 100, 15_000),
}


def learner(table):
    """A function from targets to the learned features: of the fold's own rows, and as new rows."""
    fit = DistributionRegressor("fast", time_limit=1e-6).fit(table, np.arange(len(table)))
    encoded, rows = np.ascontiguousarray(fit.encode(table).T), np.arange(len(table))

    def learn(y, rng, weights=None, groups=None):
        weights = np.ones(len(y)) if weights is None else weights / weights.mean()
        targets = Targets.of(Squared(), np.float32(y), weights, np.zeros((), np.float32))
        features = FoldFeatures.learn(fit.fitted_.encoder, encoded, rows, targets, rng, groups)
        view = features.views[False]
        new = view.features(np.pad(encoded, ((0, 0), (0, -len(y) % 64))))[:, : len(y)]
        return features.own_rows(view, rows)[len(view.direct) :], new[len(view.direct) :]

    return learn


@cache
def example(kind):
    table = TABLES[kind](np.random.default_rng(100))
    return len(table), learner(table)


def related(feature, y):
    """Whether the sign of `y` depends, in any way, on the feature's octile."""
    octiles = np.searchsorted(np.quantile(feature, np.arange(1, 8) / 8), feature)
    counts = np.bincount(2 * octiles + (y > np.median(y)), minlength=16).reshape(8, 2)
    return chi2_contingency(counts[counts.any(axis=1)]).pvalue < 1e-3


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("mean", [0, 1])
def test_on_noise_no_feature_is_related_to_its_rows_target(kind, weighing, mean):
    (rows, learn), leaks = example(kind), 0
    for rng in map(np.random.default_rng, SEEDS):
        y = rng.normal(mean, 1, rows)
        own, new = learn(y, rng, WEIGHTS[weighing](rng, len(y)))
        leaks += any(related(feature, y) for feature in (*own, *(own - new).round(4)))
    assert leaks <= 1  # noise does, now and then, pass a test of evidence


@pytest.mark.parametrize("seed", SEEDS)
def test_with_no_linear_trend_there_is_no_projection(seed):
    rng, x = np.random.default_rng(seed), np.linspace(-1, 1, 300)
    own, _ = learner(pd.DataFrame({"x": x}))(x**2 + rng.normal(0, 0.1, 300), rng)
    assert np.ptp(own, axis=1).max() == 0


@pytest.mark.parametrize("kind", ["one number", "flags", "few levels"])
def test_a_feature_that_the_columns_pin_down_says_no_more_than_they_do(kind):
    rng = np.random.default_rng(0)
    table = TABLES[kind](rng)
    signal = table.iloc[:, 0].rank(pct=True).to_numpy()
    own, new = learner(table)(5 * signal + rng.normal(size=len(table)), rng)
    assert own == pytest.approx(new, abs=1e-5)
    assert np.corrcoef(own[0], signal)[0, 1] > 0.9


@pytest.mark.parametrize("kind", ["wide", "very wide", "rare levels"])
def test_a_real_signal_is_learned_without_the_rows_own_noise(kind):
    rng = np.random.default_rng(0)
    table = TABLES[kind](rng)
    signal = table.iloc[:, 0].rank(pct=True).to_numpy() * 12**0.5
    if "wide" in kind:
        table = table + 0.3 * np.outer(signal, np.arange(table.shape[1]) < 200)
    learn, correlations = learner(table), []
    for rng in map(np.random.default_rng, range(20)):
        noise = rng.normal(size=len(table))
        feature = learn(signal + noise, rng)[0][0]
        assert np.corrcoef(feature, signal)[0, 1] > 0.5
        correlations.append(np.corrcoef(feature, noise)[0, 1])
    assert abs(np.mean(correlations)) < 0.06


def test_a_group_does_not_lend_its_target_to_its_own_rows():
    rng, groups = np.random.default_rng(0), np.arange(900) // 6
    table = pd.DataFrame(rng.normal(size=(150, 100))[groups]).assign(patient=groups.astype(str))
    learn, y = learner(table.rename(columns=str)), rng.normal(size=150)[groups]
    assert any(related(feature[::6], y[::6]) for feature in learn(y, rng)[0])
    assert not any(related(feature[::6], y[::6]) for feature in learn(y, rng, groups=groups)[0])


def test_screening_obeys_weights():
    rng = np.random.default_rng(0)
    features, heavy = rng.normal(size=(20, 400)), np.arange(400) < 100
    y, weights = np.where(heavy, features[3], features[7]), np.where(heavy, 4, 1e-3)
    assert rank_by_relevance(features, np.arange(20), np.arange(400), y[None], weights)[0] == 3


def test_levels_that_only_interact_are_told_apart():
    rng = np.random.default_rng(0)
    level, x = rng.integers(40, size=8000), rng.choice([-1, 1], 8000) * rng.uniform(1, 2, 8000)
    table = pd.DataFrame({"level": [f"level {code}" for code in level], "x": x})
    truth = rng.normal(size=40)[level] * x
    fit = DistributionRegressor("fast").fit(table[:6000], truth[:6000] + rng.normal(0, 0.1, 6000))
    assert fit.score(table[6000:], truth[6000:]) > 0.95


@pytest.mark.parametrize("cv", [4, GroupKFold(4)])
def test_inner_folds_keep_groups_together(cv):
    rng, groups = np.random.default_rng(0), np.arange(1800) // 6
    table = pd.DataFrame({"patient": [f"patient {g}" for g in groups], "x": rng.normal(size=1800)})
    y = table["x"] + rng.normal(size=300)[groups]
    fit = DistributionRegressor("fast", cv=cv).fit(table, y, groups=groups)
    views = [member.view for member in fit.mixture_.components.parts]
    assert max(len(view.code_columns) for view in views) == 1  # how common a patient is; no effect
