"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from Debian's dataset-fashion-mnist package."""

import gzip
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def load(part):
    """The uint8 images, (N, 28, 28), and the int64 labels of the part "train" or "t10k"."""
    if not FOLDER.is_dir():
        raise SystemExit(f"{FOLDER} is missing: apt-get install dataset-fashion-mnist")

    def read(name, header):
        data = gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 28, 28).copy()
    return images, read("labels-idx1", 8).astype(np.int64)
