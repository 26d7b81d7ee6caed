"""Lines for people to read. Names and labels come from files, so none may steer the terminal."""

import contextlib
import errno
import sys
from collections.abc import Iterable, Iterator, Sequence


def printable(line: str) -> str:
    """`line` with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


@contextlib.contextmanager
def until_pipe_closes() -> Iterator[None]:
    """End the block quietly if the reader of its output has left. Windows says so with EINVAL."""
    try:
        yield
    except OSError as error:
        invalid = error.errno == errno.EINVAL and error.filename is None
        if not (invalid or isinstance(error, BrokenPipeError)):
            raise


def say(*lines: str) -> None:
    """Print a report. The work goes on if its reader has left."""
    with until_pipe_closes():
        print(*map(printable, lines), sep="\n", flush=True)


def note(*lines: str) -> None:
    """Print remarks on standard error, apart from any data."""
    if sys.stderr is None:  # `print` would turn to standard output
        return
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
