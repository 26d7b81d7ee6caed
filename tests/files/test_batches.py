"""Reading by a schema, and across the blocks of a large file."""

import csv
import io
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from files import forms

from distspace.cli.loading import load_table
from distspace.cli.reader import parquet
from distspace.tables.schema import text as schema_text


@pytest.fixture
def trained(source):
    return load_table(source(forms.text()), "label")


@pytest.mark.parametrize("form", ["thousands points", "dates like %d/%m/%Y", "currency"])
def test_one_row_reads_like_many(form, source, follow):
    table = load_table(source(forms.FORMS[form]), "label")
    header, *lines = forms.FORMS[form].splitlines(keepends=True)
    for line, row in list(zip(lines, table.features.rows(), strict=True))[:12]:
        assert follow(header + line, table).rows() == [row]


def test_parquet_is_read_in_slices(trained, follow, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_CELLS", 100)
    assert follow(forms.FORMS["Parquet"], trained).equals(trained.features)
    with pytest.raises(ValueError, match="row 60 is 'x'"):
        follow(forms.parquet(forms.FRAME.with_columns(new=pl.Series([*"1" * 59, "x"]))), trained)


def test_columns_match_by_name(trained, follow):
    data = "NEW,extra,Zip,sold,Floor_Area,city,price\n1,?,501,,7,KÖLN,\n0,x,9,,,Lima,2\n"
    assert follow(data, trained).rows() == [
        (None, "Köln", 7, None, "00501", 1),
        (2, None, None, None, None, 0),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cheap;Oslo;1;;1;1", "'price' holds numbers, but row 2 is 'cheap'"),
        ("12%;Oslo;1;;1;1", "row 2 is '12%'"),
        ("1,234;Oslo;1;;1;1", "'price' is ambiguous"),
        ("1;Oslo;1;01/02/2024;1;1", "'sold' is ambiguous"),
        ("1;Oslo;1;44261;1;1", "'sold' holds dates, but row 2 is '44261'"),
    ],
)
def test_values_outside_the_schema_are_refused(row, message, trained, follow):
    with pytest.raises(ValueError, match=message):
        follow(f"{';'.join(forms.HEADER[:-1])}\n{row}\n", trained)


def test_every_missing_column_is_named(trained, follow):
    with pytest.raises(ValueError, match="no column 'city', 'zip'"):
        follow("price,floor area,sold,new\n1,2,,1\n", trained)


def test_the_stored_date_order_binds_until_an_option_lifts_it(source, follow):
    table = load_table(source("day,y\n31/01/2024,1\n"), "y")
    with pytest.raises(ValueError, match="day first, but row 3 is '01/31/2024'"):
        follow("day\n01/02/2024\n01/31/2024\n", table)
    assert follow("day\n01/02/2024\n", table, dates="mdy").item() == datetime(2024, 1, 2)


def test_dotted_dates_from_another_program_are_not_taken_for_month_first(source, follow):
    table = load_table(source("day,y\n1/31/2024,1\n"), "y")
    with pytest.raises(ValueError, match="'day' is ambiguous"):
        follow("day;id\n01.02.2024;1\n", table)
    assert follow("day;id\n01.02.2024;1\n13.02.2024;2\n", table)[0, 0] == datetime(2024, 2, 1)
    assert follow("day;id\n01.02.2024;1\n", table, dates="mdy").item() == datetime(2024, 1, 2)
    assert follow("day;id\n01/02/2024;1\n", table).item() == datetime(2024, 1, 2)


def test_stored_decimal_marks_hold_until_the_table_disproves_them(source, follow):
    table = load_table(source("a;b;y\n1,5;2;0\n"), "y")
    assert follow("a;b\n1.234;1.234\n", table).row(0) == (1234, 1234)
    assert follow("a;b\n1.5;1.234\n", table).row(0) == (1.5, 1.234)


