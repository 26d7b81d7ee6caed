"""The classes that a model file may hold.

A stored class is a dataclass whose fields are arrays, JSON values, tuples or other stored classes.
Its tag and its field names are part of the file format. Loading calls its constructor, so
`__post_init__` must refuse every shape and index that its methods could not survive.
"""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

STORED_CLASSES: dict[str, type] = {}


def stored(tag: str) -> Callable[[Class], Class]:
    """Let model files hold this dataclass, under `tag`."""

    def register(cls: Class) -> Class:
        STORED_CLASSES[tag] = cls
        return cls

    return register


class UserCode:
    """Marks a model that wraps the user's code: `save` leaves it out, and `load` takes it again.

    Examples
    --------
    >>> isinstance(ds.FunctionModel(lambda w, X: X * w.T, bounds=[(0, 1)]), ds.UserCode)
    True
    """
