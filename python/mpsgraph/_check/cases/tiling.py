"""Sizes at which backends change how they share out the work: past a tile, a block or a split."""

import numpy as np

import mpsgraph as mg

from . import case, extremes, sample, torch, torch_case


def both(name, function, *inputs, **options):
    """`function` takes the module, NumPy or ours, and then the inputs."""
    case(
        f"tiling-{name}",
        lambda *feeds: function(mg, *feeds),
        lambda *arrays: function(np, *arrays),
        *inputs,
        dynamic=False,
        **options,
    )


def softmax(xp, x):
    powers = xp.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def torch_conv(x, w, b, **options):
    return torch.conv2d(x, w, b, **options)


def torch_attention(*operands, **options):
    return torch.nn.functional.scaled_dot_product_attention(*operands, **options)


for shape in [(300, 3), (70, 64), (9, 1001), (3, 4096), (2, 20000), (2, 40001)]:
    both(f"softmax-{shape}", softmax, sample(shape), rtol=1e-5, atol=0)

for shape, axis in [
    ((300001,), 0),
    ((3, 70000), 1),
    ((50000, 3), 0),
    ((700, 130), 0),
    ((40, 33, 50), 1),
    ((3000, 5), 1),
]:
    both(
        f"reduce-{shape}-{axis}",
        lambda xp, x, a=axis: [x.sum(a) + x.max(a), xp.argmin(x, axis=a), (x > 990).any(a)],
        sample(shape, "int32", -1000, 1000),
    )
    both(
        f"scan-{shape}-{axis}",
        lambda xp, x, a=axis: xp.cumsum(x, axis=a),
        sample(shape, "int32", -1000, 1000),
    )
    both(
        f"sort-{shape}-{axis}",
        lambda xp, x, a=axis: xp.argsort(x, axis=a, stable=True),
        sample(shape, "int16", -300, 300).astype(np.float32),
    )

for dtype in ["float32", "uint8", "int64"]:
    rare = sample((70001,), dtype, 3, 9)
    rare[[1, 2, 3]] = (np.nan, -np.inf, -0.0) if dtype == "float32" else (0, 255, 0)
    both(f"sort-rare-extremes-{dtype}", lambda xp, x: xp.argsort(x, stable=True), rare)

for dtype in ["int8", "uint8", "int32", "uint32", "int64"]:
    both(
        f"divide-by-constants-{dtype}",
        lambda xp, x: [op(x, n) for op in (xp.floor_divide, xp.mod) for n in (1, 2, 7, 64)],
        np.concatenate([sample((200,), dtype, 0, 127), extremes(dtype), -extremes(dtype)]),
    )
