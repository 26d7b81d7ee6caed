"""The command as a real process: pipes, signals, full disks and limits."""

import contextlib
import gzip
import os
import signal
import subprocess
import sys

import pytest
from files import forms

resource = pytest.importorskip("resource", reason="these are POSIX signals and limits")
FIT = "fit clean.csv --target price -o label.dsm --effort fast"


def start(line, before="", **options):
    """The command, after some lines of Python that set the scene."""
    code = f"import os, resource, signal\n{before}\nfrom distspace.cli import main\nmain()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, *line.split()], **pipes | options)


def finish(process, data=None):
    out, err = process.communicate(data)
    lines = [line for line in err.decode().splitlines() if "compiling kernels" not in line]
    return process.returncode, out and out.decode(), lines


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("line", "heavy"),
    [
        ("--help", {"numpy", "polars", "numba"}),
        ("predict label.dsm clean.csv", {"sklearn", "scipy.stats", "pandas"}),
        (FIT, {"sklearn", "scipy.stats", "pandas"}),
    ],
)
def test_nothing_heavy_is_imported_in_vain(line, heavy, folder):
    line = [sys.executable, "-X", "importtime", "-m", "distspace", *line.split()]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & heavy


def test_standard_input(cli):
    process = start("predict label.dsm -", stdin=subprocess.PIPE)
    data = gzip.compress(forms.FORMS["UTF-16"])
    assert finish(process, data) == (0, cli("predict label.dsm clean.csv").out, [])


def test_an_output_never_replaces_standard_input(folder):
    with (folder / "clean.csv").open() as file:
        status, _, errors = finish(start("predict label.dsm - -o clean.csv", stdin=file))
    assert status == 1
    assert "is an input" in errors[0]


@pytest.mark.parametrize("line", ["predict label.dsm clean.csv", FIT])
def test_a_closed_pipe_is_quiet_and_loses_no_model(line, folder):
    before = contents(folder)
    reader, writer = os.pipe()
    os.close(reader)
    assert finish(start(line, stdout=writer)) == (0, None, [])
    os.close(writer)
    assert (contents(folder) != before) == (line == FIT)


@pytest.mark.parametrize("line", ["predict label.dsm clean.csv", FIT])
def test_a_closed_pipe_as_windows_reports_it(line, folder):
    scene = """
import errno, io, sys
class Closed(io.RawIOBase):
    def writable(self): return True
    def write(self, data): raise OSError(errno.EINVAL, "Invalid argument")
sys.stdout = io.TextIOWrapper(io.BufferedWriter(Closed()))
"""
    before = contents(folder)
    assert finish(start(line, scene)) == (0, b"", [])
    assert (contents(folder) != before) == (line == FIT)


def test_a_fit_with_no_standard_streams(folder):
    before = contents(folder)
    assert finish(start(FIT, "import sys; sys.stdout = sys.stderr = None")) == (0, b"", [])
    assert contents(folder) != before


def test_an_error_never_goes_to_standard_output(folder):
    process = start("predict absent.dsm clean.csv", "import sys; sys.stderr = None")
    assert finish(process) == (1, b"", [])


def test_ctrl_c_in_a_fit(folder):
    forms.clean_frame(5_000).write_csv("clean.csv")
    before = contents(folder)
    process = start(FIT.replace("fast", "best"))
    assert process.stdout.readline().startswith(b"Task")
    process.send_signal(signal.SIGINT)
    assert finish(process)[::2] == (130, [])
    assert contents(folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_during_a_save_leaves_the_earlier_file(number, folder):
    before = contents(folder)
    scene = f"import time; os.fsync = lambda _: (os.kill(os.getpid(), {number}), time.sleep(600))"
    status, _, errors = finish(start(FIT, scene))
    assert (status, errors) == (130 if number == signal.SIGINT else -number, [])
    after = contents(folder)
    assert after == before if number == signal.SIGINT else after.items() > before.items()


@pytest.mark.parametrize("line", [FIT, "predict label.dsm clean.csv -o out.parquet"])
def test_a_full_disk_leaves_the_earlier_file(line, folder):
    before = contents(folder)
    status, _, errors = finish(start(line, "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"))
    assert (status, len(errors)) == (1, 1)
    assert "File too large" in errors[0]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (lambda: "x,y\n" + "".join(f"1,{row}.5\n" for row in range(300_000)), "continuous"),
        (lambda: "x,y\n" + "".join(f"1,c{row % 1001}\n" for row in range(9000)), "limit is 1,000"),
        (
            lambda: ",".join(map("x{}".format, range(10**5))) + ",y\n" + "1," * 10**5 + "1\n",
            "limit is 10,000",
        ),
        (lambda: "x" * 20_000_000, "longer than 16 MB"),
    ],
)
def test_limits_refuse_within_caps_on_memory_and_time(table, message, folder):
    (folder / "table.csv").write_text(table())
    caps = "resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)\n"
    caps += "resource.setrlimit(resource.RLIMIT_CPU, (20, 20))"
    threads = dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    line = "fit table.csv --target y --task classification -o new.dsm"
    status, _, errors = finish(start(line, caps, env=os.environ | threads))
    assert (status, len(errors)) == (1, 1)
    assert message in errors[0]


def test_a_progress_bar_on_a_terminal(folder):
    controller, terminal = os.openpty()
    process = start(FIT, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error
        while more := os.read(controller, 4096):
            drawn += more
    os.close(controller)
    process.communicate()
    assert process.returncode == 0
    assert b"Fitting" in drawn
