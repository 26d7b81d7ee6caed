"""python -m benchmarks.inverse CASE"""

import argparse
import importlib

CASES = {
    "accuracy": "curves",
    "coverage": "curves",
    "seeds": "curves",
    "maps": "maps",
    "shrinkage": "shrinkage",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--count", type=int, default=180, help="the problems to draw")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--unsmoothed", action="store_true", help="coverage: with smooth=False")
    parser.add_argument("--rows", type=int, nargs="*", default=[8, 100, 1000, 10_000, 100_000])
    parser.add_argument("--kernel", default="normal", help="shrinkage: or poisson, binomial")
    options = parser.parse_args()
    module = importlib.import_module(f"benchmarks.inverse.{CASES[options.case]}")
    getattr(module, options.case)(options)


if __name__ == "__main__":
    main()
