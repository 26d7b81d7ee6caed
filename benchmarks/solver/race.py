"""`solve` beside other solvers, each held to the same gap."""

import multiprocessing
import os
import signal
import time
import warnings
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

import distspace as ds
from benchmarks.measuring import clocked, cost, header, row
from benchmarks.solver.peers import TOLERANCE, objective, peers_for
from benchmarks.solver.problems import PROBLEMS

# By name, `solve` would set these widths from the data, and solve another problem than the peers.
PEERS_WIDTHS = {"huber": ds.losses.Huber(1.0), "quantile": ds.losses.Quantile(0.5, 0.01)}


def typical(call, seconds=0.4):
    """The result, and the median time of as many calls as fit in `seconds`."""
    times, start = [], time.perf_counter()
    while not times or time.perf_counter() - start < seconds:
        result, taken = clocked(call)
        times.append(taken)
    return result, float(np.median(times))


def capped(call, seconds):
    """`typical(call)` in a child process, or None if it fails or takes longer than `seconds`."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        os.setpgrp()  # so that R ends with it
        warnings.simplefilter("ignore")
        # SciPy's BLAS and NumPy's each spin threads, and on few cores they slow each other down.
        pools = ThreadpoolController()
        own = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
        pools.select(filepath=own).limit(limits=1)
        try:
            result, taken = typical(call, 0.25)
            sender.send(result if isinstance(result, tuple) else (result, taken))
        except Exception:
            sender.send(None)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    result = receiver.recv() if receiver.poll(seconds) else None
    if process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    return result


def relative_gap(columns, y, loss, weights):
    """In plain NumPy, after moving the weights onto the simplex."""
    weights = np.maximum(weights, 0) / np.maximum(weights, 0).sum()
    value, gradient = objective(columns, y, loss, weights)
    return (gradient @ weights - gradient.min()) / abs(value)


def race(options):
    header("Problem", "Weights", "ms", "Passes", "Memory", "Peer", "ms", "Speed-up", "Other peers")
    for name, (loss, make) in options.chosen(PROBLEMS).items():
        columns, y = make(np.random.default_rng(0))
        gap = partial(relative_gap, columns, y, loss)
        solve = partial(ds.solve, columns, y, loss=PEERS_WIDTHS.get(loss, loss))
        solve()
        time.sleep(0.2)  # BLAS threads spin for a while after making the problem
        solution, seconds = typical(solve)
        assert gap(solution.weights) <= TOLERANCE
        memory = cost(solve)[1] * 1e6 / (8 * columns.size)
        flat = columns.reshape(columns.shape[0], -1)
        one_pass = typical(partial(flat.T.dot, np.ones(columns.shape[0])), 0.1)[1]

        correct, others = [], []
        for peer, function in peers_for(columns, loss).items():
            if options.peers is not None and peer not in options.peers:
                continue
            # Once one is correct, another matters only if it is faster.
            cap = 0.6 + 2 * min(correct)[0] if correct else options.cap or max(2, 20 * seconds)
            weights, taken = capped(partial(function, columns, y), cap) or (None, cap)
            if weights is None:
                others.append(f"{peer}: no answer in {cap:.2g} s")
            elif gap(weights) <= TOLERANCE:
                correct.append((taken, peer))
            else:
                others.append(f"{peer}: gap {gap(weights):.0e} in {1e3 * taken:.3g} ms")
        (taken, peer), *slower = sorted(correct) or [(np.nan, "none")]
        row(
            *(name, np.count_nonzero(solution.weights), 1e3 * seconds, seconds / one_pass),
            *(f"{memory:.0%}", peer, 1e3 * taken, f"{taken / seconds:.1f}×"),
            "; ".join([f"{peer}: {1e3 * taken:.3g} ms" for taken, peer in slower] + others),
        )
