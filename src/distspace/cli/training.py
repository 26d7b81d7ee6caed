"""`distspace fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from distspace.cli.beside import Beside, rows_as_in_file
from distspace.cli.loading import Table, decode, load_table, refuse_infinity
from distspace.cli.reader.cells import Source
from distspace.cli.showing import score_lines
from distspace.cli.terminal import aligned, figure, note, say
from distspace.persistence.model_file import TABLE_ESTIMATORS, Saved, write_model
from distspace.support.names import counted, listed, name_key
from distspace.tables.limits import MAX_CLASSES, MAX_COLUMNS
from distspace.tables.schema.columns import Column, Kind
from distspace.tables.schema.dates import ORDER_NAMES
from distspace.tables.schema.inference import Inferred
from distspace.tables.tasks import Classification, Regression
from distspace.tables.training import fit_table

FEW_CLASSES = 20
MOST_COLUMNS_LISTED = 100
_TARGET_KINDS: dict[str, Kind] = {"regression": "number", "classification": "category"}


def fit_file(
    source: Source,
    target: str,
    output: Path,
    task: str = "auto",
    ignore: Sequence[str] = (),
    kinds: Mapping[str, Any] | None = None,
    match_case: bool = False,
    beside: Beside | None = None,
    **settings: Any,
) -> None:
    """Read the table, say how, fit, save, and report. `settings` are an estimator's parameters."""
    target_kind, beside, kinds = _TARGET_KINDS.get(task), beside or Beside(), kinds or {}
    parts = [*beside.kinds, *settings.get("monotone", ()), *filter(None, [settings.get("time")])]
    for name in parts + [name for name, kind in kinds.items() if kind == "text"]:
        if name_key(name) == name_key(target):
            raise ValueError(f"the target, {target!r}, cannot play another part too")
    taken = {name_key(name) for name in [*beside.kinds, *ignore]}
    if clash := [name for name in parts[len(beside.kinds) :] if name_key(name) in taken]:
        raise ValueError(f"column {clash[0]!r} is ignored or has another part, so is no feature")
    if both := [name for name, kind in beside.kinds.items() if kinds.get(name, kind) != kind]:
        raise ValueError(f"column {both[0]!r} must be read as a {beside.kinds[both[0]]}")
    forced = {**kinds, **beside.kinds}
    table = load_table(source, target, ignore, forced, match_case, target_kind, MAX_COLUMNS)
    y, described = table.target, table.schema.target
    assert y is not None
    assert described is not None
    note(*table.notes)
    if y.dtype not in (pl.Float64, pl.String):
        raise ValueError(f"the target, {y.name!r}, holds dates, not numbers or labels")
    refuse_infinity(table)
    table, (weights, exposure, groups) = beside.take_from(table)
    if y.dtype == pl.Float64 and (infinite := y.is_infinite()).any():
        raise ValueError(
            f"the target {y.name!r} is infinite in row {table.rows.filter(infinite)[0]}; "
            "mend it, or declare it with --missing"
        )

    guessed = task == "auto" and y.dtype == pl.Float64 and _holds_classes(y)
    if guessed or y.dtype == pl.String:
        y, described = _labels(y), Column(y.name, "category")
        classes = y.unique().sort().to_list()
        summary = f"classification of {y.name!r}, {len(classes):,} classes: {listed(classes)}"
        summary += " (--task regression reads them as quantities)" if guessed else ""
    else:
        summary = f"regression of {y.name!r}, {_details(described, y)}"
    columns, rows = table.values.shape
    say(f"Task: {summary}", f"Read {counted(rows, 'row')} and {counted(columns, 'column')}:")
    say(*_column_lines(table))

    named = [
        column for column in table.schema.columns if name_key(column.name) in map(name_key, kinds)
    ]
    for parameter, kind in ("categorical", "category"), ("text", "text"):
        settings[parameter] = [column.name for column in named if column.kind == kind] or None
    parameters = settings | {"verbose": True}
    loss = {name: settings.pop(name) for name in ("loss", "quantile") if name in settings}
    labelled = described.kind == "category"
    if labelled and "distribution" in settings:
        raise ValueError("--no-distribution is for a regression, and this target has classes")
    with rows_as_in_file(table.rows):
        cells = y.to_numpy()
        targets = (
            Classification(cells) if labelled else Regression(cells, exposure=exposure, **loss)
        )
        inferred = Inferred(replace(table.schema, target=described), table.values)
        fitted, _ = fit_table(inferred, targets, weights, groups, verbose=True, **settings)
    write_model(Saved(fitted, TABLE_ESTIMATORS[labelled], parameters), output)
    say(*score_lines(fitted), f"Saved {output}")


