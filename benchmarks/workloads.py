"""The workloads, their inputs and their targets."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import array_programs, decoding, linalg, models, programs, serving, sorting, training, zoo
from .numpy_kernels import KERNELS

OURS = "mpsgraph"
ENGINES = {
    "cpu": (OURS, "numpy", "torch", "torch-compile", "jax", "numba", "onnxruntime", "mlx"),
    "cuda": (OURS, "torch", "torch-compile", "torch-graphs", "jax", "cupy"),
    "metal": (OURS, "torch", "torch-compile", "mlx"),
}
KERNEL_TARGETS = {"numpy": 3.0, "torch": 0.9}  # of the geometric mean, over each peer
FLOAT64_KERNELS = "jit64-"  # how the names of the kernels in float64 begin
FIRST_CALL_TARGET = 5.0  # for ResNet-18 on CUDA, over torch.compile

_PROGRAM_PEERS = ("numpy", "torch", "torch-compile", "jax", "onnxruntime")
_ALIGNMENT = 64  # JAX copies an array that is aligned to less
_DISTINCT_VALUES = 1_000_003  # a prime, so that repeating them gives no two rows alike


@dataclass(frozen=True)
class Workload:
    """One row of the table."""

    name: str
    title: str
    inputs: Callable[[], tuple[Any, ...]]
    function: Callable[..., Any] | None
    target: float | None = None
    # The method of an `Engine` that prepares it.
    kind: Literal[
        "program", "resnet18", "onnx", "kernel", "arrays", "training", "chat", "zoo", "serving"
    ] = "program"
    peers: tuple[str, ...] = _PROGRAM_PEERS
    # Where ours is given a clumsier spelling than the peers.
    our_function: Callable[..., Any] | None = None
    tolerance: float = 1e-4
    # Every nth row of the result is checked.
    checked_rows: int = 1
    # What is checked of results that libraries may rightly give in different forms.
    invariants: Callable[..., list[Any]] = lambda *results: list(results)
    write_files: Callable[[Path], str | None] | None = None
    # The workload that this one is ten times the size of.
    tenfold_of: str | None = None
    own_process: bool = False
    # With no peers, the target is over another workload of ours, or in TB/s of these bytes.
    baseline: str | None = None
    bytes_read: int | None = None


def _normal(shape: tuple[int, ...], dtype: str, seed: int) -> NDArray[Any]:
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  (it gives NumPy the name)
    count = math.prod(shape)
    values = np.random.default_rng(seed).standard_normal(min(count, _DISTINCT_VALUES), np.float32)
    values = values.astype(dtype)
    memory = np.empty(count * values.itemsize + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    array = memory[start : start + count * values.itemsize].view(dtype)
    for first in range(0, count, len(values)):
        array[first : first + len(values)] = values[: count - first]
    return array.reshape(shape)


def _arrays(*shape: int, count: int = 1, dtype: str = "float32") -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(_normal(shape, dtype, seed) for seed in range(count))


def _tokens() -> tuple[Any, ...]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    return ids, np.ones_like(ids), np.zeros_like(ids)


def _resnet18(name: str, batch: int, dtype: str, target: float, *peers: str) -> Workload:
    return Workload(
        name,
        f"ResNet-18, {dtype}, batch {batch}",
        _arrays(batch, 3, 224, 224, dtype=dtype),
        programs.resnet18,
        target,
        kind="resnet18",
        peers=peers,
        tolerance=1e-4 if dtype == "float32" else 2e-2,
        checked_rows=21,
        write_files=models.write_resnet18,
        own_process=True,
    )


def _onnx(name: str, title: str, inputs: Any, target: Any, write: Any, **rest: Any) -> Workload:
    """A model that `write` puts at the path that it is given."""
    rest |= {"kind": "onnx", "peers": ("onnxruntime",), "own_process": True}
    return Workload(
        name, title, inputs, None, target, write_files=lambda at: write(at / f"{name}.onnx"), **rest
    )


def _serving(name: str, service: serving.Service) -> Workload:
    """Each timed call loads the model anew, and then makes all of the service's calls."""
    model = _onnx(name, service.title, tuple, service.target, service.write)
    return replace(model, function=service.serve, kind="serving", tolerance=service.tolerance)


def _quantized() -> list[Workload]:
    def layers(name: str, title: str, rows: int, rounds: bool = False) -> Workload:
        inputs = _arrays(rows, models.FOUR_BIT_WIDTH)
        write = partial(models.write_four_bit_layers, rows=rows, rounds_activations=rounds)
        title = f"`MatMulNBits`, 8 layers of 4096 x 4096 in 4 bits, {title}"
        return _onnx(
            f"quantized-{name}", title, inputs, 1.0, write, tolerance=0.05 if rounds else 1e-4
        )

    return [
        layers("row", "1 row", 1),
        layers("row-int8", "1 row, which the peer rounds to 8 bits", 1, rounds=True),
        layers("rows", "64 rows", 64),
        _onnx(
            "quantized-minilm",
            "MiniLM-int8 from ONNX, 128 tokens",
            _tokens,
            0.8,
            partial(models.write_minilm, variant="model_quantized"),
            tolerance=0.2,  # one value that rounds to another step spreads through the layers
        ),
    ]


