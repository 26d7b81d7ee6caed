"""Text is cut into exactly its cells, or refused with a message that names the cause."""

import csv
import gzip
import io
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from files import forms

from distspace.cli.reader import delimited, limits
from distspace.cli.reader.cells import Source, filled
from distspace.cli.reader.sources import open_cells
from distspace.support.names import locate, tidy_name


@pytest.mark.parametrize("form", forms.FORMS)
def test_each_form_has_the_same_rows(form, read):
    table, frame = read(forms.FORMS[form], ["label"])
    assert len(frame) == len(forms.FRAME)
    assert table.declares_types == form.startswith("Parquet")
    places = locate(forms.HEADER, table.header)
    for column in (forms.CITY, forms.ZIP, forms.LABEL):
        cells = pl.Series(map(tidy_name, frame[str(places[column])])).str.normalize("NFKC")
        assert cells.str.to_lowercase().equals(forms.FRAME[:, column].str.to_lowercase())


@pytest.mark.parametrize(
    ("data", "names", "rows"),
    [
        ('a,y\n5" pipe,1\n6" pipe,2\nrod,3\n', "a y", '5" pipe|1/6" pipe|2/rod|3'),
        ('a,y\n"one\ntwo, ""three""",1\n', "a y", 'one\ntwo, "three"|1'),
        ('a,y\n1,"good\nbad, ugly"\n', "a y", "1|good\nbad, ugly"),
        ("a,y\nx^2,1\nx^3,2\n", "a y", "x^2|1/x^3|2"),
        ("^a$,*,y\n1,2,3\n", "^a$ * y", "1|2|3"),
        (",a,y\n0,1,y\n1,2,n\n2,3,y\n", " a y", "0|1|y/1|2|n/2|3|y"),
        ("y\na,y\n1,2\n", "a y", "1|2"),
        ("a,y,\n1,y,5\n2,n,6\n", "a y ", "1|y|5/2|n|6"),
        ("a,y,\np,y,r\nq,y,s\n", "a y ", "p|y|r/q|y|s"),
        ("a,b\n1,y\n2,n\n3,y\n4,n\n", "a b", "1|y/2|n/3|y/4|n"),
        ("Target,y\nx1,y,x2\n1,2,3\n", "x1 y x2", "1|2|3"),
        ("Group,,\nName,Size,Sold\na,b,y\n1,2,3\n", "a b y", "1|2|3"),
        ('"Report" of May\na,y\n1,2\n', "a y", "1|2"),
        ("a,y\r\r\n1,2\r\r\n3,4\r\r\n", "a y", "|/1|2/|/3|4"),
        ("a,y\n1,2,\n3,4,\n", "a y", "1|2/3|4"),
        ("a,y\n007,NA\n1.50, x \n", "a y", "007|NA/1.50| x "),
        ('a, y\n1, "p, q"\n', "a y", "1|p, q"),
        ('y\n2,5\n\n""\n"Lima, Peru"\n\n', "y", "2,5///Lima, Peru"),
        ("a,y\n", "a y", None),
    ],
)
def test_awkward_layouts(data, names, rows, read):
    table, frame = read(data)
    assert table.names == names.split(" ")
    expected = [row.split("|") for row in rows.split("/")] if rows else []
    assert list(map(list, frame.drop("row").fill_null("").rows())) == expected


