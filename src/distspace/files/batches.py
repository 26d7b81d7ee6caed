"""Reading a table by a stored schema, a batch at a time. No column's kind is guessed again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from distspace.cli.reader.cells import ROW, Source
from distspace.cli.reader.sources import open_cells
from distspace.files.conventions import Conventions
from distspace.files.meaning import Quantities, as_dates, as_numbers
from distspace.files.schema import Column, Schema
from distspace.files.usable import UsableRows
from distspace.files.values import Values, kind_of, without_missing
from distspace.support.arrays import blocks
from distspace.support.names import locate


class Batch(NamedTuple):
    """Some rows of a table that is read by a schema.

    Attributes:
        values: The schema's columns in order, its target last.
        kept: The columns that are carried as they are written.
        blank: Marks the rows that stand for blank lines.
    """

    values: pl.DataFrame
    kept: list[pl.Series]
    blank: pl.Series


def read_batches(
    source: Source,
    schema: Schema,
    levels: Mapping[str, Sequence[str]],
    notes: list[str],
    keep: Sequence[str] = (),
    outputs: int = 1,
) -> Iterator[Batch]:
    """Read a table by `schema`, in bounded memory. At the end, `notes` says what was left out.

    Categories are given the spelling that they have in `levels`. If the schema has a target, only
    the rows that can be scored are given. A batch has room for `outputs` numbers a row.
    """
    target = schema.target
    columns = [*schema.features, *([target] if target else [])]
    names = [column.name for column in columns]
    missing = (*schema.missing, *source.missing)
    with open_cells(source, names) as cells:
        header = cells.header
        places, kept = locate(names, header), locate(keep, header)
        conventions, usable = (
            Conventions(source, cells, schema),
            UsableRows(missing, places[-1], bool(target)),
        )
        as_text = [
            place
            for place, column in zip(places, columns, strict=True)
            if column.kind == "category" or (column.unit == "%" and cells.decimal)
        ]
        for frame in cells.batches({*as_text, *kept}):
            if (frame := usable.among(frame)).is_empty():
                continue
            rows, *contents = frame.get_columns()
            table = conventions.settle(
                {
                    column.name: _follow(column, contents[place], rows, levels, missing)
                    for place, column in zip(places, columns, strict=True)
                }
            )
            if target and not (labelled := usable.labelled(table[target.name])).all():
                table, frame = table.filter(labelled), frame.filter(labelled)
            carried = [frame[str(place)].alias(header[place]) for place in kept]
            for span in blocks(len(table), max(outputs, 32)):
                yield Batch(table[span], [c[span] for c in carried], frame[ROW][span].is_null())
    notes += cells.notes + usable.notes()


def _follow(
    column: Column,
    cells: pl.Series,
    rows: pl.Series,
    levels: Mapping[str, Sequence[str]],
    missing: Collection[str],
) -> pl.Series | Quantities:
    if column.kind != "category" and kind_of(cells.dtype) == column.kind:
        return without_missing(cells, missing)
    values = Values(column.name, cells, rows, missing)
    if column.kind == "category":
        return values.spread(values.matched(levels.get(column.name, ())).fill_null(values.text))
    return as_dates(values) if column.kind == "date" else as_numbers(values, column.unit)
