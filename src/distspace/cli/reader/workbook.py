"""Spreadsheets."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fastexcel
import polars as pl

from distspace.cli.reader import plain
from distspace.cli.reader.cells import (
    HEADER_SEARCH_ROWS,
    ROW,
    Cells,
    wanted_places,
    without_empty_end,
)
from distspace.support.names import listed


class Workbook(Cells):
    """One sheet of a spreadsheet: the named one, or else the first that has the wanted columns."""

    def __init__(self, data: bytes, wanted: Collection[str], sheet: str | None) -> None:
        super().__init__()
        self._data, sheets = data, fastexcel.read_excel(data).sheet_names
        if sheet is not None and sheet not in sheets:
            raise ValueError(f"the workbook has no sheet {sheet!r}; it has {listed(sheets)}")
        best = (-1, False)
        for name in sheets if sheet is None else [sheet]:
            text = self._text_of(name)
            records = text.head(HEADER_SEARCH_ROWS).fill_null("").rows()
            merit = max(map(len, wanted_places(records, wanted)), default=0), bool(records)
            if merit > best:
                best, self._sheet, self._text, top = merit, name, text, records
            if best >= (len(wanted), True):
                break
        if sheet is None and len(sheets) > 1:
            self.notes.append(f"read sheet {self._sheet!r}; --sheet picks one of {listed(sheets)}")
        self._above = self._take_header(top, wanted)

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        text = self._text[self._above :]
        sample = text.head(plain.SAMPLE_ROWS).rows()
        types = plain.types_of(sample, ".", as_text)
        # "1.234" is in doubt only if it was typed as text. A cell of text has no truth value.
        if doubtful := plain.types_of(sample, ".", as_text, certain=True).keys() - types.keys():
            truths = self._load(self._sheet, "boolean")[self._above :]
            typed_in = {place: text[place].filter(truths[place].is_null()) for place in doubtful}
            sure = (place for place in doubtful if not typed_in[place].str.contains(r"\d\.").any())
            types |= dict.fromkeys(sure, pl.Float64)
        for rows in without_empty_end([text.with_row_index(ROW, self._above + 1)]):
            yield plain.cast(rows, types, ".")

    def _text_of(self, sheet: str) -> pl.DataFrame:
        """The cells as text. The library rounds those to nine decimals, so numbers are read too."""
        with ThreadPoolExecutor(2) as pool:
            text, numbers = pool.map(self._load, [sheet] * 2, ["string", "float"])
        return pl.DataFrame(
            exact.cast(pl.String).zip_with(
                (shown.cast(pl.Float64, strict=False) != exact).fill_null(False), shown
            )
            for shown, exact in zip(text, numbers, strict=True)
        )

    def _load(self, sheet: str, dtype: Any) -> pl.DataFrame:
        book = fastexcel.read_excel(self._data)
        frame = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        return frame.rename({name: str(place) for place, name in enumerate(frame.columns)})
