"""A progress bar on standard error, drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Report: TypeAlias = Callable[[float, str], None]  # the share done, and a short note


def _stderr_is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, a bare writer, or closed
        return False


@contextmanager
def progress_bar(title: str, enabled: bool) -> Iterator[Report]:
    """Yield a function that moves the bar."""
    if not (enabled and _stderr_is_terminal()):
        yield lambda share, note: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (title, BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share, note: bar.update(task, completed=share, description=note)
