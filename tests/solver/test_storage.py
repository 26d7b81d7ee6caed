"""Every kind of columns gives the answer of a plain array."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import distspace as ds
from distspace.solver.tiles import Computed, tile_of

STORAGE = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "float32": np.float32,
    "Fortran float32": lambda values: np.asfortranarray(values, np.float32),
    "float16": np.float16,
    "integers": np.int64,
    "big-endian": lambda values: values.astype(">f8"),
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "sparse": sparse.csr_array,
    "computed": lambda values: Computed(values.__getitem__, values.shape),
}


def whole_numbers(rows, count, density):
    """Columns that every type holds exactly, with no empty row."""
    rng = np.random.default_rng(0)
    values = rng.integers(1, 9, (rows, count)) * (rng.random((rows, count)) < density)
    values[np.arange(rows), rng.integers(count, size=rows)] = 1
    return values.astype(float), values[:, :5].mean(axis=1) + rng.normal(size=rows)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("chosen", [[5, 0, 17], range(40), range(39, -1, -1)])
def test_each_tile_equals_plain_numpy(storage, chosen):
    values, _ = whole_numbers(50, 40, 0.03)
    rows, chosen = slice(7, 44), np.array(chosen)
    tile, rng = tile_of(STORAGE[storage](values), rows), np.random.default_rng(0)
    (centre, slope), weights = rng.normal(size=(2, 37)), rng.dirichlet(np.ones(len(chosen)))
    plain = values[rows] - centre[:, None]
    assert_allclose(tile.times(chosen, weights, centre), plain[:, chosen] @ weights)
    assert_allclose(tile.transposed_times(slope, centre), slope @ plain)
    block = tile.scaled(chosen, centre, slope)
    if sparse.issparse(block):  # left uncentred
        block = block.toarray() - (centre * slope)[:, None]
    assert_allclose(block, plain[:, chosen] * slope[:, None])


@pytest.mark.parametrize("storage", ["C", "Fortran", "integers", "computed"])
def test_a_tile_of_several_outputs_equals_plain_numpy(storage):
    rng, rows, chosen = np.random.default_rng(0), slice(7, 44), np.array([5, 0, 2])
    values = rng.integers(9, size=(50, 6, 4)).astype(float)
    (centre, slope), weights = rng.normal(size=(2, 37, 4)), rng.dirichlet(np.ones(3))
    tile, plain = tile_of(STORAGE[storage](values), rows), values[rows] - centre[:, None]
    assert_allclose(tile.times(chosen, weights, centre), weights @ plain[:, chosen])
    assert_allclose(tile.transposed_times(slope, centre), np.einsum("nkc,nc->k", plain, slope))
    scale = rng.random(37)
    assert_allclose(tile.scaled(chosen, centre, scale), plain[:, chosen] * scale[:, None, None])


@pytest.mark.parametrize("shape", [(1, 5), (30, 40), (200, 10)])
def test_the_shortcut_for_tiny_arrays_equals_the_full_path(shape):
    rng = np.random.default_rng(0)
    columns, y = 2 + rng.normal(size=shape), rng.normal(size=shape[0]) - 1
    short, full = ds.solve(columns, y), ds.solve(columns, y, init=np.ones(shape[1]))
    assert_allclose(short.weights, full.weights, atol=1e-12)
    assert (short.loss, short.gap) == pytest.approx((full.loss, full.gap), abs=1e-12)


@pytest.mark.parametrize("loss", ["squared", "huber", "log_score"])
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_each_storage_gives_the_same_weights(loss, density, tmp_path):
    values, y = whole_numbers(4500, 170, density)
    y = None if loss == "log_score" else y
    expected = ds.solve(values, y, loss=loss, tol=1e-10)
    np.save(tmp_path / "columns.npy", values)
    mapped = np.load(tmp_path / "columns.npy", mmap_mode="r")
    for columns in [
        mapped,
        sparse.coo_matrix(values),
        *(make(values) for make in STORAGE.values()),
    ]:
        solution = ds.solve(columns, y, loss=loss, tol=1e-10)
        assert solution.loss == pytest.approx(expected.loss, rel=1e-10)
        assert_allclose(solution.weights, expected.weights, atol=1e-7)


def test_the_result_is_the_same_on_any_number_of_threads(monkeypatch):
    values, y = whole_numbers(20_000, 100, 0.5)
    results = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(ds.solve(values, y, loss="huber").weights)
    assert_array_equal(*results)


@pytest.mark.parametrize("storage", ["C", "Fortran", "float32", "mapped logarithms"])
def test_the_columns_are_not_copied(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    values, y = whole_numbers(40_000, 300, 1)
    if storage in STORAGE:
        columns, options = STORAGE[storage](values), {"y": y}
    else:
        np.save(tmp_path / "columns.npy", -((y[:, None] - np.linspace(0, 9, 300)) ** 2))
        columns = np.load(tmp_path / "columns.npy", mmap_mode="r")
        options = {"loss": "log_score", "log": True}
    ds.solve(columns, **options)  # compiles
    tracemalloc.start()
    ds.solve(columns, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (0.25 if storage in STORAGE else 0.5) * columns.nbytes


@pytest.mark.parametrize("count", [20, 100])
@pytest.mark.parametrize("chunked", [False, True])
def test_few_sparse_columns_are_fitted_to_the_target(count, chunked):
    import dask.array as da

    columns = sparse.random_array((600, count), density=0.05, rng=0, format="csr")
    truth = np.append([0.7, 0.3], np.zeros(count - 2))
    y = columns @ truth
    if chunked:
        columns = da.from_array(columns.toarray(), chunks=(300, -1)).map_blocks(sparse.csc_matrix)
    solution = ds.solve(columns, y)
    assert solution.converged
    assert_allclose(solution.weights, truth, atol=1e-7)
