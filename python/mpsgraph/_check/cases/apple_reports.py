"""Faults that real Macs are reported to have, at the sizes that showed them.

The numbers are those of the rules in docs/apple-behaviour.md. Where a fault needs a long sum, the
inputs are small integers, so that the sum is exact in any order.
"""

import numpy as np

import mpsgraph as mg

from . import F, case, sample, torch_case, whole_range
from .apple_traps import trap


def small_integers(shape, dtype="float32", seed=0):
    return sample(shape, "int8", -1, 2, seed).astype(dtype)


def stored(x, indices):
    result = x.copy()
    result[indices] = x[: len(indices)]
    return result


for dtype in ["int32", "uint32", "int64", "uint64"]:
    trap(
        f"b121-gathers-{dtype}",
        lambda m, x, i: [x[i], m.take_along_axis(x, i[:, None], 1)],
        np.concatenate([whole_range((3, 5), dtype), sample((2, 5), dtype)]),
        np.int32([4, 0, 2, 2, 3]),
    )
    case(
        f"trap-b121-scatter-{dtype}",
        lambda x, indices: mg.scatter(x, indices, x[:3]),
        stored,
        whole_range(6, dtype),
        np.int32([5, 0, 3]),
    )
    trap(
        f"b133-sign-{dtype}",
        lambda m, x: m.sign(x),
        np.append(whole_range(7, dtype), 0 * whole_range(1, dtype)),
    )
case(
    "trap-b121-scatter-bool",
    lambda x, indices: mg.scatter(x, indices, x[:2]),
    stored,
    np.array([True, False, True, False]),
    np.int32([3, 2]),
)


def attention(q, k, v, mask=0.0, causal=False):
    scores = q.astype(np.float64) @ k.astype(np.float64).mT / np.sqrt(q.shape[-1])
    scores = scores + np.asarray(mask, np.float64)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True))
    return (powers / powers.sum(-1, keepdims=True) @ v.astype(np.float64)).astype(q.dtype)


def operands(shape, dtype="float32", keys=None):
    others = (*shape[:2], keys or shape[2], shape[3])
    return [sample(s, dtype, -1, 1, seed) for seed, s in enumerate([shape, others, others])]


def by_hand(q, k, v, mask):
    return mg.softmax(q @ k.mT * 0.25 + mask, axis=-1) @ v


# The first row is masked everywhere, and the second over its first 64 keys, as by left padding.
BLIND = np.zeros((4, 80), np.float32)
BLIND[0], BLIND[1, :64], BLIND[2, :40], BLIND[2, 40:] = -np.inf, -np.inf, -np.inf, -100

for dtype in ["float32", "float16", "bfloat16"]:
    case(
        f"trap-b122-causal-attention-{dtype}",
        lambda q, k, v: mg.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda q, k, v: attention(q, k, v, causal=True),
        *operands((2, 2, 40, 64), dtype),
    )
    case(
        f"trap-b67-row-masked-everywhere-{dtype}",
        by_hand,
        attention,
        *operands((2, 2, 4, 16), dtype, keys=80),
        BLIND.astype(dtype),
    )
    case(
        f"trap-b139-many-keys-{dtype}",
        mg.scaled_dot_product_attention,
        attention,
        *operands((1, 2, 9, 32), dtype, keys=4096),
    )
case(
    "trap-b67-lowest-float16",
    by_hand,
    attention,
    *operands((1, 1, 2, 16), "float16", keys=3),
    np.float16([[-65504, -np.inf, -np.inf], [0, -65504, -np.inf]]),
)
case(
    "trap-b139-scores-past-float16",
    mg.scaled_dot_product_attention,
    attention,
    40 * np.sign(sample((1, 1, 4, 64))).astype(np.float16),
    40 * np.sign(sample((1, 1, 4, 64))).astype(np.float16),
    sample((1, 1, 4, 64), "float16"),
)
LENGTHS = [9, 16, 17, 20, 24, 25, 32]
case(
    "trap-b68-lengths",
    lambda *xs: [mg.scaled_dot_product_attention(*(x[:, :, :n] for x in xs)) for n in LENGTHS],
    lambda *xs: [attention(*(x[:, :, :n] for x in xs)) for n in LENGTHS],
    *operands((3, 4, 32, 64)),
)
trap(
    "b122-select-on-constants",
    lambda m, x: m.where(m.arange(80)[None] <= m.arange(80)[:, None], x, -1),
    sample((80, 80)),
)
trap(
    "b137-select-of-three-shapes",
    lambda m, x, y: m.where(x > 0, y, y[0]),
    sample((2, 3, 1)),
    sample((3, 4)),
)

