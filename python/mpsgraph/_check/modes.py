"""Checks of the ways to run a graph, and to hold its data."""

from __future__ import annotations

import asyncio
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import mpsgraph as mg

from .cases import ALL_DTYPES, sample
from .compare import Array, Check, Mismatch, Skipped, assert_matches, require

X, W = sample((5, 7)), sample((7, 7), low=-0.3, high=0.3, seed=1)


def _expected(x: Array) -> Any:
    return np.tanh(x.astype(np.float64) @ W)


def _graph() -> tuple[mg.Graph, mg.Tensor, mg.Tensor]:
    g = mg.Graph()
    x = g.placeholder((-1, 7), name="x")
    return g, x, mg.tanh(x @ g.variable(W, name="w"))


def _compiled(device: mg.Device, **options: Any) -> mg.Executable:
    g, x, y = _graph()
    return g.compile([x], y, device=device, options=mg.Options(**options))


def _raises(kind: type[Exception], call: Callable[[], object]) -> None:
    try:
        call()
    except kind:
        return
    raise Mismatch(f"no {kind.__name__} was raised")


def _graph_runs(device: mg.Device) -> None:
    g, x, y = _graph()
    buffer = mg.Queue(device).command_buffer()
    encoded = g.encode(buffer, {x: X}, y)
    buffer.commit()
    future = g.run_async({x: X}, y, device=device)
    for result in (g.run({x: X}, y, device=device), future.result(), encoded):
        assert_matches(result, _expected(X))


def _changing_shapes(device: mg.Device) -> None:
    exe = _compiled(device)
    for rows in (5, 1, 0, 33, 5):
        assert_matches(exe(sample((rows, 7))), _expected(sample((rows, 7))))


def _odd_feeds_and_targets(device: mg.Device) -> None:
    """Unused feeds, and targets that are feeds, constants or repeated (B70-B72)."""
    g = mg.Graph()
    a, unused, b = (g.placeholder(X.shape) for _ in range(3))
    exe = g.compile([a, unused, b], [a - b, a, g.constant(W), a - b], device=device)
    for result, expected in zip(exe(X, X + 1, X * 3), [-2 * X, X, W, -2 * X], strict=True):
        assert_matches(result, expected)


def _awaited(device: mg.Device) -> None:
    async def run() -> Any:
        return await _compiled(device).run_async(X)

    assert_matches(asyncio.run(run()), _expected(X))


def _events(device: mg.Device) -> None:
    exe, ready, middle = _compiled(device), mg.Event(device), mg.Event(device)
    first = exe.run_async(X, queue=mg.Queue(device), wait_for=(ready, 1), signal=(middle, 1))
    second = exe.run_async(X, queue=mg.Queue(device), wait_for=(middle, 1))
    _raises(TimeoutError, lambda: middle.wait(1, timeout=0.05))
    ready.signal(1)
    assert_matches(second.result(), _expected(X))
    assert_matches(first.result(), _expected(X))


def _long_command_buffer(device: mg.Device) -> None:
    exe, buffer, done = _compiled(device), mg.Queue(device).command_buffer(), threading.Event()
    # MPSGraph may commit part of a long buffer itself (B77).
    factors = np.linspace(-1, 1, 35, dtype=np.float32)
    results = [exe.encode(buffer, exe.encode(buffer, X * n)) for n in factors]
    buffer.add_done_callback(lambda _: done.set())
    buffer.commit()
    buffer.wait()
    require(done.is_set(), "the callback had not run when the wait ended")
    assert_matches(results, [_expected(_expected(X * n)) for n in factors])


def _out(device: mg.Device) -> None:
    exe, own, strided = _compiled(device), X.copy(), np.zeros((7, 10), np.float32).T[::2]
    for out in (np.empty_like(X), strided, mg.TensorData.empty(X.shape, X.dtype, device=device)):
        exe(X, out=out)
        assert_matches(out, _expected(X))
    assert_matches(exe(own, out=own), _expected(X))


def _feeds(device: mg.Device) -> None:
    exe = _compiled(device)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), X[::-1], X[1:], X.astype(">f8"), unaligned, X.tolist()):
        assert_matches(exe(x), _expected(np.asarray(x)))
    large = sample((20_000, 7))  # spans many pages
    assert_matches(exe(large[3:]), _expected(large[3:]))


def _feeds_that_start_on_a_page(device: mg.Device) -> None:
    """Metal uses such an array's own memory, and its last page is only partly the array's (B91)."""
    values, page = sample((40_001, 7)), 2**14

    def on_a_page() -> Array:
        room = np.zeros(values.nbytes + page, np.uint8)
        start = -room.ctypes.data % page
        return room[start : start + values.nbytes].view(np.float32).reshape(values.shape)

    x, out = on_a_page(), on_a_page()
    x[:] = values
    _compiled(device)(x, out=out)
    assert_matches(out, _expected(values))


