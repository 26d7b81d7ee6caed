"""One small table, and the forms in which people's programs save it."""

import csv
import datetime
import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl


def clean_frame(rows=60):
    rng = np.random.default_rng(0)
    price = rng.uniform(-900, 20_000, rows).round(2)
    price[0] = -1234.56
    city = rng.choice(["Köln", "New York", "São Paulo", "Oslo"], rows)
    start = datetime.datetime(2020, 1, 1)
    return pl.DataFrame(
        {
            "price": price,
            "city": city,
            "floor area": [float(rng.integers(500, 4000)) if i % 7 else None for i in range(rows)],
            "sold": [start + datetime.timedelta(int(day)) for day in rng.integers(0, 900, rows)],
            "zip": rng.choice(["01234", "20095", "00501"], rows),
            "new": rng.integers(0, 2, rows).astype(float),
            "label": np.where((price > 9000) ^ (city == "Oslo"), "yes", "no"),
        }
    )


FRAME = clean_frame()
HEADER = FRAME.columns
PRICE, CITY, AREA, SOLD, ZIP, NEW, LABEL = range(7)


def rows(price="{:.2f}", area="{:.0f}", date="%Y-%m-%d", absent="", marks=None, new=("0", "1")):
    """The table as text. `marks` replaces the point and the comma of its numbers."""
    swap = str.maketrans(dict(zip(".,", marks, strict=True)) if marks else {})
    return [
        [
            price.format(cost).translate(swap),
            city,
            absent if size is None else area.format(size).translate(swap),
            sold.strftime(date),
            code,
            new[int(flag)],
            label,
        ]
        for cost, city, size, sold, code, flag, label in FRAME.rows()
    ]


def text(body=None, header=HEADER, **dialect):
    file = io.StringIO()
    writer = csv.writer(file, **{"lineterminator": "\n", **dialect})
    writer.writerows([header, *(rows() if body is None else body)])
    return file.getvalue()


def changed(column, change, every=1):
    body = rows()
    for row in body[::every]:
        row[column] = change(row[column])
    return text(body)


def inserted(line, at=5):
    lines = text().splitlines(keepends=True)
    return "".join([*lines[:at], line, *lines[at:]])


def with_index(*names):
    order = np.random.default_rng(1).permutation(len(FRAME))
    body = [[*[i] * len(names), *row] for i, row in zip(order, rows(), strict=True)]
    return text(body, [*names, *HEADER])


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def workbook(frame, cover=False, **options):
    file = io.BytesIO()
    with pd.ExcelWriter(file, engine="xlsxwriter") as book:
        if cover:
            pd.DataFrame({"About": ["Sales of 2021"]}).to_excel(book, sheet_name="Notes")
        frame.to_pandas().to_excel(book, sheet_name="Data", **{"index": False, **options})
        if "startrow" in options:
            book.sheets["Data"].write(0, 0, "Sales")
    return file.getvalue()


GROUPED = {"price": "{:,.2f}", "area": "{:,.0f}"}
DATES = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]
DATES += ["%d/%m/%y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT"]
_FORMS = {
    "tabs": text(delimiter="\t"),
    "bars": text(delimiter="|"),
    "decimal commas": text(rows(marks=",."), delimiter=";"),
    "quoted decimal commas": text(rows(marks=",.")),
    "thousands commas": text(rows(**GROUPED)),
    "thousands points": text(rows(**GROUPED, marks=",."), delimiter=";"),
    "thousands spaces": text(rows(**GROUPED, marks=",\u202f"), delimiter=";"),
    "thousands apostrophes": text(rows(**GROUPED, marks=".'"), delimiter=";"),
    "currency": text(rows(price="${:,.2f}")),
    "accountants' negatives": changed(PRICE, lambda c: f"({c[1:]})" if c[0] == "-" else c),
    "typographic minus": changed(PRICE, lambda cell: cell.replace("-", "−")),
    "booleans": text(rows(new=("FALSE", "TRUE"))),
    "UTF-8 with a BOM": text().encode("utf-8-sig"),
    "UTF-16": text(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "Windows-1252": text().encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "CRLF": text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "no last line end": text().rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "space after separators": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title": "Sales, 2021\n\n" + text(),
    "padded title": "Sales;;;;;;\n;;;;;;\n" + text(rows(marks=",."), delimiter=";"),
    "export details": "sep=,\nTarget,label\nExported,2024-01-31\n" + text(),
    "empty lines around": "\n" + text() + "\n\n",
    "empty rows below": text() + ",,,,,,\n" * 2,
    "empty columns": text().replace("\n", ",,\n"),
    "header spaces and case": text(header=[f" {name.upper()} " for name in HEADER]),
    "label spaces and case": changed(LABEL, lambda cell: f" {cell.upper()} ", every=4),
    "category spaces and case": changed(CITY, lambda cell: f"{cell.lower()} ", every=5),
    "full-width letters": changed(CITY, lambda cell: cell.replace("O", "Ｏ"), every=5),
    "saved index": with_index(""),
    "index saved twice": with_index("", "Unnamed: 0"),
    "index reset": with_index("index"),
    **{f"missing as {word}": text(rows(absent=word)) for word in ("NA", "N/A", "null", "?", "-")},
    **{f"dates like {layout}": text(rows(date=layout)) for layout in DATES},
    "UTF-8 with a BOM and comments": ("#,\n" + text()).encode("utf-8-sig"),
    "gzip": gzip.compress(text().encode()),
    "Parquet": parquet(FRAME.cast({"sold": pl.Date, "new": pl.Boolean, "zip": pl.Categorical})),
    "Parquet of text": parquet(pl.DataFrame(rows(absent="NA"), HEADER, orient="row")),
    "xlsx": workbook(FRAME),
    "xlsx with a title": workbook(FRAME, startrow=2, startcol=1, na_rep="N/A"),
    "xlsx with a cover and an index": workbook(FRAME, cover=True, index=True),
}
# These add rows that a fit leaves out, but which the predictions keep.
_TRAINING_FORMS = {
    "empty lines": inserted("\n  \n"),
    "empty rows": inserted(",,,,,,\n"),
    "rows with no target": inserted("5.5,Oslo,900,2020-05-05,01234,1,\n7,Oslo,9,,20095,0,NA\n"),
    "units under the header": inserted("EUR,,m2,,,,\n", at=1),
    "footer": text() + "Source: the land registry\n",
    "totals": text() + "Total,,99999,,,30,yes\n",
    "several totals": text() + "Total,,99999,,,30,yes\n\nAverage,,1500,,,0.5,yes\nIn euros\n",
}


def _as_bytes(forms):
    return {name: data.encode() if isinstance(data, str) else data for name, data in forms.items()}


FORMS = _as_bytes(_FORMS)
TRAINING_FORMS = FORMS | _as_bytes(_TRAINING_FORMS)
