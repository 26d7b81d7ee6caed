"""Local time. People keep to the clock on the wall, so days and weeks are counted by it.

A column's `zone` is a name, such as Europe/Paris, to which every zoned time is converted; or,
where training showed only offsets, the offset for times given in UTC. Each other time then keeps
its own clock. A time with no zone is taken to be local.
"""

import datetime
from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from distspace.support.arrays import Array
from distspace.tables.schema.cells import Cells, Factor, Zoned, as_text

DAY = 86_400  # seconds
_OFFSET = r"(?i):\d\d(?:[.,]\d+)?(?: ?[ap]m)? ?(z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?\s*$"


def _offsets(cells: Cells) -> tuple[Array | None, Iterable[Any]]:
    """Each time's seconds east of UTC, or NaN, unless none has any; and the named zones."""
    if isinstance(cells, np.ndarray):
        return (cells.offsets, [cells.zone]) if isinstance(cells, Zoned) else (None, ())
    if isinstance(cells, Factor) and not any(isinstance(value, str) for value in cells.values):
        zones = [getattr(value, "tzinfo", None) for value in cells.values]
        pairs = zip(cells.values, zones, strict=True)
        seconds = [value.utcoffset().total_seconds() if zone else np.nan for value, zone in pairs]
        return cells.spread(seconds, np.nan) if any(zones) else None, filter(None, zones)
    text = as_text(cells) if isinstance(cells, Factor) else cells
    if not text.str.contains(r"(?i):\d\d.*[-+ztc]").any():
        return None, ()
    utc, sign, hours, minutes = text.str.extract_groups(_OFFSET).struct.unnest()
    size = (3600 * hours.cast(float) + 60 * minutes.cast(float).fill_null(0)).to_numpy()
    east = np.where((sign == "-").fill_null(False), -size, size)
    return np.where(np.isnan(east) & utc.is_not_null().to_numpy(), 0.0, east), ()


def find_zone(cells: Cells) -> str | int | None:
    """The zone of a training column: its name, its commonest offset, or None for UTC."""
    offsets, zones = _offsets(cells)
    if offsets is None or not np.nan_to_num(offsets).any():
        return None
    names = {_name(zone) for zone in set(map(str, zones))}
    if len(names) == 1 and (name := names.pop()):
        return name
    values, counts = np.unique(offsets[~np.isnan(offsets)], return_counts=True)
    return 0 if 0 in values else int(values[counts.argmax()])


def _name(zone: str) -> str | None:
    try:
        return ZoneInfo(zone).key
    except (KeyError, ValueError, OSError):
        return None


def to_local(days: Array, cells: Cells, zone: str | int) -> Array:
    """`days`, which were read from `cells` in UTC, by the clock of `zone`."""
    offsets = _offsets(cells)[0]
    if offsets is None:
        return days
    zoned = ~np.isnan(offsets + days)
    if isinstance(zone, str):  # clocks change on a quarter of an hour
        quarters, places = np.unique((days[zoned] * DAY).round() // 900, return_inverse=True)
        epoch, step = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(0, 900)
        local = ((epoch + count * step).astimezone(ZoneInfo(zone)) for count in quarters.tolist())
        shifts = np.array([moment.utcoffset() for moment in local], "m8[s]").astype(float)[places]
    else:
        shifts = np.where(offsets[zoned] == 0, zone, offsets[zoned])
    days = days.copy()
    days[zoned] = ((days[zoned] * (DAY * 1e6)).round() + shifts * 1e6) / (DAY * 1e6)
    return days
