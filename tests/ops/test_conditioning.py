"""Every op and its gradient against a wider reference, on extreme and badly scaled values.

An op may be wrong by a few roundings of its result, and by what a few roundings of its operands
would change. By default each probe tries some of its types and styles of value, always the same.
MPSGRAPH_FUZZ=N tries them all, N - 1 times over.
"""

import dataclasses
import warnings
import zlib

import ml_dtypes
import numpy as np
import probes
import pytest
from probes.operands import FLOAT_STYLES, INTEGER_STYLES, Operand
from probes.references import Expected

import mpsgraph as mg
from compare import listed

probes.load()

ROUNDINGS = 4
QUICK_STYLES = 4
TYPES = {
    "f": ["float32", "float64", "float16", "bfloat16"],
    "c": ["complex64", "complex128"],
    "i": ["int64"],
}
NOT_PROBED = {
    "they take no values, only sizes and bounds": (
        "arange bartlett blackman diag_indices eye hamming hanning identity indices ix_ ones shape "
        "tri tril_indices triu_indices zeros"
    ),
    "they compute with indices alone": "non_max_suppression ravel_multi_index unravel_index",
    "they compute nothing themselves": (
        "cond fori_loop gradients scan stop_gradient view while_loop"
    ),
}
EACH_PROBE = pytest.mark.parametrize("probe", probes.PROBES, ids=lambda probe: probe.name)


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Recording:
    """A probe's results in one type, and then its gradients."""

    def __init__(self, probe, dtype, rng):
        self.graph = mg.Graph()
        self.feeds = [self.graph.placeholder(x.shape, dtype) for x in probe.operands]
        self.targets = listed(probe.ours(*self.feeds))
        self.cotangents = [None] * len(self.targets)
        terms = []
        for i, y in enumerate(self.targets):
            if probe.gradient and y.dtype.kind in "fc" and self.feeds[0].dtype.kind in "fc":
                real, imag = rng.integers(4, 12, (2, *y.shape)) / 8  # exact in any type
                weights = np.asarray(real + 1j * imag if y.dtype.kind == "c" else real)
                self.cotangents[i] = weights
                terms.append((y * mg.asarray(weights.conj(), y.dtype)).real.sum())
        if terms:
            self.targets += mg.gradients(sum(terms), self.feeds)

    def run(self, operands, device):
        feeds = dict(zip(self.feeds, operands, strict=True))
        return [np.asarray(y) for y in self.graph.run(feeds, self.targets, device=device)]


def faults(found, expected, eps, normwise, cancels):
    """Where `found` is further from the reference than it may be."""
    if found.dtype.kind in "biu":
        return found != expected.value
    limits = ml_dtypes.finfo(found.dtype)
    value, spread = expected.value, np.broadcast_to(expected.spread, found.shape)
    size = abs(value)
    if normwise:
        size, spread = size.max(initial=0), spread.max(initial=0)
    # A GPU may flush subnormal numbers to zero, in the result and just before it.
    least = 64 * np.finfo(float if limits.bits == 64 else np.float32).smallest_normal
    rounding = eps * (size + cancels) + spread
    allowed = ROUNDINGS * rounding + float(least) + float(limits.smallest_subnormal)
    found = found.astype(np.clongdouble)
    may_overflow = abs(value) + allowed >= float(limits.max)
    is_near = (abs(found - value) <= allowed) | (may_overflow & ~np.isfinite(found))
    return np.isfinite(value) & np.isfinite(allowed) & ~is_near


def check(probe, recording, operands, device):
    found = recording.run(operands, device)
    try:
        compare(probe, recording, operands, found, trials=1)
    except AssertionError:  # one trial is quick, but may miss how far the operands can move it
        compare(probe, recording, operands, found, trials=20)


