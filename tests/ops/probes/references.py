"""Wider references. Each also says how far its results move if the operands are rounded.

That is the problem's conditioning, and an op is allowed a few times as much error.
"""

from dataclasses import dataclass

import mpmath
import numpy as np
import torch

from compare import listed


@dataclass
class Expected:
    value: np.ndarray
    # How much the value changes when each operand changes by `eps` of itself.
    spread: np.ndarray | float = 0.0


class Reference:
    # The largest binary exponent of an operand whose products the reference can hold.
    reach = 1024
    is_elementwise = False

    def values(self, operands):
        """The results, as a list of arrays."""
        raise NotImplementedError

    def expect(self, operands, cotangents, eps, normwise, trials):
        """The results, and the gradients of the sum of their products with `cotangents`.

        Part of the spread is the largest change in so many random `trials`.
        """
        raise NotImplementedError


def _sizes(x):
    """What the step at each element is a part of."""
    sizes = abs(x.astype(np.clongdouble))
    return np.where(sizes > 0, sizes, np.min(sizes, initial=1, where=sizes > 0))


class _ByDifferences(Reference):
    """Finds slopes from both sides of each operand. Where they differ, any between will do."""

    def expect(self, operands, cotangents, eps, normwise, trials):
        wide = [self._widened(x) for x in operands]
        values, gradients = self._differentiate(operands, wide, cotangents, eps)
        rng, floors = np.random.default_rng(0), [slopes.spread for slopes in gradients]
        for _ in range(trials - 1):  # since rounding one element also moves the others' slopes
            moved = [x + x * eps * rng.choice([-1, 1], x.shape) for x in wide]
            others = self._differentiate(operands, moved, cotangents, eps)[1]
            for slopes, other, floor in zip(gradients, others, floors, strict=True):
                slopes.spread = np.fmax(slopes.spread, floor + abs(slopes.value - other.value))
        return values, gradients

    def _differentiate(self, operands, wide, cotangents, eps):
        centre = self._evaluate(wide)
        values = [Expected(self._numbers(y)) for y in centre]
        gradients = []
        for i, x in enumerate(operands):
            slopes = Expected(np.zeros(x.shape, np.clongdouble), np.zeros(x.shape, np.longdouble))
            sizes = _sizes(x)
            for at in [...] if self.is_elementwise else np.ndindex(x.shape):
                size = sizes[at]
                for direction in [1, 1j] if x.dtype.kind == "c" else [1]:
                    changes = self._changes(wide, centre, i, at, size * direction)
                    for value, weights, change in zip(values, cotangents, changes, strict=True):
                        self._note(value, slopes, at, weights, change, size, direction, eps)
            gradients.append(slopes)
        # The reference's own roundings, and its error for the likes of x**3 at zero.
        noise = sum(
            self._total(abs(weights) * np.nan_to_num(abs(y.value) + y.spread / eps))
            for y, weights in zip(values, cotangents, strict=True)
            if weights is not None
        )
        for x, slopes in zip(operands, gradients, strict=True):
            slopes.spread += noise * self.eps / self.step / _sizes(x) + (x == 0) * self.step**2
        return values, gradients

    def _total(self, terms):
        return terms if self.is_elementwise else np.sum(terms)

    def _changes(self, wide, centre, i, at, size):
        """For each result, its first and second differences, as if the step were `size`."""
        sides = []
        for sign in (1, -1):
            moved = wide[i].copy()
            moved[at] = moved[at] + self._widened(size * sign) * self.step
            sides.append(self._evaluate([*wide[:i], moved, *wide[i + 1 :]]))
        return [
            None
            if y.dtype.kind in "biu"
            else [self._numbers(d / self.step) for d in ((up - down) / 2, up - y + (down - y))]
            for y, up, down in zip(centre, *sides, strict=True)
        ]

    def _note(self, value, slopes, at, weights, change, size, direction, eps):
        if change is None:
            return
        first, second = change
        value.spread = value.spread + eps * np.nan_to_num(abs(first), nan=0, posinf=np.inf)
        if weights is None:
            return
        spread = eps * abs(first) + abs(second) * (1 + eps / self.step)
        slopes.value[at] += direction * self._total((weights.conj() * first).real) / size
        slopes.spread[at] += self._total(abs(weights) * spread) / size


