"""A file's cells handed to the schema: whole, to learn one, or in batches, to follow one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from distspace.cli.reader.cells import ROW, Cells, Source
from distspace.cli.reader.sources import open_cells
from distspace.cli.rows import UsableRows, refuse_total
from distspace.support.arrays import Array, blocks
from distspace.support.names import locate
from distspace.tables.schema.columns import Column, Kind, Notation, Schema
from distspace.tables.schema.frames import named_cells
from distspace.tables.schema.inference import infer_columns
from distspace.tables.schema.reading import SchemaReader, require_finite

_REMEDIES = {
    "category": "name the column with --category",
    "missing": "declare it with --missing",
    "number": "pass --decimal point or --decimal comma",
    "date": "pass --dates dmy or --dates mdy",
    "case": "--match-case keeps letter case apart",
}


def _notation(source: Source, cells: Cells) -> Notation:
    given = source.decimal, source.dates, source.missing
    return Notation(cells.separator, cells.declares_types, *given, remedies=_REMEDIES)


def decode(column: Column, values: Array) -> pl.Series:
    """A column's values as numbers, dates or text, with null for the missing."""
    if column.has_levels:
        levels = pl.Series(column.name, [*column.levels, None, None], dtype=pl.String)
        return levels.gather(values.astype(np.intp))
    numbers = pl.Series(column.name, values, nan_to_null=True)
    if column.kind == "date":
        return (numbers * 86_400e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    return numbers


@dataclass(frozen=True)
class Table:
    """A table that was read whole.

    Attributes
    ----------
    values : ndarray of shape (columns, rows)
    rows : polars.Series
        The number that each row has in the file.
    notes : list of str
        The rows that were left out, for the user.
    """

    schema: Schema
    values: Array
    target: pl.Series | None
    rows: pl.Series
    notes: list[str]

    @property
    def features(self) -> pl.DataFrame:
        return pl.DataFrame(map(decode, self.schema.columns, self.values))


def load_table(
    source: Source,
    target: str | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, Kind] | None = None,
    match_case: bool = False,
    target_kind: Kind | None = None,
    max_columns: int | None = None,
) -> Table:
    """Read a whole table, and find what each column means, unless `kinds` says."""
    kinds, named = kinds or {}, [] if target is None else [target]
    with open_cells(source, [*named, *ignore, *kinds]) as cells:
        header = cells.header
        answer = next(iter(locate(named, header)), None)
        ignored = set(locate(ignore, header))
        forced = dict(zip(locate(list(kinds), header), kinds.values(), strict=True))
        if answer in ignored:
            raise ValueError(f"the target, {target!r}, cannot be ignored")
        if both := ignored & forced.keys():
            raise ValueError(f"column {header[min(both)]!r} is both ignored and given a kind")
        width = sum(map(bool, cells.names)) - len(ignored) - len(named)
        if max_columns is not None and width > max_columns:
            raise ValueError(f"the table has {width:,} columns; the limit is {max_columns:,}")
        places = [place for place in range(len(header)) if place not in ignored]
        frame = cells.whole([place for place, kind in forced.items() if kind != "number"])
    usable = UsableRows(source.missing)
    declared = answer is not None and forced.get(answer) == "category"
    frame = usable.select(frame, answer, na_is_label=declared or None)
    usable.require_some()
    if answer is not None:
        if target_kind and forced.setdefault(answer, target_kind) != target_kind:
            raise ValueError(f"the target, {target!r}, is given a kind that the task cannot take")
        if _holds_booleans(frame[str(answer)]):
            forced.setdefault(answer, "category")
        if _holds_times(frame[str(answer)]) and answer not in forced:
            raise ValueError(f"the target, {target!r}, holds times, not numbers or labels")

    rows, notation = frame[ROW], replace(_notation(source, cells), match_case=match_case)
    columns, values = infer_columns(
        [cells.names[place] for place in places],
        [named_cells(header[place], frame[str(place)]) for place in places],
        rows,
        {places.index(place): kind for place, kind in forced.items()},
        notation,
        target=None if answer is None else places.index(answer),
        header=[header[place] for place in places],
    )
    del frame
    used = [i for i, place in enumerate(places) if place != answer and columns[i].kind != "unused"]
    if not used:
        raise ValueError("the table has no column to learn from")
    y, described, labelled = None, None, np.ones(len(rows), bool)
    if answer is not None:
        described = columns[places.index(answer)]
        y = decode(described, values[places.index(answer)])
        labelled = usable.count_labelled(y.is_not_null().to_numpy())
        y, rows, described = (
            y.filter(labelled),
            rows.filter(labelled),
            replace(described, levels=()),
        )
        if described.kind == "number" and len(y):
            refuse_total(y.to_numpy(), rows)
    schema = Schema(
        tuple(columns[i] for i in used), True, described, cells.separator, source.missing
    )
    return Table(
        schema, values[np.ix_(np.array(used), labelled)], y, rows, cells.notes + usable.notes()
    )


