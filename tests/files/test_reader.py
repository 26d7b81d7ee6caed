"""Each table is read rightly, or refused with a message that names the cause."""

import io
import string
from datetime import datetime

import pandas as pd
import polars as pl
import pytest
from files import forms

from distspace.cli.loading import load_table, read_batches
from distspace.tables.schema.columns import ColumnWarning

DECIMALS = [f"{row}.5" for row in range(30)]


@pytest.mark.parametrize("form", forms.TRAINING_FORMS)
def test_each_form_is_the_same_table(form, source):
    table = load_table(source(forms.TRAINING_FORMS[form]), " Label")
    assert [name.lower() for name in table.features.columns] == forms.HEADER[:-1]
    assert table.features.with_columns(table.target).rows() == forms.FRAME.rows()


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["1.234", "5.6"], [1.234, 5.6], ""),
        (["1.234", "1.234.567"], [1234, 1234567], ""),
        (["1,234", "0,567"], [1.234, 0.567], ""),
        (["12,34,567.5", "1e-3", "+.5", "7-"], [1234567.5, 0.001, 0.5, -7], ""),
        (["-$5", "$-6", "($7.50)", "$ 8", "9", "$(1)"], [-5, -6, -7.5, 8, 9, -1], "$"),
        (["1,5 €", "1 000 €"], [1.5, 1000], "€"),
        (["7%", "0", "12.3 %"], [0.07, 0, 0.123], "%"),
        ([f"{size} m²" for size in range(20)], list(range(20)), "m2"),
        ([*map(str, range(20)), "07"], [*range(20), 7], ""),
        (["１２", "#DIV/0!", "None", "3"], [12, None, None, 3], ""),
        (["30:00:00", "-00:01:30.5", "100:00:01"], [108_000, -90.5, 360_001], ""),
        (["9:05", "2:30:15 PM"], [32_700, 52_215], ""),
        (["0 days 00:01:00", "-1 days +23:00:00", "2 days, 0:00:01"], [60, -3600, 172_801], ""),
    ],
)
def test_numbers(cells, values, unit, column):
    described, read = column(cells)
    assert (described.kind, described.unit, read) == ("number", unit, values)


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31 23:59:58.25", datetime(2024, 1, 31, 23, 59, 58, 250000)),
        ("2024-01-31T01:00:00-05:30", datetime(2024, 1, 31, 1)),
        ("2024-01-31 01:00+02", datetime(2024, 1, 31, 1)),
        ("1/31/2024 12:05 AM", datetime(2024, 1, 31, 0, 5)),
        ("01.02.2024", datetime(2024, 2, 1)),
        ("Sept 3rd, 2024", datetime(2024, 9, 3)),
        ("1st August 2024", datetime(2024, 8, 1)),
        ("31JAN2024", datetime(2024, 1, 31)),
        ("05/05/2024", datetime(2024, 5, 5)),
        ("2024Q3", datetime(2024, 7, 1)),
        ("5/17/65", datetime(1965, 5, 17)),
        ("17-May-50", datetime(1950, 5, 17)),
        ("5/17/49", datetime(2049, 5, 17)),
        ("5/17/2065", datetime(2065, 5, 17)),
        *((month, datetime(2024, 3, 1)) for month in ("2024-03", "2024/3", "2024M03", "03/2024")),
        *((month, datetime(2024, 3, 1)) for month in ("Mar 2024", "March, 2024", "2024-Mar")),
    ],
)
def test_dates(cell, moment, column):
    assert column([cell, "NA"])[1] == [moment, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "120", "7"],
        ["00501", *map(str, range(20000, 20030))],
        ["0", "1", "2", "3+"] * 9,
        ["None", "Brick", "-"],
        ["4g", "5g"],
        ["1.2.10", "1.3.0", "2.0.1"],
        [f"A{number}" for number in range(40)],
        [f"{number}{seat}" for number in range(20) for seat in "ABCD"],
        [f"10.0.{number}.1" for number in range(40)],
        ["0-9", "10-19", "20-29"],
        ["May", "June"],
        [f"{year}-{(year + 1) % 100:02}" for year in range(1999, 2013)],
        ["1234-05", "4410-11", "2010-07"],
        ["1990-1999", "2000-2009"],
        ["1M", "3M", "6M"],
        [*map(str, range(100, 400)), "V45", "V57", "E80", "V58.1"],
        [str(10**18 + k) for k in range(20)] * 2,
        ["NA", "EU", "AS"],
        ["AA", "Aa", "aa"],
        list(string.ascii_letters),
    ],
)
def test_categories(cells, column):
    described, read = column(cells)
    assert (described.has_levels, read) == (True, cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["1.234", "987"],
            "'x' is ambiguous: row 2 is '1.234'.*--decimal point or --decimal comma",
        ),
        (["05/05/2024", "01/02/2024"], "'x' is ambiguous: row 3.*--dates dmy or --dates mdy"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "day first, but row 4 is '01/31/2024'"),
        (["1.5", "2.5", "3,5"], "decimal point, but row 4 is '3,5'"),
        ([*DECIMALS, "about 7"], "'x' holds numbers, but row 32 is 'about 7'"),
        ([*DECIMALS, *["<0.5"] * 30], "row 32 is '<0.5'"),
        (["2024-01-30", "2024-01-31", "2024-02-30"], "holds dates, but row 4"),
        ([f"{size} {'kg' if size % 2 else 'g'}" for size in range(40)], "several units|in k?g"),
        (["5%", "6%", "7"], "numbers in %, but row 4"),
        ([*(f"{size}k" for size in DECIMALS), "532"], "numbers in k, but row 32 is '532'"),
        ([*DECIMALS, *(f"{size}K" for size in range(10))], "numbers, but row 32 is '0K'"),
        ([*DECIMALS, *(f"{size}%" for size in range(10))], "numbers, but row 32 is '0%'"),
    ],
)
def test_doubtful_columns_are_refused(cells, message, column):
    with pytest.raises(ValueError, match=message):
        column(cells)


