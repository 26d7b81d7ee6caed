"""`save` and `load`: safetensors files whose metadata describes the object that they hold."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

import distspace
from distspace.losses import Loss
from distspace.models.base import Model
from distspace.persistence.migrations import MIGRATIONS
from distspace.persistence.packing import MissingCodeError, Packer, can_pack, unpack
from distspace.support.arrays import Array
from distspace.support.atomic import replacing
from distspace.support.stored import STORED_CLASSES, UserCode

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
TABLE_ESTIMATORS = ("DistributionRegressor", "DistributionClassifier")
_SIGNS_OF_WRONG_CONTENT = (
    ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError
)  # fmt: skip


@dataclass(frozen=True)
class Saved:
    """The content of a model file.

    Attributes
    ----------
    estimator : str or None
        For a fitted table, the name of the class that `parameters` belong to.
    """

    fitted: Any
    estimator: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        kind = type(self.fitted)
        if kind not in STORED_CLASSES.values():
            raise ValueError("it holds nothing fitted")
        if not isinstance(self.parameters, dict):
            raise ValueError("its parameters are of another type")
        if self.estimator is None:
            return
        if kind is not STORED_CLASSES.get("table/fitted"):
            raise ValueError("its estimator holds no fitted table")
        if self.estimator != TABLE_ESTIMATORS[bool(self.fitted.labels)]:
            raise ValueError(f"its table was not fitted by a {self.estimator!r}")


def save(fitted: Any, path: str | os.PathLike[str], *, frozen: bool = True) -> None:
    """Write a model file, whole or not at all.

    It holds no code: a model or a loss of your own is left out, and must be given again to `load`.

    Parameters
    ----------
    fitted : Mixture, Bootstrap, MixingDistribution, DistributionRegressor or DistributionClassifier
        What to write.
    path : str or path
        Any earlier file there is replaced.
    frozen : bool, default True
        Include a `TorchModel`'s frozen parameters. Without them, `load` needs a module that has
        the same ones, and checks that it does.

    Returns
    -------
    None

    Raises
    ------
    TypeError
        If it holds a fitted scikit-learn estimator, or anything else that a file cannot.

    Examples
    --------
    >>> ds.save(ds.npmle([1, 2, 2, 9], "poisson"), "counts.dsm")
    """
    name = type(fitted).__name__
    if name in TABLE_ESTIMATORS and type(fitted) is getattr(distspace, name):
        if not hasattr(fitted, "fitted_"):
            raise ValueError(f"this {name} is not fitted yet; call fit before save")
        # A splitter or a generator matters only to refitting, and is left at its default.
        # The user's loss stays, since `load` is given it in any case.
        given = fitted.get_params(deep=False).items()
        parameters = {key: value for key, value in given if key == "loss" or can_pack(value)}
        write_model(Saved(fitted.fitted_.for_saving(), name, parameters), Path(path), frozen)
    elif type(fitted) in STORED_CLASSES.values():
        write_model(Saved(fitted), Path(path), frozen)
    else:
        raise TypeError(
            f"cannot save a {name}: a model file holds a Mixture, its Bootstrap, a mixing "
            f"distribution, a {' or a '.join(TABLE_ESTIMATORS)}"
        )


def load(path: str | os.PathLike[str], model: Any = None, loss: Loss | None = None) -> Any:
    """Read what `save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
        A file from `save` or from `distspace fit`.
    model : Model, module or list, optional
        The model, where it is your own code. Give several in the order in which they were given to
        `fit` or to `models=`. Built-in models may be left out; scikit-learn estimators must be.
    loss : Loss, optional
        The loss, where the saved object holds one of your own.

    Returns
    -------
    Mixture, Bootstrap, MixingDistribution, DistributionRegressor or DistributionClassifier

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or has a newer format.

    Examples
    --------
    >>> line = ds.FunctionModel(lambda w, X: X * w.T, bounds=[(0, 5)])
    >>> ds.save(ds.fit(line, [1.0, 2.0], [2.0, 4.0], random_state=0), "line.dsm")
    >>> ds.load("line.dsm", model=line).predict([3.0]).round(3)
    array([6.])
    """
    saved = read_model(Path(path), model, loss)
    if saved.estimator is None:
        return saved.fitted
    with _refusing(Path(path)):
        estimator = getattr(distspace, saved.estimator)(**saved.parameters)
    estimator.fitted_ = saved.fitted
    return estimator


def write_model(saved: Saved, path: Path, frozen: bool = True) -> None:
    """Write the file, whole or not at all."""
    packer = Packer(getattr(getattr(saved.fitted, "mixture", saved.fitted), "code", ()), frozen)
    content = vars(saved) if saved.estimator else {"fitted": saved.fitted}
    data = file_bytes({key: packer.pack(value) for key, value in content.items()}, packer.arrays)
    with replacing(path) as file:
        file.write(data)


def read_model(path: Path, model: Any = None, loss: Loss | None = None) -> Saved:
    """What `write_model` wrote. No estimator is made, so scikit-learn is not imported."""
    packed, arrays = file_parts(path)
    given = (item.code if isinstance(item, Model) else item for item in _as_list(model))
    code = tuple(item for item in given if item is not None)
    supplied: dict[str, Any] = {"model": code, "loss": _as_list(loss)}
    with _refusing(path):
        saved = Saved(**{key: unpack(value, arrays, supplied) for key, value in packed.items()})
    if len(code) > 1 and all(isinstance(item, UserCode) for item in code):
        # Saved again, it must number the models in the same order.
        object.__setattr__(getattr(saved.fitted, "mixture", saved.fitted), "code", code)
    return saved


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except MissingCodeError as error:
        raise ValueError(f"{path} {error}") from None
    except _SIGNS_OF_WRONG_CONTENT as error:
        raise ValueError(f"{path} is not a valid model: {error}") from error


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def file_bytes(packed: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    """The file that holds this packed content."""
    header = {"format": FORMAT_VERSION, "sha256": _checksum(packed, arrays), "content": packed}
    text = json.dumps(header, separators=(",", ":"))
    # The text is escaped once more, and each array adds a line of its own.
    if (size := len(json.dumps(text)) + 150 * len(arrays)) > MAX_HEADER_BYTES:
        raise ValueError(
            f"the model's names and category levels take {size / 1e6:,.0f} MB, and a model file "
            f"has room for {MAX_HEADER_BYTES / 1e6:.0f}; shorten the levels, or leave a column out"
        )
    return safetensors.numpy.save(arrays, {"distspace": text})


def file_parts(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """The packed content and the arrays of an undamaged file, in the present format."""
    path.open("rb").close()  # so that a missing or forbidden file raises the usual error
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})["distspace"])
            newer = header["format"] > FORMAT_VERSION
            arrays = {} if newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = newer or (
            header["format"] in (*MIGRATIONS, FORMAT_VERSION)
            and header["sha256"] == _checksum(header["content"], arrays)
        )
    except (SafetensorError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is not a distspace model file, or is cut short or damaged"
        ) from error
    if newer:
        raise ValueError(
            f"{path} has format {header['format']}, and this version of distspace reads up to "
            f"format {FORMAT_VERSION}; upgrade distspace"
        )
    if not intact:
        raise ValueError(f"{path} is damaged: its checksum does not match its content")
    content = header["content"]
    with _refusing(path):
        for version in range(header["format"], FORMAT_VERSION):
            content = MIGRATIONS[version](content)
    return content, arrays


def _checksum(packed: dict[str, Any], arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(packed).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.data)
    return digest.hexdigest()
