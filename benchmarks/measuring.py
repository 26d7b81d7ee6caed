"""Time, memory and Markdown tables, for every benchmark. Memory is read as Linux reports it."""

import ctypes
import gc
import json
import re
import time
from pathlib import Path


def clocked(function, *arguments, repeats=1, **options):
    """The result, and the shortest time that it took."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return result, min(times)


def megabytes(field):
    """One of this process's sizes: "VmRSS" now, "VmHWM" at its peak, or "RssAnon"."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def reset_peak():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be used again unseen
    Path("/proc/self/clear_refs").write_text("5")


def cost(call):
    """The seconds that a call takes, and the most resident megabytes that it adds."""
    reset_peak()
    before = megabytes("VmRSS")
    seconds = clocked(call)[1]
    return seconds, megabytes("VmHWM") - before


def read_runs(path):
    """The runs that a record holds; none if there is no such file."""
    known = path and path.exists()
    return list(map(json.loads, path.read_text().splitlines())) if known else []


def record_run(path, run):
    if path:
        with path.open("a") as file:
            print(json.dumps(run), file=file)


def row(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def tenfold(cases, measure=cost, repeats=1):
    """Prints what ten times the rows costs. `cases` maps a name to (rows, prepare), where
    `prepare(rows)` returns what `measure` takes: by default, the call to make."""
    header("Entry point", "Rows", "Seconds", "Time", "Megabytes", "Memory")
    for name, (rows, prepare) in cases.items():
        measure(prepare(rows))  # loads modules and kernels
        (short, small), (long, large) = (
            min(measure(task) for _ in range(repeats)) for task in map(prepare, (rows, 10 * rows))
        )
        row(
            name,
            f"{rows:,} to {10 * rows:,}",
            f"{short:.3g} to {long:.3g}",
            f"{long / short:.1f}×",
            f"{small:,.0f} to {large:,.0f}",
            f"{large / max(small, 1):.1f}×",  # under a megabyte is noise
        )
