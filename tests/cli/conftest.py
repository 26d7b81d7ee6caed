import io
from typing import NamedTuple

import polars as pl
import pytest
from files import forms

from distspace.cli import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def table(self, **options):
        return pl.read_csv(io.StringIO(self.out), **options)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with `clean.csv`, and a model of each task that was fitted on it."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "clean.csv").write_bytes(forms.text().encode())
    for target in ("label", "price"):
        output = ["-o", str(folder / f"{target}.dsm"), "--effort", "fast"]
        assert run(["fit", str(folder / "clean.csv"), "--target", target, *output]) == 0
    return folder


@pytest.fixture
def folder(models, tmp_path, monkeypatch):
    """A working folder with a copy of those files."""
    for path in models.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder, capsys):
    """Runs a command line in this process, and requires it to succeed."""

    def call(line, succeeds=True):
        capsys.readouterr()
        outcome = Outcome(run(line.split()), *capsys.readouterr())
        assert (outcome.status == 0) == succeeds, outcome.err
        return outcome

    return call


@pytest.fixture
def refusal(cli, folder):
    """Runs a command line that must fail with one line of error, and change no file."""

    def call(line):
        before = {path: path.read_bytes() for path in folder.iterdir()}
        errors = cli(line, succeeds=False).err.splitlines()
        assert {path: path.read_bytes() for path in folder.iterdir()} == before
        assert len(errors) == 1
        return errors[0]

    return call
