"""Spreadsheets."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import Any
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from distspace.cli.reader import limits
from distspace.cli.reader.cells import HEADER_SEARCH_ROWS, Cells, to_frames, wanted_places
from distspace.cli.reader.footers import Footers
from distspace.support.names import listed

# What the libraries raise for an archive with a broken or missing part.
DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    SyntaxError,
    KeyError,
    EOFError,
    OSError,
    RuntimeError,
)
_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>""")
_FORMULA = re.compile(
    rb"\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?"
)
_LIKE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"


class Workbook(Cells):
    """The named sheet, or else the first visible one that has the wanted columns."""

    def __init__(self, data: bytes, wanted: Collection[str], sheet: str | None) -> None:
        super().__init__()
        parts = _find_sheet_parts(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
        names = [about.name for about in sheets]
        if sheet is not None and sheet not in names:
            raise ValueError(f"the workbook has no sheet {sheet!r}; it has {listed(names)}")
        visible = [about.name for about in sheets if about.visible == SheetVisibleEnum.Visible]
        best, chosen, top = (-1, False), "", []
        for name in visible if sheet is None else [sheet]:
            uncomputed = _survey(parts[name], name) if name in parts else {}
            table = book.get_sheet_by_name(name, load_merged_cells=False)
            head = table.to_python(nrows=HEADER_SEARCH_ROWS)
            records = [list(map(_spell, values)) for values in head]
            merit = max(map(len, wanted_places(records, wanted)), default=0), bool(records)
            if merit > best:
                best, chosen, top = merit, name, records
                self._table, self._uncomputed = table, uncomputed
            if best >= (len(wanted), True):
                break
        if sheet is None and len(names) > 1:
            self.notes.append(f"read sheet {chosen!r}; --sheet picks one of {listed(names)}")
        self._above = self._take_header(top, wanted)

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        body, footers = self._table.to_python()[self._above :], Footers()
        first = (self._table.start or (0, 0))[0] + self._above + 1
        records = ((row, list(map(_spell, values))) for row, values in enumerate(body, first))
        frame = pl.concat(to_frames(footers.blank_out(records), len(self.names)))
        self.notes += footers.describe()
        for row, cell in self._uncomputed.items():
            if row >= first and row not in footers.found:
                raise ValueError(
                    f"cell {cell} holds a formula whose value was never stored; "
                    "open the workbook in a spreadsheet program and save it"
                )
        columns = frame.to_dict()
        for place in set(range(len(self.names))) - set(as_text):
            real = [type(values[place]) in (float, int) for values in body[: len(frame)]]
            columns[str(place)] = _as_numbers(
                columns[str(place)], pl.Series(real, dtype=pl.Boolean)
            )
        yield pl.DataFrame(columns)


def _spell(value: Any) -> str:
    """A cell as CSV would hold it."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.timedelta):
        minutes, rest = divmod(abs(value), datetime.timedelta(minutes=1))
        seconds = f"{rest.total_seconds():09.6f}".rstrip("0").rstrip(".")
        return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _as_numbers(text: pl.Series, real: pl.Series) -> pl.Series:
    """The column as floats if its cells are all `real` numbers; else with those beyond doubt."""
    if real.any() and (real | text.is_null()).all():
        return text.cast(pl.Float64)
    if 2 * text.str.contains(r"^\W*\d").sum() < text.count():
        return text  # categories, whose spelling must not change
    return text.str.replace(_LIKE_THOUSANDS, "${0}0").zip_with(real, text)


def _find_sheet_parts(data: bytes) -> dict[str, zipfile.Path]:
    """The XML of each sheet of an xlsx file, by the sheet's name. Other workbooks have none."""
    if not data.startswith(b"PK"):
        return {}
    archive = zipfile.ZipFile(io.BytesIO(data))
    size = sum(part.file_size for part in archive.infolist())
    limits.check_inflation(len(data), size)
    limits.check_whole(0, 0, size)
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): re.sub("^(/?xl/)?", "xl/", link.attrib["Target"]) for link in links}
    return {
        sheet.attrib["name"]: zipfile.Path(archive, paths[link])
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, link in sheet.items()
        if key.endswith("}id")
    }


def _survey(part: zipfile.Path, sheet: str) -> dict[int, str]:
    """Refuse a sheet too large to load, and find a formula with no value in each row that has one.

    The library can do neither: it lays out the whole area, and takes such a formula for a blank.
    """
    xml, count, height = part.read_bytes(), 0, 0
    columns, formulas = {b"A"}, []
    for cell in _CELL.finditer(xml):
        count, height = count + 1, max(height, int(cell[2]))
        columns.add(cell[1])
        if (formula := _FORMULA.match(xml, cell.end())) and (formula[1] or b'"str"' not in cell[0]):
            formulas.append((cell[1].decode(), int(cell[2]), formula[1]))
    last = max(columns, key=lambda letters: (len(letters), letters))
    area = height * sum((letter - 64) * 26**power for power, letter in enumerate(last[::-1]))
    limit = limits.MAX_SHEET_CELLS if area < 20 * count else limits.MAX_SPARSE_SHEET_CELLS
    if area > limit:
        raise ValueError(
            f"sheet {sheet!r} reaches column {last.decode()} and row {height}, beyond the limit of "
            f"{limit:,} cells; delete any stray cells, or save the table as CSV"
        )
    # Some libraries store 0 for every formula, and leave the spreadsheet program to compute them.
    deferred = b'fullCalcOnLoad="1"' in part.root.read("xl/workbook.xml")
    zeros = deferred and all(value == b"0" for *_, value in formulas)
    return {row: f"{column}{row}" for column, row, value in formulas if zeros or not value}
