"""Outputs that appear whole or not at all, and never in place of an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO, cast

_unfinished: dict[Path, FileIO | None] = {}  # each with its open file


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a path that is one of `inputs` or that cannot be written."""
    if _is_stream(path):
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists():
        for source in inputs:
            status = os.fstat(0) if str(source) == "-" else source.stat()
            if os.path.samestat(path.stat(), status):
                raise ValueError(f"{path} is an input; choose another name for the output")
        if not os.access(path, os.W_OK):
            raise ValueError(f"cannot write {path}: it is read-only")
    with _file_beside(path):
        pass


@contextmanager
def _file_beside(path: Path) -> Iterator[BinaryIO]:
    """A new file in the folder of `path`, removed on exit. A failure to write names `path`."""
    temporary = path.resolve().with_name(f".distspace-{os.urandom(6).hex()}.part")
    _unfinished[temporary] = None
    try:
        with temporary.open("xb") as file:
            _unfinished[temporary] = cast(FileIO, file.raw)
            yield file
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        if temporary.exists():
            temporary.unlink()
        del _unfinished[temporary]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if _is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    with _file_beside(path) as file:
        if path.exists():
            shutil.copymode(path, file.name)
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        os.replace(file.name, path.resolve())


def remove_unfinished() -> None:
    """Remove the files still being written, for a process that is about to end at once."""
    for temporary, file in list(_unfinished.items()):
        with suppress(OSError):
            try:
                temporary.unlink()
            except PermissionError:  # Windows cannot remove a file that is open
                if file is not None:
                    file.close()
                temporary.unlink()