def test_a_bare_number_stands_for_a_percentage_only_as_a_fraction(source, follow):
    table = load_table(source("a;b;y\n12%;1;0\n"), "y")
    for cell in ("12%", "0.12", "0,12"):
        assert follow(f"a;b\n{cell};1\n", table).row(0) == (0.12, 1)
    with pytest.raises(ValueError, match="'a' holds numbers in %, but row 2 is '12'"):
        follow("a;b\n12;1\n", table)
    assert follow(forms.workbook(pl.DataFrame({"a": [1.5], "b": [1]})), table).row(0) == (1.5, 1)


def test_a_code_for_missing_is_known_in_any_spelling(source, follow):
    table = load_table(source("a,b,y\n-999,1,0\n5,1,0\n", missing=("-999",)), "y")
    assert follow("a,b\n-999.000,1\n", table).row(0) == (None, 1)


@pytest.mark.usefixtures("small_blocks")
def test_empty_rows_are_rows_unless_they_end_the_table(source, follow):
    two = load_table(source("a,b,y\n1,2,3\n"), "y")
    empty = ",\n" * 700
    rows = follow(f"a,b\n{empty}1,2\nNA,NA\n{empty}", two).rows()
    assert rows == [*[(None, None)] * 700, (1, 2), (None, None)]
    sheet = forms.workbook(pl.DataFrame({"a": [1, None, 3], "b": [2, None, 4]}))
    assert follow(sheet, two).rows() == [(1, 2), (None, None), (3, 4)]
    one = load_table(source("a,y\n1,3\n"), "y")
    assert follow('a\n\n1\n""\n2\n\n', one)["a"].to_list() == [None, 1, None, 2]


@pytest.mark.parametrize(
    ("training", "cells", "values"),
    [
        ("a;y\n1,5;0\n", ["2,5", "3,25"], [2.5, 3.25]),
        ("a;y\n1,5;0\n", ["1,234"], [1.234]),
        ("a;y\n1,5;0\n", ["1.234"], [1234]),
        ("a;y\n1,5;0\n", ["0.25"], [0.25]),
        ("a,y\n1.5,0\n", ["1.234"], [1.234]),
        ("a,y\n1.5,0\n", ["2,5"], [2.5]),
        ("a;y\nOslo, N;0\nLima, P;1\n", ["Oslo, N", '"Lima, P"'], ["Oslo, N", "Lima, P"]),
    ],
)
def test_a_table_of_one_column_has_no_separator(training, cells, values, source, follow):
    table = load_table(source(training), "y")
    assert follow("\n".join(["a", *cells, ""]), table)["a"].to_list() == values


