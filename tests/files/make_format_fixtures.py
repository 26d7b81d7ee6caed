"""Write the model files that pin the current format: python tests/files/make_format_fixtures.py

Only files that are absent are written: those of a released format must never change.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
import polars as pl
from pinned import PINNED

import distspace as ds
from distspace.cli import run
from distspace.persistence.model_file import FORMAT_VERSION
from distspace.support.stored import STORED_CLASSES


def table(rows=90):
    rng = np.random.default_rng(0)
    x, z, day = rng.normal(size=rows), rng.normal(size=rows), rng.integers(18_000, 19_000, rows)
    colour = rng.choice(["red", "green", "blue"], rows)
    y = np.sin(2 * x) + 2.0 * (z > 0.3) + (colour == "red") + x * z + rng.normal(0, 0.1, rows)
    frame = pl.DataFrame({"x": x.round(2), "z": z.round(2), "colour": colour, "day": day})
    return frame.with_columns(pl.col("day").cast(pl.Date), pl.when(pl.col("x") < 1.5).then("x")), y


def write_fixtures():
    features, y = table()
    features.head(12).write_csv("rows.csv")
    classes = np.array(["low", "middle", "high"])[np.digitize(y, [0, 1.5])]
    bump = np.exp(-(features["x"].fill_null(2) ** 2 + features["z"] ** 2).to_numpy()) + y / 20
    for name, target in {"regressor": bump.round(3), "classifier": classes}.items():
        features.with_columns(y=target).write_csv("train.csv")
        assert not run(["fit", "train.csv", "--target", "y", "-o", f"{name}.dsm", "--effort=fast"])
        assert not run(["predict", f"{name}.dsm", "rows.csv", "-o", f"{name}.csv"])
    Path("train.csv").unlink()

    x = np.linspace(-1, 1, 40)[:, None]
    mixture = ds.fit(ds.Neuron(), x, np.sin(3 * x[:, 0]), max_components=12, random_state=0)
    ds.save(mixture, "mixture.dsm")
    prior = ds.npmle(3 * x[:, 0] ** 3, kernel="normal", scale=0.3)
    ds.save(prior, "mixing.dsm")
    x = x[::4]
    answers = {"mixture": mixture.predict(x), "mixing": prior.posterior_mean(x[:, 0], scale=0.3)}
    pl.DataFrame({"x": x[:, 0], **answers}).write_csv("curves.csv")


def write_pinned():
    for name, pinned in PINNED.items():
        if not Path(f"{name}.dsm").exists():
            fitted = pinned.fit()
            ds.save(fitted, f"{name}.dsm")
            Path(f"{name}.json").write_text(json.dumps(pinned.ask(fitted).tolist()) + "\n")


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        if not Path("rows.csv").exists():
            write_fixtures()
        write_pinned()
        held = b"".join(path.read_bytes() for path in Path().glob("*.dsm"))
    print(
        "Not in any of these files:",
        *(t for t in STORED_CLASSES if f'\\"{t}\\"'.encode() not in held),
    )
