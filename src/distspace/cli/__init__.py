"""The `distspace` command. Each command imports what it needs, so that `--help` is quick."""

from distspace.cli.process import main, run

__all__ = ["main", "run"]
