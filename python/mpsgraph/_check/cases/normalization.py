"""Normalisation, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import F, sample, torch, torch_case
from .torch_functional import ANY_RANK, SECOND, SUMS, VALUES, like_torch, numbered, refuses

TWICE = SUMS | SECOND
X = sample((3, 4, 2, 5))
MEAN, WEIGHT, BIAS = sample((3, 4))
VARIANCE = sample((4,), low=0.5)


def both(name, function, *inputs, **options):
    """`function` takes either library first."""
    ours, theirs = lambda *xs: function(mg, *xs), lambda *xs: function(F, *xs)
    torch_case(numbered(name), ours, theirs, *inputs, **options)


def inference(ops, x, *affine):
    statistics = [a if ops is mg else torch.tensor(a).double() for a in (MEAN, VARIANCE)]
    return ops.batch_norm(x, *statistics, *affine, eps=1e-3)


both("batch_norm", inference, X, WEIGHT, BIAS, **SUMS, **ANY_RANK)
for shape in [(3, 4), (0, 4, 2), (2, 4, 1, 3, 2)]:
    both("batch_norm", inference, sample(shape))
both("batch_norm", inference, X.astype("float16"), order=0)
both(
    "batch_norm-training",
    lambda ops, x, w, b: ops.batch_norm(x, None, None, w, b, True),
    X,
    WEIGHT,
    BIAS,
    **TWICE,
)
both(
    "instance_norm",
    lambda ops, x, w, b: ops.instance_norm(x, weight=w, bias=b),
    X,
    WEIGHT,
    BIAS,
    **TWICE,
)
both("group_norm", lambda ops, x, w, b: ops.group_norm(x, 2, w, b), X, WEIGHT, BIAS, **TWICE)
both(
    "group_norm",
    lambda ops, x, filters, w, b: ops.group_norm(ops.conv1d(x, filters), 2, w, b),
    sample((2, 3, 9)),
    sample((8, 3, 2)),
    *sample((2, 8)),
    **SUMS,
)
both(
    "layer_norm",
    lambda ops, x, w, b: ops.layer_norm(x, (2, 5), w, b),
    X,
    *sample((2, 2, 5)),
    **SUMS,
    **ANY_RANK,
)
both("layer_norm", lambda ops, x: ops.layer_norm(x, x.shape[-1:]), X + 1000, atol=1e-3)
both(
    "rms_norm",
    lambda ops, x, w: ops.rms_norm(x, (5,), w, 1e-5),
    X,
    sample((5,)),
    **SUMS,
    **ANY_RANK,
)
like_torch("layer_norm", sample((0, 5)), normalized_shape=(5,))
like_torch(
    "layer_norm", np.array([[1, np.nan], [2, 2]], np.float32), normalized_shape=(2,), check=VALUES
)
for op in ("layer_norm", "rms_norm"):
    like_torch(op, sample((2, 64), "float16", -900, 900), normalized_shape=(64,), check=VALUES)
like_torch("group_norm", sample((0, 4, 3)), num_groups=2)
like_torch("group_norm", sample((2, 6), "bfloat16"), num_groups=2, check=VALUES)
like_torch("local_response_norm", X, size=2, alpha=0.3, check=TWICE)
like_torch("local_response_norm", sample((2, 3, 4)), size=5, alpha=0.1, beta=0.5, k=2.0)
for p in (1, 2, 3, np.inf):
    like_torch("normalize", X, p=p, axis=-1, check=SUMS | ANY_RANK)
like_torch("normalize", np.zeros((2, 3), np.float32))

refuses("batch_norm", "channels", X, sample((3,)), sample((3,)))
refuses("batch_norm", "running_mean", X, running_mean=None, running_var=None)
refuses("batch_norm", "variables", X, MEAN, VARIANCE, training=True, error=TypeError)
refuses(
    "batch_norm",
    "more than one",
    sample((1, 4)),
    running_mean=None,
    running_var=None,
    training=True,
)
refuses("layer_norm", "normalized_shape", X, normalized_shape=(4,))
refuses("layer_norm", "weight", X, normalized_shape=(5,), weight=np.ones(1))
refuses("rms_norm", "shape", X, normalized_shape=(4,))
refuses("group_norm", "groups", X, num_groups=3)