trap(
    "b123-large-inverse",
    lambda m, x: m.linalg.inv(m.diag(x) + m.diag(x[1:] / 8, 1)).sum(0),
    sample(1025, low=1, high=2),
    slow=True,
)

trap(
    "b125-extents-of-one",
    lambda m, x, w: [x @ w, x[:1, 0, :1, 0] @ w, x @ m.stack([w, 2 * w])[:, None, None]],
    sample((2, 1, 2, 1, 2)),
    sample((2, 4)),
)
trap("b134-five-axes", lambda m, x: x @ x, small_integers((2, 3, 2, 4, 4)))


def shared_products(x, w):
    return [x @ w, x @ w.T, x @ w[None], w[:13] @ x.mT, x @ x[::-1].mT]


for dtype in ["float16", "bfloat16"]:
    case(
        f"trap-b126-batched-products-{dtype}",
        shared_products,
        lambda *xs: [y.astype(xs[0].dtype) for y in shared_products(*map(np.float32, xs))],
        small_integers((3, 28, 315), dtype),
        small_integers((315, 315), dtype),
    )
trap(
    "b140-bias-of-one-row",
    lambda m, x, w, b: [x @ w + b, x[0] @ w + b, x @ (x.mT * w[0]) + b],
    small_integers((80, 1, 2)),
    small_integers((2, 192)),
    sample(192),
)


def combined(ufunc, x, indices, updates):
    result = x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)
    ufunc.at(result, indices, updates.astype(result.dtype))
    return result.astype(x.dtype)


