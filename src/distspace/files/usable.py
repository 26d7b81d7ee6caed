"""The rows that a fit or a score can use."""

import re
from collections.abc import Collection

import polars as pl

from distspace.cli.reader.cells import ROW, filled
from distspace.files.values import Values, kind_of, without_missing
from distspace.support.names import counted

_TOTAL = re.compile(r"(grand total|totals?|sum|summe|gesamt):?")


class UsableRows:
    """Picks them and counts the others. For a prediction it `picks` none out."""

    def __init__(self, missing: Collection[str], target: int | None, picks: bool = True) -> None:
        self._missing, self._target, self._picks = missing, target, picks
        self._kept = self._empty = self._unlabelled = 0
        self._notes: list[str] = []

    def among(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`frame`, less its empty rows, a last row of totals and the rows with no target."""
        if not self._picks:
            self._kept += len(frame)
            return frame
        if empty := len(frame) - int((used := filled(frame)).sum()):
            frame, self._empty = frame.filter(used), self._empty + empty
        if len(frame) and _ends_with_totals(frame):
            self._notes.append(f"left out row {frame[ROW][-1]}, which holds totals")
            frame = frame.head(-1)
        self._kept += len(frame)
        if self._target is not None:
            cells = frame[str(self._target)]
            if kind_of(cells.dtype) in ("number", "date"):
                cells = without_missing(cells, self._missing)
            else:
                values = Values("target", cells, frame[ROW], self._missing)
                cells = values.spread(values.text)
            frame = frame.filter(self.labelled(cells)) if cells.has_nulls() else frame
        return frame

    def labelled(self, target: pl.Series) -> pl.Series:
        """Marks the rows that have a target. A "-" is missing only once it is read as a number."""
        self._kept -= target.null_count()
        self._unlabelled += target.null_count()
        return target.is_not_null()

    def require_some(self) -> None:
        """Refuse a table that has no row left."""
        if not self._kept and self._unlabelled:
            raise ValueError("the target has no value in any row")
        if not self._kept:
            raise ValueError("the table has a header, but no rows")

    def notes(self) -> list[str]:
        """What was left out, once the table has ended; an error if that was everything."""
        self.require_some()
        empty = [f"skipped {counted(self._empty, 'empty row')}"] if self._empty else []
        unlabelled = f"left out {counted(self._unlabelled, 'row')} with no target"
        return empty + self._notes + ([unlabelled] if self._unlabelled else [])


def _ends_with_totals(frame: pl.DataFrame) -> bool:
    last = frame.row(-1)
    place = next((place for place in range(1, len(last)) if last[place] not in (None, "")), 0)
    named = isinstance(last[place], str) and _TOTAL.fullmatch(last[place].strip().lower())
    return bool(named) and (frame.to_series(place).cast(pl.String) == last[place]).sum() == 1