def _kernel(name: str) -> Workload:
    inputs, peers = partial(KERNELS[name].inputs, "benchmark"), ("numpy", "jax", "numba")
    function = KERNELS[name].function
    return Workload(f"jit-{name}", name, inputs, function, None, "kernel", peers, tolerance=1e-3)


def _factorisations(peer: str) -> list[Workload]:
    def workload(name: str, dtype: str, shape: tuple[int, ...], suffix: str) -> Workload:
        chosen = linalg.FACTORISATIONS[name]
        return Workload(
            f"linalg-{name}-{suffix}",
            f"`{name}`, {' x '.join(map(str, shape))}, {dtype}",
            lambda: (chosen.matrix(dtype, shape),),
            chosen.function,
            0.9,
            peers=(peer,),
            tolerance=1e-3 if dtype == "float32" else 1e-9,
            invariants=chosen.invariants,
        )

    square, batch = (linalg.ORDER, linalg.ORDER), (100_000, 3, 3)
    return [
        *(
            workload(name, t, square, t)
            for name in linalg.FACTORISATIONS
            for t in ("float32", "float64")
        ),
        *(workload(name, "float32", batch, "batch") for name in ("solve", "inv", "cholesky")),
    ]


def _float64_kernel(name: str, peer: str = "numpy") -> Workload:
    return replace(
        _kernel(name),
        name=f"{FLOAT64_KERNELS}{name}",
        inputs=partial(KERNELS[name].inputs, "benchmark", double=True),
        peers=(peer,),
        tolerance=1e-11,
    )


def _small_ops() -> list[Workload]:
    pair = _arrays(16, count=2)
    rows = [
        ("arrays-op", "Arrays: add 16 elements and read them", array_programs.one_op),
        ("arrays-ops", "Arrays: 1,000 ops on 16 elements", array_programs.many_ops),
    ]
    return [Workload(name, title, pair, f, 1.0, "arrays", ("mlx",)) for name, title, f in rows]


def _sorting(name: str, task: sorting.Task) -> Workload:
    fields = f"sorting-{name}", task.title, task.inputs, task.function, 0.9, "arrays", ("numpy",)
    return Workload(*fields, invariants=task.invariants)


def _stencil(dtype: str, target: float, peer: str) -> Workload:
    name, title = f"arrays-stencil-{dtype}", f"Arrays: a stencil until it settles, {dtype}"
    grid = _arrays(1000, 1000, dtype=dtype)
    return Workload(name, title, grid, array_programs.relax, target, "arrays", (peer,))


def _scaling(name: str, title: str, make: Callable[[int], tuple[Any, Any]]) -> list[Workload]:
    """A workload of ours alone, and the same at ten times the size."""
    small = Workload(f"scaling-{name}", title, *make(1), peers=(), own_process=True)
    inputs, function = make(10)
    large = replace(small, name=f"{small.name}-x10", inputs=inputs, function=function)
    return [replace(small, checked_rows=61), replace(large, checked_rows=61, tenfold_of=small.name)]


def _scans() -> list[Workload]:
    def inputs(steps: int) -> tuple[Any, ...]:
        return _normal((steps,), "float32", 0) + 0.5, np.full(1, 0.5, np.float32)

    pair = _scaling(
        "scan",
        "A scan and its gradient, from 20,000 steps",
        lambda n: (partial(inputs, n * 20_000), programs.recurrence),
    )
    return [replace(w, checked_rows=1, our_function=programs.scanned_recurrence) for w in pair]


def _training(device: str, target: float, tolerance: float, *peers: str) -> list[Workload]:
    def workload(name: str, model: training.Model) -> Workload:
        title = f"An Adam step of {model.title}, {model.dtype}"
        fields = name, title, model.inputs, model.loss, target, "training", peers
        return Workload(*fields, tolerance=tolerance, own_process=True)

    return [workload(name, model) for name, model in training.MODELS[device].items()]


def _chat(name: str, title: str, model: decoding.Chat, **rest: Any) -> Workload:
    rest |= {"kind": "chat", "peers": (), "tolerance": 1e-4 if model.dtype == "float32" else 0.1}
    return Workload(f"chat-{name}", title, lambda: (model,), None, **rest)


def _chats(device: str) -> list[Workload]:
    small, title = decoding.Chat(decoding.SMALL_LLAMA, 256), "A token of a small Llama"
    over_small = partial(_chat, baseline="chat-256")
    found = [
        _chat("256", f"{title}, in a cache of 256", small),
        over_small(
            "8192", f"{title}, in a cache of 8,192", replace(small, capacity=8192), target=0.84
        ),
    ]
    if device == "cpu":
        title += " in 4 bits, in a cache of 256"
        return [*found, over_small("4-bits", title, replace(small, bits=4), target=2.0)]
    large = decoding.Chat(decoding.BILLION_LLAMA, 2048, "bfloat16")
    title = "A token of a Llama of 1B in bfloat16, TB/s of weights"
    return [*found, _chat("1b", title, large, target=2.0, bytes_read=large.weight_bytes)]