def test_a_word_among_a_few_numbers_makes_levels_but_no_classes(column, source):
    cells = ["4", "6"] * 9 + ["rotary"]
    with pytest.warns(ColumnWarning, match="'x' as categories, since row 20 is 'rotary'"):
        assert column(cells)[1] == cells
    with pytest.raises(ValueError, match="'y' holds numbers, but row 20 is 'rotary'"):
        load_table(source("x,y\n" + "".join(f"1,{cell}\n" for cell in cells)), "y")


def test_options_and_custom_settle_doubt(column, source):
    assert column(["1.234"], decimal=",")[1] == [1234]
    assert column(["1.234"], decimal=".")[1] == [1.234]
    assert column(["1.234"], separator="\t")[1] == [1.234]
    assert column(["1,234"], separator=",")[1] == [1234]
    for decimal, value in {None: 1.234, ",": 1234}.items():
        assert load_table(source("a,b\n1.234,1\n", decimal=decimal)).features[0, 0] == value
    assert column(["01/02/2024"], dates="mdy")[1] == [datetime(2024, 1, 2)]
    assert column(["1", "2", "3", "tbd"], missing=("TBD",))[1] == [1, 2, 3, None]
    assert column(["1", "-999"], missing=("-999",))[1] == [1, None]
    assert column(["1.5", "-999.0", "-"], missing=("-999",))[1] == [1.5, None, None]
    assert column(["1,5", "-99,9"], missing=("-99,9",))[1] == [1.5, None]


def test_one_column_proves_the_convention_for_another(source):
    table = load_table(source("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n"))
    assert table.features.row(0)[:3] == (1234, 0.5, datetime(2024, 2, 1))


def test_kinds_can_be_given(source):
    table = load_table(source("a,b\n007,1.50\n120,2\n"), kinds={"A": "number", "b": "category"})
    assert table.features.rows() == [(7, "1.50"), (120, "2")]


def test_letter_case(source):
    data = source("state,y\nNY,1\nNy,2\nNY,3\nCA,4\n")
    with pytest.warns(ColumnWarning, match="read 'Ny' as 'NY'; --match-case"):
        merged = load_table(data, "y")
    assert merged.features["state"].to_list() == ["NY", "NY", "NY", "CA"]
    assert load_table(data, "y", match_case=True).features["state"].n_unique() == 3


def test_a_dash_among_the_numbers_of_a_target_is_no_target(source):
    data = source("x,y\n1,2.5\n2,-\n3,\n4,3.5\n")
    table, notes = load_table(data, "y"), []
    assert table.features.with_columns(table.target).rows() == [(1, 2.5), (4, 3.5)]
    assert (table.rows.to_list(), table.notes) == ([2, 5], ["left out 2 rows with no target"])
    [batch] = read_batches(data, table.schema, notes)
    assert (batch.values.tolist(), batch.target.to_list()) == ([[1, 4]], [2.5, 3.5])
    assert notes == table.notes


