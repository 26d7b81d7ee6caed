"""How often `npmle`'s 90% intervals cover, and how they and its means compare with an oracle's."""

import numpy as np
from scipy import stats

import distspace as ds
from benchmarks.measuring import header, row

LEVELS = (np.arange(2000) + 0.5) / 2000
JUDGED = 2000  # rows of each draw


def blend(*parts):
    """Equally likely values, from pairs of a share and a distribution or a number."""
    values = [
        own.ppf((np.arange(count) + 0.5) / count) if hasattr(own, "ppf") else np.full(count, own)
        for share, own in parts
        for count in [round(share * 200_000)]
    ]
    return np.sort(np.concatenate(values))


# Each kernel's priors, as equally likely values.
PRIORS = {
    "normal": {
        "smooth: normal": blend((1, stats.norm())),
        "smooth: skewed": blend((1, stats.gamma(2))),
        "smooth: two humps": blend((0.6, stats.norm(-2, 0.8)), (0.4, stats.norm(2, 1))),
        "smooth: narrow": blend((1, stats.norm(0, 0.5))),
        "heavy: t, 3 degrees": blend((1, stats.t(3))),
        "heavy: Cauchy": blend((1, stats.cauchy(0, 0.5))),
        "spiked: 0 and 3": blend((0.8, 0.0), (0.2, 3.0)),
        "spiked: 0 and a slab": blend((0.8, 0.0), (0.2, stats.norm(0, 3))),
    },
    "poisson": {
        "smooth: gamma": blend((1, stats.gamma(2, scale=3))),
        "heavy: log-normal": blend((1, stats.lognorm(1.5, scale=3))),
        "spiked: 0 and gamma": blend((0.5, 0.0), (0.5, stats.gamma(4, scale=2))),
    },
    "binomial": {
        "smooth: beta": blend((1, stats.beta(4, 10))),
        "spiked: 0.1 and 0.5": blend((0.7, 0.1), (0.3, 0.5)),
    },
}


def observe(kernel, w, rng):
    """Observations, what is known of them, and their likelihoods at any values."""
    known = rng.uniform(0.5, 1.5, len(w))
    if kernel == "normal":
        x = rng.normal(w, known)
        return x, {"scale": known}, lambda v, n: stats.norm.pdf(x[:n, None], v, known[:n, None])
    if kernel == "poisson":
        x = rng.poisson(w * known)
        return (
            x,
            {"exposure": known},
            lambda v, n: stats.poisson.pmf(x[:n, None], v * known[:n, None]),
        )
    trials = np.round(30 * known).astype(int)
    x = rng.binomial(trials, w)
    return x, {"trials": trials}, lambda v, n: stats.binom.pmf(x[:n, None], trials[:n, None], v)


def judge(kernel, values, rows, rng):
    w = rng.choice(values, rows)
    x, known, likelihoods = observe(kernel, w, rng)
    prior = ds.npmle(x, kernel, progress=False, **known)
    w, x, known = w[:JUDGED], x[:JUDGED], {name: own[:JUDGED] for name, own in known.items()}
    low, high = prior.posterior_interval(x, 0.9, **known)
    inside = (low <= w) & (w <= high)
    # The oracle knows the prior. It is asked of fewer rows, since it is slow.
    grid = np.quantile(values, LEVELS)
    below = np.cumsum(likelihoods(grid, 200) + 1e-300, axis=1)
    ends = [grid[(below >= tail * below[:, -1:]).argmax(axis=1)] for tail in (0.05, 0.95)]
    far = np.abs(x - np.median(x)) >= np.quantile(np.abs(x - np.median(x)), 0.95)
    called = wrong = 0
    if kernel == "normal":
        sure = prior.local_false_sign_rate(x, **known) < 0.05
        called, wrong = sure.sum(), np.sum(sure & (w * prior.posterior_mean(x, **known) <= 0))
    widths = np.mean((high - low)[:200]), np.mean(ends[1] - ends[0])
    return inside.mean(), inside[far].mean(), *widths, called, wrong


def shrinkage(options):
    header("Prior", "Rows", "Draws", "Covered", "Farthest 5%", "Width over oracle's", "Wrong signs")
    for name, values in PRIORS[options.kernel].items():
        for rows in options.rows:
            draws = max(round(options.count / np.sqrt(rows) * 2), 3)
            seeds = ([options.first, rows, draw] for draw in range(draws))
            found = [judge(options.kernel, values, rows, np.random.default_rng(s)) for s in seeds]
            inside, far, width, oracle, called, wrong = np.mean(found, axis=0)
            ratio = f"{width / oracle:.2f}" if name.startswith("smooth") else ""
            signs = f"{wrong / called:.1%}" if called else ""
            row(name, f"{rows:,}", draws, f"{inside:.1%}", f"{far:.0%}", ratio, signs)
