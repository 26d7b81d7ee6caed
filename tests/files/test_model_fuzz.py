"""Files whose checksum is right but whose content is wrong, which only validation can stop."""

import copy
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import distspace as ds
from distspace.persistence.model_file import file_bytes, file_parts

FORMAT_1 = Path(__file__).parent / "format-1"
TRIALS = 200
ODD_VALUES = [None, -1, 0, 10**12, 1e300, float("nan"), "x", [], {"tuple": []}, {"array": "0"}]


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


def mutated_array(array, rng):
    if array.size and rng.random() < 0.6:
        array = array.copy()
        limits = np.iinfo(array.dtype) if array.dtype.kind in "iu" else None
        odd = [limits.max, limits.min, array.max() + 1] if limits else [np.nan, 1e30, -1, 0]
        array.flat[rng.integers(array.size)] = odd[rng.integers(len(odd))]
        return array
    array = np.atleast_1d(array)
    changes = [array[:-1], array[..., :-1], array[:0], array[None], array.astype(np.int16)]
    return np.ascontiguousarray([*changes, np.concatenate([array, array])][rng.integers(6)])


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_a_mutated_model_is_refused_or_safe_to_use(name, tmp_path):
    packed, arrays = file_parts(FORMAT_1 / f"{name}.dsm")
    rows = pl.read_csv(FORMAT_1 / "rows.csv", try_parse_dates=True)
    rng, path, refused = np.random.default_rng(0), tmp_path / "mutant.dsm", 0
    for _ in range(TRIALS):
        content, changed = copy.deepcopy(packed), dict(arrays)
        with warnings.catch_warnings(action="ignore"):
            if rng.random() < 0.6:
                key = rng.choice(sorted(arrays))
                changed[key] = mutated_array(arrays[key], rng)
            else:
                places = list(slots(content))
                node, key = places[rng.integers(len(places))]
                node[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
            path.write_bytes(file_bytes(content, changed))
            try:
                assert len(ds.load(path).predict(rows)) == len(rows)
            except ValueError:
                refused += 1
    assert refused > TRIALS / 3
