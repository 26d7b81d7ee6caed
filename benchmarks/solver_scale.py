"""`solve` and `fit` beyond memory: python -m benchmarks.solver_scale CASE ... (Linux).

`write` makes the 8 GB file that `memory` reads; delete it afterwards.
"""

import argparse
import re
import threading
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import distspace as ds
from benchmarks.solver_problems import location_mixture, predictions
from distspace.solver import solve_quietly


def chunk(index, rows, count, dense=False):
    """Rows of model predictions, with the target as the last column."""
    skill, rng = np.random.default_rng(0), np.random.default_rng([1, index])
    values = rng.random((rows, count + 1))
    values -= 0.5
    values *= np.append(skill.uniform(1, 1.5 if dense else 3, count), 1)
    values += rng.normal(size=(rows, 3)) @ np.c_[skill.uniform(0, not dense, (3, count)), [0] * 3]
    return values


def write(options):
    columns = np.lib.format.open_memmap(options.file, "w+", np.float64, (5_000_000, 200))
    y = np.empty(len(columns))
    for index, start in enumerate(range(0, len(y), 10_000)):
        values = chunk(index, 10_000, 200)
        columns[start : start + 10_000], y[start : start + 10_000] = values[:, :-1], values[:, -1]
    columns.flush()
    np.save(options.file.with_suffix(".y.npy"), y)


def memory(options):
    columns, y = np.load(options.file, "r"), np.load(options.file.with_suffix(".y.npy"), "r")
    for name, solve in {
        "squared": partial(ds.solve, columns, y),
        "huber": partial(ds.solve, columns, y, loss="huber"),
    }.items():
        sizes, done = [], threading.Event()

        def watch(sizes=sizes, done=done):
            while not done.wait(0.005):
                status = Path("/proc/self/status").read_text()
                sizes.append(1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1]))

        threading.Thread(target=watch, daemon=True).start()
        solution, seconds = clocked(solve)
        done.set()
        print(
            f"{columns.nbytes / 1e9:.0f} GB, {name}: {seconds:.1f} s, {solution.steps} steps, gap"
            f" {solution.gap / solution.loss:.0e}, peak anonymous memory {max(sizes) / 1e9:.2f} GB"
        )


def clocked(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def own_part(index, rows, count, dense):
    values = chunk(index, rows, count, dense)
    return np.ascontiguousarray(values[:, :-1]), values[:, -1].copy()


def workers(options):
    import dask
    import dask.array as da
    import psutil
    from distributed import Client, wait

    for size in (1, 2):
        local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with Client(n_workers=size, **local):
            for loss, rows, count, dense in [
                ("squared", 125_000, 300, False),
                ("huber", 125_000, 300, False),
                ("huber", 50_000, 300, True),
            ]:
                parts = [dask.delayed(own_part, nout=2)(i, rows, count, dense) for i in range(8)]
                columns, y = dask.persist(
                    da.concatenate([da.from_delayed(a, (rows, count), float) for a, _ in parts]),
                    da.concatenate([da.from_delayed(b, (rows,), float) for _, b in parts]),
                    optimize_graph=False,
                )
                wait([columns, y])
                if loss == "squared":  # the workers import and load kernels
                    ds.solve(columns, y)
                sent = []

                def count_bytes(*_, sent=sent):
                    sent.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)

                solve = partial(solve_quietly, columns, y, loss=loss, callback=count_bytes)
                solution, seconds = clocked(solve)
                traffic = (
                    f", {max(np.diff(sent)) / 1e3:.0f} kB in the largest step" if sent[1:] else ""
                )
                print(
                    f"{size} workers, {loss}, {columns.shape}, {np.count_nonzero(solution.weights)}"
                    f" weights: {seconds:.2f} s, {solution.steps} steps{traffic}"
                )
                del columns, y, solve


def rows(options):
    def waves(rng, count):
        path = options.file.with_suffix(".x.npy")
        np.save(path, x := rng.uniform(-2, 2, count))
        model = ds.FunctionModel(lambda w, X: np.abs(X - w.T), [(-2, 2)])
        basis = ds.Basis.grid(model.bounds, 64, "point")
        y = 1 + x**2 / 4 + 0.1 * rng.normal(size=count)
        return partial(ds.fit, model, np.load(path, "r"), y, basis=basis)

    cases = {
        "solve, squared, 200 columns": lambda rng, n: partial(ds.solve, *predictions(rng, n, 200)),
        "solve, log score, 100 columns": lambda rng, n: partial(
            ds.solve, location_mixture(rng, n, 100)[0], loss="log_score"
        ),
        "fit, memory-mapped, 64 components": lambda rng, n: waves(rng, 4 * n),
        "npmle": lambda rng, n: partial(
            ds.npmle, rng.standard_t(4, n // 2) + rng.normal(size=n // 2)
        ),
    }
    for name, make in cases.items():
        found = []
        for count in (50_000, 500_000):
            call = make(np.random.default_rng(0), count)
            tracemalloc.start()
            call()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            found.append((clocked(call)[1], peak / 1e6))
        (small, small_peak), (large, large_peak) = found
        print(
            f"{name}: {small:.3f} s to {large:.3f} s ({large / small:.1f}x), {small_peak:.0f} MB to"
            f" {large_peak:.0f} MB ({large_peak / small_peak:.1f}x)"
        )
    options.file.with_suffix(".x.npy").unlink()


def main():
    cases = {case.__name__: case for case in (write, memory, workers, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--file", type=Path, default=Path("columns.npy"))
    options = parser.parse_args()
    for case in options.cases:
        cases[case](options)


if __name__ == "__main__":
    main()
