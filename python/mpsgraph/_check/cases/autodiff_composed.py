"""Gradients of the ops that are written with others, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import F, sample, torch, torch_case


def pair(label, ours, reference, *inputs, **options):
    torch_case(f"gradient-composed-{label}", ours, reference, *inputs, **options)


def same(label, function, *inputs):
    """`function(xp, ...)` with `xp` as mpsgraph and as torch."""
    pair(label, lambda *xs: function(mg, *xs), lambda *xs: function(torch, *xs), *inputs)


def named(names, *inputs, extra=(), ours=mg, theirs=torch):
    """Functions that have one name and one order of arguments in both."""
    for name in names.split():
        f, reference = getattr(ours, name), getattr(theirs, name)
        pair(
            name, lambda *xs, f=f: f(*xs, *extra), lambda *xs, f=reference: f(*xs, *extra), *inputs
        )


x, y, row, short = sample((3, 4)), sample((3, 4), seed=1), sample(4, seed=2), sample(3, seed=3)
cube, image, positive = sample((2, 4, 2)), sample((1, 4, 2, 4)), sample(4, low=0.5)
z, unit = sample((2, 4), "complex64"), sample(4, low=0.2, high=0.9)
mask = sample((3, 4), "bool")

named("atleast_1d atleast_2d deg2rad rad2deg diff fliplr flipud nan_to_num positive", x)
named("ravel rot90 round squeeze trace trapezoid triu", x)
named("diagflat", row)
named("fmin inner", x, y)
named("dot", row, positive)
named("float_power", positive, row)
named("hsplit vsplit dsplit", cube, extra=[2])
named("moveaxis", cube, extra=[0, 2])
named(
    "fft2 ifft2 fftn ifftn irfft2 irfftn hfft fftshift ifftshift", z, ours=mg.fft, theirs=torch.fft
)
named("rfft2 rfftn", x, ours=mg.fft, theirs=torch.fft)
named("matrix_norm vector_norm", x, ours=mg.linalg, theirs=torch.linalg)
for name in ["hstack", "vstack", "dstack", "column_stack"]:
    same(name, lambda xp, a, b, name=name: getattr(xp, name)([a, b]), x, y)
same("meshgrid", lambda xp, a, b: xp.meshgrid(a, b, indexing="xy"), row, short)
same("gradient", lambda xp, a: xp.gradient(a), x)
same("multi_dot", lambda xp, a, b, c: xp.linalg.multi_dot([a, b.T, c]), x, y, short)
# PyTorch's polygamma(1, a) has only ten digits.
pair("polygamma", lambda a: mg.polygamma(1, a), lambda a: torch.special.zeta(2, a), positive)

pair("append", mg.append, lambda a, b: torch.cat([a.ravel(), b]), x, row)
pair("array_split", lambda a: mg.array_split(a, 3, 1), lambda a: a.tensor_split(3, 1), x)
pair("split", lambda a: mg.split(a, 2, 1), lambda a: a.chunk(2, 1), x)
pair("unstack", mg.unstack, torch.unbind, x, dynamic=False)
pair("block", lambda a, b: mg.block([[a], [b]]), lambda a, b: torch.cat([a, b]), x, y)
pair("broadcast_arrays", mg.broadcast_arrays, torch.broadcast_tensors, x, row)
pair("delete", lambda a: mg.delete(a, 1, 0), lambda a: a[[0, 2]], x)
pair(
    "insert",
    lambda a, b: mg.insert(a, 1, b, 0),
    lambda a, b: torch.vstack([a[0], b, a[1:]]),
    x,
    row,
)
pair("resize", lambda a: mg.resize(a, 6), lambda a: a.repeat(2)[:6], row)
pair("ediff1d", mg.ediff1d, lambda a: a.ravel().diff(), x)
pair("band_part", lambda a: mg.band_part(a, 1, 0), lambda a: a.tril().triu(-1), x)
pair("compress", lambda a: mg.compress([1, 0, 1], a, 0), lambda a: a[[0, 2]], x)
pair("extract", lambda a: mg.extract(mask, a), lambda a: a[torch.from_numpy(mask)], x)
pair(
    "choose",
    lambda a, b: mg.choose(mask.astype("int32"), [a, b]),
    lambda a, b: torch.where(torch.from_numpy(mask), b, a),
    x,
    y,
)
pair("full", lambda a: mg.full((2, 3), a[0]), lambda a: a[0].expand(2, 3), row)
pair(
    "linspace",
    lambda a: mg.linspace(a[0], a[1], 5),
    lambda a: a[0] + (a[1] - a[0]) * torch.arange(5) / 4,
    row,
)
pair(
    "space_to_depth",
    lambda a: mg.depth_to_space(mg.space_to_depth(a, 2) ** 2, 2),
    torch.square,
    image,
)

pair("average", lambda a, w: mg.average(a, 1, w), lambda a, w: a @ w / w.sum(), x, positive)
pair("ptp", lambda a: mg.ptp(a, 1), lambda a: a.amax(1) - a.amin(1), x)
pair("percentile", lambda a: mg.percentile(a, 40, 1), lambda a: a.quantile(0.4, 1), x)
for name, reference in {
    "cumulative_sum": lambda a: a.cumsum(0),
    "cumulative_prod": lambda a: a.cumprod(0),
    "fabs": torch.abs,
    "modf": lambda a: (a.frac(), a.trunc()),
    "unwrap": lambda a: a[0] + F.pad(((a.diff() + np.pi) % (2 * np.pi) - np.pi).cumsum(0), (1, 0)),
    "exprel": lambda a: a.expm1() / a,
    "log_expit": F.logsigmoid,
    "vander": lambda a: torch.linalg.vander(a).flip(1),
}.items():
    pair(name, getattr(mg, name), reference, row)

# The NaN must leave no trace in the gradients of the other elements.
holed = row.copy()
holed[1] = float("nan")
for name, reference in {
    "nanmax": torch.max,
    "nanmin": torch.min,
    "nanprod": torch.prod,
    "nanmedian": torch.median,
    "nanvar": lambda a: a.var(correction=0),
    "nanstd": lambda a: a.std(correction=0),
}.items():
    pair(name, getattr(mg, name), lambda a, f=reference: f(a[[0, 2, 3]]), holed)
pair(
    "nanpercentile", lambda a: mg.nanpercentile(a, 30), lambda a: a[[0, 2, 3]].quantile(0.3), holed
)
pair("nancumsum", mg.nancumsum, lambda a: a.nan_to_num(0).cumsum(0), holed)
pair("nancumprod", mg.nancumprod, lambda a: a.nan_to_num(1).cumprod(0), holed)

pair("gamma", mg.gamma, lambda a: a.lgamma().exp(), positive)
pair("betaln", mg.betaln, lambda a, b: a.lgamma() + b.lgamma() - (a + b).lgamma(), positive, unit)
pair("erfcinv", mg.erfcinv, lambda a: torch.erfinv(1 - a), unit)
pair("rel_entr", mg.rel_entr, lambda a, b: a * (a / b).log(), positive, unit)
pair("ldexp", lambda a: mg.ldexp(a, 3), lambda a: a * 8, row)
pair("polyval", mg.polyval, lambda p, a: (p[0] * a + p[1]) * a + p[2], short, row, dynamic=False)
pair(
    "interp",
    lambda at, values: mg.interp(at, [0.0, 1.0, 2.0], values),
    lambda at, values: values[0] + at * (values[1] - values[0]),
    unit,
    short,
)
pair("matvec", mg.matvec, torch.mv, x, row)
pair("vecmat", mg.vecmat, torch.matmul, short, x)
pair("vecdot", mg.vecdot, torch.linalg.vecdot, x, y)
pair("correlate", mg.correlate, lambda a, v: F.conv1d(a[None], v[None, None])[0], row, short)
pair(
    "convolve",
    mg.convolve,
    lambda a, v: F.conv1d(a[None], v.flip(0)[None, None], padding=2)[0],
    row,
    short,
)
pair(
    "bincount",
    lambda w: mg.bincount([0, 2, 2, 1], w),
    lambda w: torch.stack([w[0], w[3], w[1] + w[2]]),
    row,
)
