"""Timing, Markdown tables and figures."""

import time
from pathlib import Path

from matplotlib import pyplot

FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def clocked(function, *arguments, repeats=1, **options):
    """The result, and the shortest time that it took."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return result, min(times)


def row(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def panels(count, width=4.4):
    pyplot.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    return pyplot.subplots(1, count, figsize=(width * count, 3.3), layout="constrained")


def save(figure, name):
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=90, pil_kwargs={"optimize": True})
    pyplot.close(figure)
