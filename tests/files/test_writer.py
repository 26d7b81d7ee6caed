import csv
import gzip
import os
import stat
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from distspace.cli.writer import write_table
from distspace.support.atomic import check_output, replacing


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    written = {
        "=1+1": "'=1+1",
        "@SUM(A1)": "'@SUM(A1)",
        "-2+3": "'-2+3",
        "\t+cmd": "'\t+cmd",
        "\x1b[2Jred\r": r"\x1b[2Jred\r",
        "a\u202eb": r"a\u202eb",
        "-1%+A1": "'-1%+A1",
        **{same: same for same in ("-5%", "-$1,200.50", "-1 234,5 €")},
        **{same: same for same in ("-12.5", "-1e-3", "-", "A+", "<=50K", 'a,"b"\nc')},
    }
    frame = pl.DataFrame({"=name": list(written), "number": -1.5})
    write_table([frame[:5], frame[5:]], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "number"]
    assert rows == [[cell, "-1.5"] for cell in written.values()]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.TSV", lambda path: pl.read_csv(path, separator="\t")),
        ("out.csv.gz", lambda path: pl.read_csv(gzip.decompress(path.read_bytes()))),
        ("out.parquet", pl.read_parquet),
    ],
)
def test_formats_appear_whole_or_not_at_all(name, read, tmp_path):
    frame = pl.DataFrame({"a": [0.1, -2.0, 1e-300], "b": ["x", None, "z"]})
    write_table([frame[:1], frame[1:]], tmp_path / name)

    def failing():
        yield frame[:1]
        raise ValueError("a late row is bad")

    with pytest.raises(ValueError, match=r"^a late row is bad$"):
        write_table(failing(), tmp_path / name)
    assert read(tmp_path / name).equals(frame)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("value", [[1, 2], b"bytes", timedelta(1)])
def test_values_that_have_no_text_are_refused(value, tmp_path):
    with pytest.raises(ValueError, match=r"column 'id' holds .*\.parquet"):
        write_table([pl.DataFrame({"id": [value]})], tmp_path / "out.csv")


def test_links_permissions_and_devices_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    for path in (link, Path(os.devnull)):
        check_output(path)
        with replacing(path) as file:
            file.write(b"new")
    assert (link.is_symlink(), real.read_bytes()) == (True, b"new")
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert Path(os.devnull).is_char_device()
