"""The rows of a file that a fit or a score can use."""

from collections.abc import Collection

import numpy as np
import polars as pl

from distspace.cli.reader.cells import filled
from distspace.support.arrays import Array
from distspace.support.names import counted, tidy_name
from distspace.tables.schema.cells import as_floats, factorize, spell
from distspace.tables.schema.frames import polars_cells
from distspace.tables.schema.levels import is_blank

_SUMMARY_ROWS = 5  # a total is this near to the start or the end of its table
_FEWEST_TERMS = 10  # fewer values than these may add up to another by chance


def refuse_total(target: Array, rows: pl.Series) -> None:
    """Refuse a row at either end whose target is the sum of the rest, whatever its label."""
    place = int(np.abs(target).argmax())
    rest, terms = sorted((target[:place], target[place + 1 :]), key=len)
    if len(rest) > _SUMMARY_ROWS or np.count_nonzero(terms) < _FEWEST_TERMS:
        return
    stands_out = 3 * np.abs(terms).max() < abs(target[place]) < np.inf  # a doubling series does not
    if stands_out and np.isclose(target[place], terms.sum(), rtol=1e-3, atol=0):
        raise ValueError(
            f"row {rows[place]} is a total: its target is the sum of {len(terms):,} other rows; "
            "delete it"
        )


class UsableRows:
    """Picks the rows that hold anything and have a target, and counts the others."""

    def __init__(self, missing: Collection[str]) -> None:
        self._missing, self._kept, self._empty, self._unlabelled = missing, 0, 0, 0
        self._advice = ""

    def select(
        self, frame: pl.DataFrame, target: int | None, na_is_label: bool | None = None
    ) -> pl.DataFrame:
        """The usable rows of `frame`. Unless told, `NA` is a label among others like it."""
        if empty := len(frame) - int((used := filled(frame)).sum()):
            frame, self._empty = frame.filter(used), self._empty + empty
        self.keep_all(frame)
        if target is None:
            return frame
        absent = self._absent(frame[str(target)], na_is_label)
        return frame.filter(self.count_labelled(~absent)) if absent.any() else frame

    def keep_all(self, frame: pl.DataFrame) -> None:
        self._kept += len(frame)

    def _absent(self, target: pl.Series, na_is_label: bool | None) -> Array:
        if target.dtype.is_numeric():
            return np.asarray(np.isnan(as_floats(target.to_numpy(), self._missing)))
        if target.dtype != pl.String:
            return np.asarray(target.is_null().to_numpy())
        # Plain numbers are the most of a large target's distinct values, and need no look.
        numbers = target.cast(pl.Float64, strict=False).fill_nan(None).is_not_null()
        factor = factorize(polars_cells(target if self._missing else target.set(numbers, "0")))
        texts = [tidy_name(spell(value) or "") for value in factor.values]
        blank = [is_blank(text, self._missing) for text in texts]
        others = [t for t, absent in zip(texts, blank, strict=True) if not absent and t != "NA"]
        if na_is_label is None:
            na_is_label = bool(others) and all(t.isupper() and len(t) > 1 for t in others)
            na_is_label &= not {"YES", "NO", "TRUE", "FALSE"}.issuperset(others)
            if "NA" in texts and not na_is_label and not numbers.any():
                self._advice = "; if 'NA' is a class, name the target with --category"
        if not na_is_label:
            blank = [absent or text == "NA" for text, absent in zip(texts, blank, strict=True)]
        return factor.spread(blank, True)

    def count_labelled(self, labelled: Array) -> Array:
        """Count, and return, marks of rows with a target. "-" is none only if read as a number."""
        absent = len(labelled) - int(labelled.sum())
        self._kept, self._unlabelled = self._kept - absent, self._unlabelled + absent
        return labelled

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
        unlabelled = f"left out {counted(self._unlabelled, 'row')} with no target{self._advice}"
        return empty + ([unlabelled] if self._unlabelled else [])
