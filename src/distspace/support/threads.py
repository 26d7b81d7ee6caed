"""Serial kernels on a pool of threads, with BLAS held to one thread meanwhile."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
        self.blas_holders = 0
        self.blas_limit: Any = None
        self.in_pool = threading.local()
        self.pool = ThreadPoolExecutor(thread_name_prefix="distspace", max_workers=256)


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]
_blas = functools.cache(ThreadpoolController)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is process-wide, so the last one out restores it."""
    with _shared.lock:
        if _shared.blas_holders == 0:
            _shared.blas_limit = _blas().limit(limits=1, user_api="blas")
        _shared.blas_holders += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.blas_holders -= 1
            if _shared.blas_holders == 0:
                _shared.blas_limit.restore_original_limits()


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
        futures = [_shared.pool.submit(drain) for _ in range(helpers)]
        drain()
        for future in futures:
            future.result()
    return [results[index] for index in range(len(tasks))]
