import os
import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_info

from distspace.support.threads import thread_count, thread_map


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
from distspace.models.tabular.networks import activate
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
