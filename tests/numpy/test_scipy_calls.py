"""SciPy's functions that stay on the device, against SciPy."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import fft, linalg, ndimage, signal, special
from scipy.spatial import distance

import mpsgraph as mg
from mpsgraph.numpy import _scipy

RANDOM = np.random.default_rng(0)
MODES = ("reflect", "constant", "nearest", "mirror", "wrap")


def normal(*shape, dtype=np.float32):
    values = RANDOM.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * RANDOM.standard_normal(shape)
    return values.astype(dtype)


def with_holes(x):
    x = x.copy()
    x[1, 1], x[-2, -3], x[-2, -2] = np.nan, np.inf, -np.inf
    return x


IMAGE, VOLUME, KERNEL, LINE = normal(7, 9), normal(4, 5, 6), normal(3, 4), normal(12)
WAVE, BYTES = normal(5, 6, dtype=np.complex64), RANDOM.integers(0, 256, (7, 9), np.uint8)
CROSS, RING = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]]), np.abs(1 - np.pad(np.ones((3, 3)), 3))
SQUARE, SIDES = normal(5, 5) + 4 * np.eye(5, dtype="f4"), normal(5, 2)
COMPLEX = normal(5, 5, dtype=np.complex64) + 9 * np.eye(5, dtype="f4")


def flat(results):
    if not isinstance(results, list | tuple):
        return [results]
    return [leaf for item in results for leaf in flat(item)]


def assert_agree(got, expected, tolerance=None):
    for i, (ours, theirs) in enumerate(zip(flat(got), flat(expected), strict=True)):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {i}"
        if theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs, f"result {i}")
            continue
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        atol = (tolerance or 30 * np.finfo(theirs.dtype).eps) * scale
        np.testing.assert_allclose(ours, theirs, 0, atol, err_msg=f"result {i}")


CASES = {}


def case(*args):
    return lambda function: CASES.setdefault(function.__name__, (function, args))[0]


@case(IMAGE, WAVE)
def fourier(x, z):
    return (
        [fft.fft(x), fft.ifft(z, 4, 0, "ortho"), fft.rfft(x, 12, workers=-1), fft.irfft(z, 9)],
        [fft.hfft(z, norm="forward"), fft.ihfft(x), fft.fft2(x), fft.ifft2(z, (4, -1))],
        [fft.rfft2(x), fft.irfft2(z), fft.fftn(x, 5), fft.ifftn(z, axes=0), fft.fftshift(x)],
        [fft.rfftn(x, (6, 5), (1, 0)), fft.irfftn(z, (3, 7)), fft.ifftshift(x, 0)],
        fft.fft(x.astype(np.float16)),
    )


@case(IMAGE, WAVE)
def cosines_and_sines(x, z):
    norms = itertools.cycle([None, "ortho", "forward"])
    transforms = (fft.dct, fft.idct, fft.dst, fft.idst)
    return (
        [f(x, kind, norm=next(norms)) for f in transforms for kind in (1, 2, 3, 4)],
        [fft.dct(x, 1, 5, 0, orthogonalize=True), fft.dst(z, 3, 8, 0, "ortho")],
        [fft.dctn(x, norm="ortho"), fft.idctn(x, 2, (4, 11)), fft.dstn(x, axes=0), fft.idstn(x)],
        fft.dct(x, norm="ortho", orthogonalize=False),
    )


@case(IMAGE, KERNEL)
def boundaries_and_origins(x, w):
    origins = [(0, 0), (-1, 1), (1, -2), (0, -1), -1]
    return [
        [
            ndimage.correlate(x, w, None, mode, 2.5, origin),
            ndimage.convolve(x, CROSS / 4, mode=mode, cval=-1, origin=1),
            ndimage.convolve1d(x, w[0], 0, mode=mode, origin=-2),
            ndimage.gaussian_filter(x, (3, 0.8), mode=mode, cval=1),  # wider than the image
            ndimage.uniform_filter(x, (4, 3), mode=mode, cval=3, origin=-1),
        ]
        for mode, origin in zip(MODES, origins, strict=True)
    ]


@case(VOLUME, KERNEL, WAVE)
def filters(x, w, z):
    out = np.zeros_like(x)
    assert ndimage.sobel(x, 0, out, ("wrap", "constant", "mirror"), 1.0) is out
    return (
        [out, ndimage.prewitt(x), ndimage.laplace(x), ndimage.laplace(x, axes=(0, 2))],
        [ndimage.convolve(x, w, origin=(1, -2), axes=(0, 2)), ndimage.correlate1d(x, [1, 2])],
        [ndimage.gaussian_filter1d(x, 1.5, 1, order) for order in (1, 2, 3)],
        [ndimage.gaussian_filter(x, (0, 1), (0, 1), radius=2, axes=(2, 1))],
        [ndimage.gaussian_laplace(x, 1, truncate=2), ndimage.gaussian_gradient_magnitude(x, 0.7)],
        [ndimage.uniform_filter1d(x, 2, mode="grid-wrap"), ndimage.uniform_filter(x, 1)],
        [ndimage.convolve(z, w, mode="constant", cval=1j), ndimage.gaussian_filter(z, 1)],
    )


@case(BYTES)
def integer_filters(x):
    signed = x.astype(np.int16) - 128
    return (
        [
            ndimage.sobel(signed),
            ndimage.laplace(signed.astype(np.int64)),
            ndimage.sobel(x, 0, "f4"),
        ],
        [ndimage.convolve(x, CROSS), ndimage.convolve(signed, CROSS, mode="constant", cval=7)],
        [ndimage.uniform_filter(x), ndimage.uniform_filter(signed, 4)],
        [ndimage.gaussian_filter(x, 1, output=np.float32), ndimage.uniform_filter(x, 3, "f4")],
    )


@case(with_holes(normal(12, 14)), CROSS.astype("f4"), RING.astype("f4"))
def holes_spread_as_in_scipy(x, cross, ring):
    return (
        [ndimage.correlate(x, weights) for weights in (CROSS, RING, cross, ring)],
        [ndimage.sobel(x), ndimage.uniform_filter1d(x, 3), ndimage.gaussian_filter(x, 0.5)],
        [special.log_softmax(x, 1), signal.fftconvolve(x[:4], cross[:1], axes=1)],
        [signal.convolve2d(x, cross), signal.convolve(x, cross, method="direct")],
    )


@case(IMAGE, KERNEL, LINE, WAVE)
def convolutions(x, w, line, z):
    return [
        [
            [signal.convolve(x, w, mode, "direct"), signal.correlate(w, x, mode, "direct")],
            [signal.correlate(z, w, mode, "fft"), signal.convolve(line, w[0], mode)],
            [signal.correlate(w[0], line, mode), signal.oaconvolve(w, x, mode)],
            signal.fftconvolve(x, w[:1], mode, axes=1),
            [signal.convolve2d(x, w, mode, boundary, 2), signal.correlate2d(w, z, mode, boundary)],
        ]
        for mode, boundary in [("full", "fill"), ("same", "symm"), ("valid", "wrap")]
    ]


@case(normal(11, 12), normal(9, 8), normal(9, 8, dtype=np.complex64))
def convolutions_by_transforms(x, w, z):
    return (
        [signal.fftconvolve(x, w), signal.fftconvolve(w, x, "valid")],
        [signal.correlate(x, z, "same", "fft"), signal.oaconvolve(x[:9], w, "same", axes=1)],
    )


@case(BYTES)
def integer_convolutions(x):
    return signal.convolve(x, CROSS), signal.convolve2d(x, x[:2, :2], "same", "wrap")


@case(IMAGE)
def normalisations(x):
    return (
        [special.softmax(x), special.softmax(x, 0), special.log_softmax(x, axis=-1)],
        [special.logsumexp(x), special.logsumexp(x, 1, 0.5, True), special.logsumexp(x, 0, x * x)],
    )


@case(SQUARE, SIDES, COMPLEX)
def solves(a, b, c):
    factor = linalg.cho_factor(a @ a.T)
    structures = ("gen", "sym", "her", "pos", "lower triangular", "upper triangular")
    hermitian = c - 1j * np.diag(np.diag(c).imag)
    return (
        [linalg.solve(a, b[:, 0]), linalg.solve(a, b, transposed=True), linalg.inv(c)],
        [linalg.solve(hermitian, b, i % 2, assume_a=kind) for i, kind in enumerate(structures)],
        [linalg.solve_triangular(c, b, "C", True), linalg.solve_triangular(a, b, 0, False, True)],
        [linalg.cholesky(a @ a.T), linalg.cholesky(hermitian, lower=True), factor[0]],
        [linalg.cho_solve(factor, b[:, 0]), linalg.solve(np.stack([a, a.T]), b)],
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", CASES)
def test_calls_are_one_program_with_scipys_results(device, name):
    function, args = CASES[name]
    assert_agree(mg.jit(function, device=device, whole=True)(*args), function(*args))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", CASES)
def test_calls_in_float64(name):
    function, args = CASES[name]
    args = [x.astype(np.promote_types(x.dtype, "f8")) if x is not BYTES else x for x in args]
    assert_agree(mg.jit(function, device="cpu", whole=True)(*args), function(*args))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [[0, 1, 2], [0, 1, 1], [0, 1, 2, 3, 4]], ids=str)
def test_least_squares(device, columns):
    a = SQUARE[:, columns].copy()

    def fit(a, b):
        return linalg.lstsq(a, b, 1e-5), linalg.lstsq(a, b[:, 0], 1e-5)

    assert_agree(mg.jit(fit, device=device)(a, SIDES), fit(a, SIDES))


def test_options_may_be_float_arguments(device):
    def blur(x, sigma, outside):
        return ndimage.gaussian_filter(x, sigma, mode="constant", cval=outside)

    jitted = mg.jit(blur, device=device, whole=True)
    for options in [(1.0, 0.0), (1.5, 0.0), (1.5, 2.0)]:
        assert_agree(jitted(IMAGE, *options), blur(IMAGE, *options))


def test_scipy_writes_to_an_output_on_the_host():
    def blur(x):
        out = np.zeros_like(x, np.int16)
        ndimage.gaussian_filter(x * 40, 1, 0, out)
        return out + 1

    with pytest.warns(mg.HostWarning):
        np.testing.assert_array_equal(mg.jit(blur, device="cpu")(IMAGE), blur(IMAGE), strict=True)


def distances(a, b):
    metrics = ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation")
    by_metric = [distance.cdist(a, b, metric) for metric in metrics]
    return by_metric, distance.cdist(a, b, "minkowski", p=3)


@pytest.mark.parametrize("block", [2**24, 100])
def test_distances(device, block, monkeypatch):
    monkeypatch.setattr(_scipy.distance, "_BLOCK", block)
    precision = "float32" if device == "metal" else None
    a, b = IMAGE, IMAGE[:5] + normal(5, 9)
    got = mg.jit(distances, device=device, whole=True, precision=precision)(a, b)
    got = [x.astype(np.float64) for x in flat(got)] if precision else got
    assert_agree(got, distances(a, b), precision and 4e-6)


def test_distances_of_near_points_keep_their_digits(device):
    a = IMAGE + 1000
    b = a + normal(7, 9) / 1000
    got = mg.jit(lambda a, b: distance.cdist(a, b), device=device, precision="float32")(a, b)
    np.testing.assert_allclose(got, distance.cdist(a, b), rtol=1e-6)


ON_THE_HOST = {
    "integers that are truncated": lambda x: ndimage.gaussian_filter((x * 40).astype("i2"), 1),
    "complex weights": lambda x: ndimage.correlate(x, WAVE),
    "another metric": lambda x: distance.cdist(x, x, "canberra").astype("f4"),
    "a banded matrix": lambda x: linalg.solve(x[:, :7], x, assume_a="tridiagonal"),
    "bools": lambda x: signal.convolve(x[0] > 0, x[1] > 1),
}


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_other_arguments_go_to_scipy(name):
    with pytest.warns(mg.HostWarning):
        got = mg.jit(ON_THE_HOST[name], device="cpu")(IMAGE)
    np.testing.assert_array_equal(got, ON_THE_HOST[name](IMAGE), strict=True)


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: linalg.solve(a * np.nan, a), ValueError),
        (lambda a: linalg.inv(a * 0), np.linalg.LinAlgError),
        (lambda a: linalg.cholesky(-a), np.linalg.LinAlgError),
        (lambda a: ndimage.correlate(a, CROSS, origin=2), ValueError),
        (lambda a: ndimage.sobel(a, mode="other"), RuntimeError),
        (lambda a: signal.convolve(a[:2], a[:, :2], "valid"), ValueError),
        (lambda a: fft.dct(a, 5), ValueError),
    ],
)
def test_mistakes_raise_what_scipy_raises(device, function, error):
    for call in (function, mg.jit(function, device=device)):
        with pytest.raises(error):
            call(SQUARE)


def test_scipy_is_not_imported():
    code = "import sys, mpsgraph.numpy; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
