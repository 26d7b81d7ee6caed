"""Time the command line, its reader and model files: python -m benchmarks.shell [CASE ...]."""

import argparse
import contextlib
import functools
import gzip
import io
import multiprocessing
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import distspace as ds
from benchmarks.measuring import clocked, cost, header, row, tenfold
from distspace.cli import run
from distspace.cli.loading import load_table
from distspace.cli.reader.cells import Source

# The peers: what one would write in place of each command.
CATBOOST = """
import sys, catboost, pandas as pd
job, path, *_ = sys.argv[1:]
X = pd.read_csv(path)
y, text = X.pop("target"), list(X.select_dtypes("str"))
model = catboost.CatBoostClassifier() if y.dtype == "str" else catboost.CatBoostRegressor()
if job == "fit":
    model.set_params(verbose=0, cat_features=text, border_count=int(sys.argv[3]))
    model.fit(X, y).save_model("peer.cbm")
else:
    model.load_model("peer.cbm")
    answers = model.predict_proba(X) if y.dtype == "str" else model.predict(X)
    pd.DataFrame(answers).to_csv("peer.csv", index=False)
"""
NNLS = """
import sys, numpy as np, pandas as pd
from scipy.optimize import nnls
X = pd.read_csv(sys.argv[1])
errors = X.drop(columns="target").to_numpy() - X[["target"]].to_numpy()
root = np.linalg.cholesky(errors.T @ errors / len(X) + 1).T
weights = nnls(root, np.linalg.solve(root.T, np.ones(len(root))))[0]
print(weights / weights.sum())
"""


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


def counts(rows):
    whole = np.random.default_rng(2).integers(0, 3000, (rows, 12))
    return pl.DataFrame(whole).rename({"column_0": "target"})


def categories(rows):
    levels = np.random.default_rng(3).zipf(1.5, (rows, 20)) % 500
    text = pl.DataFrame(levels).select(pl.all().cast(pl.String).str.pad_start(5, "k"))
    return text.with_columns(target=(levels[:, :5] % 3).sum(axis=1) + numbers(rows, 2)["target"])


def classes(rows):
    ranks = pl.col("target").rank("ordinal") * 30 // (rows + 1)
    return numbers(rows).with_columns(target="class " + ranks.cast(pl.String))


def predictions(rows, models=20):
    rng = np.random.default_rng(4)
    y = rng.normal(size=rows)
    guesses = y[:, None] + rng.normal(size=(rows, models)) * rng.uniform(0.5, 2, models)
    return pl.DataFrame(guesses.round(5)).with_columns(target=y.round(5))


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def command(line):
    return lambda: python("-m", "distspace", *line.split())


def script(code, line):
    return lambda: python("-c", code, *line.split())


def in_process(line):
    def call():
        quiet = io.TextIOWrapper(io.BytesIO())
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            assert run(line.split()) == 0, line

    return call


def compare(name, ours, peer=None, repeats=3):
    """Prints the median times of two calls, made in turn."""
    calls = [ours, peer] if peer else [ours]
    times = np.median([[clocked(call)[1] for call in calls] for _ in range(repeats)], axis=0)
    row(name, *map(float, times), *([f"{times[0] / times[1]:.2f}"] if peer else ["", ""]))


def start():
    """Whole processes, on small inputs."""
    mixed(1000).write_csv("small.csv")
    mixed(1000).head(1).write_csv("one.csv")
    predictions(1000).write_csv("stack.csv")
    fit = "fit small.csv --target target -o small.dsm"
    for line in (fit, "show small.dsm", "stack stack.csv --target target"):
        in_process(line)()  # compiles the kernels
    header("Command", "Seconds", "Peer", "Ratio")
    compare("--help", command("--help"))
    compare("fit, 1,000 rows", command(fit), script(CATBOOST, "fit small.csv 254"))
    for name, table in {"predict": "one.csv", "evaluate": "small.csv"}.items():
        peer = script(CATBOOST, f"predict {table}")
        compare(f"{name} {table}", command(f"{name} small.dsm {table}"), peer)
    compare("stack", command("stack stack.csv --target target"), script(NNLS, "stack.csv"))
    compare("show", command("show small.dsm"))
    compare("show --plot", command("show small.dsm --plot small.png"), repeats=1)
    compare("demo", command("demo"), repeats=1)


def large():
    """Whole processes, on large inputs. Both models are fitted on the first 1,000 rows."""
    header("Command", "Seconds", "Peer", "Ratio")
    for name, table in {
        "mixed, 500,000 x 11": mixed(500_000),
        "wide, 10,000 x 1,000": numbers(10_000, 1000),
        "30 classes, 100,000 x 10": classes(100_000),
        "categories, 200,000 x 20": categories(200_000),
    }.items():
        table.write_csv("table.csv")
        table.head(1000).write_csv("small.csv")
        in_process("fit small.csv --target target -o small.dsm")()
        script(CATBOOST, "fit small.csv 16")()  # few borders: as many trees, sooner
        ours = command("predict small.dsm table.csv -o out.csv")
        compare(f"predict, {name}", ours, script(CATBOOST, "predict table.csv"), repeats=1)
    predictions(1_000_000).write_csv("stack.csv")
    ours = command("stack stack.csv --target target")
    compare("stack, 1,000,000 x 20", ours, script(NNLS, "stack.csv"), repeats=1)