def _views_of_device_memory(device: mg.Device) -> None:
    """Feeds and results that start in the middle of a buffer (B88-B90)."""
    shape = (3, *X.shape)
    xs, outs = (np.asarray(mg.TensorData.empty(shape, device=device)) for _ in range(2))
    xs[:], outs[:] = sample(shape), 9
    _compiled(device)(xs[2], out=outs[1])
    assert_matches(outs, [np.full(X.shape, 9.0), _expected(xs[2]), np.full(X.shape, 9.0)])


def _memory(device: mg.Device) -> None:
    for dtype in ALL_DTYPES:
        x = sample((2, 5, 3, 3), dtype)
        data = mg.TensorData(x, layout="NCHW", device=device, copy=True)
        assert_matches(data.to(layout="NHWC"), x.transpose(0, 2, 3, 1), 0, 0)
        assert_matches(data.to(layout="NC4HW4").to(layout="NCHW"), x, 0, 0)
        data.fill(True)
        assert_matches(data, np.ones_like(x), 0, 0)
    result = _compiled(device)(X)
    assert_matches(mg.TensorData(np.from_dlpack(result.to(device="cpu"))), _expected(X))


def _variables_and_threads(device: mg.Device) -> None:
    g = mg.Graph()
    count = g.variable(np.zeros(3, np.int32))
    step = g.compile([], operations=[count.assign(count + 1)], device=device)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda queue: step(queue=queue), [mg.Queue(device) for _ in range(4)] * 10))
    assert_matches(count.value, np.full(3, 40, np.int32))


def _failed_run(device: mg.Device) -> None:
    g = mg.Graph()
    i, row = g.placeholder((), mg.int32), g.variable(X[0])
    exe = g.compile([i], operations=[row.assign(mg.take(X, i, 0))], device=device)
    _raises(IndexError, lambda: exe(5))
    assert_matches(row.value, X[0])
    exe(4)
    assert_matches(row.value, X[4])


def _options(device: mg.Device) -> None:
    assert_matches(_compiled(device, optimization_level=1)(X), _expected(X), 4e-3, 4e-3)
    assert_matches(_compiled(device, fast_math=True)(X), _expected(X), 2e-2, 2e-2)
    watchful = _compiled(device, check_nan=True)
    assert_matches(watchful(X), _expected(X))
    _raises(FloatingPointError, lambda: watchful(X * np.inf))
    require(_compiled(device).profile(X).steps, "the profile has no steps")


def _jit(device: mg.Device) -> None:
    def smoothed(x: Array) -> Any:
        y = np.tanh(x @ W)
        y[1:-1] = (y[:-2] + y[2:]) / 2
        y[y < 0] = 0
        return y

    assert_matches(mg.jit(smoothed, device=device)(X), smoothed(X))


def _saving(device: mg.Device) -> None:
    exe = _compiled(device)
    with tempfile.TemporaryDirectory() as folder:
        exe.save(Path(folder, "model"))
        assert_matches(mg.load(Path(folder, "model"), device)(X), _expected(X))
    assert_matches(pickle.loads(pickle.dumps(exe))(X), _expected(X))


def _export(device: mg.Device) -> None:
    exe = _compiled(device)
    require(not (obstacles := exe.check("metal", [X.shape])), f"it lists {obstacles}")
    if device.kind == "metal":
        with tempfile.TemporaryDirectory() as folder:
            package = exe.export(Path(folder, "model"), [X.shape])
            require(any(package.iterdir()), "the package is empty")


def _export_of_whole_programs(device: mg.Device) -> None:
    """In a package, MPSGraph itself runs what mpsgraph otherwise drives from the host."""
    if device.kind != "metal":
        raise Skipped("only Metal writes packages")
    g = mg.Graph()
    x = g.placeholder(W.shape)
    doubled = mg.while_loop(lambda y: y.max() < 100, lambda y: y * 2, x)
    with tempfile.TemporaryDirectory() as folder:
        exe = g.compile([x], [doubled, mg.linalg.inv(x)], device=device)
        require(any(exe.export(Path(folder, "model")).iterdir()), "the package is empty")


def checks() -> Iterator[tuple[str, Check]]:
    """One for each way."""
    for check in (
        *(_graph_runs, _changing_shapes, _odd_feeds_and_targets, _awaited, _events),
        *(_long_command_buffer, _out, _feeds, _memory, _variables_and_threads, _failed_run),
        *(_feeds_that_start_on_a_page, _views_of_device_memory),
        *(_options, _jit, _saving, _export, _export_of_whole_programs),
    ):
        yield f"mode/{check.__name__.lstrip('_')}", check
