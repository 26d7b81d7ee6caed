"""The columns that the user gave a part to play: `text`, `time` and `monotone`, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from distspace.losses import Loss
from distspace.models.base import Model
from distspace.models.tabular.base import TabularModel
from distspace.support.arrays import Array, BadRowError
from distspace.tables.schema.columns import Schema
from distspace.tables.schema.inference import Inferred, places_of
from distspace.tables.time.timeline import strays


@dataclass(frozen=True)
class Roles:
    """Columns by their places. `monotone` gives 1 for a rising effect, and −1 for a falling one."""

    text: tuple[int, ...] = ()
    time: int | None = None
    monotone: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema, text: Any, time: Any, monotone: Any) -> Self:
        def place_of(name: Any, parameter: str) -> int:
            if not np.isscalar(name):
                raise ValueError(f"{parameter} takes a column's name or position, not {name!r}")
            [place] = places_of(name, schema.names, parameter)
            if (column := schema.columns[place]).kind not in ("number", "date"):
                holds = {"category": "categories", "text": "text"}.get(
                    column.kind, "nothing of use"
                )
                raise ValueError(
                    f"a {parameter} column must hold numbers or dates, which have an order, "
                    f"but {column.name!r} holds {holds}"
                )
            return place

        if not isinstance(monotone, Mapping | None):
            raise ValueError(f'monotone must be a dict, such as {{"age": 1}}, not {monotone!r}')
        signs: dict[int, int] = {}
        for name, sign in (monotone or {}).items():
            if sign not in (-1, 0, 1):
                raise ValueError(f"monotone must give {name!r} 1, -1 or 0, not {sign!r}")
            if not sign:
                places_of(name, schema.names, "monotone")
            elif signs.setdefault(place_of(name, "monotone"), int(sign)) != sign:
                raise ValueError(f"column {name!r} cannot be both increasing and decreasing")
        ordering = None if time is None else place_of(time, "time")
        return cls(tuple(places_of(text, schema.names, "text")), ordering, signs)

    def check(
        self, table: Inferred, weights: Array, loss: Loss, models: Sequence[tuple[str, Model]]
    ) -> None:
        """Refuse a table, a loss or a model with which these roles cannot be played."""
        if self.time is not None:
            times, name = table.values[self.time], table.schema.names[self.time]
            if len(gaps := np.flatnonzero(np.isnan(times) & (weights > 0))):
                raise BadRowError(f"the time column, {name!r}, is missing in", gaps[0])
            if len(far := np.flatnonzero(strays(np.where(weights > 0, times, np.nan), 3))):
                raise BadRowError(
                    f"the time column, {name!r}, has a value in",
                    far[0],
                    " that is far from nearly all others; correct it, or leave that row out",
                )
        if self.monotone and loss.takes_labels:
            raise ValueError(
                "monotone is for a regression, or for two classes with one logit: among more "
                "classes, it does not say whose probability is to rise"
            )
        for name, model in models if self.monotone else ():
            if not (isinstance(model, TabularModel) and model.can_be_monotone):
                raise ValueError(f"the model {name!r} cannot be monotone; Trees and Linear can")
