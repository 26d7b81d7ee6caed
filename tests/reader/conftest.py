import polars as pl
import pytest

from distspace.cli.reader import cells, delimited
from distspace.cli.reader.cells import Source
from distspace.cli.reader.sources import open_cells


@pytest.fixture
def read(tmp_path):
    """Reads bytes or text as a table: its `Cells`, and a frame of all their batches."""

    def read(data, wanted=("y",), as_text=(), whole=False, **options):
        path = tmp_path / "table [1].dat"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        with open_cells(Source(path, **options), wanted) as table:
            return table, table.whole(as_text) if whole else pl.concat(table.batches(as_text))

    return read


@pytest.fixture
def body(read):
    """Reads a table's rows, without their numbers."""
    return lambda *arguments, **options: read(*arguments, **options)[1].drop("row").rows()


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "READ_BYTES", 61)
    monkeypatch.setattr(cells, "BATCH_CHARACTERS", 50)
