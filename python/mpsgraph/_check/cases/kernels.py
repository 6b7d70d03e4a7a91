"""Custom kernels as nodes of a graph."""

import numpy as np

import mpsgraph as mg

from ..custom_kernels import axpy
from . import ALL_DTYPES, FLOATS, case, sample, whole_range

for dtype in FLOATS:
    case(
        f"kernel-{dtype}",
        lambda x, y: axpy()(abs(x), y, a=2.0) + 1,
        lambda x, y: (2 * abs(x) + y + 1).astype(x.dtype),
        sample((3, 4), dtype),
        sample((3, 4), dtype, low=0),
    )
for dtype in ALL_DTYPES:
    case(
        f"kernel_pack-{dtype}",
        lambda *xs: mg.kernels.pack(xs, 1),
        lambda *xs: np.stack(xs, 1),
        *(whole_range((3, 4), dtype, seed) for seed in range(2)),
    )
