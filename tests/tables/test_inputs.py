"""Tables as they come, and the inputs that break tools of this kind."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from distspace import DistributionClassifier, DistributionRegressor
from distspace.tables.schema.inference import infer_table
from distspace.tables.schema.reading import read_table

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 3))
y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.1, 500)
colour = rng.choice(["red", "green", "blue", "grey"], 500)
frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "flag": X[:, 2] > 0, "colour": colour})
painted = y + 2 * (colour == "red")


def regress(X, y, **options):
    return DistributionRegressor("fast").fit(X, y, **options)


def classify(X, y):
    return DistributionClassifier("fast").fit(X, y)


@pytest.fixture(scope="module")
def plain():
    return regress(X, y)


@pytest.fixture(scope="module")
def framed():
    return regress(frame, painted)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 1e9), (1e-9, 0)])
def test_the_targets_units_do_not_matter(plain, factor, shift):
    undone = (regress(X, factor * y + shift).predict(X) - shift) / factor
    assert undone == pytest.approx(plain.predict(X), abs=1e-8)


def test_a_huge_value_is_survived_and_an_infinite_one_is_named():
    wild = frame.copy()
    wild.loc[3, "b"] = 1e300
    assert regress(wild, painted).score(wild, painted) > 0.95
    wild.loc[3, "b"] = np.inf
    with pytest.raises(ValueError, match="'b' holds an infinite"):
        regress(wild, painted)


def test_values_missing_only_at_prediction(framed):
    holes = frame[:40].astype({"colour": "string", "flag": "boolean", "b": "Float64"})
    holes.loc[::2] = None
    for rows in (40, 3):
        prediction = framed.predict(holes[:rows])
        assert np.isfinite(prediction).all()
        assert prediction[1] == pytest.approx(framed.predict(frame)[1])


def test_being_missing_can_be_the_signal():
    holes = np.where(X[:, [2]] > 0, np.nan, X[:, [0]])
    assert classify(holes, X[:, 2] > 0).oof_score_ == 1


def test_labels_of_any_kind_give_the_same_probabilities():
    truth = y > 0
    kinds = [truth, truth.astype(int), np.where(truth, "yes", "no")]
    fits = [classify(X, labels) for labels in kinds]
    for fit, labels in zip(fits, kinds, strict=True):
        assert np.array_equal(fit.predict_proba(X), fits[0].predict_proba(X))
        assert fit.predict(X).dtype == labels.dtype
        assert (fit.predict(X) == labels).mean() > 0.9


def test_a_row_of_no_weight_and_the_order_of_rows_change_nothing(framed):
    wild = pd.DataFrame({"a": [1e9], "b": [np.nan], "flag": [True], "colour": ["amber"]})
    table, weights = pd.concat([frame, wild])[::-1], np.r_[0, np.ones(500)]
    fit = regress(table, np.r_[painted, 1e9][::-1], sample_weight=weights)
    assert np.array_equal(fit.predict(frame), framed.predict(frame))


@pytest.mark.parametrize("counts", [(10, 9, 1), (2,) * 6, (1, 1)])
def test_tiny_classes(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    probabilities = classify(X[: len(labels)], labels).predict_proba(X)
    assert probabilities.shape == (500, len(counts))
    assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "form",
    [
        lambda: frame.astype({"colour": object}),
        lambda: frame.astype({"colour": "category"}),
        lambda: pl.from_pandas(frame),
        lambda: pl.from_pandas(frame).cast({"colour": pl.Categorical}),
        lambda: frame.to_numpy(),
        lambda: frame.to_numpy().tolist(),
    ],
)
def test_every_form_of_a_table_gives_the_same_model(framed, form):
    assert np.array_equal(regress(form(), painted).predict(form()), framed.predict(frame))


def test_a_new_category_is_read_like_any_too_rare_to_keep():
    table = frame.assign(colour=[*(f"once {row}" for row in range(30)), *colour[30:]])
    fit = regress(table, painted + 5 * (np.arange(500) < 30))
    assert fit.columns_[3].levels == ("blue", "green", "grey", "red")
    assert fit.predict(table[:1].assign(colour="new")) == fit.predict(table[:1])
    assert fit.predict(table[:1]) > y[0] + 4


def test_columns_match_by_name(framed):
    shuffled = frame[["colour", "flag", "b", "a"]].assign(extra=1)
    assert np.array_equal(framed.predict(shuffled), framed.predict(frame))
    with pytest.raises(ValueError, match="no column 'b'"):
        framed.predict(frame.drop(columns="b"))
    with pytest.raises(ValueError, match="'a' holds numbers, but row 0 is 'tall'"):
        framed.predict(frame.assign(a="tall"))


def test_columns_with_numbers_for_labels_match_by_them_too(plain):
    fit = regress(pd.DataFrame(X), y)
    assert np.array_equal(fit.predict(pd.DataFrame(X)[[2, 0, 1]]), plain.predict(X))


@pytest.mark.parametrize(
    "levels",
    [
        2**60 + np.arange(4),
        pd.date_range("2020-01-01", periods=4, unit="ns"),
        pd.to_timedelta(np.arange(4), unit="D").as_unit("ns"),
        np.float32([0.1, 0.2, 0.3, 0.4]),
    ],
)
def test_levels_of_any_type_stay_apart_in_batches_of_any_size(levels):
    codes = np.arange(500) % 5 - 1  # −1 is missing
    table = pd.DataFrame({"k": pd.Categorical.from_codes(codes, levels), "z": X[:, 0], "t": "a"})
    fit = regress(table, codes)
    for rows in (slice(None), slice(20), slice(3, 4)):
        assert fit.predict(table[rows]) == pytest.approx(codes[rows], abs=0.2)


def test_dates_are_read_by_their_place_in_the_week():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(900), unit="D")
    table, weekend = pd.DataFrame({"day": days}), (days.day_of_week >= 5) * 1.0
    fit = regress(table[:600], weekend[:600])
    assert fit.score(table[600:], weekend[600:]) > 0.99
    expected = fit.predict(table)
    assert np.array_equal(fit.predict(pl.from_pandas(table).cast(pl.Date)), expected)
    assert fit.predict(table[:2]) == pytest.approx(expected[:2])


def test_sparse_input_is_the_dense_table(plain):
    assert np.array_equal(
        regress(sparse.csr_array(X), y).predict(sparse.coo_array(X)), plain.predict(X)
    )


def test_a_table_of_floats_is_read_in_place_and_never_written(plain):
    locked = np.array(X, order="F")
    locked.flags.writeable = False
    assert np.shares_memory(read_table(locked, plain.fitted_.schema), locked)
    assert np.array_equal(regress(locked, y).predict(locked), plain.predict(X))


def test_booleans_beside_numbers_are_read_without_an_object_for_each_cell():
    table = pd.DataFrame(np.tile(X, (20, 3))).assign(flag=True)
    schema = infer_table(table).schema
    tracemalloc.start()
    values = read_table(table, schema)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(values.T, table.astype(float))
    assert peak < 2 * values.nbytes


def test_a_wide_table_finds_its_few_signals():
    wide = np.random.default_rng(1).normal(size=(600, 400))
    target = wide[:, 7] + np.abs(wide[:, 300])
    assert regress(wide[:400], target[:400]).score(wide[400:], target[400:]) > 0.8


def test_a_table_with_nothing_to_learn_gives_the_constant():
    assert regress(np.ones((50, 2)), y[:50]).predict([[1, 1]]) == pytest.approx(y[:50].mean(), 0.1)
    assert regress(X[:50], np.full(50, 7.0)).predict(X[:2]) == pytest.approx([7, 7])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: classify(X, y), "continuous"),
        (lambda: classify(np.zeros((1001, 1)), np.arange(1001)), "limit is 1,000"),
        (lambda: classify(X[:2], ["a", None]), "row 1"),
        (lambda: classify(X[:3], ["a", "b", np.nan]), "row 2"),
        (lambda: classify(X[:2], np.array([0, 1], "datetime64[ns]")), "dates"),
        (lambda: regress(pl.DataFrame({"tags": [[1], [2]]}), [0, 1]), "'tags' must hold single"),
        (lambda: regress(pl.LazyFrame({"a": [1, 2]}), [0, 1]), "collect"),
        (lambda: regress(np.zeros((2, 10_001)), [0, 1]), "limit is 10,000"),
        (lambda: regress(X, y[:9]), "500 rows, but y has 9"),
        (lambda: regress(X, y, sample_weight=-np.ones(500)), "non-negative"),
        (lambda: DistributionRegressor("quick").fit(X, y), "fast, balanced, best"),
        (lambda: DistributionRegressor(cv="5").fit(X, y), "cv must be"),
        (lambda: DistributionRegressor(n_jobs=1.5).fit(X, y), "n_jobs must be"),
        (lambda: DistributionRegressor(random_state="1").fit(X, y), "random_state must be"),
        (lambda: regress(pd.DataFrame({"tags": [[1], [2]]}), [0, 1]), "'tags' must hold"),
        (lambda: DistributionRegressor(loss="poisson").fit(X, y), "non-negative"),
    ],
)
def test_bad_input_names_its_cause(fit, message):
    with pytest.raises(ValueError, match=message):
        fit()


@pytest.mark.parametrize("order", "CF")
def test_the_users_array_is_left_as_it_was(order):
    X = np.asarray(np.random.default_rng(0).normal(size=(50, 2)), order=order)
    before = X.copy()
    DistributionRegressor("fast").fit(X, before[:, 0])
    assert np.array_equal(X, before)