def compare(probe, recording, operands, found, trials):
    count, dtype = len(recording.cotangents), operands[0].dtype
    is_integer = dtype.kind == "i"
    eps = float(ml_dtypes.finfo(np.float32 if is_integer else dtype).eps)
    if all(y.dtype.kind in "biu" for y in found):
        values, gradients = [Expected(y) for y in probe.reference.values(operands)], []
    else:
        values, gradients = probe.reference.expect(
            operands, recording.cotangents, eps, probe.normwise, trials
        )
    # Where a result overflows, its gradient means nothing.
    is_finite = [np.isfinite(y) for y in found[:count]]
    is_meant = is_finite[0] if probe.reference.is_elementwise else all(map(np.all, is_finite))
    for i, (y, expected) in enumerate(zip(found, values + gradients, strict=False)):
        assert y.shape == expected.value.shape
        is_value, is_float = i < count, y.dtype.kind not in "biu"
        rounding = eps
        if is_value and probe.exact:
            expected, rounding = Expected(expected.value), 0
        elif is_integer and is_float:  # only the reference may have rounded them
            expected = Expected(expected.value, expected.spread / eps * probe.reference.eps)
        elif not is_value and probe.picks and np.unique(operands[0]).size < operands[0].size:
            assert np.isfinite(y).all()
            continue
        elif not is_value:
            rounding *= probe.magnifies
        normwise = probe.normwise or is_integer or (probe.normwise_gradient and not is_value)
        wrong = faults(y, expected, rounding, normwise, probe.cancels) & (is_value or is_meant)
        what = f"result {i}" if is_value else f"gradient {i - count}"
        assert not any(wrong.flat), (
            f"{what} in {dtype} is {y[wrong]} for {expected.value[wrong]}, "
            f"at {np.argwhere(wrong).tolist()} of {[x.tolist() for x in operands]}"
        )


def samples(probe, dtype, rng, rounds):
    styles, reach = INTEGER_STYLES, 0
    if np.dtype(dtype).kind != "i":
        # A sum of a few operands still fits the type.
        styles, reach = FLOAT_STYLES, min(ml_dtypes.finfo(dtype).maxexp, probe.reference.reach) - 5
    for style in styles * rounds or rng.permutation(styles)[:QUICK_STYLES]:
        yield [x.draw(rng, style, dtype, reach) for x in probe.operands]


@EACH_PROBE
def test_values_and_gradients(probe, device, pytestconfig):
    rng = np.random.default_rng(zlib.crc32(probe.name.encode()))
    types = [dtype for kind in probe.kinds for dtype in TYPES[kind]]
    if device == "metal":
        types = [dtype for dtype in types if dtype not in ("float64", "complex128")]
    rounds = pytestconfig.fuzz_scale - 1
    if not rounds:  # the first of its types, and on the CPU float64 and one more
        others = list(rng.permutation([dtype for dtype in types[1:] if dtype != "float64"]))
        types = [
            t for t in types if t == types[0] or (device == "cpu" and t in ["float64", *others[:1]])
        ]
    for dtype in types:
        recording = Recording(probe, dtype, rng)
        for operands in samples(probe, dtype, rng, rounds):
            check(probe, recording, operands, device)


def with_an_empty_axis(probe):
    """Operands that lack their first or last axis's elements, and results, if there are any."""
    first = probe.operands[0].shape
    for emptied in {first[0], first[-1]} if probe.empty else ():
        shapes = [[0 if n == emptied else n for n in x.shape] for x in probe.operands]
        operands = [np.ones(shape, TYPES[probe.kinds[0]][0]) for shape in shapes]
        try:
            expected = probe.reference.values(operands)
        except (ValueError, IndexError, RuntimeError, ZeroDivisionError):
            continue
        yield operands, expected


def test_ops_take_the_empty_operands_that_their_references_do():
    """No device sees an empty axis, so one is enough."""
    tries = [(probe, *example) for probe in probes.PROBES for example in with_an_empty_axis(probe)]
    assert len(tries) > len(probes.PROBES)
    for probe, operands, expected in tries:
        emptied = dataclasses.replace(probe, operands=[Operand(x.shape) for x in operands])
        found = Recording(emptied, operands[0].dtype, np.random.default_rng(0)).run(operands, "cpu")
        for y, wanted in zip(found, expected, strict=False):
            np.testing.assert_allclose(
                y, wanted.astype(y.dtype), 1e-6, err_msg=probe.name, strict=True
            )


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
def test_windows_are_float64_under_jit(name):
    window = getattr(np, name)
    found = mg.jit(lambda x: x * window(x.size), device="cpu")(np.ones(12))
    np.testing.assert_allclose(found, window(12), rtol=0, atol=4e-16, strict=True)
    # Our own op is float32 there, as it is outside.
    assert mg.jit(lambda: getattr(mg, name)(12), device="cpu")().dtype == np.float32


def test_every_op_is_probed():
    probed = [probe.op for probe in probes.PROBES]
    excused = [getattr(mg, name) for names in NOT_PROBED.values() for name in names.split()]
    ops = {name: getattr(mg, name) for name in mg.ops.__all__}
    for module in (mg.fft, mg.linalg):
        ops |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    known = {id(op) for op in probed + excused}
    assert [n for n, op in ops.items() if not isinstance(op, type) and id(op) not in known] == []
    assert [op for op in excused if op in probed] == []
