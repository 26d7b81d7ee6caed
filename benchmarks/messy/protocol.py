"""What a careful user knows of each table, and how it is split and scored."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_tweedie_deviance

from benchmarks.tables.protocol import Split

POWERS = {"poisson": 1.0, "tweedie": 1.5}


@dataclass(frozen=True)
class Job:
    loss: str = "squared"  # or "log_loss", or one of POWERS, with a column `Exposure`
    text: tuple = ()  # told to the peers; distspace finds it
    date: str | None = None
    in_time_order: bool = False
    monotone: dict = field(default_factory=dict)


JOBS = {
    "food_reviews": Job("log_loss", text=("review",)),
    "employee_salaries": Job(text=("division", "employee_position_title"), date="date_first_hired"),
    "amazon_access": Job("log_loss"),
    "fremtpl2_freq": Job("poisson", monotone={"BonusMalus": 1}),
    "datacar_amount": Job("tweedie", monotone={"VehValue": 1}),
    "bike_sharing": Job(date="date", in_time_order=True),
    "flights_delay": Job(date="time_hour", in_time_order=True),
    "adult": Job("log_loss"),
    "diabetes130": Job("log_loss"),
    "covertype_15k": Job("log_loss"),
}


def split_table(folder, name, seed=0):
    """The first 70% of the rows, up to 25,000, and the next 30,000 at most."""
    frame, job = pd.read_csv(Path(folder) / f"{name}.csv.gz"), JOBS[name]
    if not job.in_time_order:
        frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    y, classify = frame.pop("target").to_numpy(), job.loss == "log_loss"
    y = np.unique(y, return_inverse=True)[1] if classify else y.astype(float)
    cut = min(int(0.7 * len(frame)), 25_000)
    return Split(classify, frame[:cut], y[:cut], frame[cut:][:30_000], y[cut:][:30_000])


def error(job, split, prediction):
    """RMSE, log-loss, or the deviance of the rate, weighted by exposure."""
    if job.loss not in POWERS:
        return split.error(prediction)
    exposure = split.X_test["Exposure"]
    return mean_tweedie_deviance(
        split.y_test / exposure,
        prediction / exposure,
        sample_weight=exposure,
        power=POWERS[job.loss],
    )
