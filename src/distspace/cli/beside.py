"""The columns of a file that stand beside the features: weights, exposure and groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from distspace.cli.loading import Table
from distspace.support.arrays import Array, BadRowError
from distspace.support.names import locate
from distspace.tables.schema.columns import Column, Kind


class Beside(NamedTuple):
    """Their names, where they are given."""

    weight: str | None = None
    exposure: str | None = None
    group: str | None = None

    @property
    def kinds(self) -> dict[str, Kind]:
        kinds: tuple[Kind, ...] = "number", "number", "category"
        return {name: kind for name, kind in zip(self, kinds, strict=True) if name is not None}

    def take_from(self, table: Table) -> tuple[Table, list[Array | None]]:
        """The table without these columns, and the values of each."""
        taken: dict[str, int] = {}
        columns, found = table.schema.columns, []
        for role, name in self._asdict().items():
            if name is not None:
                [place] = locate([name], table.schema.names)
                if place in taken.values():
                    raise ValueError(
                        f"column {name!r} cannot be the {role} and also the {min(taken)}"
                    )
                taken[role] = place
                check_column(role, columns[place], table.values[place], table.rows)
            found.append(None if name is None else table.values[place].copy())
        if not taken:
            return table, found
        kept = [place for place in range(len(columns)) if place not in taken.values()]
        if not kept:
            raise ValueError("the table has no column to learn from")
        exposure = columns[taken["exposure"]] if "exposure" in taken else None
        schema = replace(table.schema, columns=tuple(columns[i] for i in kept), exposure=exposure)
        return replace(table, schema=schema, values=table.values[kept]), found


def check_column(role: str, column: Column, values: Array, rows: pl.Series) -> None:
    """Refuse a value that is missing or negative. A blank line has no row number, and passes."""
    missing = values == column.missing_code if column.has_levels else np.isnan(values)
    for bad, fault in (missing, "missing"), (values < 0, "negative"):
        if len(where := rows.filter(bad).drop_nulls()):
            raise ValueError(f"the {role}, {column.name!r}, is {fault} in row {where[0]}")


@contextmanager
def rows_as_in_file(rows: pl.Series) -> Iterator[None]:
    """The library counts the rows that it was given, from zero."""
    try:
        yield
    except BadRowError as error:
        raise ValueError(error.naming(rows[error.row])) from None
