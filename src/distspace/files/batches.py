"""Reading a table by a stored schema, a batch at a time. No column's kind is guessed again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from distspace.files.columns import Conventions, UsableRows, kind_of, text_values, without_missing
from distspace.files.meaning import Quantities, as_dates, as_numbers
from distspace.files.names import locate
from distspace.files.schema import Column, Schema
from distspace.files.sources import Source, open_cells


class Batch(NamedTuple):
    """Some rows of a table that is read by a schema."""

    features: pl.DataFrame
    target: pl.Series | None
    kept: list[pl.Series]


def read_batches(
    source: Source,
    schema: Schema,
    levels: Mapping[str, Sequence[str]],
    notes: list[str],
    keep: Sequence[str] = (),
    with_target: bool = False,
) -> Iterator[Batch]:
    """Read a table by `schema`, in bounded memory. At the end, `notes` says what was left out.

    Categories are given the spelling that they have in `levels`. Columns in `keep` are carried as
    they are written. With a target, rows that lack one are left out.
    """
    target = schema.target if with_target else None
    columns = [*schema.features, *([target] if target else [])]
    names = [column.name for column in columns]
    missing = (*schema.missing, *source.missing)
    with open_cells(source, names) as cells:
        header = cells.header
        places, kept = locate(names, header), locate(keep, header)
        conventions = Conventions(source, cells, schema)
        as_text = [
            place
            for place, column in zip(places, columns, strict=True)
            if column.kind == "category" or (column.unit == "%" and cells.separator)
        ]
        usable = UsableRows(missing, places[-1] if target else None, keep_totals=not target)
        for frame in map(usable.among, cells.batches({*as_text, *kept})):
            if frame.is_empty():
                continue
            rows, *contents = frame.get_columns()
            table = conventions.settle(
                {
                    column.name: _follow(column, contents[place], rows, levels, missing)
                    for place, column in zip(places, columns, strict=True)
                }
            )
            if target:
                labelled = usable.labelled(table[target.name])
                table, frame = table.filter(labelled), frame.filter(labelled)
            answers = table.drop_in_place(target.name) if target else None
            yield Batch(table, answers, [frame[str(place)].alias(header[place]) for place in kept])
    notes += cells.skipped() + usable.notes()


def _follow(
    column: Column,
    cells: pl.Series,
    rows: pl.Series,
    levels: Mapping[str, Sequence[str]],
    missing: Collection[str],
) -> pl.Series | Quantities:
    if column.kind != "category" and kind_of(cells.dtype) == column.kind:
        return without_missing(cells, missing)
    values = text_values(column.name, cells, rows, missing)
    if column.kind == "category":
        return values.spread(values.matched(levels.get(column.name, ())).fill_null(values.text))
    return as_dates(values) if column.kind == "date" else as_numbers(values, column.unit)