def crowded(name, how, extent, count, value, **options):
    """Nearly all the updates go to two elements."""

    def ours(x, indices, update):
        updates = mg.broadcast_to(update, (indices.shape[0], *update.shape))
        return mg.scatter(x, indices.reshape(-1, *[1] * update.ndim), updates, axis=0, combine=how)

    def reference(x, indices, update):
        updates = np.broadcast_to(update, (len(indices), *update.shape))
        return combined(getattr(np, how), x, indices, updates)

    indices = np.tile(np.int16([1, 0]), count // 2)
    indices[::1000] = np.arange(count // 1000) * 7 % extent
    x = sample((extent, *value.shape), value.dtype)
    case(f"trap-b127-{name}", ours, reference, x, indices, value, **options)


crowded("a-million-counts", "add", 2, 10**6, np.array(1, np.int32))
crowded("a-million-maxima", "maximum", 3, 10**6, np.array(0.5, np.float32), slow=True)
crowded("a-million-counts-in-many-bins", "add", 5000, 10**6, np.array(1, np.int32), slow=True)
# In float64 it is the reference that drifts, since it adds in turn.
crowded("drift", "add", 3, 60_000, np.float32([0.1, 0.3]), rtol=1e-5, widen=False)
crowded("drift-in-many-bins", "add", 5000, 60_000, np.float32([0.1, 0.3]), rtol=1e-5, widen=False)

torch_case(
    "trap-b128-long-kernel",
    lambda x, w: mg.conv2d(x, w, groups=2),
    lambda x, w: F.conv2d(x, w, groups=2),
    small_integers((2, 2, 256, 5)),
    small_integers((4, 1, 256, 1)),
    atol=1e-4,
)
torch_case(
    "trap-b128-shorter-kernel-in-a-large-batch",
    mg.conv2d,
    F.conv2d,
    small_integers((128, 1, 63, 2)),
    small_integers((2, 1, 63, 1)),
    order=0,
)
case(
    "trap-b129-batch-of-65536",
    lambda x, w: mg.gradients(mg.conv2d(x, w).sum(), [w]),
    lambda x, w: np.full_like(w, x.sum()),
    sample((65_536, 1, 1, 1), "int8", 0, 3).astype(np.float32),
    sample((1, 1, 1, 1)),
)
for inputs, outputs in [(4, 4), (16, 16), (32, 1)]:
    torch_case(
        f"trap-b141-three-dimensions-{inputs}-to-{outputs}",
        lambda x, w: mg.conv3d(x, w, padding=1),
        lambda x, w: F.conv3d(x, w, padding=1),
        small_integers((1, inputs, 8, 8, 8)),
        small_integers((outputs, inputs, 3, 3, 3)),
        order=0,
    )
torch_case(
    "trap-b132-cast-of-a-convolution",
    lambda x, w: mg.conv2d(x, w).astype("float16").astype(x.dtype) + 1,
    lambda x, w: F.conv2d(x, w) + 1,
    small_integers((2, 3, 5, 5)),
    small_integers((4, 3, 2, 2)),
    order=0,
)
torch_case(
    "trap-b130-zeros-after-a-long-row",
    lambda x: mg.avg_pool1d(x, 30, 1),
    lambda x: F.avg_pool1d(x, 30, 1),
    np.concatenate(
        [sample((1, 1, 18_000), low=0, high=3.4e6), np.zeros((1, 1, 60), np.float32)], 2
    ),
    order=0,
)


def sorts(m, x):
    return [m.sort(x), m.argsort(x, stable=True), m.argsort(x, axis=0, stable=True)]


trap("b131-int64", sorts, sample((2, 512), "int64", -50, 50))
for dtype in ["int32", "uint64"]:
    close = whole_range((2, 300), dtype)[:, :1] // 2 + sample((2, 300), dtype, 0, 200)
    trap(f"b131-close-{dtype}", sorts, close)
    case(
        f"trap-b147-top-k-{dtype}",
        lambda x: mg.top_k(x, 5)[0],
        lambda x: np.sort(x)[:, :-6:-1],
        close,
    )
trap(
    "b131-first-axis",
    lambda m, x: m.sort(x, axis=0),
    np.resize(sample(1009, "int8", -99, 99), (2, 2**22 + 1)),
    slow=True,
)

torch_case(
    "trap-b135-batch-norm-gradients",
    lambda x, w, b: mg.batch_norm(x, None, None, w, b, training=True),
    lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    sample((4, 3, 8, 8)),
    sample(3),
    sample(3, seed=1),
    atol=1e-4,
)
case(
    "trap-b136-stencil",
    lambda x, w: mg.stencil(x, w, "valid"),
    lambda x, w: np.tensordot(np.lib.stride_tricks.sliding_window_view(x, w.shape), w, 4),
    small_integers((3, 4, 5, 6)),
    small_integers((2, 2, 3, 4)),
)
torch_case(
    "trap-b144-pooled-and-transposed",
    lambda x: mg.max_pool2d(x, 3, 2, 1).reshape(2, 3, 16).mT ** 2,
    lambda x: F.max_pool2d(x, 3, 2, 1).reshape(2, 3, 16).mT ** 2,
    sample((2, 3, 8, 8)),
)
torch_case(
    "trap-b145-padded-and-pooled",
    lambda x: mg.max_pool2d(mg.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]), 2, 1, return_indices=True),
    lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 2, 1, return_indices=True),
    sample((1, 2, 5, 6), low=1, high=2),
)
for dtype in ["int64", "uint64"]:
    trap(f"b146-squares-{dtype}", lambda m, x: [x * x, m.square(x + 1)], whole_range(5, dtype))
trap(
    "b148-adding-zero",
    lambda m, x: [m.signbit(y) for y in (x + 0.0, 0.0 + x, x - -0.0, x + -0.0, x - 0.0)],
    np.float32([-0.0, 0.0, -1, 1]),
)
case(
    "trap-b149-nearest-on-a-long-axis",
    lambda x: [mg.interpolate(x, scale_factor=(1, n), mode="nearest") for n in (3, 4)],
    lambda x: [x.repeat(n, 3) for n in (3, 4)],
    sample((1, 1, 1, 2155)),
)
trap("b150-pad-of-nothing", lambda m, x: m.pad(x * 2, 0) + 1, sample((2, 3, 4)))
