import json
import pickle
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
import safetensors.numpy
from files.forms import FRAME
from sklearn.model_selection import KFold

import distspace as ds
from distspace.losses import Squared
from distspace.persistence import model_file
from distspace.persistence.model_file import file_bytes
from distspace.support.stored import STORED_CLASSES, UserCode

X, LABELS = FRAME.drop("label"), FRAME["label"].to_numpy()


@dataclass(frozen=True)
class Box:
    content: object
    sizes: tuple[int, ...] = ()
    cache: object = field(default=None, metadata={"stored": False})


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setitem(STORED_CLASSES, "box", Box)
    return tmp_path / "model.dsm"


@pytest.fixture(scope="module")
def classifier():
    return ds.DistributionClassifier("fast").fit(X, LABELS)


def test_every_kind_of_value_comes_back(path):
    plain = (None, True, 2**70, 0.1, np.inf, "é\ud800", [1, (2,)], {3: "a", "array": "0"}, Box(1))
    arrays = [np.asfortranarray(np.arange(6.0).reshape(2, 3)), np.zeros((0, 2), np.int8)]
    arrays += [np.array(2.5, np.float32), np.arange(9)[::2], np.array([True]), np.ones(2, ">f8")]
    ds.save(Box((plain, arrays, arrays[0], np.int32(4)), cache=object()), path)
    loaded = ds.load(path)
    assert (loaded.content[0], loaded.content[3], loaded.cache) == (plain, 4, None)
    for before, after in zip(arrays, loaded.content[1], strict=True):
        assert (after.shape, after.dtype.name) == (before.shape, before.dtype.name)
        assert np.array_equal(before, after)
    assert loaded.content[2] is loaded.content[1][0]


def test_user_code_is_left_out_and_given_again(path):
    class Own(Squared):
        pass

    first, second, loss = UserCode(), UserCode(), Own()
    ds.save(Box((Box(first), second, first, loss)), path)
    assert ds.load(path, [first, second], loss) == Box((Box(first), second, first, loss))
    for given, advice in [((), "model=..."), ((first,), r"model=\["), (([1, 2],), "loss=...")]:
        with pytest.raises(ValueError, match=f"your own code.*{advice}"):
            ds.load(path, *given)


def test_a_mixture_over_a_function(path):
    model = ds.FunctionModel(lambda w, X: np.sin(X @ w.T), bounds=[(0.1, 4.0)])
    x = np.linspace(0, 3, 40)[:, None]
    mixture = ds.fit(model, x, np.sin(2 * x[:, 0]), basis=ds.Basis.grid(model.bounds, 16))
    ds.save(mixture, path)
    assert np.array_equal(ds.load(path, model=model).predict(x), mixture.predict(x))


def test_an_estimator_keeps_its_parameters_and_predictions(path):
    fitted = ds.DistributionClassifier("fast", class_weight={0: 2.0}, cv=KFold(2), random_state=3)
    fitted.fit(X, (LABELS == "yes").astype(int))
    ds.save(fitted, path)
    loaded, first = ds.load(path), path.read_bytes()
    assert loaded.get_params() == fitted.get_params() | {"cv": None}
    assert np.array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    ds.save(fitted, path)
    assert path.read_bytes() == first


def test_what_cannot_be_saved(path):
    with pytest.raises(ValueError, match="not fitted"):
        ds.save(ds.DistributionRegressor(), path)
    with pytest.raises(TypeError, match="cannot save a KFold"):
        ds.save(KFold(), path)
    with pytest.raises(TypeError, match="cannot hold this ndarray"):
        ds.save(Box(np.array([print])), path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"a,b\n1,2\n" * 9,
        pickle.dumps({"a": 1}),
        safetensors.numpy.save({"weight": np.ones(3)}),
        safetensors.numpy.save({}, {"distspace": "[" * 10**5}),
        safetensors.numpy.save({}, {"distspace": json.dumps({"format": "1"})}),
    ],
    ids=range(6),
)
def test_foreign_files_are_refused(data, path):
    path.write_bytes(data)
    with pytest.raises(ValueError, match="not a distspace model file"):
        ds.load(path)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(model_file, "FORMAT_VERSION", 99)
        ds.save(Box(1), path)
    with pytest.raises(ValueError, match=r"has format 99.*upgrade"):
        ds.load(path)


@pytest.mark.parametrize(
    "packed",
    [
        {"fitted": {"class": "tabnanny/check", "fields": {}}},
        {"fitted": {"class": "box", "fields": {"content": 1, "cache": 2}}},
        {"fitted": {"class": "box", "fields": {"content": 1, "sizes": {"tuple": ["3"]}}}},
        {"fitted": {"class": "box", "fields": {"content": 1}}, "estimator": "load"},
        {
            "fitted": {"class": "box", "fields": {"content": 1}},
            "estimator": "DistributionRegressor",
            "parameters": {"dict": []},
        },
        {"fitted": 1},
    ],
)
def test_a_file_builds_only_what_is_declared(packed, path):
    path.write_bytes(file_bytes(packed | {"schema": None}, {}))
    with pytest.raises(ValueError, match="not a valid model"):
        ds.load(path)
    assert "tabnanny" not in sys.modules


def test_any_cut_or_flipped_bit_is_refused(classifier, path):
    ds.save(classifier, path)
    data, rng = path.read_bytes(), np.random.default_rng(0)
    header = 8 + int.from_bytes(data[:8], "little")
    for place in [*rng.integers(0, header, 60), *rng.integers(header, len(data), 40)]:
        flipped = bytearray(data)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (data[:place], flipped):
            path.write_bytes(damaged)
            try:
                loaded = ds.load(path)
            except ValueError as error:
                assert "damaged" in str(error) or "format" in str(error)  # noqa: PT017
            else:  # the flip changed a number's spelling and not its value: 1e-05 to 1E-05
                assert np.array_equal(loaded.predict_proba(X), classifier.predict_proba(X))


def test_a_header_that_safetensors_could_not_read_is_refused_first(path):
    ds.save(Box("kept"), path)
    with pytest.raises(ValueError, match="has room for 100"):
        ds.save(Box("é" * 15_000_000), path)  # each is written as an escape, escaped again
    assert ds.load(path).content == "kept"
