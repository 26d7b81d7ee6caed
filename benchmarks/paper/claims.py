"""What the paper claims: a larger basis helps, the start does not matter, a mixture can win."""

import numpy as np
from scipy.stats import wasserstein_distance

import distspace as ds
from benchmarks.measuring import header, row
from benchmarks.paper.peers import METHODS, best_rate, hidden_layer, random_features
from benchmarks.paper.report import panels, save
from benchmarks.paper.targets import decay_curve, decay_model, draw

DATA = draw("damped wave", rows=300)
AMPLITUDE = 2000.0  # what `fit` needs to bend this target, with room to spare
STEPS = 2000


def rmse(predictions):
    return np.sqrt(np.mean((predictions - DATA.y_test) ** 2, axis=-1))


def predictions_of(method, size, starts):
    """Test predictions, one row a start. The learning rate is tuned on the training loss."""
    rng = np.random.default_rng(0)
    if method in ("hat", "gaussian"):
        basis, model = ds.Neuron.grid(size // 2, method), ds.Neuron(AMPLITUDE)
        inits = rng.dirichlet(np.full(size, 0.3), starts)
        fits = (ds.fit(model, DATA.X, DATA.y, basis=basis, init=init) for init in inits)
        return np.array([mix.predict(DATA.X_test) for mix in fits])
    if method == "random features":
        draws = (random_features(DATA.X, size, rng) for _ in range(starts))
        return np.array([f(DATA.X_test) @ np.linalg.lstsq(f(DATA.X), DATA.y)[0] for f in draws])

    def trained(rate, starts=1):
        return hidden_layer(DATA.X, DATA.y, size, method, rate, STEPS, AMPLITUDE, starts)

    rate = best_rate(lambda rate: np.mean((trained(rate)(DATA.X) - DATA.y) ** 2))
    return trained(rate, starts)(DATA.X_test)


EVERY = ("hat", "gaussian", *METHODS, "random features")


def basis_size():
    sizes = [16, 32, 64, 128, 256]
    figure, panel = panels(1, 6.5)
    header("Test RMSE at n =", *sizes)
    for method in EVERY:
        errors = [float(np.nanmedian(rmse(predictions_of(method, n, 3)))) for n in sizes]
        row(method, *errors)
        panel.loglog(sizes, errors, "o-" if method in EVERY[:2] else ".--", label=method)
    panel.set(xlabel="components, or hidden units", ylabel="test RMSE")
    panel.set_xticks(sizes, sizes), panel.minorticks_off(), panel.legend(frameon=False)
    save(figure, "basis-size")


def starts():
    header("Method", "Best RMSE", "Worst RMSE", "Largest disagreement")
    for method in EVERY:
        predictions = predictions_of(method, 64, 20).astype(np.float64)
        errors = rmse(predictions)
        row(method, errors.min(), errors.max(), np.ptp(predictions, axis=0).max())
    print()
    agreement()


def agreement():
    """The largest disagreement among 20 starts, as a share of the targets' spread."""
    header("Basis", "Noise", "On the training rows", "On the test rows")
    for shape in ("hat", "gaussian"):
        for noise in (0.0, 0.1):
            data, basis = draw("damped wave", noise, rows=300), ds.Neuron.grid(32, shape)
            inits = np.random.default_rng(0).dirichlet(np.full(64, 0.3), 20)
            fits = [ds.fit(ds.Neuron(AMPLITUDE), *data[:2], basis=basis, init=w) for w in inits]
            spreads = (np.ptp([m.predict(X) for m in fits], axis=0) for X in (data.X, data.X_test))
            row(shape, noise, *(spread.max() for spread in spreads))


class Linear(ds.Loss):
    """`−y·p`."""

    def value(self, y, prediction):
        return -y * prediction

    def gradient(self, y, prediction):
        return -y

    def curvature(self, y, prediction):
        return np.zeros_like(y)


def single_parameter():
    model = ds.FunctionModel(lambda w, X: np.sin(X * w.T), [(0, 10)])
    x = np.linspace(0, 6, 300)[:, None]
    y = 0.6 * np.sin(2 * x[:, 0]) + 0.4 * np.sin(7 * x[:, 0])
    singles = model.evaluate(np.linspace(0, 10, 20_001)[:, None], x).T
    header("Loss", "Best single w of 20,001", "Mixture", "Components")
    for name, loss in (("squared", ds.losses.Squared()), ("linear", Linear())):
        best = min(loss.value(y, prediction).mean() for prediction in singles)
        mix = ds.fit(model, x, y, loss=loss, random_state=0)
        row(name, f"{best:.6g}", f"{mix.loss:.6g}", len(mix))


def decay():
    fine = ds.Basis.grid(decay_model.bounds, 20_000, "point")
    header(
        "Noise",
        "RMSE, grown",
        "RMSE, 20,000 points",
        "Excess",
        "Components",
        "Weight below 2",
        "Wasserstein",
    )
    for noise in (0.001, 0.003, 0.01):
        t, y, rates = decay_curve(noise)
        mix = ds.fit(decay_model, t, y, random_state=0)
        grown, best = mix.loss**0.5, ds.fit(decay_model, t, y, basis=fine).loss ** 0.5
        atoms = mix.components.basis.centres[:, 0]
        distance = wasserstein_distance(atoms, rates, mix.weights)
        row(
            noise,
            f"{grown:.6g}",
            f"{best:.6g}",
            f"{grown / best - 1:+.0e}",
            len(mix),
            mix.weights[atoms < 2].sum(),
            distance,
        )
