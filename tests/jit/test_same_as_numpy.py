"""Each program runs with jit and without it, and all that it yields must agree."""

import concurrent.futures
import contextlib
import copy
import datetime
import enum
import functools
import heapq
import io
import json
import typing
import warnings
import weakref

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg

X = np.float32([3, 1, 4, 1, 5, 9])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, IndexError, ValueError) as error:
        return type(error)


class Body:
    def __init__(self):
        self.u = X.copy()

    def doubled(self):
        return self.u * 2

    @functools.cache  # noqa: B019
    def first(self):
        return self.u * 2


@program
def arguments_that_libraries_lead_back_to(jit):
    body = Body()
    u, reference, proxy = body.u, weakref.ref(body), weakref.proxy(body)

    @contextlib.contextmanager
    def total():
        yield u.sum()

    class Finalised:
        def __del__(self):
            pass

        def __call__(self):
            return u.sum()

    bodies, rows, name = [body, *(Body() for _ in range(99))], [u[1:], *range(99)], "u"
    uncached, finalised, method = functools.lru_cache(0)(lambda: u.sum()), Finalised(), u.sum
    for read in (
        lambda: total().__enter__(),
        lambda: uncached(),
        lambda: finalised(),
        lambda: method(),
        lambda: reference().u.sum(),
        lambda: proxy.u.sum(),
        lambda: bodies[0].u.sum(),
        lambda: rows[0].sum(),
        lambda: getattr(body, name).sum(),
    ):
        yield jit(lambda a, read=read: (print(end=""), a.__iadd__(1), read())[2])(u)


@program
def objects_that_are_known_by_identity(jit):
    body = Body()
    masses, first = {body: 2}, jit(lambda b: b.first() + 1)
    yield jit(lambda b: b.u * masses[b])(body), jit(lambda b: id(b))(body) == id(body)
    yield first(body)
    body.u += 1
    yield first(body), type(jit(lambda b: (b.doubled(), copy.deepcopy(b))[1])(body))


@program
def lists_that_libraries_change(jit):
    heap = []
    push = jit(lambda x: heapq.heappush(heap, (x.sum(), x * 2)))
    yield push(X), push(-X), heap

    def solves(x):
        seen = [x * 2]
        scipy.optimize.brentq(lambda t, s: s.append(0) or t - s[0][0], 0, 9, args=(seen,))
        return len(seen), seen[0]

    yield jit(solves)(X)


@program
def attributes_of_dicts_and_of_jitted_functions(jit):
    class Settings(dict):
        pass

    def advance(x, settings):
        settings.step += 1
        return x * settings.step

    def scale(x):
        return x * getattr(scaled, "by", 1)

    settings, advanced, scaled = Settings(), jit(advance), jit(scale)
    settings.step = 0
    yield advanced(X, settings), advanced(X, settings), scaled(X)
    scaled.by = 2
    yield scaled(X), copy.deepcopy(scaled) is scaled


@program
def layouts_and_flags(jit):
    def copies_if_it_must(x):
        return x if x.flags.writeable else x.copy()

    def freezes(x):
        y = x * 2
        y.flags.writeable = False
        return y

    frozen, chooses, cube = freezes(X), jit(copies_if_it_must), np.ones((2, 3, 4), np.float32)
    yield chooses(frozen) is frozen, chooses(X) is X, jit(freezes)(X).flags.writeable
    yield jit(lambda a: a * 2)(cube.transpose(1, 2, 0)).strides


@program
def arrays_in_the_other_byte_order(jit):
    swapped = X.astype(X.dtype.newbyteorder())
    yield jit(lambda x: x[::2])(swapped), jit(lambda x: x.tobytes())(swapped)


@program
def memory_that_is_shared(jit):
    u = X.copy()
    rest = u[1:]

    def perturbs(x):
        u[1] += 1
        y = x * rest[0]
        u[1] -= 1
        return y

    def writes_a_window(windows):
        windows[0] += 1
        return windows * 1

    windows = np.lib.stride_tricks.sliding_window_view(X.copy(), 3, writeable=True)
    yield jit(perturbs)(X), jit(writes_a_window)(windows)


