"""Functions for kernels to call, written so that their loops vectorise."""

from typing import Any

import numpy as np

from distspace.support.compiled import inlined

f32 = np.float32


@inlined
def decay(r: Any) -> Any:
    """`exp(−r) = 2^−n·exp(t)`, `|t| ≤ ln 2 / 2`, by its series: libm's exp does not vectorise."""
    r = r if r < f32(30) else f32(30)  # keeps clear of subnormals
    n = np.int32(r * f32(1.442695041) + f32(0.5))
    t = f32(n) * f32(0.6931471806) - r
    tail = f32(1 / 24) + t * (f32(1 / 120) + t * f32(1 / 720))
    series = f32(1) + t * (f32(1) + t * (f32(1 / 2) + t * (f32(1 / 6) + t * tail)))
    return series * np.int32((127 - n) << 23).view(f32)
