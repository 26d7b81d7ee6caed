"""How a table is read, split and scored."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

TRAIN_SHARE, SMALL_TRAIN, SMALL_TEST = 0.7, 6000, 8000


@dataclass
class Split:
    classify: bool
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray

    def error(self, prediction):
        """RMSE, or log-loss of class probabilities."""
        if not self.classify:
            return root_mean_squared_error(self.y_test, prediction)
        probability = np.asarray(prediction, dtype=float)
        probability = probability / probability.sum(axis=1, keepdims=True)
        return log_loss(self.y_test, probability, labels=np.unique(self.y))


def table_paths(folder, only=()):
    """CSV files with a `target` column, under `regression/`, `binary/` and `multiclass/`."""
    paths = {path.name.split(".")[0]: path for path in sorted(Path(folder).glob("*/*.csv*"))}
    return {name: paths[name] for name in only} if only else paths


def split_table(path, seed, full=False):
    frame = pd.read_csv(path).sample(frac=1, random_state=seed).reset_index(drop=True)
    y = frame.pop("target").to_numpy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype(object).fillna("missing").astype(str).astype("category")
    classify = path.parent.name != "regression"
    if classify:
        y = np.unique(y, return_inverse=True)[1]
    cut = int(TRAIN_SHARE * len(frame))
    cut = cut if full else min(cut, SMALL_TRAIN)
    end = len(frame) if full else cut + SMALL_TEST
    return Split(classify, frame[:cut], y[:cut], frame[cut:end], y[cut:end])
