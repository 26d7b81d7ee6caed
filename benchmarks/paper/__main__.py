"""Run every case, or those named: python -m benchmarks.paper [CASE ...]"""

import argparse

from benchmarks.paper import approximation, claims, fashion, fits, idea, speed, uses

CASES = {
    "line": approximation.on_a_line,
    "plane": approximation.in_a_plane,
    "rough": approximation.rough,
    "size": claims.basis_size,
    "starts": claims.starts,
    "single": claims.single_parameter,
    "decay": claims.decay,
    "solver": speed.solver,
    "draws": speed.draws,
    "fashion": fashion.compare,
    "function": fits.function,
    "neuron": fits.neuron,
    "serving": uses.serving,
    "cold": uses.cold,
    "tenfold": uses.tenfold,
    "idea": idea.draw,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    for name in names:
        print(f"\n## {name}\n")
        CASES[name]()