@program
def steps_that_are_there_to_raise(jit):
    def tests_it(a):
        np.linalg.cholesky(a)
        return a + 1

    def share(x):
        try:
            return 1 / len(x[x > 2])
        except ZeroDivisionError:
            return 0

    def logarithm(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x)
            except RuntimeWarning:
                return x

    tested, inverse = jit(tests_it), jit(np.errstate(all="raise")(lambda x: 1 / x))
    yield [outcome(tested, sign * np.eye(2, dtype=np.float32)) for sign in (1, -1)]
    yield outcome(inverse, X - 1), jit(share)(X * 0), jit(logarithm)(X - 2)
    yield outcome(jit(lambda a, b: divmod(a, b)), 1.0, 0.0)


@program
def arrays_that_outlive_the_call(jit):
    def later(x):
        y = x * 2

        def steps():
            yield 1 + y, np.sin(y), y[1], [row for row in y[:2]]
            x[0] = 7

        return steps()

    def ragged(x):
        found = np.empty(2, object)
        found[0], found[1] = x * 2, x.sum()
        return found

    def in_threads(x):
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda i: x[i] * 2, range(2)))

    u = X.copy()
    yield list(jit(later)(u)), u, list(jit(ragged)(X)), jit(in_threads)(X)


@program
def code_that_needs_real_numbers_and_arrays(jit):
    polynomial, masked = np.poly1d([1, 2]), np.ma.array(X, mask=X > 4)

    def doubles(x):
        for element in np.nditer(x, op_flags=["readwrite"]):
            element[...] *= 2
        return x

    for function in (
        doubles,
        lambda x: polynomial(x),
        lambda x: (x * masked).sum(),
        lambda x: json.dumps(len(x[x > 2])),
        lambda x: datetime.timedelta(len(x[x > 2])),
        lambda x: scipy.stats.ttest_1samp(x, 0).df,
        lambda x: bytearray(x * 2),
        *[lambda x: (print(end=""), [0] * x.argmax())] * 3,
    ):
        yield jit(function)(X.copy())


@program
def columns_of_a_data_frame(jit):
    frame = pytest.importorskip("pandas").DataFrame({"a": X})

    def stores(x):
        frame["b"], frame["c"] = x * 2, x > 2
        return frame[x > 2].b.isin(x + 1).tolist()

    yield jit(stores)(X), frame.b.values, frame.c.values
    yield jit(lambda x: frame.a.iloc[x.argmax()])(X)


@program
def pickles_of_a_function_with_state(jit):
    pickler, calls = pytest.importorskip("cloudpickle"), []
    data = pickler.dumps(jit(lambda x: calls.append(0) or x * len(calls)))
    yield [pickler.loads(data)(X) for _ in range(2)]
    yield [function(X) for function in [pickler.loads(data) for _ in range(2)]]


@program
def what_a_signature_does_not_show(jit):
    for ask in (lambda x: x.base is None, lambda x: x.flags.owndata, lambda x: x.flags["O"]):
        function = jit(ask)
        yield [function(x) for x in (X, X[:], X)]
    shown = jit(lambda x: x * len(str(np.ones(1) / 3)))
    for precision in (8, 2):
        with np.printoptions(precision=precision):
            result = shown(X)
        yield result
    pair, twin = (1, 2), tuple(range(1, 3))
    for ask in (lambda x, a, b: x * (a is b), lambda x, a, b: x * (b is pair)):
        function = jit(ask)
        yield [function(X, *tuples) for tuples in ((twin, (3, 4)), (pair, twin), (pair, pair))]

    class Layer:
        def __call__(self, x):
            return x + 1

    layer = jit(Layer())
    outer = jit(lambda x: layer(x) * 2)
    yield layer(X), outer(X)
    Layer.__call__ = lambda self, x: x - 1
    yield outer(X), layer(X)


