"""Rows that sum up a table or comment on it, and so are not data.

A label such as "Total" or "Average" may also be a category, so it is never enough by itself: the
row's numbers, or its place, must bear it out.
"""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeAlias

from distspace.cli.reader.cells import Record
from distspace.cli.reader.limits import MAX_EMPTY_ROWS

RECENT_ROWS = 500  # how many rows above it a labelled row is compared with
_LONGEST_FOOTER = 50
_WORD = re.compile(
    r"\b(?:(?P<sum>(?:grand |sub[- ]?)?total(?:s|e)?|sum|(?:zwischen|gesamt)?summe|gesamt)"
    r"|average|avg|mean|median|count|(?:min|max)(?:imum)?|std|st(?:d|andard)?\.? ?dev(?:iation)?"
    r"|mittelwert|durchschnitt)\b"
)
_NOTE = re.compile(r"\s*([*#©`]|(sources?|notes?|quelle)\s*:|(generated|exported) )", re.IGNORECASE)
_FIGURE = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+)?", re.IGNORECASE)  # a number or a date


class _Label(NamedTuple):
    place: int
    word: str
    sums: bool
    alone: bool  # "Total", rather than "North total"


_Doubtful: TypeAlias = dict[int | None, tuple[str, _Label | None]]  # text and label, by row


class Footers:
    """Finds totals, subtotals and closing notes among records that pass through it once.

    Attributes:
        found: The first text of each such row, by its number.
    """

    def __init__(self) -> None:
        self.found: dict[int | None, str] = {}
        self._recent: deque[list[str]] = deque(maxlen=RECENT_ROWS)  # since the last subtotal
        self._categories: set[_Label] = set()

    def blank_out(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records with blank lines for those found, less the empty rows at the end."""
        held: list[Record] = []  # rows whose fate depends on whether data follows them
        doubtful: _Doubtful = {}
        blank: list[str] = []
        for record in records:
            row, cells = record
            first = list(islice(filter(str.strip, cells), 2))
            if not first:
                blank = blank or [""] * len(cells)
                held.append((row, blank))
                if len(held) > MAX_EMPTY_ROWS:
                    raise ValueError(f"the table has over {MAX_EMPTY_ROWS:,} empty rows together")
                continue
            label = _find_label(first, cells)
            remark = len(first) == 1 < len(cells) and (doubtful or _NOTE.match(first[0]))
            if (label or remark) and len(doubtful) < _LONGEST_FOOTER:
                held.append(record)
                doubtful[row] = cells[label.place] if label else first[0], label
                continue
            if held:
                yield from self._settle(held, doubtful, at_end=False)
                held, doubtful = [], {}
            self._recent.append(cells)
            yield record
        held = self._settle(held, doubtful, at_end=True)
        while held and not any(held[-1][1]):
            held.pop()
        yield from held

    def describe(self) -> list[str]:
        """What was found, for the user."""
        named = islice(self.found.items(), 8)
        notes = [f"left out row {row} ({text[:40]!r}), which is not data" for row, text in named]
        more = len(self.found) - len(notes)
        return notes + [f"left out {more:,} more such rows"] * bool(more)

    def _settle(self, held: list[Record], doubtful: _Doubtful, at_end: bool) -> list[Record]:
        """Decide on neighbouring doubtful rows: one sure summary speaks for the others."""
        rows = [(row, cells, *doubtful[row]) for row, cells in held if row in doubtful]
        sure = [row for row, c, _, label in rows if label and self._sums_up(c, label, at_end)]
        if sure:
            self._recent.clear()
        for row, cells, text, label in rows:
            if label:
                footer = row in sure or (bool(sure) and label not in self._categories)
            else:
                footer = at_end and bool(_NOTE.match(text) or (sure and self.found))
            if footer:
                self.found[row] = text.strip()
            else:
                self._recent.append(cells)
                self._categories.update([label] if label else [])
        return [(None, [""] * len(c)) if row in self.found else (row, c) for row, c in held]

    def _sums_up(self, cells: list[str], label: _Label, at_end: bool) -> bool:
        """Whether the rows above bear out the label. Amid data, only a sum can do so."""
        new, count = label not in self._categories, len(self._recent)
        if not (at_end or (new and label.sums)) or count < (1 if self.found else 2):
            return False
        columns = list(zip(*self._recent, strict=True))
        beside = list(filter(str.strip, columns[label.place]))
        if new and label.alone and beside and all(map(_FIGURE.fullmatch, beside)):
            return True  # a word in a column of numbers or dates
        closing = at_end and new
        for mark in ".,":
            figures = [
                (own[0], above)
                for cell, column in zip(cells, columns, strict=True)
                if (own := _read_numbers([cell], mark)) and own[0]
                if (above := _read_numbers(column, mark))
            ]
            agreeing = sum(
                _is_near(own, sum(above))
                or (count == RECENT_ROWS and own > sum(map(abs, above)))  # it sums further rows
                or (closing and _is_near(own, sum(above) / len(above)))
                or (closing and label.word == "count" and own == len(above))
                or (closing and label.sums and label.alone and own > max(above))
                for own, above in figures
            )
            if agreeing and 2 * agreeing >= len(figures) and (label.sums or new):
                return True
        gap = any(not cell and all(column) for cell, column in zip(cells, columns, strict=True))
        return closing and label.alone and (count == RECENT_ROWS or (gap and count >= 10))


def _find_label(first: list[str], cells: list[str]) -> _Label | None:
    for cell in first:
        if not cell[-1].isdigit() or " " in cell:  # spares plain numbers the search
            text = cell[:60].lower().strip(" :*.")
            if (word := _WORD.search(text)) and (not word.start() or word.end() == len(text)):
                return _Label(cells.index(cell), word[0], bool(word["sum"]), word[0] == text)
    return None


def _read_numbers(cells: Iterable[str], mark: str) -> list[float]:
    """The cells that are numbers if `mark` is the decimal mark, roughly read."""
    numbers = []
    for cell in filter(_FIGURE.fullmatch, cells):
        with suppress(ValueError):
            numbers.append(float(re.sub(rf"[^\deE{mark}-]", "", cell).replace(",", ".")))
    return numbers


def _is_near(shown: float, exact: float) -> bool:
    return math.isclose(shown, exact, rel_tol=1e-3) or shown in (round(exact, 1), round(exact, 2))
