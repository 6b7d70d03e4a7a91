"""Functions that jit interprets give what Python and NumPy give, to the bit and to the type."""

import contextlib
import importlib.util
import itertools
import math
import operator
import os
import random
import signal
import sys
import threading
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph._jit import interpreting, supervisor

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = int(os.environ.get("MPSGRAPH_FUZZ") or 1)


def interpreted(function, *args):
    assert interpreting._routine_of(function) is not None
    return _core.interpret(function, args, (), interpreting._routine_of, interpreting._pause)[0]


def described(value, digits=None):
    """All that a program could tell of it. A NaN's sign is not defined."""
    if type(value) in (tuple, list):
        return type(value), [described(item, digits) for item in value]
    if not isinstance(value, np.ndarray):
        rounds = digits and isinstance(value, float | complex | np.inexact)
        return type(value), f"{value + 0:.{digits}g}" if rounds else repr(value)
    strides = [s for s, n in zip(value.strides, value.shape, strict=True) if n > 1 and value.size]
    flags = value.flags.writeable, value.base is None
    return value.dtype, value.shape, strides, flags, described(value.ravel().tolist(), digits)


def outcome(run, args, digits):
    try:
        result = described(run(*args), digits)
    except Exception as error:
        result = type(error), str(error)
    return result, described(args, digits)


def check(function, make_args, digits=None):
    expected = outcome(function, make_args(), digits)
    found = outcome(lambda *args: interpreted(function, *args), make_args(), digits)
    assert found == expected, (function.__doc__, make_args())


