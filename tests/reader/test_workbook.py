"""Sheets give their numbers exactly, and their other cells as CSV would."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter
from files import forms

from distspace.cli.reader import limits

LAYOUTS = {date: "d/m/yy", datetime: "d/m/yy hh:mm", time: "hh:mm", timedelta: "[h]:mm:ss"}


def sheet(cells, change=lambda book, page: None):
    """A workbook with these cells under `x`, beside a column `y`."""
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        page = book.add_worksheet()
        page.write_row(0, 0, ["x", "y"])
        for row, cell in enumerate(cells, 1):
            page.write(row, 0, cell, book.add_format({"num_format": LAYOUTS.get(type(cell), "")}))
            page.write(row, 1, row)
        change(book, page)
    return file.getvalue()


def edited(data, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as book,
        zipfile.ZipFile(file := io.BytesIO(), "w") as to,
    ):
        for name in book.namelist():
            to.writestr(name, book.read(name).replace(old, new))
    return file.getvalue()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([0.1234567890123456, 1e-12, None, 1.234, 1e20], None),
        (["1.234", "5"], None),
        (["1.234", 987, 1.234, 0.125, "NA"], ["1.234", "987", "1.2340", "0.125", "NA"]),
        (["a", "b", 1.234], ["a", "b", "1.234"]),
        ([True, False], ["true", "false"]),
        ([date(2024, 1, 31), datetime(2024, 2, 1, 9, 5)], ["2024-01-31", "2024-02-01 09:05:00"]),
        ([time(14, 30), time(0, 0)], ["14:30:00", "00:00:00"]),
        ([timedelta(hours=30, seconds=10), timedelta(seconds=1.5)], ["30:00:10", "00:00:01.5"]),
        ([5, 6, "Total"], [5, 6]),
    ],
)
def test_cells(cells, values, read):
    assert read(sheet(cells))[1]["0"].to_list() == (values or cells)


def test_a_column_as_text_keeps_its_spelling(read):
    assert read(sheet([1.234, 501]), as_text=[0])[1]["0"].to_list() == ["1.234", "501"]


def test_rows_keep_their_numbers(read):
    frame = pl.DataFrame({"a": [1, None, 3, None], "y": [2, None, 4, None]})
    rows = read(forms.workbook(frame, startrow=2))[1].rows()
    assert rows == [(4, 1, 2), (5, None, None), (6, 3, 4)]
    lowered = sheet([], lambda book, page: book.add_worksheet().write_column("C3", ["z", 7]))
    assert read(lowered, ["z"])[1].rows() == [(4, 7)]


@pytest.mark.parametrize("error", [b"#N/A", b"#SPILL!", b"#CALC!", b"#BUSY!"])
def test_an_error_cell_is_missing(error, read):
    data = sheet([1, 2], lambda _, page: page.write_formula("A3", "=B1", None, "#N/A"))
    assert read(edited(data, b"#N/A", error))[1]["0"].to_list() == [1, None]


@pytest.mark.parametrize("stored", [b"", b"<v/>", b"<v />", b"<v></v>"])
def test_a_formula_with_no_value_is_named(stored, read):
    data = sheet([1, 2], lambda _, page: page.write_formula("A3", "=B1", None, 77))
    assert read(data)[1]["0"].to_list() == [1, 77]
    with pytest.raises(ValueError, match="cell A3 holds a formula"):
        read(edited(data, b"<v>77</v>", stored))


def test_formulas_that_a_library_left_at_zero_are_named(read):
    data = sheet([1, "=B3*2", "=B4*2"])
    with pytest.raises(ValueError, match="cell A3 holds a formula"):
        read(data)
    assert read(edited(data, b' fullCalcOnLoad="1"', b""))[1]["0"].to_list() == [1, 0, 0]


def test_formulas_may_give_empty_text_or_stand_in_a_footer(read):
    def change(_, page):
        page.write_formula("A2", "=B1", None, "gone")
        page.write_formula("B5", "=SUM(B2:B4)", None, "")

    frame = read(edited(sheet([1, 2, 3, "Total"], change), b"gone", b""))[1]
    assert frame["0"].to_list() == [None, 2, 3]


def test_a_hidden_sheet_is_read_only_by_name(read):
    def change(book, page):
        shown = book.add_worksheet("Shown")
        shown.write_column("A1", ["y", 9])
        shown.activate()
        page.hide()

    assert read(sheet([1], change))[1].rows() == [(2, 9)]
    assert read(sheet([1], change), sheet="Sheet1")[1].rows() == [(2, 1, 1)]


def test_a_sheet_can_be_named(read):
    data = forms.FORMS["xlsx with a cover and an index"]
    assert read(data, sheet="Notes")[0].names == ["", "About"]
    with pytest.raises(ValueError, match="no sheet 'Sales'; it has 'Notes', 'Data'"):
        read(data, sheet="Sales")


@pytest.mark.parametrize("cell", ["XFD1048576", "Z1048576", "XFD2000"])
def test_a_far_stray_cell_is_refused_but_not_a_far_format(cell, read):
    with pytest.raises(ValueError, match="beyond the limit of 5,000,000 cells"):
        read(sheet([1], lambda _, page: page.write(cell, "x")))
    data = sheet([1], lambda book, page: page.write(cell, None, book.add_format({"bold": 1})))
    assert len(read(data)[1]) == 1


def test_broken_and_inflated_workbooks_are_refused(read, monkeypatch):
    with pytest.raises(ValueError, match="not a workbook"):
        read(forms.FORMS["xlsx"][:-400])
    monkeypatch.setattr(limits, "MAX_WHOLE_BYTES", 10_000)
    with pytest.raises(ValueError, match="too large to hold"):
        read(forms.FORMS["xlsx"])
