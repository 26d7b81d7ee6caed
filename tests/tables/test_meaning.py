"""A column means one thing, whichever library or file holds it, in fitting and in predicting."""

import datetime
import enum
import io
import warnings
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distspace as ds
from distspace.cli import run
from distspace.cli.loading import load_table
from distspace.cli.reader.cells import Source
from distspace.tables.schema.frames import as_table
from distspace.tables.schema.inference import infer_table

rng = np.random.default_rng(0)
x = rng.normal(size=600)


def regress(X, y, **options):
    return ds.DistributionRegressor("fast", **options).fit(X, y)


def kinds(table, categorical=None):
    return [column.kind for column in infer_table(table, categorical).schema.columns]


@pytest.mark.parametrize("holder", [pl.DataFrame, pd.DataFrame, pa.table])
@pytest.mark.parametrize("levels", [("01", "02"), ("00501", "20095"), ("1", "2")])
def test_text_of_digits_is_a_category(holder, levels):
    [column] = infer_table(holder({"code": [*levels] * 10})).schema.columns
    assert (column.kind, column.levels) == ("category", levels)


@pytest.mark.parametrize("options", [["--category", "code"], []])
def test_codes_in_a_file_are_fitted_as_categories(options, tmp_path):
    code, effects = rng.integers(150, size=1500), rng.normal(size=150)
    spelled = [f"{value:0{1 if options else 5}}" for value in code]
    pl.DataFrame({"code": spelled, "y": effects[code] + 0.3 * rng.normal(size=1500)}).write_csv(
        tmp_path / "t.csv"
    )
    paths = str(tmp_path / "t.csv"), "-o", str(tmp_path / "m.dsm")
    assert run(["fit", *paths, "--target", "y", "--effort", "fast", *options]) == 0
    assert ds.load(tmp_path / "m.dsm").score(pd.DataFrame({"code": code}), effects[code]) > 0.95


def test_a_frame_that_is_all_text_has_no_types_to_declare():
    table = pd.read_csv(io.StringIO("age,price,zip\n31,2.5,01234\n45,7.25,20095\n"), dtype=str)
    assert kinds(table) == ["number", "number", "category"]
    assert kinds(table[["age", "zip"]].to_numpy(str)) == ["number", "category"]


@pytest.mark.parametrize("chosen", [["b"], "b", [1], [-1], np.array(["B"])])
def test_categories_can_be_named(chosen):
    assert kinds(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), chosen) == ["number", "category"]


@pytest.mark.parametrize(
    ("chosen", "message"), [(["c"], "no column 'c'"), ([2], "has 2 columns"), ([True], "mask")]
)
def test_a_name_that_is_no_column_is_refused(chosen, message):
    with pytest.raises(ValueError, match=message):
        regress(pd.DataFrame({"a": x, "b": x}), x, categorical=chosen)


def test_a_gap_in_an_arrow_dictionary_is_missing():
    table = pa.table({"c": pa.array(["a", "b", None]).dictionary_encode()})
    for holder in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        schema, values = infer_table(holder)
        assert (schema.columns[0].levels, values.tolist()) == (("a", "b"), [[0, 1, 2]])


DAYS = pd.date_range("2024-01-13", periods=3)


@pytest.mark.parametrize(
    "cells",
    [
        DAYS.strftime("%Y-%m-%d"),
        DAYS.strftime("%m/%d/%Y"),
        DAYS.strftime("%d %b %Y"),
        DAYS.to_period("D"),
        DAYS.date,
        DAYS.tz_localize("Asia/Kolkata"),
        pd.array(DAYS, "timestamp[ms][pyarrow]"),
    ],
)
def test_dates_in_any_holder(cells):
    schema, values = infer_table(pd.DataFrame({"day": cells}))
    assert (schema.columns[0].kind, values.tolist()) == ("date", [[19735, 19736, 19737]])


