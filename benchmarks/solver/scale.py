"""`solve` on columns beyond memory, and on worker processes."""

import threading
from functools import partial

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait

import distspace as ds
from benchmarks.measuring import clocked, header, megabytes, row
from distspace.solver import solve_quietly


def chunk(index, rows, count, dense=False):
    """Rows of model predictions, with the target as the last column."""
    skill, rng = np.random.default_rng(0), np.random.default_rng([1, index])
    values = rng.random((rows, count + 1))
    values -= 0.5
    values *= np.append(skill.uniform(1, 1.5 if dense else 3, count), 1)
    values += rng.normal(size=(rows, 3)) @ np.c_[skill.uniform(0, not dense, (3, count)), [0] * 3]
    return values


def write(path):
    columns = np.lib.format.open_memmap(path, "w+", np.float64, (5_000_000, 200))
    y = np.empty(len(columns))
    for index, start in enumerate(range(0, len(y), 10_000)):
        values = chunk(index, 10_000, 200)
        columns[start : start + 10_000], y[start : start + 10_000] = values[:, :-1], values[:, -1]
    columns.flush()
    np.save(path.with_suffix(".y.npy"), y)


def memory(options):
    """The file is written if it is missing, and left for another run."""
    if not options.file.exists():
        write(options.file)
    columns, y = np.load(options.file, "r"), np.load(options.file.with_suffix(".y.npy"), "r")
    sizes = []

    def watch():  # Linux keeps no peak of anonymous memory
        while not threading.Event().wait(0.005):
            sizes.append(megabytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    header("Loss", "Seconds", "Steps", "Peak anonymous MB")
    for loss in ("squared", "huber"):
        solution, seconds = clocked(ds.solve, columns, y, loss=loss)
        row(loss, seconds, solution.steps, max(sizes))


def own_part(index, rows, count, dense):
    values = chunk(index, rows, count, dense)
    return np.ascontiguousarray(values[:, :-1]), values[:, -1].copy()


def workers(options):
    header("Workers", "Loss", "Shape", "Weights", "Seconds", "Steps", "MB in the largest step")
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
                solution, seconds = clocked(solve, repeats=3)
                traffic = max(np.diff(sent[: solution.steps + 1]), default=np.nan) / 1e6
                used = np.count_nonzero(solution.weights)
                row(size, loss, columns.shape, used, seconds, solution.steps, traffic)
                del columns, y, solve