# Around 2^23, where a float32 quotient stops being enough.
both(
    "divide-near-the-limit",
    lambda xp, a, b: [a // b, a % b, xp.fmod(a, b)],
    (np.int32([[1 << 22], [1 << 23], [1 << 24], [1 << 25]]) - np.arange(1, 65, dtype="i4"))[
        :, None
    ],
    np.int32([[3], [7], [2047], [4097], [(1 << 23) - 1]]),
)

both("sum-is-pairwise", lambda xp, x: x.sum(), sample((1 << 21,), "float32", 0, 1))
both("chain", lambda xp, x, y: x * y + 1, sample((2051, 1028)), sample((1028,)))

for dtype in ["uint8", "float16", "float32", "int64"]:
    x = sample((3, 70, 45), dtype, 0, 100)
    both(f"transpose-{dtype}", lambda xp, x: x.transpose(2, 0, 1) + x.reshape(45, 3, 70), x)
    both(f"unaligned-{dtype}", lambda xp, x: x.reshape(-1)[1:4097] + x.reshape(-1)[2:4098], x)
    for count in [2, 3, 8, 19]:
        both(
            f"stack-{dtype}-{count}",
            lambda xp, x, n=count: xp.stack([x[i] for i in range(n)], axis=-1),
            sample((19, 40, 16), dtype, 0, 100),
        )

for length in [360, 1024, 1009, 17 * 19]:
    both(
        f"fft-{length}",
        lambda xp, z: xp.fft.fft(z, norm="ortho"),
        sample((3 if length % 2 else 21, length), "complex64"),
    )

both(
    "inverse",
    lambda xp, a: xp.linalg.inv(a),
    sample((2, 70, 70), "float32", -1, 1) + 12 * np.eye(70, dtype=np.float32)[::-1],
)
both(
    "matmul-many",
    lambda xp, a, b: a @ b,
    sample((70000, 2, 3)),
    sample((70000, 3, 2)),
    atol=1e-5,
)
both(
    "matmul-partly-broadcast",
    lambda xp, a, b: a[..., 1:] @ b.transpose(0, 1, 3, 2),
    sample((3, 1, 9, 17)),
    sample((1, 4, 5, 16)),
    atol=1e-4,
)

for rows, depth in [(7, 45), (5003, 37), (3, 70001), (2100, 67)]:
    both(
        f"matrix-times-vector-{rows}-{depth}",
        lambda xp, a, v, w: [a @ v[: a.shape[1]] + w, w @ a, a.T @ w[::-1], v[::2] @ a.T],
        sample((rows, depth), "int8", -3, 4).astype(np.float32),
        sample((2 * depth,), "int8", -3, 4).astype(np.float32),
        sample((rows,), "int8", -3, 4, seed=1).astype(np.float32),
    )

both(
    "matmul-deep",
    lambda xp, a, b: [a.T @ a + 1, a[:, 0] @ b[0], xp.maximum(b @ a + a[0], 0)],
    sample((40001, 9), "int8", -3, 4).astype(np.float32),
    sample((2, 40001), "int8", -3, 4).astype(np.float32),
)
both(
    "count-many-into-few",
    lambda xp, x: xp.bincount(x, minlength=256),
    sample((300001,), "uint8", 0, 200),
)
for dtype, length in [("uint8", 256), ("uint8", 200), ("uint16", 1 << 16)]:
    both(
        f"look-up-{dtype}-{length}",
        lambda xp, table, x: xp.take(table, x),
        sample((length,)),
        np.array([0, 5, length - 1], dtype),
    )
both(
    "complex-where",
    lambda xp, z, c: xp.where(z.real > 0, z * z + c, z),
    sample((300,), "complex64"),
    sample((300,), "complex64", seed=1),
    atol=1e-5,
)

for channels, width in [(1, 9001), (1, 7), (3, 150), (4, 67), (17, 30)]:
    torch_case(
        f"tiling-depthwise-{channels}-{width}",
        lambda x, w, b, n=channels: mg.relu(mg.conv2d(x, w, b, padding=(1, 2), groups=n) + x),
        lambda x, w, b, n=channels: (torch_conv(x, w, b, padding=(1, 2), groups=n) + x).relu(),
        sample((2, channels, 3, width), low=-1, high=1),
        sample((channels, 1, 3, 5), low=-1, high=1),
        sample((channels,)),
        order=0,
        atol=1e-5,
        dynamic=False,
    )

torch_case(
    "tiling-take-gradient",
    lambda x, i: mg.take(x, i, axis=0),
    lambda x, i: x[i],
    sample((7, 5)),
    sample((3000,), "int64", 0, 7),
    dynamic=False,
)

for dtype, room in [("float32", 1e-4), ("float16", 2e-2), ("bfloat16", 0.15)]:
    image, residual = sample((2, 16, 12, 12), dtype, -1, 1), sample((2, 32, 12, 12), dtype, -1, 1)
    image[0, 3, 5, 5] = np.nan
    torch_case(
        f"tiling-conv-epilogue-{dtype}",
        lambda x, w, b, z: mg.relu(mg.conv2d(x, w, b, padding=1) + z),
        lambda x, w, b, z: (torch_conv(x, w, b, padding=1) + z).relu(),
        image,
        sample((32, 16, 3, 3), dtype, -1, 1),
        sample((32,), dtype),
        residual,
        order=0,
        atol=room,
        dynamic=False,
    )
    torch_case(
        f"tiling-matmul-epilogue-{dtype}",
        lambda x, w, b, z: mg.relu(x.reshape(-1, 16) @ w + b + z.reshape(-1, 32)),
        lambda x, w, b, z: (x.reshape(-1, 16) @ w + b + z.reshape(-1, 32)).relu(),
        image,
        sample((16, 32), dtype, -1, 1),
        sample((32,), dtype),
        residual,
        order=0,
        atol=room,
        dynamic=False,
    )

# Few channels, long sums, uneven padding, and both sides of where a backend changes its method.
for dtype, image, kernel, options in [
    ("float16", (2, 3, 37, 45), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    ("bfloat16", (1, 1, 20, 19), (72, 1, 3, 2), {"dilation": (2, 3), "padding": (0, 2)}),
    ("float16", (3, 4, 9, 33), (8, 4, 1, 1), {"stride": (1, 2)}),
    ("float16", (1, 3, 64, 64), (16, 3, 16, 16), {"stride": 16}),
    ("float16", (2, 16, 10, 10), (16, 16, 2, 2), {"padding": "same"}),
    ("float32", (1, 64, 7, 9), (40, 64, 3, 3), {"padding": 1}),
    ("float32", (2, 33, 8, 8), (7, 33, 2, 2), {"padding": "same"}),
    ("float32", (4, 16, 50, 50), (32, 16, 3, 3), {"padding": 1}),
]:
    torch_case(
        f"tiling-conv-{dtype}-{image}-{kernel}",
        lambda x, w, b, o=options: mg.relu(mg.conv2d(x, w, b, **o)),
        lambda x, w, b, o=options: torch_conv(x, w, b, **o).relu(),
        *(sample(shape, "int8", -1, 2).astype(dtype) for shape in (image, kernel, kernel[:1])),
        order=int(dtype == "float32"),
        atol=1e-2,
        dynamic=False,
    )

for dtype, queries, keys, depth, width, mask_shape, causal in [
    ("float16", 150, 150, 64, 64, None, True),
    ("float16", 70, 200, 128, 48, (70, 200), False),
    ("float16", 130, 67, 16, 128, None, True),
    ("bfloat16", 1, 129, 32, 32, (2, 1, 1, 129), False),
    ("bfloat16", 64, 128, 80, 80, None, False),
]:
    # The heads come from a transpose, as in a transformer.
    shapes = [(2, queries, 3, depth), (2, keys, 3, depth), (2, keys, 3, width)]
    masks = [sample(mask_shape, "bool") & (np.arange(keys) > 70)] if mask_shape else []
    torch_case(
        f"tiling-attention-{dtype}-{queries}-{keys}",
        lambda q, k, v, *mask, c=causal: mg.scaled_dot_product_attention(
            *(x.swapaxes(1, 2) for x in (q, k, v)), *mask, is_causal=c
        ),
        lambda q, k, v, *mask, c=causal: torch_attention(
            *(x.swapaxes(1, 2) for x in (q, k, v)), *mask, is_causal=c
        ),
        *(sample(shape, dtype, -2, 2, seed) for seed, shape in enumerate(shapes)),
        *masks,
        order=0,
        dynamic=False,
    )