@pytest.mark.parametrize("word", ["n/a", "?", "", " ", "-", "NULL", None, pd.NA])
@pytest.mark.parametrize("spell", [float, str, lambda value: Decimal(str(value))])
def test_a_word_for_missing_among_numbers_is_a_gap(word, spell):
    cells = np.array([word, *map(spell, x[1:].tolist())], object)
    values = infer_table(pd.DataFrame({"x": cells})).values
    assert np.array_equal(values[0], np.r_[np.nan, x[1:]], equal_nan=True)


def test_a_stray_word_among_numbers_is_named():
    with pytest.raises(ValueError, match=r"'x' holds numbers, but row 0 is 'tall'.*categorical="):
        regress(pd.DataFrame({"x": ["tall", *x[1:]]}), x)


@pytest.mark.parametrize(
    "holder",
    [
        lambda codes: codes[:, None],
        lambda codes: [[code, 0.5] for code in codes.tolist()],
        lambda codes: pd.DataFrame({"k": codes, "z": 0.5}),
        lambda codes: pd.DataFrame({"k": pd.array(codes, "Int64")}),
        lambda codes: pl.DataFrame({"k": codes, "z": 0.5}),
    ],
)
@pytest.mark.filterwarnings("ignore::distspace.ColumnWarning")
def test_long_codes_stay_apart_as_features_and_as_labels(holder):
    codes = 10**18 + np.arange(400) % 20
    fit = ds.DistributionClassifier("fast").fit(holder(codes), codes)
    assert np.array_equal(fit.predict(holder(codes)), codes)
    assert np.array_equal(fit.predict(holder(codes[7:8])), codes[7:8])


def test_long_codes_that_became_floats_are_refused():
    table = pd.DataFrame({"k": 10**18 + np.arange(400) % 20})
    with pytest.raises(ValueError, match="'k' holds long codes"):
        regress(table, np.arange(400) % 20).predict(table.astype(float))


def test_long_labels_in_a_file_keep_their_digits(tmp_path):
    codes = 10**18 + np.arange(200) % 4
    pl.DataFrame({"k": codes, "y": codes}).write_csv(tmp_path / "t.csv")
    paths = str(tmp_path / "t.csv"), "-o", str(tmp_path / "m.dsm")
    assert run(["fit", *paths, "--target", "y", "--effort", "fast"]) == 0
    assert np.array_equal(ds.load(tmp_path / "m.dsm").predict(pd.DataFrame({"k": codes})), codes)


def test_timestamps_held_as_long_integers_stay_numbers():
    assert kinds(pd.DataFrame({"ns": 1_700_000_000_000_000_001 + 10**9 * np.arange(50)})) == [
        "number"
    ]


@pytest.mark.parametrize("dtype", [float, int, object])
def test_masked_values_are_missing(dtype):
    data, hidden = np.c_[100 * x, x].round().astype(dtype), rng.random((600, 2)) < 0.2
    masked, gaps = np.ma.array(data, mask=hidden), np.where(hidden, np.nan, data.astype(float))
    assert np.array_equal(regress(masked, x).predict(masked), regress(gaps, x).predict(gaps))


@pytest.mark.parametrize("kind", [ds.DistributionRegressor, ds.DistributionClassifier])
def test_a_masked_target_is_refused(kind):
    with pytest.raises(ValueError, match=r"y is (masked|missing).* row 3"):
        kind("fast").fit(x[:, None], np.ma.array(x > 0, mask=np.arange(600) == 3))


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("id", [f"row {i}" for i in range(600)], "hardly any occurs twice"),
        ("same", 7, "same value"),
        ("word", "a", "same value"),
        ("nothing", None, "empty"),
        ("Unnamed: 0", np.arange(600), "saved index"),
    ],
)
def test_a_useless_column_is_named(name, cells, why):
    with pytest.warns(ds.ColumnWarning, match=why) as warned:
        regress(pd.DataFrame({name: cells, "x": x}), x)
    assert [repr(name) in str(warning.message) for warning in warned] == [True]
    assert warned[0].filename == __file__