def read():
    """Polars is told whatever it needs to read the file rightly."""
    path, table = Path("table"), mixed(200_000)
    csv = functools.partial(pl.read_csv, path, try_parse_dates=True)

    def case(name, peer=csv, repeats=3):
        compare(name, lambda: load_table(Source(path), "target"), peer, repeats)

    header("Table", "Seconds", "Polars", "Ratio")
    for name, plain in {
        "decimals, 200,000 x 11": numbers(200_000),
        "whole numbers, 200,000 x 12": counts(200_000),
        "decimals, 2,000 x 2,001": numbers(2000, 2000),
    }.items():
        plain.write_csv(path)
        case(name, lambda: pl.read_csv(path))
    table.write_csv(path)
    case("mixed, 200,000 x 12")
    table.write_csv(path, quote_style="non_numeric", null_value="NA")
    case("quoted, NA", lambda: csv(null_values="NA"))
    table.write_csv(path, separator=";", decimal_comma=True)
    case("semicolons, decimal commas", lambda: csv(separator=";", decimal_comma=True))
    text = table.write_csv(line_terminator="\r\n")
    path.write_bytes(text.encode("cp1252"))
    case("Windows-1252, CRLF", lambda: csv(encoding="cp1252"), 3)
    path.write_bytes(gzip.compress(text.encode(), 1))
    case("gzip", repeats=3)
    table.write_parquet(path)
    case("Parquet", lambda: pl.read_parquet(path))
    table[:30_000].write_excel(file := io.BytesIO())
    path.write_bytes(file.getvalue())
    case("xlsx, 30,000 rows", lambda: pl.read_excel(path), 3)
    table.with_columns(area="$" + pl.col("x0").cast(pl.String)).write_csv(path)
    case("a column of dollars", lambda: csv().select(pl.col("area").str.slice(1).cast(float)), 1)
    path.write_text(text.replace("Oslo", '5" pipe'), "utf-8", newline="")
    case("inch marks", lambda: csv(quote_char=None), 1)


def files():
    """`save` and `load` in a warm process, beside pickle, which neither checks nor flushes."""
    table, path = mixed(3000), Path("model.dsm")
    fitted = ds.DistributionRegressor().fit(table.drop("target"), table["target"])
    header("Call", "Seconds", "Pickle", "Ratio")
    peer = Path("model.pickle")
    compare(
        "save", lambda: ds.save(fitted, path), lambda: peer.write_bytes(pickle.dumps(fitted)), 9
    )
    compare("load", lambda: ds.load(path), lambda: pickle.loads(peer.read_bytes()), 9)
    print(f"{path.stat().st_size / 1e6:.1f} MB")


def warm_cost(warming, line):
    in_process(warming)()
    return cost(in_process(line))


def rows():
    """Ten times the rows. Each runs in a new process, since Polars reuses freed memory unseen, and
    after 300 rows, so that imports flatter no ratio."""

    def measure(lines):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(warm_cost, lines)

    def case(line, table=mixed, form="csv"):
        def written(count):
            getattr(table(count), f"write_{form}")(name := f"{table.__name__}-{count}.{form}")
            return line.format(name)

        return lambda count: (written(300), written(count))

    mixed(300).write_csv("small.csv")
    in_process("fit small.csv --target target -o small.dsm --effort fast")()
    predict = "predict small.dsm {} -o out."
    tenfold(
        {
            "fit --effort fast": (10_000, case("fit {} --target target -o m.dsm --effort fast")),
            "predict, CSV": (100_000, case(predict + "csv")),
            "predict, Parquet": (100_000, case(predict + "parquet", form="parquet")),
            "predict, xlsx": (5_000, case(predict + "csv", form="excel")),
            "evaluate": (100_000, case("evaluate small.dsm {}")),
            "stack": (100_000, case("stack {} --target target", predictions)),
        },
        measure,
    )


def interrupt():
    """Ctrl-C during the imports, the reading and the fit."""
    mixed(10**6).write_csv("table.csv")
    line = [sys.executable, "-m", "distspace", "fit", "table.csv", "--target", "target", "-o", "m"]
    header("Ctrl-C after", "Seconds to exit")
    for delay in (0.2, 0.7, 1.2, 2.0, 3.0, 5.0):
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            time.sleep(delay)
            process.send_signal(signal.SIGINT)
            row(delay, clocked(process.wait)[1])
            assert (process.returncode, process.stderr.read()) == (130, b"")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (start, large, read, files, rows, interrupt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    chosen = parser.parse_args().cases or cases
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in chosen:
            cases[name]()
