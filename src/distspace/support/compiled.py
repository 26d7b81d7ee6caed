"""The one way in which kernels are compiled.

Kernels are serial and release the GIL; `threads` spreads them over cores. Numba's cache notices
edits only in a kernel's own file, so each cached name carries a digest of the compiled code in its
folder and in `_SHARED`, and a kernel calls no kernel from anywhere else.
"""

import contextlib
import functools
import logging
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_SHARED = ("elementary.py", "lanes.py", "products.py")
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


@functools.cache
def _digest(folder: Path) -> str:
    paths = [*sorted(folder.glob("*.py")), *map(Path(__file__).with_name, _SHARED)]
    sources = (path.read_bytes() for path in paths)
    compiled = (source for source in sources if re.search(b"@kernel|@inlined|llvmlite", source))
    return f"{zlib.crc32(b''.join(compiled)):08x}"


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache file that cannot be read or written costs a compilation, and nothing more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # an empty index, so that the new code can be saved
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # it reads the index first
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile `function` on first call, and cache it where a folder is writable."""
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # Numba found nowhere to write
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A small helper that only kernels call."""
    options = {"fastmath": _FAST_MATH, "error_model": "numpy", "forceinline": True}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says, once a process, why the first call is slow."""

    announced = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.announced and module.startswith("distspace."):
            self.announced = True
            logging.getLogger("distspace").warning(
                "distspace: compiling kernels for this machine; later runs reuse them"
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
