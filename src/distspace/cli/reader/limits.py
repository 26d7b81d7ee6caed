"""The limits that keep a small file from asking for endless time or memory."""

MAX_LINE_CHARACTERS = 1 << 24
MAX_EMPTY_ROWS = 1 << 20  # in succession: the height of a spreadsheet

# A table that is held whole. One that is streamed may be of any length.
MAX_WHOLE_ROWS = 20_000_000
MAX_WHOLE_CELLS = 250_000_000
MAX_WHOLE_BYTES = 1 << 32

# A sheet, from A1 to its last row and column. A large one must not be nearly empty.
MAX_SHEET_CELLS = 50_000_000
MAX_SPARSE_SHEET_CELLS = 5_000_000

# Tables of real data inflate about tenfold. Only a small file may pass `MAX_INFLATION`.
MAX_INFLATION = 100
SMALL_FILE_BYTES = 1 << 28
SMALL_FILE_LINES = 1 << 20


def check_whole(rows: int, columns: int, size: float = 0) -> None:
    """Refuse a table that is too large to hold."""
    if rows > MAX_WHOLE_ROWS or rows * columns > MAX_WHOLE_CELLS or size > MAX_WHOLE_BYTES:
        raise ValueError(
            f"the table is too large to hold: the limits are {MAX_WHOLE_ROWS:,} rows, "
            f"{MAX_WHOLE_CELLS:,} cells and {MAX_WHOLE_BYTES >> 30} GB"
        )


def check_inflation(packed: int, inflated: int, lines: int = 0) -> None:
    """Refuse a large table that so few bytes have given that it is unlikely to be real data."""
    large = inflated > SMALL_FILE_BYTES or lines > SMALL_FILE_LINES
    if large and inflated > MAX_INFLATION * packed:
        raise ValueError(
            f"the table inflates to over {MAX_INFLATION} times its size, the limit for a large "
            "file; if that is as it should be, give it as uncompressed CSV"
        )
