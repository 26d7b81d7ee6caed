"""Stored objects as JSON and a set of arrays, and back.

A JSON scalar or list stands for itself. Everything else is a JSON object with one of the keys
`array`, `tuple`, `dict`, `supplied` and `class`.
"""

import dataclasses
import functools
import importlib
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distspace.losses import Loss
from distspace.support.arrays import Array
from distspace.support.stored import STORED_CLASSES, UserCode

# The modules that register each family of tags. A file can choose among these and no others.
_MODULES = {
    "torch": ("distspace.models.pytorch",),
    "table": ("distspace.tables.fitted", "distspace.tables.presets"),
    "model": ("distspace.tables.presets",),
    "mixing": ("distspace.mixing",),
}
_CORE_MODULES = (
    "distspace.bootstrap",
    "distspace.models.bounded.product",
    "distspace.models.wrapped",
    "distspace.models.neuron",
)


class MissingCodeError(ValueError):
    """The file needs an object of the user's, and `load` was not given it."""


@functools.cache
def _stored_fields(cls: Any) -> dict[str, Any]:
    """The name and declared type of each field that is written."""
    fields = dataclasses.fields(cls)
    return {f.name: f.type for f in fields if f.init and f.metadata.get("stored", True)}


class Packer:
    """Packs values, gathering their arrays in `arrays`. The user's `code` is numbered in order."""

    def __init__(self, code: Sequence[Any] = (), frozen: bool = True) -> None:
        self.arrays: dict[str, Array] = {}
        self._frozen = frozen
        self._tags = {cls: tag for tag, cls in STORED_CLASSES.items()}
        self._seen: dict[str, dict[int, tuple[int, Any]]] = {"array": {}, "model": {}, "loss": {}}
        for model in code:
            self._number("model", model)

    def _number(self, role: str, value: Any) -> int:
        """Numbers objects by identity, so that one that is shared is written once."""
        seen = self._seen[role]
        return seen.setdefault(id(value), (len(seen), value))[0]

    def pack(self, value: Any) -> Any:
        """`value` as JSON."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, UserCode):
            return {"supplied": "model", "number": self._number("model", value)}
        cls: type = type(value)
        if cls in self._tags:
            if not self._frozen and hasattr(value, "without_frozen"):
                value = value.without_frozen()
            fields = {name: self.pack(getattr(value, name)) for name in _stored_fields(cls)}
            return {"class": self._tags[cls], "fields": fields}
        match value:
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray() if value.dtype.kind in "biuf":
                name = str(self._number("array", value))
                self.arrays[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
                return {"array": name}
            case list():
                return [self.pack(item) for item in value]
            case tuple():
                return {"tuple": [self.pack(item) for item in value]}
            case dict():
                return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
            case Loss():
                return {"supplied": "loss", "number": self._number("loss", value)}
        why = getattr(value, "unstorable", f"a model file cannot hold this {type(value).__name__}")
        raise TypeError(f"cannot save this model: {why}")


def can_pack(value: Any) -> bool:
    """Whether a file can hold all of `value`."""
    try:
        packer = Packer()
        unpack(packer.pack(value), packer.arrays, {"model": (), "loss": ()})
    except (TypeError, MissingCodeError):
        return False
    return True


def unpack(packed: Any, arrays: Mapping[str, Array], supplied: Mapping[str, Sequence[Any]]) -> Any:
    """The value that `Packer.pack` wrote. `supplied` holds the user's models and losses."""

    def walk(node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [walk(item) for item in node]
            case {"array": str(name)}:
                return arrays[name]
            case {"tuple": list(items)}:
                return tuple(map(walk, items))
            case {"dict": list(pairs)}:
                return {walk(key): walk(item) for key, item in pairs}
            case {"supplied": "model" | "loss" as role, "number": int(number)} if number >= 0:
                if number >= len(supplied[role]):
                    wanted = f"[{role}_1, {role}_2, ...]" if number else "..."
                    raise MissingCodeError(
                        f"needs a {role} that is your own code, which a file never holds; "
                        f"open it in Python with load(path, {role}={wanted})"
                    )
                return supplied[role][number]
            case {"class": str(tag), "fields": dict(fields)}:
                return _construct(tag, {name: walk(item) for name, item in fields.items()})
        raise ValueError("it holds an entry of an unknown form")

    return walk(packed)


def _construct(tag: str, fields: dict[str, Any]) -> Any:
    if tag not in STORED_CLASSES:
        for module in _MODULES.get(tag.partition("/")[0], _CORE_MODULES):
            importlib.import_module(module)
    if tag not in STORED_CLASSES:
        raise ValueError(f"it holds a {tag!r}, which this version of distspace does not know")
    declared = _stored_fields(STORED_CLASSES[tag])
    for name, value in fields.items():
        if name not in declared or not _conforms(value, declared[name]):
            raise ValueError(f"a {tag!r} cannot have this {type(value).__name__} as its {name!r}")
    return STORED_CLASSES[tag](**fields)


def _conforms(value: Any, declared: Any) -> bool:
    """Whether `value` has the declared type. Shapes and indices are left to `__post_init__`."""
    if type(value) is declared:
        return True
    origin, arguments = typing.get_origin(declared) or declared, typing.get_args(declared)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, choice) for choice in arguments)
    if origin is typing.Literal:
        return isinstance(value, str | int) and value in arguments
    if origin is tuple and arguments and isinstance(value, tuple):
        each = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(each) == len(value) and all(map(_conforms, value, each))
    if origin is Any or not isinstance(origin, type):
        return True
    return isinstance(value, (int, float) if origin is float else origin)
