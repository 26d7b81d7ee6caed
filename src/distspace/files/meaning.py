"""What a column of text means: numbers, dates or categories, and in which convention."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from distspace.files.dates import MAY_BE_DATE, ORDER_NAMES, are_seasons, read_clock, read_dates
from distspace.files.numbers import MAY_BE_NUMBER, has_leading_zeros, read_numbers
from distspace.files.schema import Kind
from distspace.files.values import Values
from distspace.support.names import listed

FEW_LEVELS = 10
_GLANCE = 200  # distinct values that must hold a number or a date before the rest are tried
_SCALE = r"^\p{Sc}?(?i:[%km]|bn)$"  # units that multiply the number
_CONVENTION_NAMES = {".": "a decimal point", ",": "a decimal comma", **ORDER_NAMES}


@dataclass(frozen=True)
class Quantities:
    """A column read as numbers or dates under every convention; null marks a value that is not."""

    values: Values
    kind: Kind
    readings: dict[str, pl.Series]
    unit: str = ""

    @cached_property
    def complete(self) -> list[str]:
        """The conventions under which every value can be read."""
        present = self.values.quantities.count()
        return [name for name, reading in self.readings.items() if reading.count() == present]

    @property
    def proved(self) -> str | None:
        """The one convention that the values allow."""
        return self.complete[0] if len(self.complete) == 1 else None

    @cached_property
    def strays(self) -> pl.Series:
        """Marks the values that no convention reads."""
        unread = pl.DataFrame(self.readings).select(pl.all_horizontal(pl.all().is_null()))
        return unread.to_series() & self.values.quantities.is_not_null()

    def settle(
        self,
        bound: str | None,
        proofs: Collection[str | None],
        separator: str,
        advice: str = "",
    ) -> tuple[str | None, pl.Series]:
        """The convention, if the values depend on one, and each row's value.

        The convention is the `bound` one; or else the one that the column, or else the table's
        other columns, prove; or else the one that is customary. Failing those, this is an error.
        """
        name, option = self.values.name, "--decimal" if self.kind == "number" else "--dates"
        if self.strays.any():
            raise ValueError(
                f"column {name!r} holds {self.kind}s{self.unit and f' in {self.unit}'}, but "
                f"{self.values.example(self.strays)}; mend it, or declare it with --missing{advice}"
            )
        if not self.complete or (bound and bound not in self.complete):
            most = bound or max(self.readings, key=lambda name: self.readings[name].count())
            odd = self.readings[most].is_null() & self.values.quantities.is_not_null()
            raise ValueError(
                f"column {name!r} is read with {_CONVENTION_NAMES[most]}, but "
                f"{self.values.example(odd)}; mend it, or set the convention with {option}"
            )
        first, *others = (self.readings[convention] for convention in self.complete)
        differing = next((first != other for other in others if not first.equals(other)), None)
        if others and differing is None:
            return None, self.values.spread(first)
        shared = [convention for convention in self.complete if convention in proofs]
        chosen = bound or self.proved or (shared[0] if len(shared) == 1 else None)
        chosen = chosen or (None if shared else self.customary(separator))
        if chosen is None:
            assert differing is not None
            choices = " or ".join(f"{option} {_OPTION_VALUES.get(c, c)}" for c in self.complete)
            raise ValueError(
                f"column {name!r} is ambiguous: {self.values.example(differing)}, which may have "
                f"{' or '.join(_CONVENTION_NAMES[c] for c in self.complete)}; pass {choices}"
            )
        return chosen, self.values.spread(self.readings[chosen])

    def customary(self, separator: str) -> str | None:
        """The convention that is usual for this spelling, in a table with this separator."""
        text = self.values.quantities
        if self.kind == "date":
            return "dmy" if text.str.contains(r"^\d+\. ?\d+\.").all() else None
        if separator == "," or (separator != ";" and not text.str.contains(",").any()):
            return "."
        return None


_OPTION_VALUES = {".": "point", ",": "comma"}


def as_dates(values: Values) -> Quantities:
    """The column as dates."""
    return Quantities(values, "date", read_dates(values.quantities))


def as_numbers(values: Values, unit: str | None = None) -> Quantities:
    """The column as numbers in `unit`, or else in its commonest unit, or as times of day."""
    text = values.quantities
    if text.str.contains(r"^\d\d?:\d\d").sum() * 2 > text.count():
        return Quantities(values, "number", dict.fromkeys(".,", read_clock(text)))
    readings, units = read_numbers(text)
    commonest = next(iter(units.filter(units != "").mode().sort()), "")
    money = pl.Series([commonest]).str.contains(r"\p{Sc}").item()
    if unit is None:
        unit = commonest if money or (units == commonest).sum() * 2 >= text.count() else ""
    # A currency sign is often only a cell's format. But a bare 12 beside 5% or 5k has two
    # readings, and in place of percentages only a fraction has one.
    fits = units == (commonest if money and not unit else unit)
    mixed = fits.any() and pl.Series([unit]).str.contains(_SCALE).item()
    largest = 0 if mixed else 1 if unit == "%" else math.inf
    fits |= (units == "") & (readings["."].fill_null(readings[","]).abs() <= largest)
    fits = fits.fill_null(False)
    nothing = readings["."].clear(len(text))
    readings = {mark: reading.zip_with(fits, nothing) for mark, reading in readings.items()}
    return Quantities(values, "number", readings, unit)


def infer(values: Values) -> Quantities | None:
    """The column as numbers or dates, or None if it holds categories.

    A few stray values do not make categories of it: `Quantities.settle` will name them.
    """
    text = values.quantities
    glance = text.drop_nulls().gather_every(1 + text.count() // _GLANCE)
    if glance.str.contains(MAY_BE_DATE).any() and not are_seasons(glance):
        dates = as_dates(values)
        if _mostly_read(dates):
            return dates
    if not glance.str.contains(MAY_BE_NUMBER).any() or has_leading_zeros(text):
        return None
    numbers = as_numbers(values)
    if numbers.unit.isalpha() and text.count() <= FEW_LEVELS:  # such as "4g" and "36 months"
        return None
    if _mostly_read(numbers):
        return numbers
    readings, units = read_numbers(glance)
    numeric = not readings["."].fill_null(readings[","]).has_nulls()
    if text.count() > FEW_LEVELS and numeric and units.str.contains(_SCALE).any():
        return numbers  # such as 532 beside 1.2k
    kinds = units.filter(units != "").unique().sort().to_list()
    if text.count() > FEW_LEVELS and 1 < len(kinds) <= 3 and (units != "").all():
        raise ValueError(
            f"column {values.name!r} holds numbers in several units, {listed(kinds)}; "
            "use one unit, or name the column with --category"
        )
    return None


def _mostly_read(column: Quantities) -> bool:
    """Whether the strays are slips, and not levels such as the "3+" of 0, 1, 2, 3+."""
    values = column.values
    read = values.quantities.is_not_null() & ~column.strays
    good, bad = (int(values.counts.filter(mask).sum()) for mask in (read, column.strays))
    if not bad or (bad == 1 and good > 1) or good >= 50 * bad:
        return True
    if read.sum() <= FEW_LEVELS:
        return False
    return good >= 9 * bad or (column.strays.sum() <= 3 and 4 * good >= bad)
