"""The NumPy kernels for PyTorch.

Most run with a few of PyTorch's functions in NumPy's place. The rest are rewritten with what
PyTorch has for the job, and without masks, which would make it wait for the GPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import numpy_kernels


def heat_3d(u: Tensor, alpha: float, steps: int) -> Tensor:
    u = u.clone()
    for _ in range(steps):
        inner = u[1:-1, 1:-1, 1:-1]
        x = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
        y = u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        z = u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        inner += alpha * (x + y + z - 6 * inner)
    return u


def game_of_life(board: Tensor, steps: int) -> Tensor:
    rows, columns = board.shape
    for _ in range(steps):
        padded = F.pad(board, (1, 1, 1, 1))
        around = sum(padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3))
        around -= board
        board = ((around == 3) | ((board == 1) & (around == 2))).to(torch.uint8)
    return board


def k_means(points: Tensor, centres: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    for _ in range(steps):
        labels = (points[:, None] - centres).square().sum(2).argmin(1)
        members = F.one_hot(labels, len(centres)).T.to(points.dtype)
        centres = members @ points / members.sum(1, keepdim=True)
    return centres, labels


def mandelbrot(c: Tensor, steps: int) -> Tensor:
    z, counts = torch.zeros_like(c), torch.zeros_like(c, dtype=torch.int32)
    for step in range(steps):
        inside = z.real**2 + z.imag**2 < 4
        z, counts = torch.where(inside, z * z + c, z), torch.where(inside, step, counts)
    return counts


def sobel_edges(image: Tensor, threshold: float) -> Tensor:
    grey = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    p = F.pad(grey[None], (1, 1, 1, 1), "replicate")[0]
    down, across = p[:-2] + 2 * p[1:-1] + p[2:], p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    slope = torch.hypot(down[:, 2:] - down[:, :-2], across[2:] - across[:-2])
    strength = slope.clamp(max=threshold)
    return strength / strength.max()


def gaussian_blur(image: Tensor, radius: int, sigma: float) -> Tensor:
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    for _ in range(2):
        padded = torch.cat([image[1 : radius + 1].flip(0), image, image[-radius - 1 : -1].flip(0)])
        blurred = torch.zeros_like(image)
        for i, tap in enumerate(taps):
            blurred.add_(padded[i : i + len(image)], alpha=tap / sum(taps))
        image = blurred.transpose(0, 1)
    return image


def equalise_histogram(image: Tensor) -> Tensor:
    cumulative = torch.bincount(image.ravel(), minlength=256).cumsum(0)
    return (cumulative * 255 // cumulative[-1]).to(torch.uint8)[image.int()]


def spectrogram(signal: Tensor, width: int) -> Tensor:
    window = torch.hann_window(width, periodic=False, dtype=signal.dtype, device=signal.device)
    return torch.fft.rfft(signal.unfold(0, width, width // 2) * window).abs().square().log1p()


def filter_envelope(signal: Tensor, taps: Tensor) -> Tensor:
    weights = (taps / taps.sum()).flip(0)
    filtered = F.conv1d(signal[None, None], weights[None, None], padding=len(taps) // 2)
    return filtered[0, 0, : len(signal)].reshape(-1, 50).square().mean(1).sqrt()


def floyd_warshall(distance: Tensor) -> None:
    for k in range(len(distance)):
        torch.minimum(distance, distance[:, k, None] + distance[k], out=distance)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def logistic_regression(x: Tensor, y: Tensor, rate: float, steps: int) -> Tensor:
    x = (x - x.mean(0)) / x.std(0, correction=0)
    w = x.new_zeros(x.shape[1])
    for _ in range(steps):
        w -= rate / len(y) * (x.T @ (torch.sigmoid(x @ w) - y))
    return w


def conjugate_gradient(b: Tensor, steps: int) -> Tensor:
    x, r, p, norm = torch.zeros_like(b), b, b, (b * b).sum()
    for _ in range(steps):
        edged = F.pad(p, (1, 1, 1, 1))
        q = 5 * p - edged[:-2, 1:-1] - edged[2:, 1:-1] - edged[1:-1, :-2] - edged[1:-1, 2:]
        alpha = norm / (p * q).sum()
        x, r = x + alpha * p, r - alpha * q
        norm, previous = (r * r).sum(), norm
        p = r + norm / previous * p
    return x


def monte_carlo_paths(shocks: Tensor, start: float, drift: float, volatility: float) -> Tensor:
    dt = 1 / shocks.shape[1]
    returns = (drift - volatility**2 / 2) * dt + volatility * dt**0.5 * shocks
    paths = start * returns.cumsum(1).exp()
    drawdown = 1 - paths / paths.cummax(1).values
    return torch.stack([(paths.mean(1) - start).relu().mean(), drawdown.amax(1).mean()])


def _with_torch() -> dict[str, Any]:
    def sin(x: Tensor | float) -> Tensor | float:
        return torch.sin(x) if isinstance(x, Tensor) else math.sin(x)

    namespace = {**vars(numpy_kernels), "np": SimpleNamespace(**{**vars(torch), "sin": sin})}
    for name, value in vars(numpy_kernels).items():
        if isinstance(value, FunctionType) and value.__module__ == numpy_kernels.__name__:
            namespace[name] = FunctionType(value.__code__, namespace)
    return namespace


_NAMESPACE = _with_torch()


def port(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel in a form that runs on tensors."""
    return globals().get(kernel.__name__, _NAMESPACE[kernel.__name__])
