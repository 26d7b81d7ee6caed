"""Totals and closing notes are left out and named. Data that is labelled like them stays."""

import io

import numpy as np
import polars as pl
import pytest
from files import forms

from distspace.cli.loading import load_table
from distspace.cli.reader.cells import Source

VALUES = np.random.default_rng(0).uniform(1, 900, (60, 2)).round(2)
WORDS = ["Total", "Average", "Mean", "Subtotal", "Count", "Grand total", "Max"]


def line(label, values):
    return f"{label},{values[0]:.2f},{values[1]:.2f}\n"


def lines(values=VALUES):
    return "".join(line(f"item {row}", pair) for row, pair in enumerate(values))


HEADER = "name,x,y\n"
TOTAL, AVERAGE = line("Total", VALUES.sum(0)), line("Average", VALUES.mean(0))


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("footer", "rows"),
    [
        (TOTAL, [62]),
        (AVERAGE, [62]),
        (TOTAL + AVERAGE, [62, 63]),
        (AVERAGE + "\n,,\n" + TOTAL + "\n", [62, 65]),
        (line("GRAND TOTAL:", VALUES.sum(0)) + "Median,1,2\nStd dev,3,4\n", [62, 63, 64]),
        (line("Total (all items)", VALUES.sum(0)), [62]),
        ("Count,60,60\n", [62]),
        ("Total,99999,99999\n", [62]),
        ("Median,,400\n", [62]),
        (",Total,7\n", [62]),
        (TOTAL + "Prices in euros\n" + AVERAGE + "\nSource: a survey,,\n", [62, 63, 64, 66]),
        ("\nSource: a survey\n", [63]),
    ],
)
def test_footers_are_left_out(footer, rows, read):
    table, frame = read(HEADER + lines() + footer)
    assert frame["row"].to_list() == list(range(2, 62))
    assert [int(note.split()[3]) for note in table.notes] == rows


@pytest.mark.parametrize("marks", [".,", ",."])
@pytest.mark.parametrize("label", ["Subtotal", "Total", "Group {} Total"])
def test_subtotals_become_blank_lines(label, marks, read):
    groups, rows = np.split(VALUES, [25, 26, 40]), []
    for number, group in enumerate(groups):
        rows += [*(("item", *pair) for pair in group), (label.format(number), *group.sum(0))]
    rows.append(("Grand Total", *VALUES.sum(0)))
    text = "".join(f"{name};${x:,.2f};{y:.2f}\n" for name, x, y in rows)
    table, frame = read("name;x;y\n" + text.translate(str.maketrans(".,", marks)))
    assert frame["0"].drop_nulls().to_list() == ["item"] * 60
    assert frame["row"].is_null().arg_true().to_list() == [25, 27, 42]
    assert frame.filter(pl.col("row").is_null()).null_count().row(0) == (3,) * 4
    assert len(table.notes) == 5


def test_the_totals_of_a_long_table(read):
    values = np.tile(VALUES, (20, 1))
    group = lines(values) + line("Subtotal", values.sum(0))
    frame = read(HEADER + group + lines(values) + AVERAGE)[1]
    assert frame["row"].count() == 2400


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize("places", [[59], [30], [0, 59], [7, 8, 58, 59], range(60)], ids=str)
def test_a_category_may_be_such_a_word(word, places, read):
    text = "".join(line(word if row in places else "Good", VALUES[row]) for row in range(60))
    table, frame = read(HEADER + text)
    assert (frame["row"].count(), table.notes) == (60, [])
    assert read(HEADER + text + line("Sum", VALUES.sum(0)))[1]["row"].count() >= 59


@pytest.mark.parametrize("word", WORDS)
def test_a_row_alone_is_data(word, body):
    assert body(f"{HEADER}{word},1,\n") == [(word, "1", None)]


@pytest.mark.parametrize("save", [forms.parquet, forms.workbook])
def test_other_formats_have_footers_too(save, read):
    table, frame = read(save(pl.read_csv(io.StringIO(HEADER + lines() + TOTAL + AVERAGE))))
    assert np.array_equal(frame["1", "2"], VALUES)
    assert len(table.notes) == 2


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (lines() + line("", VALUES.sum(0)), 62),
        (lines() + line("All", VALUES.sum(0)) + line("", VALUES.mean(0)), 62),
        (lines() + line("合計", VALUES.sum(0)), 62),
        (TOTAL + lines(), 2),
    ],
    ids=["no label", "margins", "another language", "on top"],
)
def test_a_total_with_no_known_label_or_place_is_not_fitted(tmp_path, text, row):
    (tmp_path / "t.csv").write_text(HEADER + text, "utf-8")
    with pytest.raises(ValueError, match=f"row {row} is a total"):
        load_table(Source(tmp_path / "t.csv"), "y")


@pytest.mark.parametrize(
    "y", [2.0 ** np.arange(30), [*VALUES[:, 1], 1e6], [0] * 50 + [1] * 4 + [4]]
)
def test_a_large_last_target_is_data(tmp_path, y):
    (tmp_path / "t.csv").write_text(HEADER + lines(np.c_[np.arange(len(y)), y]))
    assert len(load_table(Source(tmp_path / "t.csv"), "y").rows) == len(y)
