"""Fourier transforms, against NumPy and PyTorch."""

import mpsgraph as mg

from . import refusal, same, sample, torch, torch_case


def transforms(xp, x, z):
    f = xp.fft
    return [f.fft(z), f.ifft(z), f.fft(x), f.rfft(x), f.ihfft(x), f.irfft(z, x.shape[-1])]


for shape in [(1,), (2,), (3, 8), (2, 15), (97,), (0, 4), (2, 1, 3, 2, 4), (1000,), (4096,)]:
    inputs = sample(shape, low=-1, high=1), sample(shape, "complex64", -1, 1)
    same(f"fft-{shape}", transforms, *inputs, atol=2e-6 * shape[-1] ** 0.5 + 1e-6)

x, z = sample((3, 4, 5), low=-1, high=1), sample((3, 4, 5), "complex64", -1, 1)
for norm in ["backward", "ortho", "forward"]:
    same(
        f"fft-{norm}",
        lambda xp, x, z, norm=norm: [
            *(f(z, n, 1, norm) for f in (xp.fft.ifft, xp.fft.hfft) for n in (None, 3, 9)),
            *(xp.fft.fft(z, 2, 0, norm), xp.fft.rfft(x, 6, 0, norm), xp.fft.irfft(z, norm=norm)),
        ],
        x,
        z,
    )
same(
    "fft-several-axes",
    lambda xp, x, z: [
        *(xp.fft.fft2(z), xp.fft.ifft2(z, (3, 6)), xp.fft.fftn(x), xp.fft.ifftn(z, axes=(2, 0))),
        *(xp.fft.rfft2(x), xp.fft.irfft2(z), xp.fft.rfftn(x, (2, -1), (2, 1))),
        xp.fft.irfftn(z, (3, 7), (0, 1)),
    ],
    x,
    z,
)
same(
    "fft-frequencies",
    lambda xp, x, n: [
        *(f(count, 0.1) for f in (xp.fft.fftfreq, xp.fft.rfftfreq) for count in x.shape[1:]),
        *(xp.fft.fftshift(x), xp.fft.ifftshift(x), xp.fft.fftshift(x, 2), xp.fft.fft(n)),
    ],
    x,
    sample(6, "int32"),
)


def transforms_in_torch(x, z):
    return transforms(torch, x, z)


for n in [5, 6, 37]:
    inputs = sample((2, n)), sample((2, n), "complex64")
    torch_case(
        f"fft-gradients-{n}", lambda x, z: transforms(mg, x, z), transforms_in_torch, *inputs
    )

refusal("fft-no-points", lambda t: mg.fft.fft(t, 0), x, error=ValueError, match="one point")
refusal("fft-norm", lambda t: mg.fft.fft(t, norm="unit"), x, error=ValueError, match="norm")
refusal("fft-axis", lambda t: mg.fft.fft(t, axis=3), x, error=IndexError, match="axis 3")
refusal("rfft-complex", mg.fft.rfft, z, error=TypeError, match="real")