@pytest.mark.filterwarnings("ignore:no value in column")
class TestUnknownValues:
    @pytest.mark.parametrize("count", [2, 3, 8, 60])
    @pytest.mark.parametrize("new", [None, "trial", np.nan, ""])
    def test_they_get_the_average_of_the_levels(self, count, new):
        level = np.r_[np.zeros(900, int), np.arange(600) % count]
        y = 10.0 * (level % 2)
        fit = regress(pd.DataFrame({"k": [f"level {k}" for k in level]}), y)
        assert fit.predict(pd.DataFrame({"k": [new]})) == pytest.approx(y.mean(), abs=0.25)

    @pytest.mark.parametrize("levels", [("no", "yes"), (False, True)])
    def test_probabilities_are_averaged(self, levels):
        yes = np.arange(1000) < 100
        table = pd.DataFrame({"plan": np.where(yes, *levels[::-1]), "x": rng.normal(size=1000)})
        fit = ds.DistributionClassifier("fast").fit(table, rng.random(1000) < 0.1 + 0.7 * yes)
        no, yes, blank = fit.predict_proba(pd.DataFrame({"plan": [*levels, None], "x": 0.0}))
        assert blank == pytest.approx(0.9 * no + 0.1 * yes)

    @pytest.mark.parametrize("columns", [2, 9])
    def test_several_in_one_row(self, columns):
        flags = rng.random((2000, columns)) < 0.3
        table, y = pd.DataFrame(np.where(flags, "y", "n")), 1.0 * (flags[:, 0] ^ flags[:, 1])
        assert regress(table, y).predict([[None] * columns]) == pytest.approx(y.mean(), abs=0.08)

    def test_one_slip_in_training_does_not_decide_them(self):
        table = pd.DataFrame({"k": ["yse", None] + ["no"] * 900 + ["yes"] * 98, "x": x[0]})
        with pytest.warns(ds.ColumnWarning, match="'x'"):
            fit = regress(table, np.arange(1000) >= 902)
        assert fit.predict(table[:2]) == pytest.approx(0.098, abs=0.02)

    def test_missing_values_that_were_trained_on_keep_their_effect(self):
        table = pd.DataFrame({"k": ["NA", None, "EU"] * 100})
        assert regress(table, [1, 5, 9] * 100).predict(table[:3]) == pytest.approx([1, 5, 9], 0.05)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([False, True], [0, 1]),
        ([False, True], [0.0, 1.0]),
        ([False, True], ["FALSE", "true"]),
        ([0, 1], [False, True]),
        (np.float32([0.1, 0.7]), [0.1, 0.7]),
        ([0.1, 0.7], np.float32([0.1, 0.7])),
        (["01", "02"], [1, 2]),
        (["01", "02"], [1.0, 2.0]),
        ([1, 2], ["01", "2.0"]),
        (["Oslo", "Lima"], [" oslo", "LIMA"]),
        (DAYS[:2], ["2024-01-13", "2024-01-14"]),
        (DAYS[:2].date, DAYS[:2]),
        (pd.to_timedelta([1, 2], "h"), [datetime.timedelta(hours=n) for n in (1, 2)]),
    ],
)
def test_a_value_is_matched_by_what_it_means(trained, given):
    fit = regress(pd.DataFrame({"k": pd.Categorical(np.tile(trained, 50))}), np.tile([0, 1], 50))
    with warnings.catch_warnings(action="error"):
        for holder in (pd.DataFrame({"k": given}), pl.from_pandas(pd.DataFrame({"k": given}))):
            assert fit.predict(holder) == pytest.approx([0, 1], abs=0.05)


def test_a_number_that_could_be_two_levels_is_refused():
    fit = regress(pd.DataFrame({"k": ["01", "001"] * 20}), [0, 1] * 20)
    with pytest.raises(ValueError, match="'k', 1 could be any of the levels '001', '01'"):
        fit.predict(pd.DataFrame({"k": [1]}))


