"""Numbers as people write them."""

import re

import polars as pl

_PARTS = (
    r"^(?<open>\()?(?<sign>[+-])? ?(?<before>[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF) )? ?"
    r"(?<inner>[-(])?(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.]?(?:[eE][+-]?[0-9]+)?)(?<minus>-)?"
    r"(?<after> ?[\p{Sc}%]| ?°[CF]?| \p{L}[\p{L}/23]{0,7}|[a-z]{1,3}|[KM])?(?<close>\))?$"
)
MAY_BE_NUMBER = r"^(\p{Lu}{0,3}\PL+)?\d|^(?i:true|false)$"
_PADDED = r"^0[0-9]+$"
_FIRST_ROWS = 1000  # that are tried before a whole column is
_GAPS = ["", "NA", "N/A", "NULL", "null", "?"]  # the commonest words for a missing value
_WORDS = {"true": 1.0, "false": 0.0, "inf": float("inf"), "infinity": float("inf")}
_WORDS |= {"+inf": float("inf"), "-inf": -float("inf"), "-infinity": -float("inf")}


def _grammar(mark: str, other: str) -> str:
    """Digits with this decimal mark, grouped in threes, in the Indian way, or not at all."""
    threes = "|".join(rf"(?:[{between}]\d{{3}})+" for between in (other, " ", "'"))
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{threes})|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return rf"^(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?$"


def read_plain_numbers(text: pl.Series) -> tuple[pl.Series, str] | None:
    """The quick case: numbers with one reading, and their decimal mark, or "" if they show none."""
    for part in (text.head(_FIRST_ROWS), text)[len(text) <= _FIRST_ROWS :]:
        for mark in ".,":
            digits = part if mark == "." else part.str.replace_many([",", "."], [".", ","])
            numbers = digits.cast(pl.Float64, strict=False)
            if numbers.count() == part.count() or part.filter(numbers.is_null()).is_in(_GAPS).all():
                break
        else:
            return None
    if not numbers.count():
        return None
    proof = rf"[{mark}](\d{{1,2}}|\d{{4,}})$|(\d{{4}}|\b0)[{mark}]|\d[eE]"  # 1.234 is none
    # The first cells usually settle it, and a wide table would pay for Polars in each column.
    if any(mark in cell and re.search(proof, cell) for cell in text.head(16) if cell):
        return numbers, mark
    if mark == "." and not text.str.contains(".", literal=True).any():
        return numbers, ""
    return (numbers, mark) if text.str.contains(proof).any() else None


def read_numbers(text: pl.Series) -> tuple[dict[str, pl.Series], pl.Series]:
    """The values under each decimal mark, null where there is no such number, and their units.

    A percentage is a fraction, as a spreadsheet stores it, and true and false are 1 and 0.
    """
    plain = text.str.normalize("NFKC").str.replace_many(["−", "–", "’"], ["-", "-", "'"])
    parts = plain.str.extract_groups(_PARTS).struct.unnest().with_columns(plain=plain)
    opened = pl.col("open").is_not_null() | pl.col("inner").eq_missing("(")
    signs = pl.sum_horizontal(
        pl.col("open", "inner", "minus").is_not_null(), pl.col("sign").eq_missing("-")
    )
    sound = (opened == pl.col("close").is_not_null()) & (signs <= 1)
    unit = pl.concat_str("before", "after", ignore_nulls=True).str.strip_chars()
    word = pl.col("plain").str.to_lowercase().replace_strict(_WORDS, default=None)

    def under(mark: str, other: str) -> pl.Expr:
        digits = pl.col("digits").str.replace_all(f"[{other}' ]", "").str.replace(",", ".")
        percent = (unit == "%") & ~digits.str.contains("[eE]")
        size = (
            pl.when(percent).then(digits + "e-2").otherwise(digits).cast(pl.Float64, strict=False)
        )
        valid = sound & pl.col("digits").str.contains(_grammar(mark, other))
        return pl.when(valid).then(size * (1.0 - 2.0 * signs)).otherwise(word).alias(mark)

    point, comma, units = parts.select(under(".", ","), under(",", "."), unit.alias("unit"))
    return {".": point, ",": comma}, units


def has_leading_zeros(text: pl.Series) -> bool:
    """Whether these are codes, such as 00501, and not quantities with an odd zero typed in."""
    if not text.str.contains(_PADDED).any() or text.str.contains(r"[.,]").any():
        return False
    codes = text.filter(text.str.contains(r"\d")).unique()
    one_length = codes.str.len_bytes().n_unique() == 1
    return one_length or 10 * codes.str.contains(_PADDED).sum() >= len(codes)
