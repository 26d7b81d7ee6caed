"""A progress bar on standard error, drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Report: TypeAlias = Callable[[float, str], None]  # the share done, and a short note


@contextmanager
def progress_bar(title: str, enabled: bool) -> Iterator[Report]:
    """Yield a function that moves the bar."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda share, note: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (title, BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share, note: bar.update(task, completed=share, description=note)
