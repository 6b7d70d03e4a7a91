"""Special functions, against SciPy."""

import numpy as np

import mpsgraph as mg

from . import SPECIALS, case, refusal, sample, scipy

x, y = sample((3, 4, 5)), sample((4, 5), seed=1)

unit = np.float32([0, 1e-30, 1e-6, 0.01, 0.3, 0.49, 0.5, 0.51, 0.9, 1 - 1e-6, 1, 1.5, -0.2, np.nan])
line = np.float32([-20.5, -10.2, -3.7, -0.5, 1e-6, 0.3, 0.999, 1, 1.7, 2, 2.6, 7.9, 8, 30, np.nan])
for functions, values, tolerances in [
    ("logit erfinv erfcinv ndtri entr", unit, {"atol": 0}),
    ("expit log_expit exprel", np.append(line, SPECIALS), {"atol": 0}),
    ("ndtr log_ndtr gamma", line, {"rtol": 2e-5, "atol": 1e-37}),
    ("gammaln digamma", np.append(line, np.float32([0, -2, 1e20, np.inf])), {"atol": 1e-6}),
]:
    for f in functions.split():
        case(f, getattr(mg, f), getattr(scipy.special, f), values, any_rank=True, **tolerances)
for f in ["xlogy", "xlog1py", "rel_entr"]:
    case(f, getattr(mg, f), getattr(scipy.special, f), SPECIALS[:, None], SPECIALS)
case("betaln", mg.betaln, scipy.special.betaln, abs(x), abs(y))
case(
    "polygamma",
    lambda t: [mg.polygamma(n, t) for n in (1, 3, 8)],
    lambda t: [scipy.special.polygamma(n, t.astype(float)) for n in (1, 3, 8)],
    line[2:][[0, 1, 3, 5, 6, 9, 11]],
    rtol=1e-5,
    atol=0,
)


def sums_of_exponentials(xp, t, s):
    return [
        *(xp.logsumexp(t * 100), xp.logsumexp(t, (0, 2), keepdims=True)),
        *(xp.logsumexp(t, 1, abs(t[0])), xp.logsumexp(s, 1), xp.logsumexp(t[0, 0, 0])),
        xp.logsumexp(t[:, :0], 1),
    ]


case(
    "logsumexp",
    lambda *inputs: sums_of_exponentials(mg, *inputs),
    lambda *inputs: sums_of_exponentials(scipy.special, *inputs),
    x,
    np.float32([[-np.inf, -np.inf], [np.inf, 1], [np.nan, 0], [-np.inf, 2]]),
)


refusal("polygamma-order", lambda t: mg.polygamma(-1, t), x, error=ValueError, match="order")

case(
    "special-far-out",
    lambda a, b: [
        mg.betaln(a, b),
        mg.rel_entr(a, abs(b) * 1e-35),
        mg.exprel(b + 70),
        mg.gamma(b + 10),
    ],
    lambda a, b: [
        scipy.special.betaln(a.astype(float), b),
        a * (np.log(a.astype(float)) - np.log(abs(b) * 1e-35)),
        scipy.special.exprel(b.astype(float) + 70),
        scipy.special.gamma(b.astype(float) + 10),
    ],
    np.float32([1e8, 1e30, 12, 1e12]),
    np.float32([0.5, 20, -1.5, 3]),
    widen=False,
)
case(
    "logsumexp-of-a-small-rest",
    mg.logsumexp,
    lambda t: np.log1p(np.exp(t[1])),
    np.float32([0, -40]),
    atol=0,
)