@pytest.mark.usefixtures("small_batches")
def test_rows_are_numbered_as_a_spreadsheet_shows_them(read):
    table, frame = read('Title\n\na,y\n"p\nq",1\n\n,\nr,\n' + ",\n\n" * 99)
    assert frame.rows() == [(4, "p\nq", "1"), (None,) * 3, (6, None, None), (7, "r", None)]
    assert filled(frame).to_list() == [True, False, False, True]
    assert table.notes == ["skipped 1 line above the header"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("a,b,y\n1,2,3\n1,234,5,6\n", "row 3 has 4 fields"),
        ("a,y,b\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 fields"),
        ('a,y,b\n"1,1",2,3\n4,5\n', "row 3 has 2 fields"),
        ('a,y\n1,2\n"3,4\n5,6\n', "row 3 opens a quote"),
        ('a,y\n1,2\n3,"4\n5,6\n', "row 3 opens a quote"),
        ('a\ty\n"b\t1\nc"\t2\n', "row 2 opens a quote"),
        ('a,y\nrod,1\n"b,1\n5",2\n', "row 3 opens a quote"),
        ('a,y\nrod,1\n",2\n",3\n', "row 3 opens a quote"),
        ('y,"a\n1,2\n3,4\n5,6"\n7,8\n', "row 1 opens a quote"),
        ("a,y\n" + ("rod,1\n" * 9 + '"5\\" pipe",2\n') * 3, "row 11 opens a quote"),
        (gzip.compress(forms.text().encode())[:-40], "gzip file that is cut short"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_broken_tables_are_refused(data, message, read):
    with pytest.raises(ValueError, match=message):
        read(data)


@pytest.mark.parametrize("separator", ",;\t")
def test_stray_quotes_never_lose_a_row(separator, read):
    rng, refusals = np.random.default_rng(0), []
    strays = ['"5\\" pipe"', '5" pipe', '"open', 'shut"', '"', '"a" b', '"5\\""', '""x']
    for _ in range(60):
        rows = [[str(row), "rod", "bar"] for row in range(12)]
        for row in rng.choice(12, 2, replace=False):
            rows[row][rng.integers(1, 3)] = rng.choice(strays)
        data = "\n".join(map(separator.join, [["y", "a", "b"], *rows]))
        try:
            assert read(data, separator=separator)[1]["0"].to_list() == [row[0] for row in rows]
        except ValueError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 60
    assert all(message.startswith("row ") for message in refusals)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("first", ["a", "#", "_id"])
@pytest.mark.parametrize("word", ["Zürich", "naïve €", "ÅÄÖ", "°C ½", "\x1b[3mé"])
def test_a_few_odd_characters_do_not_mislead_the_decoding(word, first, encoding, read):
    table, frame = read(f"{first},y\n{word},1\n".encode(encoding))
    assert (table.names, frame["0"].item()) == ([first, "y"], word)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late_and_at_any_byte(encoding, body):
    for padding in range(61):
        data = "a,y\n" + "Oslo,1\n" * 20 + "x" * padding + "ö,1\n"
        assert body(data.encode(encoding))[-1] == ("x" * padding + "ö", "1")


@pytest.mark.usefixtures("small_batches")
def test_an_encoding_cannot_change_midway(read):
    with pytest.raises(ValueError, match="--encoding"):
        read(("a,y\n" + "Köln,1\n" * 99).encode() + "Köln,1\n".encode("cp1252"))


def test_a_named_encoding_and_separator(body):
    data = "город y\nОмск 1\n".encode("cp1251")
    assert body(data, encoding="cp1251", separator=" ") == [("Омск", "1")]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("seed", range(20))
def test_random_tables_come_back(seed, body):
    rng, file = np.random.default_rng(seed), io.StringIO()
    words = ["Öl", "a, b", 'the "best"', "x;y", "two\nlines", "it's", "€uro", "007", "1.50", None]
    rows = [(str(row), *rng.choice(words, 3)) for row in range(40)]
    ending, separator = rng.choice(["\n", "\r\n", "\r\n"]), rng.choice([",", ";", "\t", "|"])
    csv.writer(file, delimiter=separator, lineterminator=ending).writerows(["yabc", *rows])
    data = file.getvalue().encode(rng.choice(["utf-8", "utf-16", "cp1252"]))
    assert body(gzip.compress(data) if seed % 2 else data) == rows


@pytest.mark.parametrize("form", ["CRLF", "UTF-16", "gzip", "Parquet", "xlsx"])
def test_damaged_bytes_are_read_or_refused(form, read):
    rng, refusals = np.random.default_rng(0), 0
    for _ in range(40):
        data = np.frombuffer(forms.FORMS[form], np.uint8).copy()
        data[rng.integers(0, len(data), 3)] = rng.integers(0, 256, 3)
        try:
            read(data.tobytes(), ["label"])
        except ValueError:
            refusals += 1
    assert refusals


@pytest.mark.parametrize(
    ("form", "option"),
    [("CRLF", "sheet"), ("Parquet", "sheet")]
    + [(form, option) for form in ("Parquet", "xlsx") for option in ("encoding", "separator")],
)
def test_an_option_that_does_not_apply_is_refused(form, option, read):
    with pytest.raises(ValueError, match=f"--{option} does not apply"):
        read(forms.FORMS[form], **{option: "x"})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_streams_in_bounded_memory(pack, monkeypatch):
    monkeypatch.setattr("distspace.cli.reader.cells.BATCH_CELLS", 1000)
    monkeypatch.setattr(delimited, "READ_BYTES", 1 << 14)
    data = pack(b"a,y\n" + b"".join(b"%d,%s\n" % (row, b"x" * 99) for row in range(40_000)))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(io.BytesIO(data))))
    with open_cells(Source(Path("-")), ["y"]) as table:
        tracemalloc.start()
        count = sum(map(len, table.batches(())))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (count, peak < 1_500_000) == (40_000, True)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("after", ["", "\nb,1" * 40])
def test_the_limit_on_a_line(after, read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE_CHARACTERS", 500)
    assert read(f"a,y\n{'x' * 490},1{after}")[1]["0"][0] == "x" * 490
    with pytest.raises(ValueError, match="a line longer than"):
        read(f"a,y\n{'x' * 501},1{after}")


@pytest.mark.parametrize("line", [b"\n", b"1,2\n", b"1,2\r"])
def test_a_gzip_file_that_inflates_too_far_is_refused(line, read, monkeypatch):
    data = gzip.compress(b"a,y\n1,2\n" + line * 100_000)
    assert len(read(data)[1])
    monkeypatch.setattr(limits, "SMALL_FILE_LINES", 1000)
    with pytest.raises(ValueError, match="inflates to over 100 times"):
        read(data)


def test_endless_blank_lines_are_refused(read, monkeypatch):
    monkeypatch.setattr("distspace.cli.reader.footers.MAX_EMPTY_ROWS", 100)
    with pytest.raises(ValueError, match="over 100 empty rows"):
        read("a,y\n1,2\n" + "\n" * 101)


@pytest.mark.parametrize("form", ["gzip", "Parquet"])
@pytest.mark.parametrize("limit", ["MAX_WHOLE_ROWS", "MAX_WHOLE_CELLS"])
def test_a_table_too_large_to_hold_still_streams(form, limit, read, monkeypatch):
    monkeypatch.setattr(limits, limit, 59)
    assert len(read(forms.FORMS[form])[1]) == 60
    with pytest.raises(ValueError, match="too large to hold"):
        read(forms.FORMS[form], whole=True)
