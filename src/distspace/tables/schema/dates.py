"""Dates and times as people write them."""

import re
from datetime import datetime

import polars as pl

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<day>.+?)"
    rf"(?:(?:t|,? )(?<clock>{_CLOCK}) ?(?:z|utc|gmt)?(?:(?<hours>[+-]\d\d):?(?<minutes>\d\d)?)?)?$"
)
_DURATION = r"^(?:(-?\d+) days?,? )?[+-]?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"
_SHORT_YEAR = r"^(\d\d?/\d\d?/|\d\d-\d\d-|\d\d\.\d\d\.)\d\d$"
_LAST_SHORT_YEAR = 2049  # Polars would put a birth in '65 into 2065
# Each spelling of a day: its pattern, and its format once every separator is a space.
_SURE = (
    (r"^\d{4}[-/.]\d\d?[-/.]\d\d?$", "%Y %m %d"),
    (r"^\d\d?(st|nd|rd|th)?[-/. ]*[a-z]{3,9}[-/., ]*\d{4}$", "%d %B %Y"),
    (r"^\d\d?[-/ ]?[a-z]{3,9}[-/ ]?\d\d$", "%d %B %y"),
    (r"^[a-z]{3,9}[-/. ]+\d\d?(st|nd|rd|th)?[-/, ]+\d{4}$", "%B %d %Y"),
    (r"^\d{4}[-/ ][a-z]{3,9}[-/ ]\d\d?$", "%Y %B %d"),
)
# Spellings that are first rewritten as one of those. A longer period is its first day.
_REWRITTEN = (
    (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", "$1"),  # as pandas writes a week
    (r"^((?:1[89]|2[01])\d\d)(\d\d)(\d\d)([t ]\d\d?:.*)?$", "$1-$2-$3$4"),
    *((rf"^(\d{{4}})[- ]?q{n + 1}$", f"$1-{3 * n + 1}-1") for n in range(4)),
    (r"^((?:1[89]|20)\d\d)(?:[-/]|m)(\d\d?)$", "$1-$2-1"),
    (r"^(\d\d?)[-/]((?:1[89]|20)\d\d)$", "$2-$1-1"),
    (r"^([a-z]{3,9})[-/., ]+(\d{4})$", "1 $1 $2"),
    (r"^(\d{4})[-/ ]([a-z]{3,9})$", "1 $2 $1"),
)
_YEAR_LAST = r"^\d\d?[-/.] ?\d\d?[-/.] ?\d{4}$"
_BY_ORDER = {
    "dmy": ((_YEAR_LAST, "%d %m %Y"), (_SHORT_YEAR, "%d %m %y")),
    "mdy": ((_YEAR_LAST, "%m %d %Y"), (_SHORT_YEAR, "%m %d %y")),
    "ymd": ((r"^\d\d-\d\d-\d\d$", "%y %m %d"),),
}
MAY_BE_DATE = (
    r"(?i)\d[-/.] ?\d\d?[-/.] ?\d|^\d{4}([-/m]\d\d?|[- ]?q\d)$|^\d\d?[-/]\d{4}$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*(\W*\d|$)"
)
ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def read_iso_dates(text: pl.Series) -> pl.Series | None:
    """The values, if every one is written in the same standard way. This is the quick case."""
    first = text.head(100).drop_nulls().head(1)
    if first.is_empty() or not re.match(r"\d{4}-\d\d-\d\d", first.item()):
        return None
    layout = "%Y-%m-%d" + (first.item()[10:11] and f"{first.item()[10]}%H:%M:%S%.f")
    if layout[8:9] not in ("", " ", "T"):
        return None
    read = pl.first().str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    stamps = text.to_frame("text").lazy().select(read).collect().to_series()  # on every core
    short_years = (stamps < datetime(1000, 1, 1)).any()  # "24-01-31" would be read as the year 24
    return stamps if stamps.count() == text.count() and not short_years else None


def read_dates(text: pl.Series) -> dict[str, pl.Series]:
    """The values under each order of day, month and year, null where there is no such date.

    A time with an offset is given in UTC.
    """
    stamps = read_iso_dates(text)
    if stamps is not None:
        return dict.fromkeys(_BY_ORDER, stamps)
    text = text.str.to_lowercase()
    for pattern, rewritten in _REWRITTEN:
        text = text.str.replace(pattern, rewritten)
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    day = pl.col("day")
    spaced = (
        day.str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace(r"sept\b", "sep")
        .str.extract_all(r"\d+|[a-z]+")
        .list.join(" ")
    )
    hours, minutes = (pl.col(part).cast(pl.Int64).fill_null(0) for part in ("hours", "minutes"))
    east = pl.when(pl.col("hours").str.starts_with("-")).then(-minutes).otherwise(minutes)
    clock = read_clock(parts["clock"].fill_null("0:00")).cast(pl.Duration("us"))
    parts = parts.with_columns(spaced=spaced, time=clock - pl.duration(minutes=60 * hours + east))

    def days(spellings: tuple[tuple[str, str], ...]) -> list[pl.Expr]:
        return [
            pl.when(day.str.contains(pattern)).then("spaced").str.to_date(layout, strict=False)
            for pattern, layout in spellings
        ]

    parts = parts.with_columns(sure=pl.coalesce(days(_SURE)))
    parts = parts.with_columns(
        pl.coalesce("sure", *days(spellings)).alias(order) for order, spellings in _BY_ORDER.items()
    )
    dates = pl.col(list(_BY_ORDER))
    past = (dates.dt.year() > _LAST_SHORT_YEAR) & ~day.str.contains(r"\d{4}")
    dates = pl.when(past).then(dates.dt.offset_by("-100y")).otherwise(dates)
    return parts.select(dates.cast(pl.Datetime("us")) + pl.col("time")).to_dict()


def are_seasons(text: pl.Series) -> bool:
    """Whether each value names two years in a row, as 2010-11 does, and so is no month."""
    years = text.drop_nulls().str.extract_groups(r"^\d\d(\d\d)[-/](\d\d)$").struct.unnest()
    first, second = years.cast(pl.Int64)
    return ((first + 1) % 100 == second).fill_null(False).all() and len(years) > 1


def read_clock(text: pl.Series) -> pl.Series:
    """Times of day, such as 14:30 and 2:30:15 pm, or null."""
    clock = text.str.to_lowercase().str.extract(f"^({_CLOCK})$")
    clock = clock.str.replace(r"^(\d+:\d\d)( ?[ap]m)?$", "$1:00$2").str.replace_many(
        [",", " "], [".", ""]
    )
    return clock.str.to_time("%H:%M:%S%.f", strict=False).fill_null(
        clock.str.to_time("%I:%M:%S%.f%p", strict=False)
    )


def read_seconds(text: pl.Series) -> pl.Series:
    """Times of day, and durations such as 30:00:00 and "2 days 14:30:00", in seconds, or null."""
    parts = text.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64, strict=False)
    days, hours, minutes, seconds = parts
    length = hours * 3600 + minutes * 60 + seconds
    length = days.fill_null(0) * 86_400 + (-length).zip_with(text.str.contains(r"^-\d+:"), length)
    clock = read_clock(text).cast(pl.Int64).to_numpy() / 1e9  # Polars' division is not exact
    return length.fill_null(pl.Series(clock, nan_to_null=True))
