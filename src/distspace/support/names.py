"""Names and labels as people type them: with stray spaces, and in any letter case."""

import difflib
import unicodedata
from collections.abc import Sequence


def tidy_name(name: str) -> str:
    """`name` with single spaces inside and none around."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


def name_key(name: str) -> str:
    """What the spellings of one name share."""
    return tidy_name(name.replace("_", " ")).casefold()


def header_names(names: Sequence[str]) -> list[str]:
    """`names`, with "column 3" for a third column that has none."""
    return [name or f"column {place + 1}" for place, name in enumerate(names)]


def locate(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The place of each wanted column among `names`. An exact match comes before a loose one."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    asked = {*wanted, *map(tidy_name, wanted)}
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        if name not in asked:
            loose.setdefault(name_key(name), []).append(place)
    found = [
        exact.get(name) or exact.get(tidy_name(name)) or loose.get(name_key(name), [])
        for name in wanted
    ]
    if missing := [name for name, places in zip(wanted, found, strict=True) if not places]:
        close = difflib.get_close_matches(name_key(missing[0]), loose, n=1, cutoff=0.8)
        advice = (
            f"did you mean {names[loose[close[0]][0]]!r}?"
            if close and len(missing) == 1
            else f"it has {listed(names)}"
        )
        raise ValueError(f"the table has no column {listed(missing)}; {advice}")
    for name, places in zip(wanted, found, strict=True):
        if len(places) > 1:
            raise ValueError(f"the table has {len(places)} columns named {name!r}; rename one")
    return [places[0] for places in found]


def listed(names: Sequence[object], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    """`1 row`, `2 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