@pytest.fixture
def define(tmp_path):
    """Makes functions of `a` and `b` from their bodies, in a file."""
    numbers = itertools.count()

    def define(*bodies):
        path = tmp_path / f"generated{next(numbers)}.py"
        texts = [f"def f{i}(a, b):\n {body!r}\n {body}\n" for i, body in enumerate(bodies)]
        path.write_text("import math\nimport numpy as np\n" + "".join(texts))
        spec = importlib.util.spec_from_file_location("generated", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return [getattr(module, f"f{i}") for i in range(len(bodies))]

    return define


NUMBERS = [True, False, 0, 1, -1, 2, 7, -7, 63, 300, 2**31, 2**53 + 1, -(2**63), 2**63 - 1, 2**64]
NUMBERS += [0.0, -0.0, 0.1, -2.5, 3.0, 1e300, math.inf, math.nan, 1 + 2j, complex(math.inf, 0)]
NUMBERS += [np.True_, np.False_, np.int8(-128), np.int8(5), np.uint8(200), np.uint8(3)]
NUMBERS += [np.int16(-300), np.uint16(65535), np.int32(2**31 - 1), np.int32(-3), np.uint32(2**31)]
NUMBERS += [np.int64(2**62 + 1), np.int64(4), np.uint64(5), np.float16(0.1), np.float32(0.1)]
NUMBERS += [np.float32(-3e38), np.float64(0.1), np.float64(0), np.float64("nan"), np.complex128(3j)]
OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", ">>", "<", "<=", ">", ">=", "==", "!="]


def test_every_pair_of_numbers(define):
    steps = [f"a {op} b" for op in OPERATORS] + ["max(a, b)", "min(a, b)", "a and b"]
    for function in define(*(f"return {step}" for step in steps), "return a ** b", "return a << b"):
        op, pairs = function.__doc__[9:11], list(itertools.product(NUMBERS, repeat=2))
        for a, b in random.Random(op).sample(pairs, len(pairs) // (1 if ROUNDS > 1 else 4)):
            if not (op in ("**", "<<") and type(b) is int and b > 300):
                check(function, lambda a=a, b=b: (a, b), digits=6 if op == "**" else None)


def test_functions_of_a_number(define):
    names = ["-", "~", "not ", "abs", "int", "float", "len", "np.abs", "np.sqrt", "np.sum"]
    inexact = [f"{m}.{f}" for m in ("np", "math") for f in ("exp", "log", "sin", "tanh", "sqrt")]
    functions = define(*(f"return {name}(a)" for name in names + inexact))
    for (at, function), a in itertools.product(enumerate(functions), NUMBERS):
        check(function, lambda a=a: (a, 0), digits=12 if at >= len(names) else None)


def test_numbers_meet_arrays_of_every_type(define):
    bodies = ["a[1] = b", "a[:] = b", "a[0] += b", "a *= b", "return b - a", "return a / b"]
    for function in define(*bodies, "return a[b]", "return a[b:], a[::b]"):
        for dtype, b in itertools.product(
            ["?", "u1", "i4", "i8", "f4", "f8", "c16", ">f8"], NUMBERS
        ):
            check(function, lambda dtype=dtype, b=b: (np.arange(3).astype(dtype), b))


def random_view(rng, name, rank):
    def bound():
        return rng.choice(["", "", "", *map(str, range(-3, 5)), "-30", "30"])

    def item():
        step = rng.choice(["", "", "", "", ":2", ":-1", ":-3"])
        return rng.choice([f"{bound()}:{bound()}{step}", ":", ":", "1:", ":-1", "::-1", "1", "-1"])

    items = [item() for _ in range(rng.randint(1, rank))]
    if rng.random() < 0.15:
        items.insert(rng.randint(0, len(items)), "None")
    return f"{name}[{', '.join(items)}]" + rng.choice(["", "", "", "", "", ".T", ".copy()"])


def random_step(rng, rank):
    x, y, z = (random_view(rng, rng.choice("aab"), rank) for _ in range(3))
    op, target = rng.choice("+-*"), x.removesuffix(".T").removesuffix(".copy()")
    return rng.choice(
        [
            f"return {x}, {y} {op} {z}",
            f"return -({x} {op} {x}) / 4 {op} {x} ** 2",
            f"{target} = {y}",
            f"{target} {op}= {y}",
            f"{target} {op}= {x}[::-1]",
            f"t = {x} + 1; v = t[1:]; v *= 2; np.ravel(t); v += t[:-1]; return t, v",
            f"t = {x} * 2; v = t[::2]; t.shape = (-1,); t[0] = 9; v += 1; return t, v, t[1:]",
            f"return np.maximum({x}, {y}) + 0, np.minimum({x}, 2), abs({z}), np.flip({z})",
            f"return {x} @ {y} + 0, np.dot({x}.T, {x}) + 0, {z}.sum() + 0, {z}.shape, {z}.size",
            f"return {x}[np.array([0, -1, 2])], np.sqrt({y} * {y}), len({y})",
        ]
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_steps_on_views(rank, define):
    rng, shape = random.Random(rank), [(37,), (5, 5), (3, 4, 19)][rank - 1]
    values = np.random.default_rng(0).integers(-4, 9, (2, *shape))

    def arguments(dtype, other, variant):
        a, b = values[0].astype(dtype, order="CF"[variant == 1]), values[1].astype(other)
        b.flags.writeable = variant != 2
        return a, [b, b, b, a, np.broadcast_to(b[0], shape), b][variant]

    bodies = [random_step(rng, rank) for _ in range(60 * ROUNDS)]
    # Each definition reads the whole file, so the files are short.
    for function in (f for at in range(0, len(bodies), 5) for f in define(*bodies[at : at + 5])):
        for dtype, variant in zip("dddddfDilB", [*range(5), *[0] * 5], strict=True):
            other = dtype if rng.random() < 0.9 else "f"
            check(function, lambda args=(dtype, other, variant): arguments(*args), digits=6)


def test_nans_and_long_products(define):
    x = np.float32([np.nan, 1, -np.inf, -0.0] * 9)
    for function in define("return np.maximum(a, b), np.minimum(a, b), abs(a), -a, np.sqrt(a)"):
        check(function, lambda: (x, np.roll(x, 1) - 1))
    tenth = np.full(60_000, 0.1, np.float32)
    for step in (1, 2):
        found = interpreted(dot, tenth[::step], tenth[::step])
        assert_allclose(found, 600 / step, rtol=2e-6)


def tally(counts, key):
    if key not in counts:
        counts[key] = 0
    counts[key] += 1


def tallies(x, unused=lambda: 0):
    counts = {}
    for i in range(len(x)):
        value = x[i]
        tally(counts, value)
        value *= 2
        tally(counts, value)
        tally(counts, x[i])
        tally(counts, key=x[i] + 1)
        counts[named] = counts.get(named := x[i] - 1, 0)
    return [counts[key] for key in counts], len(set(x)), value in [value]


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_a_nan_finds_itself_in_a_container(dtype):
    check(tallies, lambda: (np.array([1, np.nan, 1, np.nan], dtype),))


def dot(a, b):
    return a @ b


SCALE = 2


class Body:
    def __init__(self):
        self.steps, self.path = 0, np.zeros(3)

    def move(self, by=1, times=1):
        self.steps += times
        self.path[self.steps % 3] += by
        return self


def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


def statements(x, n):
    body, log, total = Body(), [], 0
    first = second = x[0]
    for i, (p, q) in enumerate(zip(x, x[::-1], strict=True)):
        if 0 < i <= n < 9 and not p > q:
            continue
        elif i == 4 or (gap := p - q) > 100:
            break
        first, second = second, first + gap
        log.append(f"{i}: {[first * k for k in range(i) if k in (0, n)]}")
    else:
        log.append("no break")
    while total < n:
        total += SCALE
    else:
        body.move().move(times=n, by=0.5)
    for i in range(np.int32(n), -3, -2):
        x[i], x[0] = x[0], x[i] if i else -1
    [u, v] = x[:2]
    return log, first, second, total, i, body.steps, body.path, u, v, {"n": n}, depth(n * 40)


def faulty(x, kind):
    x[0] += 1
    if kind == 0:
        return later  # noqa: F821
    later = 1
    if kind == 1:
        return missing  # noqa: F821
    if kind == 2:
        a, b = x
    if kind == 3:
        raise KeyError(f"{later}")
    if kind == 4:
        return depth(1, 2)
    if kind == 5:
        return Body().move(1, by=2)
    for _ in range(0, 9, kind - 6):
        x[1] += dot(x, x[1:])
    return a, b


def test_statements_and_their_errors():
    for length, n in itertools.product((3, 6), (0, 2, 5)):
        check(statements, lambda length=length, n=n: (np.arange(length) * 1.5, n))
    for kind in range(8):
        check(faulty, lambda kind=kind: (np.ones(3), kind))
    with pytest.raises(ValueError) as error:
        interpreted(faulty, np.ones(3), 7)
    lines = [entry.line for entry in traceback.extract_tb(error.tb)[-2:]]
    assert lines == ["x[1] += dot(x, x[1:])", "return a @ b"]


def test_nothing_is_leaked():
    def references_gained(run):
        before = sys.getrefcount(x), sys.getrefcount(x.dtype)
        for _ in range(40):
            run(statements, x, 2)
            with contextlib.suppress(ValueError):
                run(faulty, x, 7)
        return np.subtract((sys.getrefcount(x), sys.getrefcount(x.dtype)), before)

    x = np.arange(6.0)
    pythons = references_gained(operator.call)  # NumPy may itself keep some to a dtype
    assert (references_gained(interpreted) - pythons < [1, 20]).all()


def eliminate(a, scale=1.0):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[:j, j]) * scale * SCALE
    return a


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setattr(supervisor, "FREE_OPS", 30)


def test_jit_interprets_small_steps_and_follows_their_globals(soon, monkeypatch):
    jitted, a = mg.jit(eliminate), np.random.default_rng(0).random((12, 12), np.float32) / 9
    for name, value in [("SCALE", 2), ("SCALE", 3), ("range", lambda n: [n // 2][:n])]:
        monkeypatch.setitem(globals(), name, value)
        ours = a.copy()
        assert jitted(ours, scale=0.5) is ours
        assert_allclose(ours, eliminate(a.copy(), 0.5), 1e-5, 1e-7)
        assert "interpreted" in jitted.explain(a, scale=0.5)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        jitted(a * 1e18, scale=1e9)


def reads_its_frame(x):
    for i in range(200):
        x[0] += i
    return sorted(locals())


def resizes(x):
    for _ in range(200):
        x[0] += 1
    y = x + 1
    y.resize(9000)
    return y


def has_a_late_closure(x):
    functions = []
    for i in range(200):
        x[0] += 1
        functions.append(lambda: i)  # noqa: B023
    return functions[0]()


def is_mostly_python(x):
    table = {}
    for i in range(200):
        x[0] += 1
        table.update({str(i): sorted(str(i).split())})
    return len(table)


@pytest.mark.parametrize(
    "function", [reads_its_frame, resizes, has_a_late_closure, is_mostly_python]
)
def test_other_functions_are_left_to_python(function, soon):
    jitted = mg.jit(function)
    for _ in range(3):
        assert described(jitted(np.ones(2, "f"))) == described(function(np.ones(2, "f")))
    assert "in NumPy" in jitted.explain(np.ones(2, "f"))


def test_a_file_that_has_changed_is_not_believed(define, soon, tmp_path):
    (function,) = define("for i in range(200): a[0] += 1")
    path = tmp_path / "generated0.py"
    path.write_text(path.read_text().replace("1\n", "2\n"))
    mg.jit(function)(x := np.zeros(1, "f"), 0)
    assert x[0] == 200


def spin(flag):
    while flag[0] == 0:
        flag[1] += 1


def test_other_threads_and_signals_get_their_turn():
    flag = np.zeros(2)
    threading.Timer(0.01, flag.fill, [1]).start()
    interpreted(spin, flag)
    threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        interpreted(spin, np.zeros(2))
