import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from distspace.support import atomic, threads
from distspace.support.progress import progress_bar
from distspace.support.threads import serial_blas, thread_count, thread_map


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_thread_map_keeps_order_and_really_uses_threads():
    meeting = threading.Barrier(3, timeout=60)
    assert thread_map(lambda i: (meeting.wait(), i)[1], range(6), n_jobs=3) == list(range(6))


def test_blas_is_serial_inside_and_restored_after_an_error():
    before = blas_threads()
    assert set(thread_map(lambda _: blas_threads(), [0], 2)[0]) == {1}
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda i: 1 / i, [1, 0, 2], 2)
    assert blas_threads() == before


@pytest.fixture
def usual():
    """The limits outside any hold. Some builds of BLAS have only one thread."""
    with threadpool_limits(2, user_api="blas"):
        yield (before := blas_threads())
        assert blas_threads() == before


def held():
    with serial_blas():
        return set(blas_threads())


def test_any_thread_can_hold_blas(usual):
    assert held() == {1}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(held).result() == {1}
        assert held() == {1}
    assert joblib.Parallel(2, prefer="threads")(joblib.delayed(held)() for _ in "ab") == [{1}, {1}]


def test_blas_is_restored_by_whichever_thread_leaves_last(usual):
    hold = serial_blas()
    with ThreadPoolExecutor(1) as pool:
        with suppress(KeyboardInterrupt), serial_blas():
            pool.submit(hold.__enter__).result()
            raise KeyboardInterrupt
        assert set(blas_threads()) == {1}
        pool.submit(hold.__exit__, None, None, None).result()
        assert blas_threads() == usual


def test_a_limit_for_each_thread_is_set_and_restored_in_each(monkeypatch):
    class Library(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, count):
            self.num_threads = count

    library, meeting = Library(), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    assert thread_map(lambda _: (meeting.wait(), library.num_threads)[1], "ab", 2) == [1, 1]
    assert library.num_threads == 4


def test_work_goes_on_after_the_main_thread_has_ended():
    code = """
import threading
from distspace.support.threads import thread_map

def work():
    threading.main_thread().join()
    print(thread_map(abs, [-1, -2], 2))

threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 2]", done.stderr


def test_a_progress_bar_without_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    with progress_bar("fitting", True) as report:
        report(0.5, "")


def test_an_unfinished_file_is_removed_where_open_files_cannot_be(tmp_path, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path):
        if not file.closed:
            raise PermissionError
        unlink(path)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with pytest.raises(ValueError, match="closed"), atomic.replacing(tmp_path / "out") as file:  # noqa: PT012
        atomic.remove_unfinished()
        assert list(tmp_path.iterdir()) == []


def test_a_damaged_cache_file_costs_a_compilation(tmp_path):
    source = "from distspace.support.compiled import kernel\n@kernel\ndef twice(x): return 2 * x\n"
    (tmp_path / "kernels.py").write_text(source)
    code = f"""
import pathlib, sys
sys.path.insert(0, {str(tmp_path)!r})
import importlib, kernels

def hits():
    twice = importlib.reload(kernels).twice
    assert twice(2) == 4
    return len(twice.stats.cache_hits)

hits()
folder = pathlib.Path(kernels.twice.stats.cache_path)
for pattern in ("*.nbi", "*.nbc"):
    for damage in (b"", b"not a pickle"):
        next(folder.glob(pattern)).write_bytes(damage)
        assert (hits(), hits()) == (0, 1)
for pattern in ("*.nbc", "*.nbi"):  # not even root can write a file over a folder
    (path := next(folder.glob(pattern))).unlink()
    path.mkdir()
    assert hits() == 0
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_a_worker_process_keeps_to_its_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(), thread_count(3)) == (1, 3)


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, distspace; sys.exit(len({'numpy', 'torch', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_kernels_run_and_say_so_where_no_cache_can_be_written(tmp_path):
    # Root can write anywhere, so Numba is told to look only in a folder that cannot exist.
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    code = """
import numpy as np, distspace as ds
from distspace.models.network.components import activate
ds.DistributionRegressor()
result = np.empty((2, 1), np.float32)
activate(np.zeros((1, 1), np.float32), result)
print(activate.stats.cache_path, result.ravel().tolist())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout.strip() == "None [0.0, 1.0]"
    assert "compiling" in done.stderr
