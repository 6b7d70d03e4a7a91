"""Twenty programs in plain NumPy, in the manner of NPBench, which `mg.jit` runs unchanged.

`KERNELS[name].inputs("test" or "benchmark")` makes fresh arguments. Some kernels change theirs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Kernel:
    """A function, and a maker of its arguments from a size."""

    function: Function
    make: Callable[[int], tuple[Any, ...]]
    sizes: dict[str, int]

    def inputs(self, size: Literal["test", "benchmark"], double: bool = False) -> tuple[Any, ...]:
        """The same values each time, in new arrays: of float32, or with `double` of float64."""
        arguments = self.make(self.sizes[size])
        return tuple(map(_doubled, arguments)) if double else arguments


def _doubled(argument: Any) -> Any:
    if isinstance(argument, np.ndarray) and argument.dtype.kind in "fc":
        return argument.astype(np.promote_types(argument.dtype, np.float64))
    return argument


KERNELS: dict[str, Kernel] = {}


def kernel(
    make: Callable[[int], tuple[Any, ...]], test: int, benchmark: int
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KERNELS[function.__name__] = Kernel(function, make, {"test": test, "benchmark": benchmark})
        return function

    return register


def uniform(*shape: int, low: float = 0.0, high: float = 1.0, seed: int = 0) -> Array:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def fields(count: int, *shape: int) -> tuple[Array, ...]:
    return tuple(uniform(*shape, seed=seed) for seed in range(count))


@kernel(lambda n: (*fields(2, n, n), 5), 12, 1000)
def jacobi_2d(a: Array, b: Array, steps: int) -> None:
    for _ in range(steps):
        for old, new in (a, b), (b, a):
            new[1:-1, 1:-1] = 0.2 * (
                old[1:-1, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:] + old[2:, 1:-1] + old[:-2, 1:-1]
            )


@kernel(lambda n: (uniform(n, n, n), 0.1, 6), 7, 100)
def heat_3d(u: Array, alpha: float, steps: int) -> Array:
    u = u.copy()
    for _ in range(steps):
        inner = u[1:-1, 1:-1, 1:-1]
        inner += alpha * (
            (u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2])
            - 6 * inner
        )
    return u


@kernel(lambda n: (*fields(3, n, n + 8), 6), 9, 900)
def maxwell_2d(ex: Array, ey: Array, hz: Array, steps: int) -> None:
    for step in range(steps):
        ey[0, :] = np.sin(0.3 * step)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def periodic_laplacian(z: Array) -> Array:
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


@kernel(lambda n: (*fields(2, n, n), 0.04, 0.06, 6), 10, 640)
def gray_scott(u: Array, v: Array, feed: float, kill: float, steps: int) -> tuple[Array, Array]:
    for _ in range(steps):
        reaction = u * v**2
        u = u + 0.16 * periodic_laplacian(u) - reaction + feed * (1 - u)
        v = v + 0.08 * periodic_laplacian(v) + reaction - (feed + kill) * v
    return u, v


@kernel(lambda n: ((uniform(n, n) < 0.3).astype(np.uint8), 8), 12, 1500)
def game_of_life(board: Array, steps: int) -> Array:
    rows, columns = board.shape
    for _ in range(steps):
        padded = np.pad(board, 1)
        around = sum(padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3))
        around -= board
        board = ((around == 3) | ((board == 1) & (around == 2))).astype(np.uint8)
    return board


@kernel(lambda n: (*fields(2, n, 3), uniform(n) / n, 0.01, 2), 9, 700)
def n_body(position: Array, velocity: Array, mass: Array, dt: float, steps: int) -> Array:
    for _ in range(steps):
        offset = position[None, :, :] - position[:, None, :]
        weight = (np.sum(offset**2, axis=-1) + 0.01) ** -1.5
        velocity += dt * np.sum(offset * (weight * mass)[:, :, None], axis=1)
        position += dt * velocity
    return 0.5 * np.sum(mass * np.linalg.norm(velocity, axis=1) ** 2)


def clusters(n: int) -> tuple[Array, Array, int]:
    centres = uniform(12, 8, high=10.0)
    return centres[np.arange(n) % 12] + uniform(n, 8, seed=1), centres + 1, 3


@kernel(clusters, 60, 20_000)
def k_means(points: Array, centres: Array, steps: int) -> tuple[Array, Array]:
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        centres = np.array([points[labels == k].mean(axis=0) for k in range(len(centres))])
    return centres, labels


def complex_plane(n: int) -> tuple[Array, int]:
    x, y = np.linspace(-2, 0.6, n), np.linspace(-1.2, 1.2, n)
    return (x + 1j * y[:, None]).astype(np.complex64), 20


@kernel(complex_plane, 12, 600)
def mandelbrot(c: Array, steps: int) -> Array:
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int32)
    for step in range(steps):
        inside = z.real**2 + z.imag**2 < 4
        counts[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


@kernel(lambda n: (uniform(n, n, 3), 0.5), 11, 1400)
def sobel_edges(image: Array, threshold: float) -> Array:
    grey = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    p = np.pad(grey, 1, mode="edge")
    gx = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    gy = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    strength = np.hypot(gx, gy)
    strength[strength > threshold] = threshold
    return strength / strength.max()


@kernel(lambda n: (uniform(n, n, 3), 4, 1.5), 12, 800)
def gaussian_blur(image: Array, radius: int, sigma: float) -> Array:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1, dtype=image.dtype) / sigma) ** 2)
    taps /= taps.sum()
    for _ in range(2):
        padded = np.pad(image, ((radius, radius), (0, 0), (0, 0)), mode="reflect")
        blurred = np.zeros_like(image)
        for i, tap in enumerate(taps):
            blurred += tap * padded[i : i + len(image)]
        image = blurred.transpose(1, 0, 2)
    return image


@kernel(lambda n: ((255 * uniform(n, n) ** 2).astype(np.uint8),), 16, 2000)
def equalise_histogram(image: Array) -> Array:
    cumulative = np.cumsum(np.bincount(image.ravel(), minlength=256))
    table = (cumulative * 255 // cumulative[-1]).astype(np.uint8)
    return table[image]


@kernel(lambda n: (uniform(n, low=-1.0), 256), 1024, 1_000_000)
def spectrogram(signal: Array, width: int) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(signal, width)[:: width // 2]
    spectrum = np.fft.rfft(frames * np.hanning(width).astype(signal.dtype), axis=1)
    return np.log1p(np.abs(spectrum) ** 2)


@kernel(lambda n: (uniform(n, low=-1.0), uniform(32, seed=1)), 200, 2_000_000)
def filter_envelope(signal: Array, taps: Array) -> Array:
    filtered = np.convolve(signal, taps / taps.sum(), mode="same")
    return np.sqrt(np.mean(filtered.reshape(-1, 50) ** 2, axis=1))


def normal_cdf(x: Array) -> Array:
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = t * (0.3193815 + t * (-0.3565638 + t * (1.781478 + t * (-1.821256 + t * 1.330274))))
    tail = 0.3989423 * np.exp(-0.5 * x * x) * series
    return np.where(x > 0, 1 - tail, tail)


@kernel(lambda n: (*(x + 0.5 for x in fields(3, n)), 0.02, 0.3), 50, 1_000_000)
def black_scholes(
    price: Array, strike: Array, years: Array, rate: float, volatility: float
) -> tuple[Array, Array]:
    spread = volatility * np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = price * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - price + discounted


@kernel(lambda n: fields(2, n, 2), 10, 1500)
def haversine(origins: Array, ends: Array) -> Array:
    lat1, lon1 = origins.T[:, :, None]
    lat2, lon2 = ends.T
    h = np.sin((lat2 - lat1) / 2) ** 2
    h += np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


@kernel(lambda n: (uniform(n, n, low=0.1),), 9, 320)
def floyd_warshall(distance: Array) -> None:
    for k in range(len(distance)):
        np.minimum(distance, np.add.outer(distance[:, k], distance[k, :]), out=distance)


@kernel(lambda n: fields(3, 8, n, 32), 6, 640)
def attention(q: Array, k: Array, v: Array) -> Array:
    scores = np.einsum("hid,hjd->hij", q, k, optimize=True) / q.shape[-1] ** 0.5
    scores = np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


@kernel(lambda n: (uniform(n, 32, low=-1.0), uniform(n, seed=1).round(), 0.5, 10), 40, 100_000)
def logistic_regression(x: Array, y: Array, rate: float, steps: int) -> Array:
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    w = np.zeros(x.shape[1], dtype=x.dtype)
    for _ in range(steps):
        p = 1 / (1 + np.exp(-(x @ w)))
        w -= rate * (x.T @ (p - y)) / len(y)
    return w


@kernel(lambda n: (uniform(n, n), 8), 10, 900)
def conjugate_gradient(b: Array, steps: int) -> Array:
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    norm = np.sum(r * r)
    for _ in range(steps):
        q = 5 * p
        q[1:] -= p[:-1]
        q[:-1] -= p[1:]
        q[:, 1:] -= p[:, :-1]
        q[:, :-1] -= p[:, 1:]
        alpha = norm / np.sum(p * q)
        x += alpha * p
        r -= alpha * q
        norm, previous = np.sum(r * r), norm
        p = r + norm / previous * p
    return x


@kernel(lambda n: (uniform(n, 64, low=-1.0), 100.0, 0.05, 0.2), 12, 40_000)
def monte_carlo_paths(shocks: Array, start: float, drift: float, volatility: float) -> Array:
    dt = 1 / shocks.shape[1]
    returns = (drift - volatility**2 / 2) * dt + volatility * dt**0.5 * shocks
    paths = start * np.exp(np.cumsum(returns, axis=1))
    drawdown = 1 - paths / np.maximum.accumulate(paths, axis=1)
    return np.stack([np.maximum(paths.mean(axis=1) - start, 0).mean(), drawdown.max(axis=1).mean()])
