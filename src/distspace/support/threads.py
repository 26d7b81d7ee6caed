"""Serial kernels on a pool of threads, with BLAS held to one thread meanwhile."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from numbers import Integral
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_cores = functools.cache(joblib.cpu_count)


def thread_count(n_jobs: int | None = None) -> int:
    """Threads to use. None is every core, or `OMP_NUM_THREADS`, which joblib's workers set."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        return max(1, min(int(limit), _cores())) if limit.isdigit() else int(_cores())
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be an integer other than 0, or None, not {n_jobs!r}")
    return n_jobs if n_jobs > 0 else max(1, int(_cores()) + 1 + n_jobs)


class _Shared:
    """What the threads of one process share. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.blas_holders: set[object] = set()
        self.blas_threads: dict[Any, int] = {}  # what each limited library had before
        self.in_pool = threading.local()
        self.pool = ThreadPoolExecutor(thread_name_prefix="distspace", max_workers=256)


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]


@functools.cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, count: int) -> None:
    """From threadpoolctl 3.8, OpenBLAS obeys only the thread that set it, until it is released."""
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=False)


def _restore(threads: dict[Any, int]) -> None:
    for library, count in threads.items():
        _set_threads(library, count)
    threads.clear()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread.

    Under MKL or OpenMP each thread has a limit of its own, and restores it. Otherwise there is one
    for the whole process, and the last holder to leave restores it.
    """
    holder = object()
    own: dict[Any, int] = {}
    try:  # entered first, so that Ctrl-C on the way in is undone too
        with _shared.lock:
            _shared.blas_holders.add(holder)
            for library in _blas_libraries():
                if (count := library.num_threads or 1) > 1:
                    layer = getattr(library, "threading_layer", None)
                    per_thread = library.internal_api == "mkl" or (
                        library.internal_api == "openblas" and layer == "openmp"
                    )
                    (own if per_thread else _shared.blas_threads)[library] = count
                    _set_threads(library, 1)
        yield
    finally:
        with _shared.lock:
            _shared.blas_holders.discard(holder)
            _restore(own)
            if not _shared.blas_holders:
                _restore(_shared.blas_threads)


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None
) -> list[Result]:
    """`[function(item) for item in items]` on threads. A nested call runs serially."""
    tasks = list(items)
    results: dict[int, Result] = {}
    waiting = list(reversed(range(len(tasks))))
    nested = getattr(_shared.in_pool, "active", False)

    def drain() -> None:
        _shared.in_pool.active = True
        try:
            while True:
                with _shared.lock:
                    if not waiting:
                        return
                    index = waiting.pop()
                results[index] = function(tasks[index])
        finally:
            with _shared.lock:
                waiting.clear()  # after an error or Ctrl-C, the others take nothing more
            _shared.in_pool.active = nested

    helpers = 0 if nested else min(thread_count(n_jobs), len(tasks)) - 1
    with serial_blas():
        futures = []
        with suppress(RuntimeError):  # the pool closes when the main thread ends: work alone then
            for _ in range(helpers):
                futures.append(_shared.pool.submit(serial_blas()(drain)))
        drain()
        for future in futures:
            future.result()
    return [results[index] for index in range(len(tasks))]
