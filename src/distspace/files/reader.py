"""The one table reader: it learns a schema from a training table, and follows it for any other."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from distspace.files.cells import ROW, Cells
from distspace.files.meaning import Quantities, as_dates, as_numbers, infer
from distspace.files.names import counted, listed, locate
from distspace.files.schema import Column, Kind, Schema
from distspace.files.sources import Source, open_cells
from distspace.files.values import Values

_UNNAMED = re.compile(r"|unnamed: ?\d+(\.\d+)*|\.\.\.\d+")
_INDEX_NAME = re.compile(r"index|level_0|row\.?names")
_TOTAL = r"(?i)^\s*(grand total|totals?|sum|summe|gesamt):?\s*$"


@dataclass(frozen=True)
class Table:
    """A table that was read whole.

    Attributes:
        rows: The number that each row has in the file.
        notes: What was left out or merged, for the user.
    """

    features: pl.DataFrame
    target: pl.Series | None
    schema: Schema
    rows: pl.Series
    notes: list[str]


class Batch(NamedTuple):
    """Some rows of a table that is read by a schema."""

    features: pl.DataFrame
    target: pl.Series | None
    kept: list[pl.Series]


class _Conventions:
    """The decimal marks and date orders of one table, as far as they are known."""

    def __init__(self, source: Source, cells: Cells, stored: Sequence[Column] = ()) -> None:
        self._cells = cells
        self._given = {"number": source.decimal, "date": source.dates}
        self._bound = {column.name: column.convention for column in stored}
        self._proved: set[str] = set()

    def bound(self, name: str, kind: Kind) -> str | None:
        """The convention that this column must follow."""
        return self._given.get(kind) or self._bound.get(name)

    def settle(self, columns: dict[str, pl.Series | Quantities], advice: str = "") -> pl.DataFrame:
        """The values of every column. A convention, once used, binds the column's later rows."""
        for name, column in columns.items():
            if isinstance(column, Quantities):
                self._proved.add(column.proved or "")
            elif column.dtype.is_float() and self._cells.decimal:
                self._proved.add(self._cells.decimal)
                self._bound[name] = self._cells.decimal
        settled = []
        for name, column in columns.items():
            if isinstance(column, Quantities):
                used, column = column.settle(
                    self.bound(name, column.kind), self._proved, self._cells.separator, advice
                )
                self._bound[name] = used or self._bound.get(name)
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                column = column.cast(pl.Float64)
            settled.append(column.alias(name))
        return pl.DataFrame(settled)

    def recorded(self, column: Column) -> Column:
        """`column` with its convention. Whole numbers take the table's decimal mark."""
        marks = self._proved & {".", ","}
        shared = marks.pop() if column.kind == "number" and len(marks) == 1 else None
        bound = None if column.kind == "category" else self.bound(column.name, column.kind)
        return replace(column, convention=bound or shared)


def _kind_of(dtype: pl.DataType) -> Kind | None:
    """The kind that a column's type settles. Text settles none."""
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Time, pl.Duration):
        return "number"
    return "category" if dtype in (pl.Categorical, pl.Enum) else None


def _values(name: str, cells: pl.Series, rows: pl.Series, missing: Collection[str]) -> Values:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise ValueError(f"column {name!r} holds {cells.dtype}, not single values; leave it out")
    return Values(name, cells, rows, missing)


