"""Patterns, folds, epilogues and fusion keep a program's meaning, on badly scaled values too.

Each program runs as one graph, and again with every op as a graph of its own, which leaves nothing
to rewrite. The two agree, or the whole graph is as close to NumPy's float64 result as rounding
allows. MPSGRAPH_FUZZ in the environment multiplies the number of draws.
"""

import math
import zlib

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import mpsgraph as mg


def conv(x, w, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w) + bias[:, None, None]


def batch_norm(x, *vectors):
    mean, variance, weight, bias = (vector[:, None, None] for vector in vectors)
    return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias


REFERENCES = {
    "conv2d": conv,
    "batch_norm": batch_norm,
    "erf": scipy.special.erf,
    "sigmoid": scipy.special.expit,
    "relu": lambda x: np.maximum(x, 0),
}


def exact(op, *operands, **options):
    return (REFERENCES.get(op) or getattr(np, op))(*operands, **options)


def recorded(op, *operands, **options):
    return getattr(mg, op)(*operands, **options)


def softmax(do, x):
    powers = do("exp", do("subtract", x, do("max", x, axis=-1, keepdims=True)))
    return do("divide", powers, do("sum", powers, axis=-1, keepdims=True))


def log_softmax(do, x):
    shifted = do("subtract", x, do("max", x, axis=-1, keepdims=True))
    return do("subtract", shifted, do("log", do("sum", do("exp", shifted), axis=-1, keepdims=True)))


def layer_norm(do, x, weight, bias):
    centred = do("subtract", x, do("mean", x, axis=-1, keepdims=True))
    variance = do("mean", do("square", centred), axis=-1, keepdims=True)
    unit = do("divide", centred, do("sqrt", do("add", variance, 2**-10)))
    return do("add", do("multiply", unit, weight), bias)


def rms_norm(do, x, weight):
    root = do("sqrt", do("add", do("mean", do("square", x), axis=-1, keepdims=True), 2**-10))
    return do("multiply", weight, do("multiply", x, do("reciprocal", root)))


def gelu(do, x):
    curve = do("erf", do("divide", x, math.sqrt(2)))
    return do("multiply", do("multiply", x, 0.5), do("add", curve, 1))


def gelu_tanh(do, x):
    inner = do("add", x, do("multiply", do("power", x, 3), 0.044715))
    curve = do("tanh", do("multiply", inner, math.sqrt(2 / math.pi)))
    return do("multiply", do("multiply", x, 0.5), do("add", curve, 1))


def attention(scale):
    def program(do, q, k, v, mask):
        scores = do("multiply", do("matmul", q, k), scale)
        return do("matmul", softmax(do, do("add", scores, mask)), v)

    return program


def normalised_conv(do, x, w, bias, mean, variance, weight, shift):
    return do("batch_norm", do("conv2d", x, w, bias), mean, do("abs", variance), weight, shift)


def scaled_conv(do, x, w, bias, scale, shift):
    return do("add", do("divide", do("conv2d", x, w, bias), scale), shift)


def layer(activation):
    def program(do, x, residual, w, bias):
        return do(activation, do("add", do("add", do("matmul", x, w), bias), residual))

    return program


def chain(do, x, y, offset):
    ratio = do("divide", do("multiply", x, 1), do("add", do("abs", y), do("square", offset)))
    return do("sum", do("maximum", ratio, do("multiply", y, 0)), axis=-1)


ROWS, HEADS, IMAGE, FILTERS = (6, 40), (1, 2, 5, 8), (1, 2, 4, 4), [(3, 2, 2, 2), (3,)]
ATTENDED = [HEADS, (1, 2, 8, 5), HEADS, (5, 5)]
# The program, the shapes of its feeds, and those of its constants.
PROGRAMS = {
    "softmax": (softmax, [ROWS], []),
    "log_softmax": (log_softmax, [ROWS], []),
    "layer_norm": (layer_norm, [ROWS, (40,), (40,)], []),
    "rms_norm": (rms_norm, [ROWS, (40,)], []),
    "gelu": (gelu, [(50, 1)], []),
    "gelu_tanh": (gelu_tanh, [(50, 1)], []),
    "attention": (attention(0.25), ATTENDED, []),
    "attention-negated": (attention(-4), ATTENDED, []),
    "batch_norm": (normalised_conv, [IMAGE], [*FILTERS, *[(3,)] * 4]),
    "scaled_conv": (scaled_conv, [IMAGE], [*FILTERS, (3, 1, 1), (3, 1, 1)]),
    "relu_layer": (layer("relu"), [(6, 8), (6, 16)], [(8, 16), (16,)]),
    "sigmoid_layer": (layer("sigmoid"), [(6, 8), (6, 16)], [(8, 16), (16,)]),
    "chain": (chain, [ROWS, ROWS], [(40,)]),
}


def drawn(rng, shape, dtype):
    """Ordinary values, or some that are scaled, far from zero, repeated or not finite."""
    reach = min(ml_dtypes.finfo(dtype).maxexp - 4, 124)  # float64 must hold the exact results
    x, kind = rng.standard_normal(shape), rng.integers(9)
    if kind == 0:
        x *= 2.0 ** rng.uniform(-reach / 2, reach)
    elif kind == 1:
        x *= 2.0 ** rng.uniform(-reach / 2, reach / 2, shape)
    elif kind == 2:
        x += 300
    elif kind == 3:
        x.reshape(-1, shape[-1])[0] = rng.choice([0, 0.1, -np.inf, -np.inf])
    elif kind == 4:
        x.flat[rng.integers(x.size)] = rng.choice([0, np.inf, -np.inf, np.nan])
    return x.astype(dtype)


