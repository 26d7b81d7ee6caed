"""Reading a whole table, and learning its schema."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from distspace.cli.reader.cells import Source
from distspace.cli.reader.sources import open_cells
from distspace.files.conventions import Conventions
from distspace.files.dates import read_iso_dates
from distspace.files.meaning import Quantities, as_numbers, infer
from distspace.files.schema import Column, Kind, Schema
from distspace.files.usable import UsableRows
from distspace.files.values import Values, kind_of, without_missing
from distspace.support.names import listed, locate
from distspace.support.threads import thread_map

_UNNAMED = re.compile(r"|unnamed: ?\d+(\.\d+)*|\.\.\.\d+")
_INDEX_NAME = re.compile(r"index|level_0|row\.?names")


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


class _Understood(NamedTuple):
    column: Column
    values: pl.Series | Quantities
    note: str = ""


def read_table(
    source: Source,
    target: str | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, Literal["number", "category"]] | None = None,
    match_case: bool = False,
    max_columns: int | None = None,
) -> Table:
    """Read a whole table, and find what each column means, unless `kinds` says."""
    kinds = kinds or {}
    named = [] if target is None else [target]
    with open_cells(source, [*named, *ignore, *kinds], whole=True) as cells:
        names = cells.header
        target_place = next(iter(locate(named, names)), None)
        ignored = set(locate(ignore, names))
        forced = dict(zip(locate(list(kinds), names), kinds.values(), strict=True))
        if target_place in ignored:
            raise ValueError(f"the target, {target!r}, cannot be ignored")
        width = sum(map(bool, cells.names)) - len(ignored) - len(named)
        if max_columns is not None and width > max_columns:
            raise ValueError(f"the table has {width:,} columns; the limit is {max_columns:,}")
        frame = cells.whole([place for place, kind in forced.items() if kind == "category"])
    usable = UsableRows(source.missing, target_place)
    frame = usable.among(frame)
    usable.require_some()
    if target_place is not None and _holds_booleans(frame[str(target_place)]):
        forced.setdefault(target_place, "category")
    rows, *contents = frame.get_columns()
    required = {target_place, *forced}
    indices = _saved_indices(cells.names, contents) - required
    places = [place for place in range(len(names)) if place not in ignored and place not in indices]

    def understand(place: int) -> _Understood:
        kind = forced.get(place)
        return _understand(names[place], contents[place], rows, kind, source.missing, match_case)

    texts = [place for place in places if contents[place].dtype == pl.String]
    from_text = dict(zip(texts, thread_map(understand, texts), strict=True))
    read: dict[str, _Understood] = {}
    empty = []
    for place in places:
        found = from_text.get(place) or understand(place)
        if (
            isinstance(found.values, pl.Series)
            and not found.values.count()
            and place not in required
        ):
            empty += [names[place]] if cells.names[place] else []
        elif read.setdefault(names[place], found) is not found:
            raise ValueError(
                f"the table has more than one column named {names[place]!r}; rename one"
            )
    left_out = {"a saved index": [names[place] for place in sorted(indices)], "empty": empty}
    notes = [f"left out as {why}: {listed(which)}" for why, which in left_out.items() if which]
    notes += [found.note for found in read.values() if found.note]

    conventions = Conventions(source, cells)
    values = {name: found.values for name, found in read.items()}
    table = conventions.settle(values, advice=", or name the column with --category")
    columns = {name: conventions.recorded(found.column) for name, found in read.items()}
    answers = None
    if target_place is not None:
        labelled = usable.labelled(table[names[target_place]])
        if not labelled.all():
            table, rows = table.filter(labelled), rows.filter(labelled)
        answers = table.drop_in_place(names[target_place])
    answer_column = None if answers is None else columns.pop(answers.name)
    if not columns:
        raise ValueError("the table has no column to learn from")
    schema = Schema(tuple(columns.values()), answer_column, cells.separator, source.missing)
    return Table(table, answers, schema, rows, cells.notes + usable.notes() + notes)


def _holds_booleans(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype == pl.Boolean
    return cells.unique().str.contains(r"^\s*(?i:true|false)\s*$").all()


def _saved_indices(names: Sequence[str], contents: Sequence[pl.Series]) -> set[int]:
    """The places of the row numbers and row names that pandas and R save with a table."""
    places, leading = set(), True
    for place, (name, cells) in enumerate(zip(map(str.lower, names), contents, strict=True)):
        unnamed = bool(_UNNAMED.fullmatch(name))
        if (leading and unnamed) or _INDEX_NAME.fullmatch(name):
            text = cells.cast(pl.String, strict=False)
            whole, distinct = text.str.contains(r"^\s*\d+\s*$").all(), text.is_unique().all()
            if cells.count() and (whole or distinct if unnamed else whole and distinct):
                places.add(place)
        if name.startswith("__index_level_"):
            places.add(place)
        leading = leading and unnamed
    return places


def _understand(
    name: str,
    cells: pl.Series,
    rows: pl.Series,
    kind: Kind | None,
    missing: Collection[str],
    match_case: bool,
) -> _Understood:
    """What a column means, unless `kind` or its type says, and its values."""
    if kind is None and cells.dtype == pl.String and not missing:
        stamps = read_iso_dates(cells)
        cells = cells if stamps is None else stamps
    typed = kind_of(cells.dtype)
    kind = kind or typed
    if kind == typed and kind in ("number", "date"):
        return _Understood(Column(name, kind), without_missing(cells, missing))
    values = Values(name, cells, rows, missing)
    found = None if kind == "category" else as_numbers(values) if kind else infer(values)
    if found is not None:
        return _Understood(Column(name, found.kind, unit=found.unit), found)
    text, note = values.text if match_case else values.merged(), ""
    if (changed := text != values.text).any():
        note = (
            f"in column {name!r}, read {values.text.filter(changed)[0]!r} as "
            f"{text.filter(changed)[0]!r}; --match-case keeps letter case apart"
        )
    return _Understood(Column(name, "category"), values.spread(text), note)
