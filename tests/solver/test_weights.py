"""Inputs with a known answer, and inputs that must be refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import distspace as ds
from distspace.solver import ConvergenceWarning, LikelihoodError, Status, solve_quietly
from distspace.solver.iteration import iterate

A = np.array([[0.9, 0.1]] * 3 + [[0.1, 0.9]])
A_OPTIMUM = [13 / 16, 3 / 16]
B, B_OPTIMUM = np.eye(2), np.array([0.8, 0.2])


def assert_solves(solution, expected, atol=1e-7):
    assert solution.converged
    assert solution.weights.min() >= 0
    assert abs(solution.weights.sum() - 1) < 1e-15
    assert_allclose(solution.weights, expected, atol=atol)


def test_log_likelihoods_far_below_underflow():
    solution = ds.solve(np.log(A) - 1000, loss="log_score", log=True)
    assert_solves(solution, A_OPTIMUM)
    assert solution.loss == pytest.approx(1000 - np.log(A @ A_OPTIMUM).mean(), rel=1e-13)


def test_a_log_likelihood_of_minus_infinity():
    logs = np.log(A)
    logs[3, 0] = -np.inf
    # 3·log(0.1 + 0.8a) + log(1 − a) peaks at a = 23/32
    assert_solves(ds.solve(logs, loss="log_score", log=True), [23 / 32, 9 / 32])


@pytest.mark.parametrize("scales", [[1e-310] * 4, [1e300, 1e-200, 1, 1e-30], [1e-80, 1, 1e80, 1]])
def test_each_row_of_likelihoods_has_its_own_unit(scales):
    solution = ds.solve(A * np.c_[scales], loss="log_score")
    assert_solves(solution, A_OPTIMUM)
    assert solution.loss == pytest.approx(-np.mean(np.log(A @ A_OPTIMUM) + np.log(scales)))


@pytest.mark.parametrize("init", [None, [0.1, 0.9]])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-5, 0), (1e7, 0), (1, 1e6), (1e-120, 0), (1e120, 0)]
)
def test_weights_do_not_depend_on_units(scale, shift, init):
    assert_solves(ds.solve(scale * B + shift, scale * B_OPTIMUM + shift, init=init), B_OPTIMUM)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_loss_beyond_float64_is_refused(scale):
    with pytest.raises(ValueError, match="rescale"):
        ds.solve(scale * B, scale * B_OPTIMUM)


def test_columns_that_all_equal_the_target():
    solution = ds.solve(np.ones((5, 3)), np.ones(5))
    assert (solution.converged, solution.loss, solution.gap) == (True, 0, 0)


def test_a_start_at_a_vertex():
    assert_solves(ds.solve(A, loss="log_score", init=[0, 1]), A_OPTIMUM)
    assert_solves(ds.solve(np.eye(2), loss="log_score", init=[0, 1]), [0.5, 0.5])


def test_a_start_at_the_optimum_takes_no_step_and_is_not_overwritten():
    init = np.array([13.0, 3.0])
    assert ds.solve(A, loss="log_score", init=init).steps == 0
    assert init.tolist() == [13, 3]


def test_a_zero_column_and_a_lone_column():
    solution = ds.solve(np.c_[A, np.zeros(4)], loss="log_score")
    assert_solves(solution, [*A_OPTIMUM, 0])
    assert solution.weights[2] == 0
    assert_solves(ds.solve(A[:, :1], loss="log_score"), [1])
    assert_solves(ds.solve(B[:, :1], B_OPTIMUM), [1])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("row", [[0, 0], [0.5, -0.1], [np.nan, 1], [np.inf, 1]])
def test_a_bad_row_of_likelihoods_is_named(row, kind):
    with pytest.raises(ValueError, match="row 4"):
        ds.solve(kind(np.vstack([A, row])), loss="log_score")


@pytest.mark.parametrize("log", [False, True])
def test_a_missing_likelihood_is_named_by_its_column(log):
    with pytest.raises(LikelihoodError, match="row 1, column 'wide' is nan"):
        ds.solve(pd.DataFrame({"thin": [1, 1], "wide": [1, None]}), loss="log_score", log=log)


def test_logarithms_are_advised_only_where_they_can_be_given():
    with pytest.raises(LikelihoodError, match="log=True"):
        ds.solve(np.log(A), loss="log_score")
    with pytest.raises(LikelihoodError, match=r"in every column$"):
        solve_quietly(0 * A, loss="log_score")
    with pytest.raises(LikelihoodError, match=r"in every column$"):
        ds.solve(A - np.inf, loss="log_score", log=True)


def test_sample_weights_count_rows():
    assert_solves(ds.solve(A[2:], loss="log_score", sample_weight=[3, 1]), A_OPTIMUM)


def test_rows_of_no_weight_change_nothing():
    weight = [1, 1, 1, 1, 0]
    assert_solves(
        ds.solve(np.vstack([A, [0, 0]]), loss="log_score", sample_weight=weight), A_OPTIMUM
    )
    columns, y = np.log([[1, 4], [1, 4], [1, 4]]), [1, 3, 1e9]
    columns[2] = 1e9
    assert_solves(ds.solve(columns, y, loss="poisson", sample_weight=[1, 1, 0]), [0.5, 0.5])


def test_copies_of_a_column_share_its_weight():
    weights = ds.solve(B[:, [0, 0, 1]], B_OPTIMUM).weights
    assert_allclose([weights[:2].sum(), weights[2]], B_OPTIMUM)


@pytest.mark.parametrize("kind", [np.array, sparse.csc_matrix, np.ma.masked_invalid])
@pytest.mark.parametrize(("rows", "count"), [(2, 3), (5000, 300)])
def test_a_missing_value_names_its_column(rows, count, kind):
    columns = np.eye(rows, count)
    columns[:, 2] = np.nan
    with pytest.raises(ValueError, match="column 2"):
        ds.solve(kind(columns), np.ones(rows))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frames_give_named_weights(frame):
    solution = ds.solve(frame({"ridge": [1, 0], "forest": [0.0, 1.0]}), pd.Series(B_OPTIMUM))
    assert solution.named_weights == pytest.approx({"ridge": 0.8, "forest": 0.2})
    with pytest.raises(ValueError, match="column 'forest'"):
        ds.solve(frame({"ridge": [1.0, 0.0], "forest": [None, 1.0]}), B_OPTIMUM)
    with pytest.raises(ValueError, match="column 'id'"):
        ds.solve(frame({"ridge": [1.0, 0.0], "id": ["a", "b"]}), B_OPTIMUM)


def test_a_series_of_weights_is_matched_by_name():
    frame = pd.DataFrame({"ridge": [1.0, 0.0], "forest": [0.0, 1.0]})
    for prior in (pd.Series({"forest": 0.3, "ridge": 0.7}), {"forest": 0.3, "ridge": 0.7}):
        assert_solves(ds.solve(frame, B_OPTIMUM, l2=1e9, prior=prior), [0.7, 0.3])


@pytest.mark.parametrize(
    ("v", "expected"),
    [
        (np.float32([2e8, 3e8]), [0, 1]),
        ([1e17, 0], [1, 0]),
        ([0.6, 0.3, -1], [0.65, 0.35, 0]),
        ([1e308, -1e308, -np.inf], [1, 0, 0]),
    ],
)
def test_projection(v, expected):
    assert_allclose(ds.project_simplex(v), expected, atol=1e-15)


def test_projection_is_the_nearest_point_of_each_row():
    v = np.random.default_rng(0).normal(size=(5, 9))
    nearest = [ds.solve(np.eye(9), row).weights for row in v]
    assert_allclose(ds.project_simplex(v), nearest, atol=1e-12)
    with pytest.raises(ValueError, match="NaN"):
        ds.project_simplex([np.nan, 1])


def test_the_step_limit_warns_and_leaves_weights_on_the_simplex():
    with pytest.warns(ConvergenceWarning, match="step limit"):
        solution = ds.solve(A, loss="log_score", init=[0, 1], max_steps=1)
    assert (solution.converged, solution.steps) == (False, 1)
    assert solution.weights.min() >= 0
    assert solution.weights.sum() == pytest.approx(1)
    assert 0 < solution.loss + np.log(A @ A_OPTIMUM).mean() <= solution.gap


def test_a_wrong_gradient_stalls():
    class Uphill(ds.losses.Logistic):
        def gradient(self, y, prediction):
            return -super().gradient(y, prediction)

    assert solve_quietly(B, [1, 0], loss=Uphill()).status is Status.STALLED


def test_the_iteration_keeps_the_clock_and_refuses_a_loss_that_is_not_finite():
    class State:
        loss, converged = 1.0, False

    seen = []
    run = iterate(State, lambda s: s, max_steps=2, callback=lambda *given: seen.append(given[0]))
    assert (run.status, seen) == (Status.STEP_LIMIT, [0, 1, 2])
    assert iterate(State, lambda s: s, max_steps=2, max_seconds=0).status is Status.TIME_LIMIT
    State.loss = np.nan
    with pytest.raises(FloatingPointError):
        iterate(State, lambda s: s, max_steps=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "needs y"),
        ({"y": [1, 2, 3]}, "2 rows"),
        ({"y": [1, np.nan]}, "row 1"),
        ({"y": np.ma.masked_equal([1, -999], -999)}, "row 1"),
        ({"columns": np.ones(2)}, "shape"),
        ({"columns": np.ones((2, 0))}, "shape"),
        ({"columns": B * 1j}, "real numbers"),
        ({"loss": "log_score"}, "with no y"),
        ({"log": True}, "log-likelihoods"),
        ({"init": [1, -1]}, "init"),
        ({"prior": [1]}, "prior"),
        ({"prior": [1, 0], "entropy": 1}, "positive prior"),
        ({"l2": -1}, "l2"),
        ({"tol": np.nan}, "tol"),
        ({"max_steps": -1}, "max_steps"),
        ({"sample_weight": [0, 0]}, "sample_weight"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.solve(**{"columns": B, "y": B_OPTIMUM} | arguments)
