"""Time `solve` beside its peers: python -m benchmarks.solver [PATTERN ...] [--peers NAME ...]."""

import argparse
import multiprocessing
import os
import signal
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

import distspace as ds
from benchmarks.solver_peers import LOG_SCORE, SQUARED
from benchmarks.solver_problems import PROBLEMS

TOLERANCE = 1e-8


def certificate(columns, y, weights):
    """The loss and its gap, in plain NumPy, after moving the weights onto the simplex."""
    weights = np.maximum(weights, 0) / np.maximum(weights, 0).sum()
    prediction = columns @ weights
    if y is None:
        loss, slope = -np.log(prediction).mean(), -1 / prediction
    else:
        loss, slope = np.mean((prediction - y) ** 2), 2 * (prediction - y)
    gradient = slope @ columns / len(columns)
    return loss, gradient @ weights - gradient.min()


def timed(call, seconds=0.6):
    """The result, and the median time of as many calls as fit in `seconds`."""
    times, start = [], time.perf_counter()
    while not times or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - before)
    return result if isinstance(result, tuple) else (result, float(np.median(times)))


def capped(call, seconds):
    """`timed(call)` in a child process, or None if it fails or takes longer than `seconds`."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        os.setpgrp()  # so that R ends with it
        warnings.simplefilter("ignore")
        # SciPy's BLAS and NumPy's each spin threads, and on few cores they slow each other down.
        pools = ThreadpoolController()
        own = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
        pools.select(filepath=own).limit(limits=1)
        try:
            sender.send(timed(call))
        except Exception:
            sender.send(None)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    result = receiver.recv() if receiver.poll(seconds) else None
    if process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    return result


def compare(name, options):
    columns, y = PROBLEMS[name](np.random.default_rng(options.seed))
    own = np.asarray(columns, order=options.order)
    solve = partial(ds.solve, own, y, loss="log_score" if y is None else "squared")
    solve()
    time.sleep(0.2)  # BLAS threads spin for a while after making the problem
    solution, seconds = timed(solve)
    tracemalloc.start()
    solve()
    memory = tracemalloc.get_traced_memory()[1] / columns.nbytes
    tracemalloc.stop()
    one_pass = timed(partial(np.matmul, np.ones(len(own)), own), 0.2)[1]
    best, gap = certificate(columns, y, solution.weights)
    print(
        f"{name}: {1e3 * seconds:.3g} ms = {seconds / one_pass:.1f} passes, {solution.steps} steps,"
        f" gap {gap / abs(best):.0e}, {np.count_nonzero(solution.weights)} weights,"
        f" extra memory {memory:.0%}"
    )
    for peer, function in (LOG_SCORE if y is None else SQUARED).items():
        if options.peers is not None and peer not in options.peers:
            continue
        cap = options.cap or max(2.0, (40 if y is None else 15) * seconds)
        result = capped(partial(function, columns, y), cap)
        if result is None or result[0] is None:
            print(f"    {peer:9} no answer within {cap:.1f} s ({cap / seconds:.0f}x)")
            continue
        loss, gap = certificate(columns, y, result[0])
        print(
            f"    {peer:9} {1e3 * result[1]:9.2f} ms {result[1] / seconds:7.1f}x"
            f"  gap {gap / abs(best):.0e}  excess loss {(loss - best) / abs(best):.0e}"
            f"{'' if gap <= TOLERANCE * abs(best) else '  (not certified)'}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of problems' names")
    parser.add_argument("--peers", nargs="*")
    parser.add_argument("--cap", type=float, help="seconds allowed to each peer")
    parser.add_argument("--order", choices="CF", default="C")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in PROBLEMS:
        if any(pattern in name for pattern in options.patterns):
            compare(name, options)


if __name__ == "__main__":
    main()
