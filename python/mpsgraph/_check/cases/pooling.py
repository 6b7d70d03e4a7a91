"""Pooling, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import F, sample, torch_case
from .convolutions import IMAGES, TWICE, small
from .torch_functional import ANY_RANK, SECOND, VALUES, like_torch, numbered, refuses

TIES = sample((2, 2, 6, 5), "int8", 0, 3).astype(np.float32)
WITH_NAN = np.where(np.arange(30).reshape(1, 1, 6, 5) == 7, np.nan, TIES[:1, :1])
INDICES = {"return_indices": True}
like_torch("max_pool2d", IMAGES, kernel_size=3, stride=2, padding=1, check=ANY_RANK)
like_torch("max_pool2d", TIES, kernel_size=(3, 2), stride=1, padding=1, **INDICES)
like_torch("max_pool2d", IMAGES[0], kernel_size=2, dilation=2, ceil_mode=True, **INDICES)
like_torch("max_pool2d", small(1, 1, 5, 5), kernel_size=2, padding=1, ceil_mode=True)
like_torch("max_pool2d", small(1, 1, 2, 2), kernel_size=3, stride=2, ceil_mode=True)
like_torch("max_pool2d", WITH_NAN, kernel_size=2, stride=1, **INDICES)
like_torch(
    "max_pool2d", np.full((1, 1, 3, 3), -np.inf, np.float32), kernel_size=2, padding=1, **INDICES
)
like_torch("max_pool2d", sample((1, 2, 5, 5), "int64", -9, -1), kernel_size=3, padding=1)
like_torch("max_pool2d", IMAGES.astype("float16"), kernel_size=2)
like_torch("max_pool2d", small(0, 2, 4, 4), kernel_size=2)
like_torch("max_pool1d", small(2, 2, 45), kernel_size=20, stride=7, padding=5, **INDICES)
like_torch(
    "max_pool3d",
    small(1, 2, 4, 5, 3),
    kernel_size=2,
    stride=(2, 2, 1),
    ceil_mode=True,
    **INDICES,
    check=SECOND,
)

for counts in (True, False):
    for ceil in (True, False):
        like_torch(
            "avg_pool2d",
            IMAGES,
            kernel_size=3,
            stride=2,
            padding=1,
            ceil_mode=ceil,
            count_include_pad=counts,
            check=ANY_RANK,
        )
like_torch("avg_pool2d", IMAGES, kernel_size=(2, 4), padding=1, ceil_mode=True, divisor_override=3)
like_torch("avg_pool2d", IMAGES.astype("float16"), kernel_size=2)
like_torch("avg_pool2d", WITH_NAN, kernel_size=2, check=VALUES)
like_torch("avg_pool1d", small(2, 45), kernel_size=20, stride=7, padding=5, count_include_pad=False)
like_torch(
    "avg_pool3d", small(1, 2, 4, 5, 3), kernel_size=(2, 3, 2), stride=2, padding=1, check=SECOND
)
torch_case(
    "avg_pool2d-of-its-own-size",
    lambda x: mg.avg_pool2d(x, x.shape[2:]),
    lambda x: F.avg_pool2d(x, x.shape[2:]),
    IMAGES,
)

for size in [1, (7, 3), (3, 4), (None, 9)]:
    like_torch("adaptive_avg_pool2d", IMAGES, output_size=size, check=ANY_RANK)
    like_torch("adaptive_max_pool2d", TIES, output_size=size, **INDICES)
for kind in ("avg", "max"):
    like_torch(f"adaptive_{kind}_pool1d", small(3, 10), output_size=4)
    like_torch(f"adaptive_{kind}_pool1d", small(2, 3, 10), output_size=5)
    like_torch(f"adaptive_{kind}_pool3d", small(1, 2, 5, 4, 3), output_size=(2, 2, 2))
like_torch("lp_pool2d", IMAGES, norm_type=2, kernel_size=(2, 3), ceil_mode=True, check=TWICE)
like_torch("lp_pool1d", sample((2, 2, 7), low=0.1), norm_type=3, kernel_size=3, stride=2)
like_torch("lp_pool1d", sample((1, 2, 45)), norm_type=2, kernel_size=20, stride=9, ceil_mode=True)
like_torch("lp_pool3d", np.zeros((1, 1, 2, 2, 2), np.float32), norm_type=2, kernel_size=2)


def unpooled(ops, axes, x, **arguments):
    maxima, indices = getattr(ops, f"max_pool{axes}d")(x, 2, return_indices=True)
    return getattr(ops, f"max_unpool{axes}d")(maxima, indices, 2, **arguments)


for axes, x, given in [
    (1, small(2, 6), {}),
    (2, IMAGES, {"output_size": (7, 6)}),
    (3, small(1, 2, 2, 4, 4), {}),
]:
    torch_case(
        numbered("max_unpool"),
        lambda x, axes=axes, given=given: unpooled(mg, axes, x, **given),
        lambda x, axes=axes, given=given: unpooled(F, axes, x, **given),
        x,
    )


refuses("max_pool2d", "kernel spans", IMAGES, kernel_size=8)
refuses("max_pool2d", "half", IMAGES, kernel_size=3, padding=2)
refuses("max_pool2d", "kernel", IMAGES, kernel_size=0, stride=1)
refuses("avg_pool2d", "divisor", IMAGES, kernel_size=2, divisor_override=0)
refuses("adaptive_avg_pool2d", "empty", small(1, 1, 0, 3), output_size=1)

refuses(
    "max_unpool1d",
    "out of range",
    small(1, 1, 2),
    np.array([[[0, 4]]]),
    kernel_size=2,
    error=IndexError,
    at_run=True,
)
