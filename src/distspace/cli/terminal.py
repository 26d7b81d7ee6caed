"""Lines for people to read. Names and labels come from files, so none may steer the terminal."""

import contextlib
import sys
from collections.abc import Iterable, Sequence


def printable(line: str) -> str:
    """`line` with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def say(*lines: str) -> None:
    """Print a report. The work goes on if its reader has left."""
    with contextlib.suppress(BrokenPipeError):
        print(*map(printable, lines), sep="\n", flush=True)


def note(*lines: str) -> None:
    """Print remarks on standard error, apart from any data."""
    with contextlib.suppress(OSError):
        for line in lines:
            print(f"distspace: {printable(line)}", file=sys.stderr, flush=True)


def aligned(rows: Iterable[Sequence[str]], indent: int = 0) -> list[str]:
    """The rows as lines, with their cells in columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    return [(" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def figure(value: float) -> str:
    """About four significant digits, and no exponent for a sum of money."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