def test_a_batch_with_no_known_value_is_said():
    fit = regress(pd.DataFrame({"k": ["no", "yes"] * 20}), [0, 1] * 20)
    with pytest.warns(ds.ColumnWarning, match="no value in column 'k'.*'no', 'yes'"):
        fit.predict(pd.DataFrame({"k": [True, False, None]}))
    with warnings.catch_warnings(action="error"):
        fit.predict(pd.DataFrame({"k": ["no", "maybe"]}))


def test_a_level_that_pandas_reads_as_missing_is_said():
    fit = regress(pd.DataFrame({"k": ["NA", "EU"] * 20}), [0, 1] * 20)
    with pytest.warns(ds.ColumnWarning, match="keep_default_na"):
        fit.predict(pd.read_csv(io.StringIO("k\nNA\nEU\n")))


def test_declared_categories_keep_their_spelling():
    table = pd.DataFrame({"k": ["a", "A", "b", "?"] * 25})
    assert infer_table(table.astype("category")).schema.columns[0].levels == ("?", "A", "a", "b")
    with pytest.warns(ds.ColumnWarning, match="'k', read 'a' as 'A'"):
        assert infer_table(table).schema.columns[0].levels == ("A", "b")


class TestDatesAtPrediction:
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100)})

    @pytest.fixture(scope="class")
    @classmethod
    def fit(cls):
        return regress(cls.table, np.arange(100.0))

    @pytest.mark.parametrize("cell", ["20240131", 20240131, 20240131.0, "31 Jan 2024"])
    def test_other_spellings(self, fit, cell):
        assert fit.predict(pd.DataFrame({"day": [cell]})) == fit.predict(self.table[30:31])

    @pytest.mark.parametrize("cell", ["20241331", 45322, "2024", "now", "01/02/2024"])
    def test_what_is_no_date_is_refused(self, fit, cell):
        with pytest.raises(ValueError, match=r"'day' .*row 0"):
            fit.predict(pd.DataFrame({"day": [cell]}))


def test_a_bare_number_is_no_percentage():
    fit = regress(pd.DataFrame({"rate": [f"{n}%" for n in range(100)]}), np.arange(100))
    assert fit.predict(pd.DataFrame({"rate": [0.12]})) == pytest.approx(12, abs=1)
    with pytest.raises(ValueError, match="'rate' holds numbers in %, but row 0 is '12'"):
        fit.predict(pd.DataFrame({"rate": [12]}))


@pytest.mark.parametrize(
    "labels", [["a", "b"], [10, 20], pd.MultiIndex.from_tuples([("m", "a"), ("m", "b")])]
)
def test_columns_match_by_label_or_not_at_all(labels):
    table = pd.DataFrame(np.c_[x, x[::-1]], columns=labels)
    fit = regress(dd.from_pandas(table, 3) if isinstance(labels[0], str) else table, x)
    assert fit.score(table.iloc[:, ::-1], x) > 0.95
    for other in ([table.columns[1], 30], [40, 30]):
        with pytest.raises(ValueError, match="has no column"):
            fit.predict(table.set_axis(other, axis=1))


def test_a_repeated_name_is_refused():
    table = pd.DataFrame(np.c_[x, x, x], columns=["a", "b", "a"])
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        regress(table, x)
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        regress(table.iloc[:, :2], x).predict(table)


@pytest.mark.parametrize(
    "cells",
    [
        pd.Categorical([10, 30, None, 20] * 5),
        pd.Categorical([0.5, 1.5, None, 2.5] * 5),
        pd.period_range("2024-01", periods=20, freq="M"),
        pd.period_range("2024-01", periods=20, freq="W"),
        pd.IntervalIndex.from_breaks(range(5))[np.arange(20) % 4],
    ],
)
def test_arrow_keeps_the_meaning_of_a_pandas_type(cells):
    frame = pd.DataFrame({"a": cells})
    table, expected = pa.Table.from_pandas(frame), infer_table(frame)
    if isinstance(table["a"].type, pa.ExtensionType) and not hasattr(pl, "Extension"):
        pytest.skip("this Polars has no extension types")
    for holder in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        schema, values = infer_table(holder)
        assert schema.columns == expected.schema.columns
        assert np.array_equal(values, expected.values)