def _holds_booleans(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype == pl.Boolean
    return cells.str.contains(r"^\s*(?i:true|false)\s*$").all()


def _holds_times(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Time, pl.Duration)
    return cells.str.contains(r"^\s*\d\d?:\d\d").all()


def refuse_infinity(table: Table) -> None:
    require_finite(table.schema.columns, table.values, table.rows, Notation(remedies=_REMEDIES))


class Batch(NamedTuple):
    """Some rows of a table that is read by a schema.

    Attributes
    ----------
    values : ndarray of shape (columns, rows)
    target : polars.Series or None
        The true values, as numbers or text, where the schema has a target.
    kept : list of polars.Series
        The columns that are carried as they are written.
    rows : polars.Series
        The number that each row has in the file; null where it stands for a blank line.
    beside : ndarray of shape (columns, rows)
        The values of the columns that were asked for beside the schema's.
    """

    values: Array
    target: pl.Series | None
    kept: list[pl.Series]
    rows: pl.Series
    beside: Array


def read_batches(
    source: Source,
    schema: Schema,
    notes: list[str],
    keep: Sequence[str] = (),
    outputs: int = 1,
    beside: Sequence[Column] = (),
) -> Iterator[Batch]:
    """Read a table by `schema`, in bounded memory. At the end, `notes` says what was left out.

    If the schema has a target, only the rows that can be scored are given. A batch has room for
    `outputs` numbers a row.
    """
    target, width = schema.target, len(schema.columns)
    others = [column for column in beside if column.name not in schema.names]
    schema = replace(schema, columns=(*schema.columns, *others, *filter(None, [target])))
    own = np.r_[:width, len(schema.columns) : len(schema.sources)]
    asked = [schema.names.index(column.name) for column in beside]
    used = [column for column in schema.columns if column.kind != "unused"]
    with open_cells(source, [column.name for column in used]) as cells:
        header, notation = cells.header, _notation(source, cells)
        places, kept = locate([column.name for column in used], header), locate(keep, header)
        reader, usable = SchemaReader(schema, notation), UsableRows(schema.missing + source.missing)
        categories = {p for p, column in zip(places, used, strict=True) if column.has_levels}
        for frame in cells.batches({*categories, *kept}):
            if target:
                frame = usable.select(frame, places[-1], "NA" in target.levels)
            else:
                usable.keep_all(frame)
            if frame.is_empty():
                continue
            values = reader.read(
                [named_cells(header[p], frame[str(p)]) for p in places], frame[ROW]
            )
            require_finite(schema.columns, values, frame[ROW], notation)
            y = None
            if target:
                y = decode(target, values[len(schema.columns) - 1])
                if target.kind == "category":  # a label that is new keeps its own spelling
                    y = y.fill_null(frame[str(places[-1])].cast(pl.String))
                labelled = usable.count_labelled(y.is_not_null().to_numpy())
                y, values, frame = y.filter(labelled), values[:, labelled], frame.filter(labelled)
            carried = [frame[str(place)].alias(header[place]) for place in kept]
            for span in blocks(len(frame), max(outputs, 32)):
                targets, kept_cells = None if y is None else y[span], [c[span] for c in carried]
                yield Batch(
                    values[own, span], targets, kept_cells, frame[ROW][span], values[asked, span]
                )
    notes += cells.notes + usable.notes()
    reader.report()
