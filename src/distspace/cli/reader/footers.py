"""Rows that sum up a table or comment on it, and so are not data.

A label such as "Total" or "Average" may also be a category, so the row must bear it out:

1. Anywhere, a total's numbers are the sums of the rows since the last total.
2. At the end, a label that no data has may instead stand beside the means or the counts. If it is
   the bare word, it is enough that the row is unlike data, or that the table is long.

New labels next to such a row go with it, and so do the remarks that close the table.
"""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from statistics import fmean

from distspace.cli.reader.cells import Record
from distspace.cli.reader.limits import MAX_EMPTY_ROWS

RECENT_ROWS = 500  # how many rows above it a labelled row is compared with
_LONGEST_FOOTER = 50
_SUM = r"(grand |sub[- ]?)?total[se]?|sum|(zwischen|gesamt)?summe|gesamt"
_WORD = (
    rf"{_SUM}|average|avg|mean|median|count|(min|max)(imum)?|std|st(d|andard)?\.? ?dev(iation)?"
    r"|mittelwert|durchschnitt"
)
_LABEL = re.compile(rf"^({_WORD})\b|\b({_WORD})$")
_NOTE = re.compile(r"\s*([*#©`]|(sources?|notes?|quelle)\s*:|(generated|exported) )", re.IGNORECASE)
_FIGURE = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+)?", re.IGNORECASE)  # a number or a date


class Footers:
    """Finds totals, subtotals and closing notes among records that pass through it once."""

    def __init__(self) -> None:
        self.found: dict[int | None, str] = {}  # the label or the remark, by its row's number
        self._above: deque[list[str]] = deque(maxlen=RECENT_ROWS)  # the data since the last total
        self._categories: set[tuple[str, bool]] = set()  # the labels that turned out to be data

    def blank_out(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records with blank lines for those found, less the empty rows at the end."""
        held: list[Record] = []  # rows whose fate depends on whether data follows them
        doubtful: dict[int | None, str] = {}
        for row, cells in records:
            first = list(islice(filter(str.strip, cells), 2))
            text = next(filter(_find_word, first), "")
            if len(first) == 1 < len(cells) and (doubtful or _NOTE.match(first[0])):
                text = first[0]
            if text and len(doubtful) < _LONGEST_FOOTER:
                doubtful[row] = text
            elif first:
                if held:
                    yield from self._settle(held, doubtful, at_end=False)
                    held, doubtful = [], {}
                self._above.append(cells)
                yield row, cells
                continue
            held.append((row, held[-1][1] if held and held[-1][1] == cells else cells))
            if len(held) > MAX_EMPTY_ROWS:
                raise ValueError(f"the table has over {MAX_EMPTY_ROWS:,} empty rows together")
        held = self._settle(held, doubtful, at_end=True)
        while held and not "".join(held[-1][1]).strip():
            held.pop()
        yield from held

    def describe(self) -> list[str]:
        """What was found, for the user."""
        named = islice(self.found.items(), 8)
        notes = [f"left out row {row} ({text[:40]!r}), which is not data" for row, text in named]
        more = len(self.found) - len(notes)
        return notes + [f"left out {more:,} more such rows"] * bool(more)

    def _settle(
        self, held: list[Record], doubtful: dict[int | None, str], at_end: bool
    ) -> list[Record]:
        """Decide on neighbouring doubtful rows: one sure summary speaks for the others."""
        rows = [(row, cells, doubtful[row]) for row, cells in held if row in doubtful]
        sure = [row for row, cells, text in rows if self._sums_up(cells, text, at_end)]
        if sure:
            self._above.clear()
        for row, cells, text in rows:
            if _find_word(text):
                footer = row in sure or (sure and _classify(text) not in self._categories)
            else:
                footer = at_end and bool(_NOTE.match(text) or (sure and self.found))
            if footer:
                self.found[row] = text.strip()
            else:
                self._above.append(cells)
                self._categories.add(_classify(text))
        return [(None, [""] * len(c)) if row in self.found else (row, c) for row, c in held]

    def _sums_up(self, cells: list[str], label: str, at_end: bool) -> bool:
        """Whether the rows above bear out the label."""
        (word, bare), count = _classify(label), len(self._above)
        new, total = (word, bare) not in self._categories, re.fullmatch(_SUM, word)
        closing, long = at_end and new, count == RECENT_ROWS
        if not word or not (closing or (total and (new or at_end))) or count + len(self.found) < 2:
            return False
        columns = list(zip(cells, zip(*self._above, strict=True), strict=False))
        for cell, column in columns if new and bare else ():
            among_figures = cell == label and all(map(_FIGURE.fullmatch, filter(None, column)))
            gap = not cell and all(column) and count >= 10
            if (among_figures and any(column)) or (closing and (gap or long)):
                return True
        for mark in ".,":
            agree = [
                _is_near(own, sum(above))
                or (closing and _is_near(own, len(above) if word == "count" else fmean(above)))
                or (long and own > sum(map(abs, above)))  # it sums earlier rows too
                or bool(closing and bare and total and own > max(above))
                for cell, column in columns
                for own in _read_numbers([cell], mark)
                if own and (above := _read_numbers(column, mark))
            ]
            if agree and fmean(agree) >= 0.5:
                return True
        return False


def _classify(label: str) -> tuple[str, bool]:
    """The label's word, and whether it is bare: "Total", rather than "North total"."""
    return _find_word(label), _find_word(label) == label.lower().strip(" :*.")


def _find_word(cell: str) -> str:
    """The word for a summary that starts or ends the cell, or ""."""
    if cell[-1].isdigit() and " " not in cell:  # spares plain numbers the search
        return ""
    return found[0] if (found := _LABEL.search(cell[:60].lower().strip(" :*."))) else ""


def _read_numbers(cells: Iterable[str], mark: str) -> list[float]:
    """The cells that are numbers if `mark` is the decimal mark, roughly read."""
    numbers = []
    for cell in filter(_FIGURE.fullmatch, cells):
        with suppress(ValueError):
            numbers.append(float(re.sub(rf"[^\deE{mark}-]", "", cell).replace(",", ".")))
    return numbers


def _is_near(shown: float, exact: float) -> bool:
    return math.isclose(shown, exact, rel_tol=1e-3) or shown in (round(exact, 1), round(exact, 2))