class OpByOp:
    """Runs each op of a program as an executable of its own."""

    def __init__(self, device):
        self.device, self.executables = device, {}

    def __call__(self, op, *operands, **options):
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        key = op, *(getattr(x, "shape", x) for x in operands)
        if key not in self.executables:
            g = mg.Graph()
            feeds = [g.placeholder(x.shape, x.dtype) for x in arrays]
            result = recorded(op, *feeds, *operands[len(arrays) :], **options)
            self.executables[key] = g.compile(feeds, result, device=self.device)
        return np.asarray(self.executables[key](*arrays))


def compiled(program, feeds, constants, device):
    g = mg.Graph()
    given = [g.placeholder(x.shape, x.dtype) for x in feeds]
    result = program(recorded, *given, *(g.constant(x, x.dtype) for x in constants))
    return g.compile(given, result, device=device)


def rounding_error(rng, program, inputs, want, limits):
    """What an ulp in each op's operands can do to each row, or an ulp of the row itself."""

    def noisy(op, *operands, **options):
        moved = [x * (1 + rng.choice([-1.0, 1.0], np.shape(x)) * limits.eps) for x in operands]
        return exact(op, *(operands if op == "power" else moved), **options)

    error = np.abs(want) * limits.eps
    for _ in range(6):
        error = np.fmax(error, np.abs(program(noisy, *inputs) - want))
    error = np.where(np.isfinite(error), error, 0).max(-1, keepdims=True)
    return error + limits.smallest_normal


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_whole_graph_is_as_right_as_its_ops(name, dtype, device, pytestconfig):
    if dtype is np.float64 and device == "metal":
        pytest.skip("Metal has no float64")
    program, feed_shapes, constant_shapes = PROGRAMS[name]
    rng, op_by_op = np.random.default_rng(zlib.crc32(name.encode())), OpByOp(device)
    whole, limits = None, ml_dtypes.finfo(dtype)
    for draw in range(10 * pytestconfig.fuzz_scale):
        feeds = [drawn(rng, shape, dtype) for shape in feed_shapes]
        constants = [drawn(rng, shape, dtype) for shape in constant_shapes]
        if constants or not whole:
            whole = compiled(program, feeds, constants, device)
        with np.errstate(all="ignore"):
            got = np.asarray(whole(*feeds)).astype(np.float64)
            apart = program(op_by_op, *feeds, *constants).astype(np.float64)
            inputs = [x.astype(np.float64) for x in feeds + constants]
            want = program(exact, *inputs)
            allowed = 4 * rounding_error(rng, program, inputs, want, limits)
            allowed = allowed + np.nan_to_num(np.abs(apart - want), posinf=0)
            is_right = np.abs(got - want) <= allowed
            for other in apart, want:
                is_right |= (got == other) | (np.isnan(got) & np.isnan(other))
            # Overflow on the way is allowed where the ops have it, or their terms are at the limit.
            may_overflow = ~np.isfinite(apart) | (allowed > float(limits.max) * float(limits.eps))
            is_right |= may_overflow & ~np.isfinite(got) & np.isfinite(want)
            if name.startswith("gelu"):
                is_right |= (inputs[0] == -np.inf) & (got == 0)  # its limit, where -inf * 0 is NaN
        wrong = ~is_right
        assert not wrong.any(), (draw, got[wrong][:3], apart[wrong][:3], want[wrong][:3])


def test_a_row_that_is_masked_everywhere_stays_nan(device):
    q = np.random.default_rng(0).standard_normal(HEADS, np.float32)
    mask = np.zeros((5, 5), np.float32)
    mask[0] = -np.inf
    feeds = [q, q.mT.copy(), q, mask]
    got = np.asarray(compiled(attention(1), feeds, [], device)(*feeds))
    assert np.isnan(got[:, :, 0]).all()
    assert np.isfinite(got[:, :, 1:]).all()


def test_a_row_of_huge_negative_masks_keeps_its_order(device):
    q = np.random.default_rng(0).standard_normal(HEADS, np.float32)
    mask = np.tile(np.float32([-4e35, -3e35, -1e35, -2e35, -np.inf]), (5, 1))
    feeds = [q, q.mT.copy(), q, mask]
    got = np.asarray(compiled(attention(1), feeds, [], device)(*feeds))
    np.testing.assert_allclose(got, np.broadcast_to(q[:, :, 2:3], HEADS), rtol=1e-6)


@pytest.mark.parametrize(
    ("weight", "variance", "is_folded"), [(1, 1, True), (300, 0, False), (2**-13, 60000, False)]
)
def test_batch_norm_is_folded_only_into_weights_that_survive(weight, variance, is_folded, device):
    x = np.float16([2, 1]).reshape(1, 1, 1, 2) / np.float16(weight)
    w = np.float16([weight, -weight]).reshape(1, 1, 1, 2)
    constants = [w, *np.float16([[0], [0], [variance], [1], [0]])]
    exe = compiled(normalised_conv, [x], constants, device)
    assert ("batch_norm" not in exe._program.graph.specialised().dump()) == is_folded
    assert exe(x).item() == pytest.approx((variance + 1e-5) ** -0.5, rel=3e-3)