def _without(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """A typed column, with null for NaN and for the numbers that the user calls missing."""
    if not cells.dtype.is_numeric():
        return cells
    codes = pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    if len(codes):
        cells = cells.set(cells.cast(pl.Float64).is_in(codes.implode()).fill_null(False), None)
    return cells.fill_nan(None) if cells.dtype.is_float() and cells.is_nan().any() else cells


def _labelled(frame: pl.DataFrame, place: int, missing: Collection[str]) -> pl.DataFrame:
    """The rows that have a target."""
    cells = frame[str(place)]
    if _kind_of(cells.dtype) in ("number", "date"):
        present = _without(cells, missing).is_not_null()
    else:
        values = _values("target", cells, frame[ROW], missing)
        present = values.spread(values.text).is_not_null()
    return frame if present.all() else frame.filter(present)


def _holds_booleans(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype == pl.Boolean
    return cells.unique().str.contains(r"^\s*(?i:true|false)\s*$").all()


def _is_saved_index(name: str, cells: pl.Series, leading: bool) -> bool:
    if name.startswith("__index_level_"):
        return True
    if leading and _UNNAMED.fullmatch(name.lower()):
        return cells.dtype.is_integer() or cells.is_unique().all()
    return (
        bool(_INDEX_NAME.fullmatch(name.lower()))
        and cells.dtype.is_integer()
        and cells.is_unique().all()
    )


def _ends_with_totals(frame: pl.DataFrame) -> bool:
    last = frame.tail(1).drop(ROW)
    label = next((cell for cell in last if cell.count() and cell.item() != ""), None)
    return (
        label is not None
        and label.dtype == pl.String
        and label.str.contains(_TOTAL).item()
        and (frame[label.name] == label.item()).sum() == 1
    )


def read_table(
    source: Source,
    target: str | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, Kind] | None = None,
    match_case: bool = False,
    max_columns: int | None = None,
) -> Table:
    """Read a whole table, and find what each column means, unless `kinds` says."""
    kinds = kinds or {}
    named = [] if target is None else [target]
    with open_cells(source, [*named, *ignore, *kinds]) as cells:
        target_place = next(iter(locate(named, cells.names)), None)
        ignored = set(locate(ignore, cells.names))
        forced = dict(zip(locate(list(kinds), cells.names), kinds.values(), strict=True))
        if target_place in ignored:
            raise ValueError(f"the target, {target!r}, cannot be ignored")
        width = sum(map(bool, cells.names)) - len(ignored) - len(named)
        if max_columns is not None and width > max_columns:
            raise ValueError(f"the table has {width:,} columns; the limit is {max_columns:,}")
        frame = cells.whole([place for place, kind in forced.items() if kind == "category"])
    notes = _notes(cells)
    if frame.is_empty():
        raise ValueError("the table has a header, but no rows")
    if _ends_with_totals(frame):
        notes.append(f"left out row {frame[ROW][-1]}, which holds totals")
        frame = frame.head(-1)
    if target_place is not None:
        count, frame = len(frame), _labelled(frame, target_place, source.missing)
        if frame.is_empty():
            raise ValueError(f"column {target!r} has no value in any row")
        if len(frame) < count:
            notes.append(f"left out {counted(count - len(frame), 'row')} with no target")

        if target_place not in forced and _holds_booleans(frame[str(target_place)]):
            forced[target_place] = "category"

    columns: list[Column] = []
    read: dict[str, pl.Series | Quantities] = {}
    left_out: dict[str, list[str]] = {"a saved index": [], "empty": []}
    rows, *contents = frame.get_columns()
    for place, (header, content) in enumerate(zip(cells.names, contents, strict=True)):
        name, optional = header or f"column {place + 1}", place not in (target_place, *forced)
        if place in ignored:
            continue
        if optional and content.count() and _is_saved_index(header, content, leading=not read):
            left_out["a saved index"].append(name)
            continue
        column, values = _understand(name, content, rows, forced.get(place), source.missing)
        if isinstance(values, Values):
            text = values.text if match_case else values.merged()
            if (changed := text != values.text).any():
                notes.append(
                    f"in column {name!r}, read {values.text.filter(changed)[0]!r} as "
                    f"{text.filter(changed)[0]!r}; --match-case keeps letter case apart"
                )
            values = values.spread(text)
        if optional and isinstance(values, pl.Series) and not values.count():
            left_out["empty"] += [name] if header else []
        elif name in read:
            raise ValueError(f"the table has more than one column named {name!r}; rename one")
        else:
            columns.append(column)
            read[name] = values
    notes += [f"left out as {why}: {listed(names)}" for why, names in left_out.items() if names]

    conventions = _Conventions(source, cells)
    table = conventions.settle(read, advice=", or name the column with --category")
    described = {column.name: conventions.recorded(column) for column in columns}
    answers = None if target_place is None else table.drop_in_place(cells.names[target_place])
    answer_column = None if answers is None else described.pop(answers.name)
    if not described:
        raise ValueError("the table has no column to learn from")
    schema = Schema(tuple(described.values()), answer_column, cells.separator, source.missing)
    return Table(table, answers, schema, rows, notes)


def _understand(
    name: str, cells: pl.Series, rows: pl.Series, kind: Kind | None, missing: Collection[str]
) -> tuple[Column, pl.Series | Quantities | Values]:
    """What a column means, with its values: as they are typed, as quantities, or as categories."""
    typed = _kind_of(cells.dtype)
    kind = kind or typed
    if kind == typed and kind in ("number", "date"):
        return Column(name, kind), _without(cells, missing)
    values = _values(name, cells, rows, missing)
    found = {"number": as_numbers, "date": as_dates, None: infer}.get(kind, lambda _: None)(values)
    if found is None:
        return Column(name, "category"), values
    return Column(name, found.kind, unit=found.unit), found


def _notes(cells: Cells) -> list[str]:
    empty = [f"skipped {counted(cells.empty_rows, 'empty row')}"] if cells.empty_rows else []
    return cells.notes + empty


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
    rows_seen = unlabelled = 0
    with open_cells(source, names) as cells:
        header = [name or f"column {place + 1}" for place, name in enumerate(cells.names)]
        places, kept = locate(names, header), locate(keep, header)
        same_dialect = cells.separator == schema.separator
        binding = [column for column in columns if same_dialect or column.kind == "date"]
        conventions = _Conventions(source, cells, binding)
        plain = {
            place
            for place, column in zip(places, columns, strict=True)
            if column.kind == "number"
            and (
                conventions.bound(column.name, "number") in (None, cells.decimal)
                or not cells.decimal
            )
        }
        for frame in cells.batches({*places} - plain | {*kept}):
            rows_seen += len(frame)
            if target:
                count, frame = len(frame), _labelled(frame, places[-1], missing)
                unlabelled += count - len(frame)
            if frame.is_empty():
                continue
            rows, *contents = frame.get_columns()
            table = conventions.settle(
                {
                    column.name: _follow(column, contents[place], rows, levels, missing)
                    for place, column in zip(places, columns, strict=True)
                }
            )
            answers = table.drop_in_place(target.name) if target else None
            yield Batch(table, answers, [contents[place].alias(header[place]) for place in kept])
    if rows_seen == unlabelled:
        raise ValueError(
            f"column {names[-1]!r} has no value in any row"
            if rows_seen
            else "the table has a header, but no rows"
        )
    notes += _notes(cells)
    if unlabelled:
        notes.append(f"left out {counted(unlabelled, 'row')} with no target")


def _follow(
    column: Column,
    cells: pl.Series,
    rows: pl.Series,
    levels: Mapping[str, Sequence[str]],
    missing: Collection[str],
) -> pl.Series | Quantities:
    if column.kind != "category" and _kind_of(cells.dtype) == column.kind:
        return _without(cells, missing)
    values = _values(column.name, cells, rows, missing)
    if column.kind == "category":
        return values.spread(values.matched(levels.get(column.name, ())).fill_null(values.text))
    return as_dates(values) if column.kind == "date" else as_numbers(values, column.unit)
