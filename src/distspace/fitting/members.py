"""A user's list of models, checked and named."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from distspace.models.base import Model


def name_models(
    models: Any, classes: Sequence[Any] = (), weighted: bool = False
) -> list[tuple[str, Model]]:
    """Each `Model`, scikit-learn estimator or `(name, model)` pair, as a named `Model`.

    `classes` are the labels of a classification, and `weighted` says that the user gave weights.
    """
    items = list(models) if isinstance(models, list | tuple) else [models]
    if not items:
        raise ValueError("the list of models is empty")
    named, counts = [], Counter[str]()
    for item in items:
        paired = isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)
        name, model = item if paired else (None, item)
        if isinstance(model, type):
            raise TypeError(f"give a {model.__name__}(), not the class itself")
        if not isinstance(model, Model) and hasattr(model, "fit") and hasattr(model, "predict"):
            from distspace.models.estimator import Estimator  # scikit-learn is slow to import

            model = Estimator(model, classes, weighted)
        if not isinstance(model, Model):
            raise TypeError(
                f"model must be a Model or a scikit-learn estimator, not a {type(model).__name__}; "
                "wrap a function in FunctionModel(fn, bounds), or a module in TorchModel(module)"
            )
        if name is None:
            counts[model.name] += 1
            name = model.name + f"-{counts[model.name]}" * (counts[model.name] > 1)
        named.append((name, model))
    if len({name for name, _ in named}) < len(named):
        raise ValueError("two models have the same name")
    return named