@pytest.mark.usefixtures("small_blocks")
class TestLateSurprises:
    """What the first block suggested is never forced on a later one."""

    @staticmethod
    def table(early, late, separator=","):
        return "".join(f"{cell}{separator}1\n" for cell in ["x", *[early] * 400, *late])

    @pytest.mark.parametrize(
        ("early", "late", "separator", "first", "last"),
        [
            ("7", ["0.25"], ",", 7, 0.25),
            ("7.5", ["NA"], ",", 7.5, None),
            ("7,5", ["1.234"], ";", 7.5, 1234),
            ("7", ["1.234", "0,5"], ";", 7, 0.5),
            ("7", ["x7", "y7"] * 200, ",", "7", "y7"),
            ("20095", ["00501"], ",", "20095", "00501"),
            ("501", ["20095", "00501", "7"], ",", "501", "7"),
            ("250.10", ["V45", "E80"] * 200, ",", "250.10", "E80"),
            ("20095", ["501"], ",", 20095, 501),
            ("", ["Oslo"], ",", None, "Oslo"),
            ("2024-01-31", ["01/13/2024"], ",", datetime(2024, 1, 31), datetime(2024, 1, 13)),
        ],
    )
    def test_values(self, early, late, separator, first, last, source):
        values = load_table(source(self.table(early, late, separator)), "1").features["x"]
        assert (len(values), values[0], values[-1]) == (400 + len(late), first, last)

    @pytest.mark.parametrize("line", ["{},1", "1,{}", '"1","{}"', "1, {}"])
    def test_codes_of_several_lengths(self, line, source):
        codes = ["7", "1234"] * 200 + ["0042"]
        header = line.format("x").replace("1", "y")
        table = load_table(source("\n".join([header, *map(line.format, codes)])), "y")
        assert table.features["x"].to_list() == codes

    def test_errors_name_the_row(self, source):
        with pytest.raises(ValueError, match="row 432 is 'seven'"):
            load_table(source(self.table("7.5", [*range(30), "seven"])), "1")
        with pytest.raises(ValueError, match="row 402 has 3 fields"):
            load_table(source(self.table("7.5", ["7,5"])), "1")

    def test_a_change_of_date_spelling_is_never_guessed(self, source):
        body = "x,y\n" + "2024-01-31,1\n" * 90 + "01/02/2024,1\n" * 200
        with pytest.raises(ValueError, match="ambiguous"):
            load_table(source(body), "y")

    @pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
    def test_the_first_accent(self, encoding, source):
        data = self.table("Oslo", ["Köln"]).encode(encoding)
        assert load_table(source(data), "1").features["x"][-1] == "Köln"

    def test_a_convention_cannot_change_midway(self, source, follow):
        table = load_table(source("x,y\n2024-01-31,1\n"), "y")
        with pytest.raises(ValueError, match="day first, but row 402"):
            follow(self.table("13/01/2024", ["01/13/2024"]), table)


def random_table(rng):
    """A random table, and its bytes in a random dialect."""
    count = int(rng.integers(20, 120))
    separator, encoding = rng.choice([",", ";", "\t"]), rng.choice(["utf-8", "utf-16", "cp1252"])
    marks = str.maketrans(".,", ",.") if separator != "," and rng.random() < 0.5 else {}
    group, layout = rng.choice(["", ","]), rng.choice(["%Y-%m-%d", *forms.DATES])
    words = ["Öl", "a, b", 'the "best"', "x;y", "Zürich", "two\nlines", "it's", "€uro"]
    first = datetime(2001, 1, 31)
    columns = {
        "real": (rng.normal(size=count) * 10.0 ** rng.integers(0, 7)).round(2).tolist(),
        "whole": rng.integers(-(10**5), 10**5, count).tolist(),
        "day": [first + timedelta(int(day)) for day in [0, *rng.integers(0, 9000, count - 1)]],
        "word": rng.choice(words, count).tolist(),
        "code": ["007", *(f"{code:03}" for code in rng.integers(0, 300, count - 1))],
    }
    spell = {
        "real": lambda value: f"{value:{group}.2f}".translate(marks),
        "whole": lambda value: f"{value:{group}}".translate(marks),
        "day": lambda value: value.strftime(layout),
    }
    names = rng.permutation(list(columns)).tolist()
    for name in names[1:]:
        for row in rng.integers(1, count, rng.integers(0, 5)):
            columns[name][row] = None
    file, absent = io.StringIO(), rng.choice(["", "N/A", "?"])
    writer = csv.writer(file, delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow(names)
    for row in zip(*(columns[name] for name in names), strict=True):
        pairs = zip(names, row, strict=True)
        writer.writerow(absent if v is None else spell.get(name, str)(v) for name, v in pairs)
    frame = pl.DataFrame(columns).with_columns(pl.col("word").str.replace("\n", " "))
    return frame.select(names).rows(), file.getvalue().encode(encoding)


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_come_back(seed, source, follow, request, monkeypatch):
    rows, data = random_table(np.random.default_rng(seed))
    table = load_table(source(data))
    assert table.features.rows() == rows
    request.getfixturevalue("small_blocks")
    assert load_table(source(data)).features.rows() == rows
    assert follow(data, table).rows() == rows
    # The plain twin: every value through the general grammar.
    monkeypatch.setattr(schema_text, "read_plain_numbers", lambda _: None)
    assert load_table(source(data)).features.rows() == rows
