"""The box of parameters, with their names and the axes that are logarithmic.

Functions and users see values in natural units. Searches, grids, scales and densities work on
*places*: the value itself, or its decimal logarithm along a logarithmic axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from distspace.support.arrays import Array

Bounds: TypeAlias = ArrayLike | Sequence[Sequence[Any]] | Mapping[str, Sequence[Any]]
Axes: TypeAlias = int | str | Sequence[int | str] | None


@dataclass(frozen=True, eq=False)
class Space:
    """`bounds`, (p, 2), in natural units; the `names`, if any; the numbers of the `log` axes."""

    bounds: Array
    names: tuple[str, ...] = ()
    log: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        box = self.bounds
        if len(self.names) not in (0, len(box)) or not set(self.log) <= set(range(len(box))):
            raise ValueError("the names and the logarithmic axes must match the bounds")
        for axis in np.flatnonzero(~np.isfinite(box).all(axis=1)).tolist():
            raise ValueError(
                f"{self._describe(axis)}; the parameter set must be bounded, so give the widest "
                "finite range that is plausible"
            )
        for axis in np.flatnonzero(box[:, 0] >= box[:, 1]).tolist():
            raise ValueError(
                f"{self._describe(axis)}; give them as (low, high) with low < high, and keep a "
                "parameter that is fixed inside the function"
            )
        for axis in (axis for axis in self.log if box[axis, 0] <= 0):
            raise ValueError(f"{self._describe(axis)}; on a logarithmic axis both must be positive")

    def _describe(self, axis: int) -> str:
        name = repr(self.names[axis]) if self.names else axis
        return f"parameter {name} has bounds {self.bounds[axis].tolist()}"

    def __len__(self) -> int:
        return len(self.bounds)

    @property
    def written(self) -> Any:
        """As a user gives it: an array, unless it has names or logarithmic axes."""
        if not (self.names or self.log):
            return self.bounds
        pairs = enumerate(self.bounds.tolist())
        entries = [(*pair, "log") if axis in self.log else tuple(pair) for axis, pair in pairs]
        return dict(zip(self.names, entries, strict=True)) if self.names else entries

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"w[{axis}]" for axis in range(len(self)))

    @cached_property
    def box(self) -> Array:
        """The bounds as places."""
        return self.to_places(self.bounds.T).T

    @cached_property
    def span(self) -> Array:
        return np.asarray(np.ptp(self.box, axis=1))

    def to_places(self, values: Array) -> Array:
        """For `values` of shape (..., p). One that has no logarithm lies below all places."""
        if not self.log:
            return values
        places = np.array(values, dtype=np.float64)
        with np.errstate(divide="ignore"):
            places[..., self.log] = np.log10(np.maximum(places[..., self.log], 0))
        return places

    def to_values(self, places: Array) -> Array:
        """For `places` of shape (..., p). Round-off never takes one out of bounds."""
        if self.log:
            places = np.array(places, dtype=np.float64)
            places[..., self.log] = 10 ** places[..., self.log]
        return np.asarray(np.clip(places, *self.bounds.T))

    def find(self, axes: Axes) -> list[int]:
        """The numbers of `axes`, which are given by name or number; None is all of them."""
        if axes is None:
            return list(range(len(self)))
        given: list[Any] = [axes] if np.ndim(axes) == 0 else list(axes)  # type: ignore[arg-type]
        chosen = [self.names.index(axis) if axis in self.names else axis for axis in given]
        if not chosen or len(set(chosen) & set(range(len(self)))) != len(chosen):
            named = f", or names among {list(self.names)}" if self.names else ""
            raise ValueError(
                f"axes must be distinct numbers from 0 to {len(self) - 1}{named}, not {axes!r}"
            )
        return [int(axis) for axis in chosen]

    def take(self, axes: Sequence[int]) -> "Space":
        names = tuple(self.names[axis] for axis in axes if self.names)
        log = tuple(place for place, axis in enumerate(axes) if axis in self.log)
        return Space(self.bounds[list(axes)], names, log)


def as_space(bounds: Bounds) -> Space:
    """From one `(low, high)` or `(low, high, "log")` a parameter, in a list or by name."""
    names = tuple(bounds) if isinstance(bounds, Mapping) else ()
    entries: Any = list(bounds.values()) if isinstance(bounds, Mapping) else bounds
    log: tuple[int, ...] = ()
    try:
        if not isinstance(entries, np.ndarray):
            log = tuple(axis for axis, entry in enumerate(entries) if list(entry)[2:] == ["log"])
            entries = [entry[:2] if axis in log else entry for axis, entry in enumerate(entries)]
        box = np.array(entries, dtype=np.float64)
    except (TypeError, ValueError):
        box = np.empty(0)
    named = all(isinstance(name, str) for name in names)
    if box.ndim != 2 or box.shape[1] != 2 or not len(box) or not named:
        raise ValueError(
            'bounds must be a list of (low, high) pairs or of (low, high, "log"), or a dict of '
            f"those by name, not {bounds!r}"
        )
    return Space(box, names, log)
