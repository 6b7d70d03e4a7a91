"""The ops of neural networks, against PyTorch in float64, or formulas where it would cancel."""

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

from . import MATRIX, like_numpy, like_torch
from .operands import Operand, positive, probability, tame

CHANNELS = (2, 4, 3)
LABELS = np.array([3, 0])


def given(f, array):
    """A constant, as `f` takes it."""
    is_ours = f.__module__ is not None and f.__module__.startswith("mpsgraph")
    return array if is_ours else torch.from_numpy(array)


def plainly(f, *operands):
    return f(*operands)


def rows(f, x):
    return f(x, 1)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - scipy.special.logsumexp(shifted, axis, keepdims=True)


# Their gradients are projections, whose terms cancel in any element that is small.
PROJECTING = {"normwise_gradient": True}
like_torch("softmax softmin", rows, cancels=1)
like_numpy("log_softmax", rows, theirs=log_softmax, **PROJECTING)
like_torch("glu", rows, cancels=1)
like_torch("prelu", plainly, MATRIX, tame(4))
like_torch("linear", plainly, MATRIX, tame(3, 4), tame(3))

for rank in (1, 2, 3):
    image = (2, 2, *[4, 3, 2][:rank])
    kernel = tame(2, 2, *[2] * rank)
    like_torch(f"conv{rank}d conv_transpose{rank}d", plainly, image, kernel, tame(2))
    like_torch(f"avg_pool{rank}d adaptive_avg_pool{rank}d", lambda f, x: f(x, 2), image)
    like_torch(f"max_pool{rank}d adaptive_max_pool{rank}d", lambda f, x: f(x, 2), image, exact=True)
    like_torch(
        f"lp_pool{rank}d",
        lambda f, x, p=2**rank: f(x, p, 2),
        Operand(image, abs),
        normwise_gradient=True,
    )
    like_torch(
        f"max_unpool{rank}d",
        lambda f, x: f(x, given(f, np.ones(tuple(x.shape), int)), 2),
        (2, 2, *[1] * rank),
        exact=True,
    )
like_torch("unfold pixel_unshuffle", lambda f, x: f(x, 2), (1, 1, 2, 4), exact=True, empty=False)
like_torch("pixel_shuffle", lambda f, x: f(x, 2), (1, 4, 1, 2), exact=True)
like_torch("fold", lambda f, x: f(x, (2, 3), 2), (1, 4, 2))

like_torch("layer_norm", lambda f, x, w: f(x, (4,), w, w), MATRIX, tame(4), **PROJECTING)
like_torch("rms_norm", lambda f, x, w: f(x, (4,), w, 1e-6), MATRIX, tame(4), **PROJECTING)
like_torch("group_norm", lambda f, x: f(x, 2), CHANNELS, **PROJECTING)
like_torch("instance_norm", plainly, CHANNELS, **PROJECTING)
like_torch("batch_norm", lambda f, x: f(x, None, None, training=True), CHANNELS, **PROJECTING)
like_numpy(
    "batch_norm",
    plainly,
    MATRIX,
    (4,),
    Operand((4,), positive),
    theirs=lambda x, mean, variance: (x - mean) / np.sqrt(variance + 1e-5),
)
like_torch("local_response_norm", lambda f, x: f(x, 3), CHANNELS, **PROJECTING)
for order in (2, 1, 4):
    like_torch("normalize", lambda f, x, p=order: f(x, p), **PROJECTING)
like_torch(
    "cosine_similarity",
    plainly,
    MATRIX,
    tame(*MATRIX),
    theirs=lambda a, b: (F.normalize(a, eps=1e-8) * F.normalize(b, eps=1e-8)).sum(1),
    **PROJECTING,
)

like_torch("mse_loss l1_loss huber_loss smooth_l1_loss", plainly, MATRIX, MATRIX)
like_torch("nll_loss", lambda f, x: f(x, given(f, LABELS)))
like_torch("cross_entropy", lambda f, x: f(x, given(f, LABELS), label_smoothing=0.1), cancels=1)
like_torch(
    "cross_entropy", plainly, MATRIX, tame(*MATRIX, domain=probability), cancels=1, empty=False
)
like_torch("binary_cross_entropy_with_logits", plainly, MATRIX, tame(*MATRIX, domain=probability))
like_torch(
    "binary_cross_entropy",
    plainly,
    Operand(MATRIX, lambda x: 0.9 * probability(x)),
    tame(*MATRIX, domain=lambda x: 0.9 * probability(x)),
)
like_torch(
    "kl_div",
    lambda f, x, y: f(x, y, reduction="batchmean"),
    MATRIX,
    Operand(MATRIX, probability),
)

like_torch(
    "scaled_dot_product_attention", plainly, tame(1, 3, 2), tame(1, 3, 2), (1, 3, 2), **PROJECTING
)
like_torch("embedding", lambda f, table: f(given(f, np.array([1, 0, 1])), table))
like_torch("one_hot", lambda f, x: f(x.argmax(1), 4), exact=True)
like_numpy("dequantize_lookup", lambda f, x: f(LABELS, x), (4,), theirs=lambda at, x: x[at])
like_numpy(
    "quantize",
    lambda f, x: f(x, 0.25),
    theirs=lambda x, scale: np.clip(np.rint(x / scale), -128, 127).astype(np.int8),
)
like_numpy(
    "dequantize",
    lambda f, scale: f(np.int8([[-128, 3, 127]]), scale, 1, scale.dtype),
    (3,),
    theirs=lambda levels, scale, zero, dtype: (levels.astype(dtype) - zero) * scale,
)


def layer(name, gates):
    def theirs(x, weights):
        state = x.new_zeros(1, x.shape[1], 2)
        function = getattr(torch, "rnn_tanh" if name == "rnn" else name)
        states = (state, state) if name == "lstm" else state
        return function(x, states, weights[0], False, 1, 0.0, False, False, False)

    operands = tame(3, 1, 2), tame(2 * gates, 2), tame(2 * gates, 2)
    like_torch(
        name, lambda f, x, *w: f(x, [w])[0], *operands, theirs=theirs, normwise=True, cancels=1
    )


layer("rnn", 1)
layer("gru", 3)
layer("lstm", 4)

# A sample's place is rounded too, which moves it by a part of the difference of its neighbours.
for mode in ["nearest", "bilinear", "bicubic", "area"]:
    like_torch(
        "interpolate", lambda f, x, m=mode: f(x, (3, 5), mode=m), (1, 1, 2, 4), normwise=True
    )
like_torch(
    "grid_sample",
    lambda f, x, grid: f(x, grid, align_corners=False),
    (1, 1, 2, 4),
    Operand((1, 2, 2, 2), np.tanh, ("plain",)),
    normwise=True,
)
like_torch("affine_grid", lambda f, x: f(x, [x.shape[0], 1, 3, 5], False), (1, 2, 3), normwise=True)