def _holds_classes(y: pl.Series) -> bool:
    """Whether these numbers are codes for classes, more likely than they are quantities."""
    values, counts = y.alias("value").value_counts().sort("value").to_numpy().T
    if (values != values.round()).any() or len(values) < 2:
        return False
    if len(values) == 2:
        return True
    numbered = values[0] in (0, 1) and values[-1] <= 10
    balanced = values[0] in (0, 1) and values[-1] <= 50 and counts.max() <= 1.5 * counts.min()
    return len(y) >= 3 * len(values) and bool(len(values) <= 5 or numbered or balanced)


def _labels(y: pl.Series) -> pl.Series:
    """`y` as text, or as whole numbers where that loses nothing of its spelling."""
    distinct = y.unique().cast(pl.String)
    numbers = distinct.cast(pl.Float64, strict=False)
    fractions = not numbers.has_nulls() and (numbers != numbers.round()).any()
    if len(distinct) > FEW_CLASSES and (fractions or 2 * len(distinct) > len(y)):
        raise ValueError(
            f"the target, {y.name!r}, has {len(distinct):,} distinct values in {len(y):,} rows, "
            "so it is continuous or an identifier; for a quantity, use --task regression"
        )
    if len(distinct) > MAX_CLASSES:
        raise ValueError(
            f"the target, {y.name!r}, has {len(distinct):,} classes; the limit is {MAX_CLASSES:,}"
        )
    if len(distinct) < 2:
        raise ValueError(f"the target, {y.name!r}, has one class only, {distinct[0]!r}")
    text = y.cast(pl.String)
    whole = text.str.extract(r"^(-?(?:0|[1-9][0-9]*))(\.0+)?$").cast(pl.Int64, strict=False)
    return text if whole.has_nulls() else whole


def _column_lines(table: Table) -> list[str]:
    """How each column was read. A wide table lists its plain numbers as one line."""
    described = list(zip(table.schema.columns, table.values, strict=True))
    if len(described) > MOST_COLUMNS_LISTED:
        described = [pair for pair in described if pair[0].kind != "number"]
    rows = [
        (column.name, column.kind, _details(column, decode(column, v))) for column, v in described
    ]
    if others := len(table.values) - len(rows):
        rows.append((counted(others, "other column") if rows else "all", "number", ""))
    return aligned(rows, indent=2)


def _details(column: Column, cells: pl.Series) -> str:
    present = cells.drop_nulls()
    if present.is_empty():
        return "no values"
    if column.has_levels:
        levels, noun = (
            present.unique(maintain_order=True),
            "value" if column.kind == "text" else "level",
        )
        details = [f"{counted(len(levels), noun)}, such as {listed(levels[:2].to_list())}"]
    else:
        ends = present.gather([present.arg_min() or 0, present.arg_max() or 0])
        shown = map(figure, ends) if cells.dtype == pl.Float64 else map(str, ends)
        details = [" to ".join(shown).replace(" 00:00:00", "")]
        details += [f"written with {column.unit}"] if column.unit else []
        spelled = {",": "decimal comma", **ORDER_NAMES}.get(column.convention or "")
        details += [spelled] if spelled else []
        details += ["local time"] if column.zone is not None else []
    details += [f"{cells.null_count():,} missing"] if cells.has_nulls() else []
    return "; ".join(details)