def test_categories_of_whole_numbers_survive_parquet(tmp_path):
    codes = pd.Categorical([10, 30, 20] * 20)
    frame = pd.DataFrame({"a": codes, "b": np.asarray(codes), "y": x[:60]})
    frame.to_parquet(tmp_path / "t.parquet")
    columns = load_table(Source(tmp_path / "t.parquet"), "y").schema.columns
    assert [(c.kind, c.levels) for c in columns] == [
        ("category", ("10", "20", "30")),
        ("number", ()),
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-01/2024-01-07", "2024-01-08/2024-01-14"],
        pd.arrays.SparseArray(np.array(["2024-01-01", "2024-01-08"], "M8[ns]")),
    ],
)
def test_weeks_and_sparse_dates_are_dates(cells):
    schema, values = infer_table(pd.DataFrame({"week": cells}))
    assert (schema.columns[0].kind, values.tolist()) == ("date", [[19723, 19730]])


def test_a_list_of_masked_rows_keeps_its_masks():
    rows = list(np.ma.array([[1.0, 2.0], [3.0, 4.0]], mask=[[0, 1], [0, 0]]))
    assert np.array_equal(infer_table(as_table(rows)).values, [[1, 3], [np.nan, 4]], equal_nan=True)


def test_complex_objects_are_not_cut_to_their_real_part():
    values = infer_table(pd.DataFrame({"z": pd.Series(list(np.array([1j, 2j])), dtype=object)}))[1]
    assert values[0, 0] != values[0, 1]


@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (ds.DistributionClassifier, ("a", "b", np.nan) * 20),
        (ds.DistributionClassifier, pa.chunked_array([["a", "b", None] * 20]).dictionary_encode()),
        (ds.DistributionRegressor, pa.chunked_array([[0.5, 2.0, None] * 20]).dictionary_encode()),
    ],
)
def test_a_gap_in_the_target_is_refused_in_any_holder(kind, y):
    with pytest.raises(ValueError, match="NaN"):
        kind("fast").fit(x[:60, None], y)


def test_labels_that_are_enums_of_text_are_their_values():
    low, high = enum.Enum("Size", {"LOW": "low", "HIGH": "high"}, type=str)
    fit = ds.DistributionClassifier("fast").fit(x[:60, None], [low, high] * 30)
    assert fit.classes_.tolist() == ["high", "low"]


def test_a_comma_that_training_did_not_settle_is_not_guessed_from_the_batch():
    model = regress(pd.DataFrame({"x": x}), x)
    with pytest.raises(ValueError, match="'x' is ambiguous"):
        model.predict(pd.DataFrame({"x": ["1,234"]}))
    told = model.predict(pd.DataFrame({"x": ["1,234", "0,5"]}))
    assert told.tolist() == model.predict(pd.DataFrame({"x": [1.234, 0.5]})).tolist()


@pytest.mark.parametrize("unit", ["timedelta64[s]", "datetime64[ms]"])
@pytest.mark.parametrize("holder", [np.asarray, pd.Series])
def test_a_target_of_times_is_refused(holder, unit):
    with pytest.raises(ValueError, match="dates or durations"):
        regress(x[:, None], holder(np.arange(600).astype(unit)))


def test_a_gap_in_a_table_of_one_dictionary_target_is_refused():
    y = pa.table({"y": pa.array([1.0, 2.0, None] * 200).dictionary_encode()})
    with pytest.raises(ValueError, match="NaN"):
        regress(x[:, None], y)
