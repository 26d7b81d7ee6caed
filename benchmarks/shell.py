"""Time the command line and its reader: python -m benchmarks.shell [CASE ...]."""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from distspace.files.reader import read_table
from distspace.files.sources import Source


def numbers(rows, columns=10):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(0, 3, columns)
    y = np.sin(X[:, 0] / X[:, 0].std()) + X[:, 1] / X[:, 1].std() + rng.normal(0, 0.1, rows)
    names = [f"x{place}" for place in range(columns)]
    return pl.DataFrame(X.round(5), names, orient="row").with_columns(target=y.round(5))


def mixed(rows):
    """Six columns of decimals, one with gaps; two of counts, two of categories, one of dates."""
    rng = np.random.default_rng(1)
    return numbers(rows, 6).with_columns(
        x5=pl.when(pl.col("x4") > pl.col("x4").quantile(0.1)).then("x5"),
        rooms=rng.integers(1, 9, rows),
        area=rng.integers(20, 4000, rows),
        city=pl.Series(["Oslo", "Köln", "New York", "Lima"]).gather(rng.integers(0, 4, rows)),
        seller="seller " + pl.Series(rng.integers(0, 1000, rows)).cast(pl.String),
        sold=pl.Series(rng.integers(18_000, 20_000, rows)).cast(pl.Date),
    )


# Each case: its table, how it is written, and what Polars must be told to read it rightly.
READS = {
    "numbers, 1,000,000 x 11": (lambda: numbers(10**6), {}, {}),
    "mixed, 1,000,000 x 12": (lambda: mixed(10**6), {}, {"try_parse_dates": True}),
    "mixed, quoted, NA": (
        lambda: mixed(10**6),
        {"quote_style": "non_numeric", "null_value": "NA"},
        {"try_parse_dates": True, "null_values": "NA"},
    ),
    "mixed, semicolons, decimal commas": (
        lambda: mixed(10**6),
        {"separator": ";", "decimal_comma": True},
        {"separator": ";", "decimal_comma": True, "try_parse_dates": True},
    ),
    "wide, 5,000 x 2,001": (lambda: numbers(5000, 2000), {}, {}),
}


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def command(*arguments):
    """Run the command in a fresh process, and return its peak resident memory in MB."""
    line = [sys.executable, "-m", "distspace", *arguments]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        peak = 0
        # The figure in `getrusage` would include what this process held when it forked.
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            for row in status.read_text().splitlines():
                peak = int(row.split()[1]) if row.startswith("VmHWM") else peak
            time.sleep(0.01)
    assert process.returncode == 0, line
    return peak / 1024


def start():
    mixed(1000).write_csv("small.csv")
    mixed(1000).head(1).write_csv("one.csv")
    fit = ("fit", "small.csv", "--target", "target", "-o", "small.dsm")
    lines = {
        "--help": ("--help",),
        "fit, 1,000 rows": fit,
        "predict, 1 row": ("predict", "small.dsm", "one.csv"),
    }
    for name, arguments in lines.items():
        times = [seconds(command, *arguments) for _ in range(3)]
        print(f"{name:36} {statistics.median(times):6.2f} s", flush=True)


def read():
    for name, (table, written, told) in READS.items():
        table().write_csv("table.csv", **written)
        source = Source(Path("table.csv"))
        pairs = [
            (seconds(read_table, source, "target"), seconds(pl.read_csv, "table.csv", **told))
            for _ in range(5)
        ]
        ours, theirs = np.median(pairs, axis=0)
        size = os.path.getsize("table.csv") / 1e6
        print(
            f"{name:36} {size:4.0f} MB  ours {ours:.3f} s  Polars {theirs:.3f} s  "
            f"ratio {ours / theirs:.2f}",
            flush=True,
        )


def stream():
    mixed(300).write_csv("small.csv")
    command("fit", "small.csv", "--target", "target", "-o", "small.dsm", "--effort", "fast")
    for suffix in ("csv", "parquet"):
        for rows in (750_000, 3_000_000):
            getattr(mixed(rows), f"write_{suffix}")(f"table.{suffix}")
            before = time.perf_counter()
            peak = command("predict", "small.dsm", f"table.{suffix}", "-o", f"out.{suffix}")
            elapsed = time.perf_counter() - before
            print(
                f"predict, {rows:9,} rows, {suffix:8} {elapsed:6.1f} s {peak:5.0f} MB", flush=True
            )


def interrupt():
    """Ctrl-C during the imports, the reading and the fit."""
    mixed(10**6).write_csv("table.csv")
    line = [sys.executable, "-m", "distspace", "fit", "table.csv", "--target", "target", "-o", "m"]
    for delay in (0.2, 1.0, 1.7, 2.0, 3.0, 6.0):
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            time.sleep(delay)
            process.send_signal(signal.SIGINT)
            stop = seconds(process.wait)
            errors = process.stderr.read()
        assert (process.returncode, errors) == (130, b""), errors
        print(f"Ctrl-C after {delay:.1f} s stops in {stop:.2f} s", flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (start, read, stream, interrupt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    chosen = parser.parse_args().cases or cases
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in chosen:
            cases[name]()
