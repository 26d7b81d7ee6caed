"""What is done with a basis or a mixture, a cold process, and ten times the rows."""

import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import distspace as ds
from benchmarks import measuring
from benchmarks.measuring import clocked, header, row
from benchmarks.paper.fits import (
    ALGORITHM_ONE,
    BOUNDS,
    HATS,
    POINTS,
    PRODUCT,
    peak,
    spectrum,
    table,
)

MODEL = ds.FunctionModel(peak, BOUNDS)
fit = partial(ds.fit, random_state=0)


def drawn(mix):
    pyplot.close(ds.plot(mix, path=io.BytesIO()))


def bare_figure():
    figure, _ = pyplot.subplots(1, 3, figsize=(12.6, 3.4), layout="constrained")
    figure.savefig(io.BytesIO(), dpi=120)
    pyplot.close(figure)


def on_nodes(nodes, X):
    """The function's mean over `nodes`, in blocks that fit the cache."""
    shares, step = np.full(len(nodes), 1 / len(nodes)), 2**15 // len(nodes)
    return np.concatenate(
        [peak(nodes, X[at : at + step]) @ shares for at in range(0, len(X), step)]
    )


def serving():
    from scipy.stats import qmc
    from sklearn.neural_network import MLPRegressor

    rng, (X, y, _) = np.random.default_rng(0), table(3000, 2)
    grown, hats, product = (fit(MODEL, *spectrum(300), basis=b) for b in (None, HATS, PRODUCT))
    neuron, network = fit(ds.Neuron(), X, y), MLPRegressor(random_state=0).fit(X, y)
    cases = []
    for rows, size in ((1, "1 row"), (100_000, "100,000 rows")):
        x, X = spectrum(rows)[0], table(rows, 2)[0]
        for name, mix, nodes, draws in (
            ("points", grown, len(grown), None),
            ("hats", hats, 64 * len(hats.pruned()), None),
            ("product", product, 1024, None),
            ("1,000 draws", hats, 1000, 1000),
        ):
            floor = "the function on as many nodes", partial(on_nodes, mix.sample(nodes), x)
            cases.append((f"`predict`, {name}, {size}", partial(mix.predict, x, draws), *floor))
        peer = "scikit-learn's MLP", partial(network.predict, X)
        cases.append((f"`predict`, neuron, {size}", partial(neuron.predict, X), *peer))

    def sampled(count):
        basis = hats.components.basis
        picked = rng.choice(len(hats), count, p=hats.weights)
        return basis.centres[picked] + basis.scales[picked] * rng.triangular(-1, 0, 1, (count, 2))

    for count in (1, 1_000_000):
        floor = "NumPy, ignoring the bounds", partial(sampled, count)
        cases.append((f"`sample({count:,})`, hats", partial(hats.sample, count), *floor))
    axes, refit = np.linspace(*BOUNDS.T, 1000).T, partial(fit, MODEL, *spectrum(300))
    cases += [
        ("`compress(3)`", partial(grown.compress, 3), "the fit", refit),
        ("`plot`, to a PNG", partial(drawn, hats), "three empty panels", bare_figure),
        (
            "`Basis.grid`, 1,000²",
            partial(ds.Basis.grid, BOUNDS, 1000),
            "`meshgrid`",
            lambda: np.stack(np.meshgrid(*axes), axis=-1),
        ),
        (
            "`Basis.sobol`, 2¹⁷ × 20",
            partial(ds.Basis.sobol, [(0, 1)] * 20, 2**17, random_state=None),
            "`qmc.Sobol`",
            lambda: qmc.Sobol(20).random_base2(17),
        ),
    ]
    header("Call", "ms", "Peer or floor", "ms")
    for name, ours, label, theirs in cases:
        repeats = 3 if clocked(ours)[1] > 0.02 else 30
        ours, theirs = (1e3 * clocked(call, repeats=repeats)[1] for call in (ours, theirs))
        row(name, ours, label, theirs)


def cold():
    data = "import numpy as np; x = np.linspace(0, 4, 300); y = np.exp(-x) + np.sin(99 * x) / 99\n"
    scripts = {
        "`FunctionModel`, grown": "import distspace as ds\n"
        "ds.fit(ds.FunctionModel(lambda w, X: np.exp(-X * w.T), [(0, 5)]), x, y).predict(x)",
        "`curve_fit`": "from scipy.optimize import curve_fit\n"
        "curve_fit(lambda x, w: np.exp(-x * w), x, y, bounds=(0, 5))",
        "`Neuron`": "import distspace as ds\nds.fit(ds.Neuron(), x, y).predict(x)",
        "scikit-learn's MLP": "from sklearn.neural_network import MLPRegressor\n"
        "MLPRegressor().fit(x[:, None], y).predict(x[:, None])",
    }
    header("A new process: import, fit 300 rows, predict", "Seconds")
    for name, script in scripts.items():
        run = partial(subprocess.run, [sys.executable, "-Wignore", "-c", data + script], check=True)
        row(name, clocked(run, repeats=3)[1])


def tenfold():
    import dask.array as da

    hats = fit(MODEL, *spectrum(300), basis=HATS)
    neuron = fit(ds.Neuron(), *table(3000, 2)[:2])

    def fitting(**options):
        return lambda rows: partial(fit, MODEL, *spectrum(rows), **options)

    def predicting(mix, **options):
        return lambda rows: partial(mix.predict, table(rows, mix.inputs)[0], **options)

    def growing(rows):  # the number of rounds varies from run to run
        X, y = spectrum(rows)
        return lambda: [fit(MODEL, X, y, random_state=seed).loss for seed in range(4)]

    def mapped(rows):
        X, y = spectrum(rows)
        np.save(path := Path(folder) / f"{rows}.npy", X)
        return partial(fit, MODEL, np.load(path, mmap_mode="r"), y, basis=POINTS)

    def lazy(rows):
        return neuron.predict(da.random.random((rows, 2), chunks=(250_000, 2))).sum().compute

    def using(call):
        return lambda rows: partial(call, fit(MODEL, *spectrum(rows), basis=POINTS))

    with tempfile.TemporaryDirectory() as folder:
        measuring.tenfold(
            {
                "`fit`, grown, four seeds": (3000, growing),
                "`fit`, 320 points": (20_000, fitting(basis=POINTS)),
                "`fit`, 320 points, memory-mapped": (110_000, mapped),
                "`fit`, product": (500, fitting(basis=PRODUCT)),
                "`fit`, Algorithm 1": (1000, fitting(**ALGORITHM_ONE)),
                "`fit`, `Neuron`": (4000, lambda n: partial(fit, ds.Neuron(), *table(n, 2)[:2])),
                "`predict`, hats": (20_000, predicting(hats)),
                "`predict`, 1,000 draws": (10_000, predicting(hats, draws=1000)),
                "`predict`, neuron": (1_000_000, predicting(neuron)),
                "`predict`, neuron, Dask": (1_000_000, lazy),
                "`sample`": (500_000, lambda count: partial(hats.sample, count)),
                "`density`": (200_000, lambda count: partial(hats.density, hats.sample(count))),
                "`compress`": (10_000, using(lambda mix: mix.compress(3))),
                "`plot`": (10_000, using(drawn)),
            },
            repeats=2,
        )
