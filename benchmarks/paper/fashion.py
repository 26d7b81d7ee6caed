"""Fashion-MNIST (Zalando Research), with a tied, factorised distribution over a hidden layer."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import distspace as ds
from benchmarks.measuring import clocked, header, row
from benchmarks.paper.peers import METHODS, best_rate, hidden_layer, random_features
from examples.fashion_data import load

ROWS, TUNING_ROWS, FEATURES, WIDTH, CLASSES = 3000, 1000, 24, 32, 10
STEPS, STARTS = 300, 3
BOUNDS = [(-1, 1)] * (CLASSES + FEATURES) + [(-6, 6)]


def data():
    """Training, tuning and test rows, as principal components of unit mean variance."""
    (images, labels), (test, test_labels) = load("train"), load("t10k")
    images, test = (
        part.reshape(len(part), -1) / 255 for part in (images[: ROWS + TUNING_ROWS], test)
    )
    pca = PCA(FEATURES, random_state=0).fit(images[:ROWS])
    X, X_test = (
        pca.transform(part) / pca.explained_variance_.mean() ** 0.5 for part in (images, test)
    )
    return (X[:ROWS], labels[:ROWS]), (X[ROWS:], labels[ROWS : len(X)]), (X_test, test_labels)


def layer(amplitude, width):
    """The mean of `width` units `amplitude·a·max(ω·x − b, 0)`, each a block `(a, ω, b)`."""

    def logits(w, X):
        units = w.reshape(len(w), width, -1).astype(np.float32)
        hidden = X.astype(np.float32) @ units[..., CLASSES:-1].mT - units[:, None, :, -1]
        signs = units[..., :CLASSES] * (amplitude / width)
        return (np.maximum(hidden, 0, out=hidden) @ signs).swapaxes(0, 1)

    return ds.FunctionModel(logits, BOUNDS * width)


def unit_basis(X, y, size):
    """Point masses: a plane halfway between two images votes for one class, against the other."""
    pairs = np.random.default_rng(0).integers(len(X), size=(3 * size, 2))
    one, other = pairs[y[pairs[:, 0]] != y[pairs[:, 1]]][:size].T
    directions = X[one] - X[other]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = (directions * (X[one] + X[other]) / 2).sum(axis=1).clip(-6, 6)
    votes = np.eye(CLASSES)[y[one]] - np.eye(CLASSES)[y[other]]
    return ds.Basis.at(BOUNDS, np.column_stack([votes, directions, offsets]), shape="point")


def compare():
    train, tuning, test = data()

    def score(predict, rows=tuning):
        return ds.losses.Softmax().value(rows[1], predict(rows[0])).mean()

    def report(name, fit, starts=STARTS):
        predictors, seconds = zip(*(clocked(fit, seed) for seed in range(starts)), strict=True)
        logits = [predict(test[0]) for predict in predictors]
        losses = [ds.losses.Softmax().value(test[1], each).mean() for each in logits]
        accuracy = np.mean([each.argmax(axis=1) == test[1] for each in logits])
        spread = f"{np.ptp(losses):.1g}" if starts > 1 else ""
        row(name, f"{np.mean(losses):.3f}", spread, f"{accuracy:.1%}", f"{min(seconds):.2g}")

    def mixture(amplitude, size, width=1, seed=0):
        basis = unit_basis(*train, size)
        basis = basis if width == 1 else ds.Basis.product([basis] * width, tied=True)
        options = {"loss": "softmax", "basis": basis, "random_state": seed}
        return ds.fit(layer(amplitude, width), *train, **options).predict

    def network(method, rate, seed=0):
        predict = hidden_layer(*train, WIDTH, method, rate, STEPS, amplitude, seed=seed)
        return lambda X: predict(X)[0]

    def features(seed):
        expand = random_features(train[0], 400, np.random.default_rng(seed))
        linear = LogisticRegression(C=0.03, max_iter=1000).fit(expand(train[0]), train[1])
        return lambda X: linear.decision_function(expand(X))

    amplitude = min((25, 50, 100), key=lambda amplitude: score(mixture(amplitude, 400)))
    header("Method", "Test log-loss", "Range over starts", "Accuracy", "s")
    for size, starts in ((100, 1), (400, STARTS), (1600, 1)):
        report(
            f"tied layer, n = {size}, amplitude {amplitude}",
            lambda seed, n=size: mixture(amplitude, n, WIDTH, seed),
            starts,
        )
    report("one unit, n = 1600", lambda seed: mixture(amplitude, 1600), 1)
    report(
        "`Neuron()`, grown",
        lambda seed: ds.fit(ds.Neuron(), *train, loss="softmax", random_state=seed).predict,
    )
    for method in METHODS:
        rate = best_rate(lambda rate, method=method: score(network(method, rate)))
        report(f"{method}, rate {rate}", lambda seed, m=method, r=rate: network(m, r, seed))
    report("400 random features", features)
