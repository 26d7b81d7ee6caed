"""How a regression table is split, and how quantiles are scored."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables.protocol import Split

# Every learner gives these 50 quantiles, whose mean pinball loss is half the CRPS.
LEVELS = (np.arange(50) + 0.5) / 50
LOWER, UPPER = 2, 47  # the places of 0.05 and 0.95
DATES = {
    "bike_sharing": "date",
    "flights_delay": "time_hour",
    "employee_salaries": "date_first_hired",
}
IN_TIME_ORDER = ("bike_sharing", "flights_delay")
MESSY = (*DATES, "datacar_amount", "fremtpl2_freq")


def table_paths(clean, messy, only=()):
    paths = sorted(Path(clean).glob("regression/*.csv*"))
    paths += [Path(messy) / f"{name}.csv.gz" for name in MESSY]
    named = {path.name.split(".")[0]: path for path in paths}
    return {name: named[name] for name in only} if only else named


def split_table(path, seed):
    """The first 70% of the rows, up to 6,000 of a clean table and 25,000 of a messy one."""
    frame, name = pd.read_csv(path), path.name.split(".")[0]
    if name not in IN_TIME_ORDER:
        frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    y, (most, tested) = (
        frame.pop("target").to_numpy(float),
        (25_000, 30_000) if name in MESSY else (6000, 8000),
    )
    if name in DATES:
        frame[DATES[name]] = pd.to_datetime(frame[DATES[name]], utc=True).dt.tz_convert(None)
    cut = min(int(0.7 * len(frame)), most)
    return Split(False, frame[:cut], y[:cut], frame[cut:][:tested], y[cut:][:tested])


def score(y, quantiles):
    """CRPS; the coverage of the 90% interval, overall and in the worst tenth of the prediction."""
    residuals = y[:, None] - np.sort(quantiles, axis=1)
    crps = 2 * np.mean(residuals * (LEVELS - (residuals < 0)))
    covered = (residuals[:, LOWER] >= 0) & (residuals[:, UPPER] <= 0)
    tenths = np.array_split(covered[np.argsort(quantiles.mean(axis=1), kind="stable")], 10)
    return {"crps": crps, "coverage": covered.mean(), "worst tenth": min(map(np.mean, tenths))}