def _zoo(device: str) -> list[Workload]:
    setting = zoo.SETTINGS[device]

    def workload(name: str, model: zoo.Model) -> Workload:
        def link(folder: Path) -> None:
            path = zoo.exported(name, setting.batch, setting.dtype)
            (folder / f"{zoo.PREFIX}{name}.onnx").symlink_to(path)

        return Workload(
            f"{zoo.PREFIX}{name}",
            f"{model.title}, {setting.dtype}, batch {setting.batch}",
            partial(model.inputs, setting.batch, setting.dtype),
            None,
            setting.least_ratio,
            "zoo",
            (setting.peer,),
            tolerance=setting.tolerance,
            write_files=link,
        )

    return [workload(name, model) for name, model in zoo.MODELS.items()]


def _cpu() -> list[Workload]:
    square, chain, softmax = _arrays(2048, 2048), programs.chain, programs.softmax
    return [
        Workload("add", "Add 16 elements", _arrays(16, count=2), programs.add, 0.5),
        Workload("chain", "Chain of 12 ops, 4M elements", _arrays(1 << 22), chain, 1.5),
        Workload("softmax", "Softmax, 2048 x 2048", square, softmax, 1.2),
        Workload(
            "softmax-written-out",
            "Softmax, ours as max, exp, sum, divide",
            square,
            softmax,
            1.2,
            our_function=programs.softmax_written_out,
        ),
        Workload(
            "matmul",
            "Matrix product, 1024 cubed",
            _arrays(1024, 1024, count=2),
            programs.matmul,
            1.0,
        ),
        Workload(
            "stack", "Stack 8 of 512 x 1024", _arrays(512, 1024, count=8), programs.stack, 1.2
        ),
        _resnet18("resnet18", 1, "float32", 1.0, "torch", "torch-compile", "jax", "onnxruntime"),
        _onnx("minilm", "MiniLM from ONNX, 128 tokens", _tokens, 1.0, models.write_minilm),
        *_quantized(),
        *starmap(_serving, (serving.SERVICES | decoding.SERVICES).items()),
        *_chats("cpu"),
        *_zoo("cpu"),
        *_training("cpu", 1.2, 5e-3, "torch"),
        *_small_ops(),
        *starmap(_sorting, sorting.TASKS.items()),
        *(_stencil(dtype, 2.0, "numpy") for dtype in ("float32", "float64")),
        *map(_kernel, KERNELS),
        *_factorisations("numpy"),
        *map(_float64_kernel, KERNELS),
        *_scaling("chain", "Chain, from 8M elements", lambda n: (_arrays(n << 23), chain)),
        *_scaling(
            "softmax", "Softmax, from 4096 x 2048", lambda n: (_arrays(n * 4096, 2048), softmax)
        ),
        *_scans(),
        *_scaling(
            "nodes",
            "A graph, from 2,000 ops",
            lambda n: (_arrays(8, 64), partial(programs.deep, layers=n * 500)),
        ),
    ]


def _gpu(device: str) -> list[Workload]:
    def large(*fields: Any, tolerance: float = 1e-4) -> Workload:
        return Workload(*fields, tolerance=tolerance, checked_rows=61)

    peers = ("torch", "torch-graphs" if device == "cuda" else "torch-compile", "jax")
    matrices = _arrays(8192, 8192, count=2, dtype="bfloat16")
    planes, rows = _arrays(2048, 2048, count=8), _arrays(16384, 4096)
    workloads = [
        Workload("add", "Add 16 elements", _arrays(16, count=2), programs.add, 1.2),
        large("chain", "Chain of 12 ops, 64M elements", _arrays(1 << 26), programs.chain, 1.0),
        large("softmax", "Softmax, 16384 x 4096", rows, programs.softmax, 1.0),
        large("stack", "Stack 8 of 2048 x 2048", planes, programs.stack, 1.0),
        large(
            "matmul",
            "Matrix product, 8192 cubed, bfloat16",
            matrices,
            programs.matmul,
            0.97,
            tolerance=2e-2,
        ),
        _resnet18("resnet18-float16", 1, "float16", 1.0, *peers),
        _resnet18("resnet18-float16-batch64", 64, "float16", 1.0, *peers),
        _resnet18("resnet18", 1, "float32", 1.0, "torch"),
    ]
    if device == "cuda":
        return [
            *workloads,
            *_zoo(device),
            *(_stencil(dtype, 1.0, "cupy") for dtype in ("float32", "float64")),
            *_training(device, 1.1, 0.1, "torch", "torch-compile"),
            *_chats(device),
            *_factorisations("torch"),
            *(_float64_kernel(k, "torch") for k in KERNELS),
        ]
    workloads.append(_stencil("float32", 1.0, "mlx"))
    return [replace(w, target=None, peers=(*w.peers, "mlx")) for w in workloads]


def workloads(device: str) -> dict[str, Workload]:
    """The workloads of a kind of device by name, in the order of the table."""
    return {w.name: w for w in (_cpu() if device == "cpu" else _gpu(device))}
