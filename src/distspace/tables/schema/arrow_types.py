"""Arrow types that Polars cannot compute with, such as those of pandas' periods and intervals."""

import json
import re
from typing import Any

import polars as pl

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_INTERVALS = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]", "neither": "({}, {})"}
_SECONDS = {"h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}


def simplify_type(column: pl.Expr, dtype: Any) -> pl.Expr:
    """The column in one of Polars' own types. One that cannot be read is a struct that says why."""
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    if isinstance(dtype, pl.Decimal) and dtype.precision > 38:
        return pl.struct(pl.lit(0).alias("decimals of over 38 digits"))
    if not hasattr(dtype, "ext_name"):  # older Polars has no class for extension types
        return column
    stored = column.ext.storage()
    if dtype.ext_name() == "pandas.period":
        return _start_period(stored, json.loads(dtype.ext_metadata())["freq"])
    if dtype.ext_name() == "pandas.interval":
        layout = _INTERVALS[json.loads(dtype.ext_metadata())["closed"]]
        return pl.format(layout, stored.struct["left"], stored.struct["right"])
    return stored


def _start_period(count: pl.Expr, frequency: str) -> pl.Expr:
    """When pandas' periods start. It counts them from 1970, and names where years and weeks end."""
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    if length := {"M": 1, "Q": 3, "Y": 12, "A": 12}.get(unit[0] if unit.isupper() else ""):
        months = length * count + _MONTHS.index(end or "DEC") - 11
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit in ("D", "W"):
        return (count if unit == "D" else 7 * count + _WEEKDAYS.index(end) - 10).cast(pl.Date)
    if unit in _SECONDS:
        return pl.from_epoch(count * _SECONDS[unit])
    if unit in ("ms", "us", "ns"):
        return pl.from_epoch(count, unit)  # type: ignore[call-overload,no-any-return]
    return pl.struct(count.alias(f"periods of {frequency}"))
