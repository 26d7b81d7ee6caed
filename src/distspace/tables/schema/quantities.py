"""Whether a column of text holds numbers or dates, and its reading under each convention."""

import math
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from distspace.support.names import listed
from distspace.tables.schema.columns import Kind, warn
from distspace.tables.schema.dates import MAY_BE_DATE, are_seasons, read_dates, read_seconds
from distspace.tables.schema.numbers import MAY_BE_NUMBER, has_leading_zeros, read_numbers
from distspace.tables.schema.spellings import Spellings

FEW_LEVELS = 10
_SAMPLE = 200  # distinct values that must hold a number or a date before the rest are tried
_SCALE = r"^\p{Sc}?(?i:[%km]|bn)$"  # units that multiply the number
_CODE = r"^\p{Lu}+[ -]?\d[\p{Lu}\d.-]*$|^\d+\p{Lu}[\p{Lu}\d]*$"


@dataclass(frozen=True)
class Quantities:
    """A column read as numbers or dates under every convention; null marks a value that is not."""

    spellings: Spellings
    kind: Kind
    readings: dict[str, pl.Series]
    unit: str = ""

    @cached_property
    def complete(self) -> list[str]:
        """The conventions under which every value can be read."""
        present = self.spellings.text.count()
        return [name for name, reading in self.readings.items() if reading.count() == present]

    @property
    def proved(self) -> str | None:
        """The one convention that the values allow."""
        return self.complete[0] if len(self.complete) == 1 else None

    @cached_property
    def strays(self) -> pl.Series:
        """Marks the values that no convention reads."""
        unread = pl.DataFrame(self.readings).select(pl.all_horizontal(pl.all().is_null()))
        return unread.to_series() & self.spellings.text.is_not_null()


def as_dates(spellings: Spellings) -> Quantities:
    """The column as dates."""
    return Quantities(spellings, "date", read_dates(spellings.text))


def as_numbers(spellings: Spellings, unit: str | None = None) -> Quantities:
    """The column as numbers in `unit`, or else in its commonest unit, or as times in seconds."""
    text = spellings.text
    if text.str.contains(r"^(\d\d?:\d\d|-?\d+( days?,? \+?\d+)?:\d\d:)").sum() * 2 > text.count():
        return Quantities(spellings, "number", dict.fromkeys(".,", read_seconds(text)))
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
    return Quantities(spellings, "number", readings, unit)


def infer_quantities(spellings: Spellings, remedy: str, target: bool = False) -> Quantities | None:
    """The column as numbers or dates, or None if it holds categories.

    A few stray values do not make categories of many numbers, or of a `target`:
    `Conventions.settle` will name them.
    """
    text = spellings.text
    sample = text.drop_nulls().gather_every(1 + text.count() // _SAMPLE)
    if sample.str.contains(MAY_BE_DATE).any() and not are_seasons(sample):
        dates = as_dates(spellings)
        if _mostly_read(dates):
            return dates
    if not sample.str.contains(MAY_BE_NUMBER).any() or has_leading_zeros(text):
        return None
    numbers = as_numbers(spellings)
    if numbers.unit.isalpha() and text.count() <= FEW_LEVELS:  # such as "4g" and "36 months"
        return None
    if _mostly_read(numbers):
        few = text.count() <= min(2 * FEW_LEVELS, spellings.counts.sum() / 3)
        if few and numbers.strays.any() and not target:  # as levels, they lose nothing
            example = spellings.example(numbers.strays)
            warn(f"read column {spellings.name!r} as categories, since {example}")
            return None
        return None if _has_codes(numbers) else numbers
    readings, units = read_numbers(sample)
    numeric = not readings["."].fill_null(readings[","]).has_nulls()
    if text.count() > FEW_LEVELS and numeric and units.str.contains(_SCALE).any():
        return numbers  # such as 532 beside 1.2k
    kinds = units.filter(units != "").unique().sort().to_list()
    if text.count() > FEW_LEVELS and 1 < len(kinds) <= 3 and (units != "").all():
        raise ValueError(
            f"column {spellings.name!r} holds numbers in several units, {listed(kinds)}; "
            f"use one unit, or {remedy}"
        )
    return None


def _mostly_read(column: Quantities) -> bool:
    """Whether the strays are slips, and not levels such as the "3+" of 0, 1, 2, 3+."""
    spellings = column.spellings
    read = spellings.text.is_not_null() & ~column.strays
    good, bad = (int(spellings.counts.filter(mask).sum()) for mask in (read, column.strays))
    if not bad or (bad == 1 and good > 1) or good >= 50 * bad:
        return True
    if read.sum() <= FEW_LEVELS:
        return False
    return good >= 9 * bad or (column.strays.sum() <= 3 and 4 * good >= bad)


def _has_codes(column: Quantities) -> bool:
    """Whether the strays are many codes, as V45 and E80 are among the diagnoses 250 and 428."""
    strays = column.spellings.text.filter(column.strays)
    return len(strays) > 3 and 10 * strays.str.contains(_CODE).sum() >= 9 * len(strays)
