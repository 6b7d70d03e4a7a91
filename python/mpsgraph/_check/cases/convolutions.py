"""Convolutions, and folding and unfolding, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import F, sample, torch, torch_case
from .torch_functional import ANY_RANK, SECOND, SUMS, VALUES, like_torch, refuses


def small(*shape, dtype="float32"):
    return sample(shape, dtype, -1, 1)


TWICE = SUMS | SECOND
IMAGES = small(2, 4, 7, 6)

like_torch("linear", small(2, 3, 5), small(4, 5), small(4), check=ANY_RANK)
like_torch("linear", small(3, 5), small(5))
like_torch("linear", small(3, 0), small(4, 0), small(4))

like_torch("conv2d", IMAGES, small(3, 4, 3, 3), small(3), padding=1, check=SUMS | ANY_RANK)
like_torch(
    "conv2d", IMAGES, small(6, 2, 3, 2), stride=(2, 3), padding=(2, 1), groups=2, check=TWICE
)
like_torch(
    "conv2d", IMAGES, small(4, 1, 3, 3), small(4), stride=2, padding=1, groups=4, check=TWICE
)
like_torch("conv2d", IMAGES, small(8, 1, 2, 3), dilation=(3, 2), groups=4, check=TWICE)
like_torch("conv2d", IMAGES, small(3, 4, 2, 4), padding="same", dilation=(3, 1), check=SUMS)
like_torch("conv2d", IMAGES[0], small(3, 4, 7, 6), padding="valid", check=SUMS)
like_torch("conv2d", IMAGES, small(5, 4, 1, 1), padding=2, check=SUMS)
like_torch("conv2d", IMAGES, small(5, 4, 1, 1), stride=2, check=SUMS)
like_torch("conv2d", small(0, 4, 5, 5), small(3, 4, 3, 3), small(3))
like_torch("conv2d", small(1, 2, 4, 4, dtype="complex64"), small(3, 2, 2, 2, dtype="complex64"))
for dtype in ("float16", "bfloat16"):
    like_torch("conv2d", IMAGES.astype(dtype), small(3, 4, 3, 3, dtype=dtype), check=VALUES)
like_torch(
    "conv2d", sample((1, 2, 5, 5), "int64", -9999, 9999), sample((3, 2, 3, 3), "int64", -9999, 9999)
)
like_torch(
    "conv1d", small(2, 4, 11), small(6, 2, 3), small(6), stride=2, padding=2, groups=2, check=TWICE
)
like_torch("conv1d", small(1, 2, 50), small(3, 2, 19), stride=3, dilation=2, padding=4, check=TWICE)
like_torch("conv1d", small(2, 9), small(3, 2, 4), padding="same", check=SUMS)
like_torch(
    "conv3d",
    small(2, 2, 4, 5, 4),
    small(4, 1, 2, 3, 2),
    small(4),
    stride=(1, 2, 1),
    padding=1,
    groups=2,
    check=TWICE,
)
torch_case(
    "conv2d-NHWC-asymmetric",
    lambda x, w, b: mg.conv2d(x, w, b, 2, ((0, 1), (2, 0)), layout="NHWC"),
    lambda x, w, b: F.conv2d(
        F.pad(x.permute(0, 3, 1, 2), (2, 0, 0, 1)), w.permute(3, 2, 0, 1), b, 2
    ).permute(0, 2, 3, 1),
    small(2, 6, 5, 3),
    small(3, 2, 3, 4),
    small(4),
    any_rank=True,
    **SUMS,
)
torch_case(
    "conv2d-same-strided",
    lambda x, w: mg.conv2d(x, w, stride=2, padding="same"),
    lambda x, w: F.conv2d(F.pad(x, (0, 1, 1, 1)), w, stride=2),
    IMAGES,
    small(3, 4, 3, 3),
    **SUMS,
)


def scaled_conv(ops, as_tensor, x):
    """Constant weights, followed by every step that folds into them, and two that must not."""
    w, *vectors = (as_tensor(a) for a in (small(4, 4, 3, 3), *sample((5, 4), low=0.5, high=2)))
    scale, across = vectors[4].reshape(4, 1, 1), vectors[4]
    y = ops.batch_norm(ops.conv2d(x, w, padding=1), *vectors[:4])
    shared = ops.conv2d(x, w, stride=2)
    return [(2 * y - scale) / scale + 1, ops.conv2d(x, w) * across, shared * scale + shared]


torch_case(
    "conv2d-folded",
    lambda x: scaled_conv(mg, np.asarray, x),
    lambda x: scaled_conv(F, lambda a: torch.tensor(a).double(), x),
    IMAGES,
    **SUMS,
)
torch_case(
    "conv2d-folded-inference",
    lambda x: scaled_conv(mg, np.asarray, x),
    lambda x: scaled_conv(F, lambda a: torch.tensor(a).double(), x),
    IMAGES,
    order=0,
    **SUMS,
)

like_torch(
    "conv_transpose2d",
    IMAGES,
    small(4, 3, 3, 3),
    small(3),
    stride=2,
    padding=1,
    output_padding=1,
    check=SUMS | ANY_RANK,
)
like_torch(
    "conv_transpose2d", IMAGES, small(4, 3, 2, 3), stride=(3, 1), groups=2, dilation=2, check=TWICE
)
like_torch("conv_transpose2d", IMAGES[0], small(4, 1, 2, 2), padding=2, groups=4, check=SUMS)
like_torch(
    "conv_transpose1d", small(2, 2, 5), small(2, 3, 3), dilation=3, output_padding=2, check=TWICE
)
like_torch("conv_transpose1d", small(1, 2, 5), small(2, 3, 20), stride=4, padding=3, check=SUMS)
like_torch(
    "conv_transpose3d", small(1, 2, 2, 3, 2), small(2, 2, 2, 2, 3), small(2), stride=2, check=TWICE
)

like_torch(
    "unfold", IMAGES, kernel_size=(2, 3), dilation=(2, 1), padding=1, stride=(1, 2), check=ANY_RANK
)
like_torch("unfold", small(2, 20, 3), kernel_size=(18, 2))
like_torch("fold", small(2, 12, 12), output_size=(4, 5), kernel_size=(2, 2), check=ANY_RANK)
like_torch("fold", small(6, 6), output_size=(5, 4), kernel_size=(3, 2), padding=(1, 0), stride=2)

FILTERS = small(3, 4, 3, 3)
refuses("conv2d", "channels", IMAGES, small(3, 2, 3, 3))
refuses("conv2d", "groups", IMAGES, small(3, 2, 3, 3), groups=2)
refuses("conv2d", "groups", IMAGES, FILTERS, groups=0)
refuses("conv2d", "bias", IMAGES, FILTERS, small(4))
refuses("conv2d", "rank", small(7, 6), FILTERS)
refuses("conv2d", "kernel spans", IMAGES, FILTERS, dilation=4)
refuses("conv2d", "stride", IMAGES, FILTERS, stride=0)
refuses("conv2d", "stride", IMAGES, FILTERS, stride=(1, 1, 1))
refuses("conv2d", "integers", IMAGES, FILTERS, stride=1.5, error=TypeError)
refuses("conv2d", "padding", IMAGES, FILTERS, padding=-1)
refuses("conv2d", "padding", IMAGES, FILTERS, padding=2**62)
refuses("conv2d", "padding", IMAGES, FILTERS, padding="full")
refuses("conv2d", "layout", IMAGES, FILTERS, layout="CHWN")
refuses("conv_transpose2d", "output_padding", IMAGES, small(4, 3, 3, 3), output_padding=1)
refuses("conv_transpose2d", "nothing is left", IMAGES, small(4, 3, 3, 3), padding=5)
refuses("linear", "columns", small(2, 3), small(4, 5))
refuses("fold", "columns", small(1, 4, 5), output_size=4, kernel_size=2)
