"""A category's levels: finding them, and matching a value to one by what it means."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from distspace.support.arrays import Array
from distspace.support.names import listed, tidy_name
from distspace.tables.schema.cells import EXACT, Factor, spell

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", r"\n", "?", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
_NAMES = frozenset({"NA", "Na", "Nan", "Nat"})  # a continent, an element and two people
LOST_BY_PANDAS = ("NA", "None")  # levels that `read_csv` turns into missing values
_FEW_LETTERS = 10
_NUMBER = re.compile(r"[+-]?(\d{1,60}(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)(e[+-]?\d\d?)?", re.ASCII)


def is_blank(text: str, missing: Collection[str] = ()) -> bool:
    """Whether tidy text stands for a missing category. `missing` holds the user's words."""
    lower = text.lower()
    if missing and any(lower == word.strip().lower() for word in missing):
        return True
    return lower in MISSING_WORDS and text not in _NAMES


def find_levels(
    factor: Factor, missing: Collection[str], match_case: bool
) -> tuple[tuple[str, ...], Array, tuple[str, str] | None]:
    """The levels, each row's code, and an example of a spelling that was merged with another.

    Declared categories stay as they are. Other text loses its stray spaces and letter case.
    """
    counts = np.bincount(factor.places + 1, minlength=len(factor.values) + 1)[1:].tolist()
    texts = [spell(v) if count else None for v, count in zip(factor.values, counts, strict=True)]
    chosen: dict[str, str] = {}
    if factor.declared:
        texts = [None if text in missing else text for text in texts]
    else:
        tidy = (tidy_name(text or "") for text in texts)
        texts = [None if is_blank(text, missing) else text for text in tidy]
        chosen = {} if match_case else _merge_case(texts, counts)
        texts = [text and chosen.get(text, text) for text in texts]
    # Where such a level sorts next to the missing code, a file and its frame get the same codes.
    present = {text for text in texts if text is not None}
    levels = tuple(sorted(present, key=lambda level: (level in LOST_BY_PANDAS, level)))
    code_of = {level: code for code, level in enumerate((*levels, None))}
    codes = factor.spread([code_of[text] for text in texts], len(levels))
    return levels, codes, next(iter(chosen.items()), None)


def _merge_case(texts: Sequence[str | None], counts: Sequence[int]) -> dict[str, str]:
    """The spelling to use in place of each text that differs from another only in letter case."""
    folded = {text: _fold(text) for text in texts if text}
    letters = [text for text in folded if len(text) == 1]
    alphabet = len(letters) - len(set(map(str.lower, letters))) > _FEW_LETTERS
    if alphabet or len(set(folded.values())) in (1, len(folded)):  # AA, Aa and aa are meant
        return {}
    totals: Counter[str] = Counter()
    for text, count in zip(texts, counts, strict=True):
        if text:
            totals[text] += count
    commonest: dict[str, str] = {}
    for text in sorted(totals, key=lambda text: (-totals[text], text)):
        commonest.setdefault(folded[text], text)
    # Where no spelling prevails, chance would choose them, and with them the levels' order.
    prevails = 5 * sum(totals[text] for text in commonest.values()) >= 3 * totals.total()
    chosen = {text: commonest[key] if prevails else key for text, key in folded.items()}
    return {text: spelling for text, spelling in chosen.items() if text != spelling}


def _fold(text: str) -> str:
    """In lower case, with full-width letters as plain ones."""
    return unicodedata.normalize("NFKC", text).lower()


def _meaning(text: str) -> Hashable:
    """The number or moment that text spells, if any: 007, 7.0 and 7 are one value."""
    text = _fold(text)
    if text in ("true", "false"):
        return int(text == "true")
    if _NUMBER.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return int(number) if number == int(number) else float(np.float32(float(number)))
    try:
        moment = datetime.datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment


class LevelMatcher:
    """Gives a value the code of its level, or one of the two after them: missing, and other.

    The spelling decides first; then the same without stray spaces or letter case; then the number,
    truth value or date that it spells.
    """

    def __init__(self, name: str, levels: Sequence[str]) -> None:
        self.name, self.levels = name, levels
        self._exact = {level: code for code, level in enumerate((*levels, None))}

    def _index(self, key: Callable[[str], Hashable]) -> dict[Hashable, list[int]]:
        index: dict[Hashable, list[int]] = {}
        for code, level in enumerate(self.levels):
            index.setdefault(key(tidy_name(level)), []).append(code)
        index.pop(None, None)
        return index

    @cached_property
    def _by_spelling(self) -> tuple[Callable[[str], str], dict[Hashable, list[int]]]:
        folded = self._index(_fold)
        case_is_meant = len(folded) < len(self.levels)
        return (str, self._index(str)) if case_is_meant else (_fold, folded)

    @cached_property
    def _by_meaning(self) -> dict[Hashable, list[int]]:
        return self._index(_meaning)

    @cached_property
    def _has_long_codes(self) -> bool:
        return any(isinstance(key, int) and key != float(key) for key in self._by_meaning)

    def code(self, value: Any, missing: Collection[str] = ()) -> int:
        if isinstance(value, float) and abs(value) >= EXACT and self._has_long_codes:
            raise ValueError(
                f"column {self.name!r} holds long codes, but {value} is a float, which has lost "
                "their last digits; keep them as text or as integers"
            )
        text = spell(value)
        if text is None or text in self._exact:
            return self._exact[text]
        text, (key, index) = tidy_name(text), self._by_spelling
        if is_blank(text, missing):
            return len(self.levels)
        found = index.get(key(text))
        if not found and self._by_meaning:
            found = self._by_meaning.get(_meaning(text))
        if not found:
            return len(self.levels) + (text != "NA")
        if len(found) > 1 and not isinstance(value, str):
            raise ValueError(
                f"in column {self.name!r}, {value} could be any of the levels "
                f"{listed([self.levels[code] for code in found])}; keep the column as text"
            )
        return found[0] if len(found) == 1 else len(self.levels) + 1
