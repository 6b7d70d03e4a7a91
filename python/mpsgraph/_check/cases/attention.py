"""Attention, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import FLOATS, F, sample, torch_case
from .torch_functional import ANY_RANK, SECOND, VALUES, like_torch, refuses

ATTENTION = "scaled_dot_product_attention"


def qkv(batch, queries=4, keys=6, shared=None, dtype="float32"):
    shared = batch if shared is None else shared
    shapes = [(*batch, queries, 8), (*shared, keys, 8), (*shared, keys, 5)]
    return [sample(shape, dtype, -1, 1) for shape in shapes]


ONE_BLIND = np.arange(6) < np.array([[3], [0], [6], [1]])
like_torch(ATTENTION, *qkv((2, 3)), check=ANY_RANK)
like_torch(ATTENTION, *qkv(()), scale=0.7, is_causal=True)
like_torch(ATTENTION, *qkv((2,), 7, 3), is_causal=True)
like_torch(ATTENTION, *qkv((2, 3)), ONE_BLIND)
like_torch(ATTENTION, *qkv((2, 3)), np.where(ONE_BLIND, 0, -np.inf).astype(np.float32))
like_torch(ATTENTION, *qkv((2, 2, 3)), sample((2, 1, 1, 1, 6)), check=SECOND)
like_torch(ATTENTION, *qkv((2, 3), shared=(1, 3)), sample((3, 4, 6)))
like_torch(ATTENTION, *qkv((2, 6), shared=(2, 2)), is_causal=True, enable_gqa=True)
like_torch(ATTENTION, *qkv((2, 3), dtype="float16"), ONE_BLIND, check=VALUES)
like_torch(ATTENTION, *qkv((2, 3), keys=0))
like_torch(ATTENTION, *qkv((0, 3)))
# Sizes at which Metal may use MPSGraph's fused op.
for dtype in FLOATS:
    heads = [sample((2, 3, 128, 64), dtype, -1, 1, seed) for seed in range(3)]
    for label, masks, arguments in [
        ("plain", [], {}),
        ("causal", [], {"is_causal": True}),
        ("masked", [sample((2, 1, 1, 128), "bool")], {}),
    ]:
        torch_case(
            f"attention-fused-{label}-{dtype}",
            lambda *xs, given=arguments: mg.scaled_dot_product_attention(*xs, **given),
            lambda *xs, given=arguments: F.scaled_dot_product_attention(*xs, **given),
            *heads,
            *masks,
            order=0,
            dynamic=False,
        )
torch_case(
    "attention-with-negligible-dropout",
    lambda *xs: mg.scaled_dot_product_attention(*xs, dropout_p=1e-12, enable_gqa=True),
    lambda *xs: F.scaled_dot_product_attention(*xs, enable_gqa=True) / (1 - 1e-12),
    *qkv((2, 4), shared=(2, 2)),
    ONE_BLIND,
)
refuses(ATTENTION, "widths", sample((4, 8)), sample((6, 7)), sample((6, 5)))
refuses(ATTENTION, "values", sample((4, 8)), sample((6, 8)), sample((5, 5)))
refuses(ATTENTION, "broadcast", *qkv((2, 6), shared=(2, 2)))
refuses(ATTENTION, "multiple", *qkv((2, 6), shared=(2, 4)), enable_gqa=True)
refuses(ATTENTION, "mask", *qkv((2,)), sample((3, 2, 4, 6)))
refuses(ATTENTION, "mask", *qkv((2,)), sample((4, 6), "int32"), error=TypeError)