class InNumpy(_ByDifferences):
    def __init__(self, function, wide):
        self.function, self.wide = function, wide
        self.eps = float(np.finfo(wide).eps)
        self.reach = np.finfo(wide).maxexp // 8

    def expect(self, operands, cotangents, eps, normwise, trials):
        # The shortest step gives the best slope, but a longer one shows how it bends.
        self.step = max(2.0 ** -(np.finfo(self.wide).nmant // 2), min(eps, 2.0**-23))
        return super().expect(operands, cotangents, eps, normwise, trials)

    def values(self, operands):
        return self._evaluate([x if x.dtype.kind in "iu" else self._widened(x) for x in operands])

    def _widened(self, x):
        return np.asarray(x, np.result_type(self.wide, 1j) if x.dtype.kind == "c" else self.wide)

    def _evaluate(self, operands):
        return [np.asarray(y) for y in listed(self.function(*(x.copy() for x in operands)))]

    def _numbers(self, y):
        return y


class InMpmath(_ByDifferences):
    is_elementwise = True
    bits = 200
    eps, step = 2.0**-bits, 2.0**-70
    reach = np.finfo(np.longdouble).maxexp // 4

    def __init__(self, formula):
        self.formula = formula

    def values(self, operands):
        return [y.astype(float) for y in self._evaluate([self._widened(x) for x in operands])]

    def expect(self, *arguments):
        with mpmath.workprec(self.bits):
            return super().expect(*arguments)

    def _widened(self, x):
        numbers = x.astype(complex if x.dtype.kind == "c" else float)
        return np.array([mpmath.mpmathify(v) for v in numbers.tolist()], object)

    def _evaluate(self, operands):
        return [np.array([self._one(*xs) for xs in zip(*operands, strict=True)], object)]

    def _one(self, *xs):
        try:
            y = mpmath.mpmathify(self.formula(*xs))
        except (ZeroDivisionError, ValueError, OverflowError):
            return mpmath.nan
        is_outside_domain = isinstance(y, mpmath.mpc) and not isinstance(xs[0], mpmath.mpc)
        if is_outside_domain or mpmath.isnan(y):
            return mpmath.nan
        # No type holds more, and exponents of hundreds of digits are slow.
        return mpmath.inf if mpmath.mag(y) > 2**14 else y if mpmath.mag(y) > -(2**14) else y * 0

    def _numbers(self, y):
        def part(x):
            mantissa, exponent = mpmath.frexp(x) if mpmath.isfinite(x) else (x, 0)
            return np.ldexp(np.longdouble(float(mantissa)), max(exponent, -(2**20)))

        parts = np.array([[part(v.real), part(v.imag)] for v in y], np.longdouble)
        return parts.view(np.clongdouble)[:, 0]


class InTorch(Reference):
    """In float64, with autograd."""

    reach = 128

    def __init__(self, function):
        self.function = function

    def values(self, operands):
        return self._evaluate([self._widened(x) for x in operands], None)

    def expect(self, operands, cotangents, eps, normwise, trials):
        rng = np.random.default_rng(0)

        def moved(x):
            size = abs(x).max(initial=0) if normwise else abs(x)
            turn = 1j ** rng.uniform(0, 4, x.shape) if x.dtype.kind == "c" else 1
            return np.asarray(x + 2 * eps * size * turn * rng.uniform(-1, 1, x.shape))

        wide = [self._widened(x) for x in operands]
        results = [Expected(y) for y in self._evaluate(wide, cotangents)]
        for _ in range(trials):
            weights = [None if w is None else moved(w) for w in cotangents]
            for result, y in zip(results, self._evaluate(map(moved, wide), weights), strict=True):
                if y.dtype.kind in "fc":
                    result.spread = np.maximum(result.spread, abs(y - result.value))
        return results[: len(cotangents)], results[len(cotangents) :]

    def _widened(self, x):
        return x.astype(complex if x.dtype.kind == "c" else float)

    def _evaluate(self, operands, cotangents):
        wants_gradients = cotangents is not None and any(w is not None for w in cotangents)
        xs = [torch.from_numpy(x).requires_grad_(wants_gradients) for x in operands]
        ys = listed(self.function(*xs))
        if wants_gradients:
            pairs = [(y, w) for y, w in zip(ys, cotangents, strict=True) if w is not None]
            loss = sum((y * torch.from_numpy(np.asarray(w.conj()))).real.sum() for y, w in pairs)
            ys += torch.autograd.grad(loss, xs, materialize_grads=True)
        return [y.numpy(force=True) for y in ys]