def test_an_unnamed_column_can_be_ignored_by_the_name_that_it_is_given(source):
    data = source("x,,y\n1,a,2\n")
    assert load_table(data, "y").features.columns == ["x", "column 2"]
    assert load_table(data, "y", ["column 2"]).features.columns == ["x"]


def test_what_is_left_out_is_counted(source):
    with pytest.warns(ColumnWarning) as warned:
        table = load_table(source("Title\n,a,b,y\n0,1,,5\n\n1,2,,\n2,3,,?\n3,4,,6\n"), "y")
    assert table.rows.to_list() == [3, 7]
    assert table.notes == [
        "skipped 1 line above the header",
        "skipped 1 empty row",
        "left out 2 rows with no target",
    ]
    assert [str(warning.message) for warning in warned] == [
        "left out as a saved index: 'column 1'",
        "left out as empty: 'b'",
    ]


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ('a,y\n5" pipe,1\n6" pipe,2\nrod,3\n', [('5" pipe', 1), ('6" pipe', 2), ("rod", 3)]),
        ('a,y\n"one\ntwo, ""three""",1\n', [('one two, "three"', 1)]),
        ("a,y\nx^2,1\nx^3,2\n", [("x^2", 1), ("x^3", 2)]),
        ("^a$,*,y\n1,2,3\n", [(1, 2, 3)]),
        (",a,y\n0,1,y\n1,2,n\n2,3,y\n", [(1, "y"), (2, "n"), (3, "y")]),
        ("y\na,y\n1,2\n", [(1, 2)]),
        ("a,y,\n1,y,5\n2,n,6\n", [(1, 5, "y"), (2, 6, "n")]),
        ("a,y,\np,y,r\nq,y,s\n", [("p", "r", "y"), ("q", "s", "y")]),
        ("Target,y\nx1,y,x2\n1,2,3\n", [(1, 3, 2)]),
        ("Group,,\nName,Size,Sold\na,b,y\n1,2,3\n", [(1, 2, 3)]),
        ("a,y\r\r\n1,2\r\r\n3,4\r\r\n", [(1, 2), (3, 4)]),
        ("a,y\n1,2,\n3,4,\n", [(1, 2), (3, 4)]),
        ("x,X,y\n1,2,3\n", [(1, 2, 3)]),
    ],
)
def test_awkward_layouts(data, rows, source):
    table = load_table(source(data), "y")
    assert table.features.with_columns(table.target).rows() == rows


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("a,y\n", "no rows"),
        ("a,y\n1,\n", "no value in any row"),
        ("y\n1\n2\n", "no column to learn from"),
        ("a,b\n1,2\n", "no column 'y'; it has 'a', 'b'"),
        ("a,b\n1,y\n2,n\n3,y\n4,n\n", "no column 'y'; it has 'a', 'b'"),
        ("a,a,y\n1,2,3\n", "more than one column named 'a'"),
        ("a,y,y\n1,2,3\n", "2 columns named 'y'"),
        (forms.parquet(pl.DataFrame({"a": [[1]], "y": [1]})), "'a' must hold single values"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_broken_tables_are_refused(data, message, source):
    with pytest.raises(ValueError, match=message):
        load_table(source(data), "y")


def test_a_workbook_keeps_every_digit(source):
    frame = pl.DataFrame({"x": [0.1234567890123456, 1e-12, None, 1.234]})
    data = forms.workbook(frame.with_row_index("row"), na_rep="unknown")
    assert load_table(source(data)).features["x"].to_list() == frame["x"].to_list()


def test_only_text_cells_of_a_workbook_can_have_thousands_points(source):
    frame = pl.DataFrame({"number": [1.234, 5], "text": ["1.234", "5"], "proof": ["0,5", "1"]})
    assert load_table(source(forms.workbook(frame))).features.row(0) == (1.234, 1234, 0.5)


def test_a_number_among_text_cells_does_not_vouch_for_them(source):
    frame = pd.DataFrame({"size": ["1.234", 987], "proof": ["0,5", "1"]})
    frame.to_excel(file := io.BytesIO(), index=False, engine="xlsxwriter")
    assert load_table(source(file.getvalue())).features["size"].to_list() == [1234, 987]
