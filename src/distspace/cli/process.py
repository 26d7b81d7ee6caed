"""How the process ends: with its work done, with one line of error, or at once on a signal."""

import contextlib
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from distspace.cli.terminal import note
from distspace.support.atomic import remove_unfinished


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    # Imported here, so that `main` is ready for a signal from its first moments.
    from distspace.cli.commands import UsageError, app

    try:
        status = app(list(arguments) or ["--help"], prog_name="distspace", standalone_mode=False)
    except UsageError as error:
        return _failed(f"{error.format_message().rstrip('.')}; see --help", 2)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _failed(f"{where}{error.strerror or error}")
    except MemoryError:
        return _failed("out of memory; try fewer rows or columns, or --effort fast")
    except ValueError as error:
        return _failed(str(error))
    return status or 0


def _failed(message: str, status: int = 1) -> int:
    note(f"error: {' '.join(message.split())}")
    return status


def main() -> NoReturn:
    """The entry point."""
    gc.set_threshold(100_000)  # collecting during the imports is a tenth of a short command
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: _stop(number))
    # Python handles signals in the main thread, between bytecodes. With the work in another
    # thread, no kernel, read or compilation can delay them or swallow the exception.
    statuses = [1]
    worker = threading.Thread(target=lambda: statuses.append(run(sys.argv[1:])))
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    _exit(statuses[-1])


def _stop(number: int) -> NoReturn:
    remove_unfinished()
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # the progress bar hides the cursor
    os._exit(128 + number)


def _exit(status: int) -> NoReturn:
    """End without unloading the libraries, which takes longer than a small prediction."""
    with contextlib.suppress(OSError):
        if sys.stdout is not None:
            sys.stdout.flush()
    os._exit(status)
