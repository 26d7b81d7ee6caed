"""python -m benchmarks.solver CASE [PATTERN ...]. A pattern is part of the name of a line."""

import argparse
import importlib
from pathlib import Path

CASES = {
    "race": "race",
    "storage": "interfaces",
    "projection": "interfaces",
    "stacking": "interfaces",
    "npmle": "interfaces",
    "cold": "interfaces",
    "rows": "growth",
    "memory": "scale",
    "workers": "scale",
    "ensembles": "ensembles",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--peers", nargs="*", help="race: only these")
    parser.add_argument("--cap", type=float, help="race: the seconds allowed to each peer")
    parser.add_argument("--file", type=Path, default=Path("columns.npy"), help="memory: 8 GB")
    parser.add_argument("--tables", help="ensembles: holds regression/, binary/ and multiclass/")
    options = parser.parse_args()
    options.chosen = lambda named: {
        name: value for name, value in named.items() if any(p in name for p in options.patterns)
    }
    module = importlib.import_module(f"benchmarks.solver.{CASES[options.case]}")
    getattr(module, options.case)(options)


if __name__ == "__main__":
    main()
