"""The arguments and options that several commands share."""

import codecs
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option


def one_of(*choices: str, help: str) -> Any:
    """An option that takes one of `choices`. Typer reads `Literal` only from version 0.19."""

    def check(value: str) -> str:
        if value not in choices:
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(map(repr, choices))}")
        return value

    return Option(metavar="|".join(choices), parser=check, help=help)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not a known encoding") from None
    return codecs.lookup(name).name


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", r"\t") else text
    if len(separator.encode()) != 1 or separator.isalnum() or separator in '"\r\n':
        raise typer.BadParameter("give one punctuation mark, or the word tab")
    return separator


TablePath = Annotated[
    Path,
    Argument(
        metavar="TABLE", help="CSV or TSV (gzipped too), Parquet or xlsx; - is standard input."
    ),
]
ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A file from `distspace fit` or `distspace.save`.")
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Leave this column out. Repeatable.")
]
Weight = Annotated[
    str | None, Option(metavar="COLUMN", help="Each row's weight: 2 counts as two rows.")
]
Exposure = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The time at risk, or size, that the target is a total over."),
]
Decimal = Annotated[
    str | None, one_of("point", "comma", help="The decimal mark, where 1,234 leaves it open.")
]
Dates = Annotated[
    str | None, one_of("dmy", "mdy", "ymd", help="The order, where 01/02/2024 leaves it open.")
]
Missing = Annotated[
    list[str] | None, Option(metavar="TEXT", help="Another word for a missing value. Repeatable.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Separator = Annotated[
    str | None, Option(metavar="MARK", parser=_separator, help="What separates the fields.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", parser=_encoding, help="Unless it is UTF-8, UTF-16 or Windows-1252."),
]
