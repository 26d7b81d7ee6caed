from dataclasses import replace

import polars as pl
import pytest

from distspace.cli.loading import decode, load_table, read_batches
from distspace.cli.reader import cells as reader_cells
from distspace.cli.reader.cells import Source


@pytest.fixture
def source(tmp_path):
    """Writes a table to a file."""

    def write(data, **options):
        path = tmp_path / "table [1].dat"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return Source(path, **options)

    return write


@pytest.fixture
def column(source):
    """Reads cells as the column `x` of a table: its description, and its values."""

    def read(cells, separator=";", **options):
        lines = (f'"{cell}"{separator}{row % 2}\n' for row, cell in enumerate(cells))
        table = load_table(source(f"x{separator}y\n" + "".join(lines), **options), "y")
        return table.schema.columns[0], table.features["x"].to_list()

    return read


@pytest.fixture
def follow(source):
    """Reads a table by the schema of another."""

    def read(data, trained, **options):
        schema = replace(trained.schema, target=None)
        batches = read_batches(source(data, **options), schema, [])
        return pl.concat(pl.DataFrame(map(decode, schema.columns, b.values)) for b in batches)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(reader_cells, "BATCH_CHARACTERS", 300)