@program
def writes_before_an_exit(jit):
    def leave(x):
        x += 1
        raise SystemExit

    with pytest.raises(SystemExit):
        jit(leave)(x := X.copy())
    yield x


@program
def scalars_that_python_refuses(jit):
    for share in (lambda x: 7 // len(x[x > 2]), lambda x: (7 % len(x[x > 2]), bool(x[0]))[1]):
        function = jit(share)
        yield [outcome(function, x) for x in (X, -X, X)]
    log = []

    def store(out, x, key):
        out[1] = 7
        out[key] = x if isinstance(x, float) else x[0]

    for function in (jit(store), jit(lambda *args: log.append(0) or store(*args))):
        for good, bad in ((X, X * np.nan), (np.int64([5]), np.int64([2**40])), (2.5, np.inf)):
            for key in (0, slice(1)):
                for x in (good, bad):
                    yield outcome(function, out := np.zeros(2, np.int32), x, key), out


@program
def binary_files(jit):
    def through(x):
        file, y = io.BytesIO(), np.empty_like(x)
        file.write(x + 1)
        file.seek(0)
        file.readinto(y)
        return y

    yield jit(through)(X)
    jit(lambda x, file: file.write(x * 2))(X, file := io.BytesIO())
    yield np.frombuffer(file.getvalue(), np.float32)


@program
def unusual_arguments(jit):
    chain = functools.reduce(lambda rest, i: (i, rest), range(2000), None)
    by_key = jit(lambda x, table: [type(key[0]) for key in table])
    yield jit(lambda x, chain: x * chain[0])(X, chain)
    yield by_key(X, {(1,): 0}), by_key(X, {(1.0,): 0})


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert_allclose(found, expected, rtol=1e-6)
    else:
        assert found == expected


@pytest.mark.filterwarnings("ignore:(?!.*failed on the device):mpsgraph.HostWarning")
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_the_same(program, device):
    with_jit = program(functools.partial(mg.jit, device=device))
    for pair in zip(with_jit, program(lambda function: function), strict=True):
        assert_same(*pair)


def shifted(x):
    y = np.zeros(6, np.float32)
    y[1:] = x[:-1]
    return y


class Typed(typing.Generic[typing.AnyStr]):
    def method(self, x):
        return shifted(x)


class Choice(enum.Enum):
    ONE = 1

    def method(self, x):
        return shifted(x)


def test_compile_follows_decorators_caches_and_methods():
    quiet, dispatched = np.errstate(all="ignore")(shifted), functools.singledispatch(shifted)
    table, typed = functools.cache(lambda: np.arange(10, dtype=np.float32)), Typed()

    def strict(x):
        with np.errstate(all="raise"):
            return 1 / x

    for function in (
        quiet,
        strict,
        lambda x: quiet(x) + dispatched(x),
        lambda x: table()[x.astype(int)],
        lambda x: Choice.ONE.method(x) + typed.method(x),
        lambda x: np.compress([1, 0, 1], x),
    ):
        assert_allclose(np.asarray(mg.jit(function).compile(X)(X)), function(X), rtol=1e-6)
    assert_array_equal(mg.jit(typed.method, whole=True)(X), shifted(X))


def test_a_division_by_an_empty_selections_length_raises():
    with pytest.raises(ZeroDivisionError):
        mg.jit(lambda x: 1 / len(x[x > 2]), device="cpu", whole=True)(-X)


def test_explain_leaves_a_static_array_alone():
    def step(w):
        w += 1

    mg.jit(step, static="w").explain(w := X.copy())
    assert_array_equal(w, X)


def test_constant_results_are_narrowed_too():
    results = mg.jit(lambda x: (x, np.ones(3), np.sqrt(2)), precision="float32")(X)
    assert [result.dtype for result in results] == [np.float32] * 3


def test_a_jitted_method_compares_and_copies_like_a_method():
    body = Body()
    body.step = mg.jit(body.doubled)
    twin = copy.deepcopy(body)
    twin.u += 1
    assert_array_equal(twin.step(), 2 * X + 2)
    assert body.step == copy.copy(body.step) != twin.step
