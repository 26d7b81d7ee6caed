"""`distspace stack`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from distspace.cli.loading import Table, load_table
from distspace.cli.reader.cells import Source
from distspace.cli.terminal import figure, note, until_pipe_closes
from distspace.cli.writer import write_table
from distspace.solver import solve_quietly
from distspace.support.arrays import Array
from distspace.support.names import counted, listed
from distspace.tables.schema.cells import factorize, spell
from distspace.tables.schema.levels import LevelMatcher


def stack_file(
    source: Source, target: str | None, loss: str | None, ignore: Sequence[str], log: bool | None
) -> None:
    """Write the weight of each model, and report the loss that the weights reach."""
    table = load_table(source, target, ignore)
    note(*table.notes)
    names, columns, y = table.schema.names, _numbers(table), table.target
    targets = None
    if y is None:
        if loss not in (None, "log_score"):
            raise ValueError(f"the {loss} loss needs the true values; name them with --target")
        if log is None and columns.min() >= 0:
            raise ValueError(
                "no value is negative: pass --target COLUMN if these are predictions, "
                "--no-log if they are densities, or --log if they are log densities"
            )
        loss, log, reading = "log_score", log is not False, "densities"
    elif loss == "log_score" or (loss is None and _are_probabilities(columns, y, names)):
        names, columns = _likelihoods(table, np.exp(columns) if log else columns, y)
        loss, log, reading = "log_score", False, "class probabilities"
    elif log:
        raise ValueError("--log is for densities and probabilities, not for predictions")
    else:
        loss, reading = loss or "squared", "predictions"
        targets = _second_class(y) if loss == "logistic" and y.dtype == pl.String else _values(y)

    if targets is None and (ruled_out := (columns <= (-np.inf if log else 0)).all(axis=1)).any():
        raise ValueError(f"every model gives row {table.rows[int(ruled_out.argmax())]} no chance")
    solution = solve_quietly(columns, targets, loss=loss, log=bool(log))
    objective = solution.loss_function
    if not solution.converged:
        raise ValueError(f"the solver stopped short of the optimum, at a gap of {solution.gap:.2g}")
    with np.errstate(divide="ignore"):
        alone = [
            -column.mean() if log else objective.value(np.asarray(targets), column).mean()
            for column in columns.T
        ]
    best = int(np.argmin(alone))
    note(
        f"read {counted(len(columns), 'row')} of {'log ' * bool(log)}{reading} "
        f"from {counted(len(names), 'model')}",
        f"mean {loss} loss {figure(solution.loss)}, gap {solution.gap:.2g}; "
        f"best alone is {names[best]!r}, at {figure(alone[best])}",
    )
    with until_pipe_closes():
        write_table([pl.DataFrame({"column": names, "weight": solution.weights})], None)


def _numbers(table: Table) -> Array:
    if all("." in name and _is_number(name) for name in table.schema.names):
        raise ValueError("the table's first row holds numbers; add a header that names each model")
    for column in table.features:
        if column.dtype != pl.Float64:
            raise ValueError(f"column {column.name!r} does not hold numbers; pass it to --ignore")
        if column.has_nulls():
            row = table.rows.filter(column.is_null())[0]
            raise ValueError(f"column {column.name!r} has no value in row {row}")
        if column.max() == np.inf:
            row = table.rows.filter(column == np.inf)[0]
            raise ValueError(f"column {column.name!r} is infinite in row {row}")
    return table.values.T


def _is_number(name: str) -> bool:
    return not pl.Series([name]).cast(pl.Float64, strict=False).has_nulls()


def _values(y: pl.Series) -> Array:
    if y.dtype != pl.Float64:
        raise ValueError(f"the target, {y.name!r}, does not hold numbers, as this loss needs")
    return y.to_numpy()


def _are_probabilities(columns: Array, y: pl.Series, names: Sequence[str]) -> bool:
    shares = columns.min() >= 0 and columns.max() <= 1
    by_class = all(":" in name for name in names)
    return bool(y.dtype == pl.String or (shares and (by_class or y.is_in([0.0, 1.0]).all())))


def _second_class(y: pl.Series) -> Array:
    """1 for the later of two labels in sorted order, and 0 for the other."""
    if y.dtype == pl.Float64 and y.is_in([0.0, 1.0]).all():
        return y.to_numpy()
    labels = y.unique().sort().to_list()
    if len(labels) != 2:
        raise ValueError(
            f"the target has the classes {listed(labels)}; unless there are two, "
            "give a column of probabilities named MODEL:CLASS for each"
        )
    note(f"took the columns to be for the class {labels[1]!r}")
    return np.asarray(y == labels[1], dtype=float)


def _likelihoods(table: Table, columns: Array, y: pl.Series) -> tuple[list[str], Array]:
    """Each model's name, and the probability that it gave to each row's true class."""
    names = table.schema.names
    if (outside := ((columns < 0) | (columns > 1)).any(axis=0)).any():
        raise ValueError(f"column {names[outside.argmax()]!r} must hold probabilities, from 0 to 1")
    if not all(":" in name for name in names):
        return names, np.where(_second_class(y)[:, None] == 1, columns, 1 - columns)
    places: dict[str, dict[str, int]] = {}
    for place, name in enumerate(names):
        model, _, label = name.rpartition(":")
        places.setdefault(model, {})[label] = place
    truth, picks = factorize(y), []
    for model, by_label in places.items():
        matcher = LevelMatcher(y.name, list(by_label))
        codes = truth.spread([matcher.code(label) for label in truth.values], 0)
        if (absent := codes >= len(by_label)).any():
            row = int(absent.argmax())
            raise ValueError(
                f"{model!r} has no column for a class: row {table.rows[row]} is {spell(y[row])!r}"
            )
        picks.append(np.array(list(by_label.values()))[codes])
    return list(places), np.take_along_axis(columns, np.column_stack(picks), axis=1)
