"""Gradients of the functions that write, select or regroup elements, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import sample, torch, torch_case

x, few = sample((3, 4)), sample(3, seed=1)
columns = np.array([[0, 2], [3, 1], [1, 0]])
mask = np.arange(12).reshape(3, 4) % 5 == 0


def pair(label, ours, reference, *inputs):
    torch_case(f"gradient-{label}", ours, reference, *inputs, dynamic=False)


pair(
    "scatter",
    lambda a, i, v: mg.scatter(a, i, v, 1),
    lambda a, i, v: a.scatter(1, i, v),
    x,
    columns,
    sample((3, 2)),
)
pair(
    "put_along_axis",
    lambda a, i, v: mg.put_along_axis(a.copy(), i, v, 1),
    lambda a, i, v: a.scatter(1, i, v),
    x,
    columns,
    sample((3, 2)),
)
pair("put", lambda a, i, v: mg.put(a.copy(), i, v), torch.put, x, np.array([7, 0, 11]), few)
pair(
    "putmask",
    lambda a, m, v: mg.putmask(a.copy(), m, v),
    lambda a, m, v: torch.where(m, v, a),
    x,
    mask,
    sample((3, 4), seed=2),
)
pair("place", lambda a, m, v: mg.place(a.copy(), m, v), torch.masked_scatter, x, mask, few)
pair("fill_diagonal", lambda a, v: mg.fill_diagonal(a.copy(), v), torch.diagonal_scatter, x, few)
pair("partition", lambda a: mg.partition(a, 2)[:, 2], lambda a: a.kthvalue(3).values, x)
pair("unique", lambda a: mg.unique(a, size=12), lambda a: a.ravel().sort().values, x)
pair("frexp", lambda a: mg.frexp(a)[0], lambda a: a / 2.0 ** torch.frexp(a).exponent, x)
pair(
    "histogram",
    lambda w: mg.histogram([0.5, 2.5, 0.7], 3, (0, 3), weights=w)[0],
    lambda w: w.new_zeros(3).index_add(0, torch.tensor([0, 2, 0]), w),
    few,
)
pair(
    "space_to_batch",
    lambda a: mg.space_to_batch(a, 2),
    lambda a: a.reshape(1, 3, 2, 2, 2, 2).permute(3, 5, 0, 1, 2, 4).reshape(4, 3, 2, 2),
    sample((1, 3, 4, 4)),
)
pair(
    "dequantize",
    lambda q, s: mg.dequantize(q, s, dtype=s.dtype, axis=0),
    lambda q, s: q * s[:, None],
    sample((3, 4), "int8"),
    few,
)

# A tensor that is read in many small parts gets its gradient in one piece.
table = sample((24, 16))
ids = np.array([[3, 3], [0, 23], [3, -1], [7, 8], [8, 0]])
READS = {
    "rows": lambda a, _: [a[t] for t in range(24)],
    "some_columns": lambda a, _: [a[:, t] for t in (9, 2, 3, 15, 11)],
    "windows": lambda a, _: [a[t : t + 3] for t in range(1, 20, 2)] + [a[4:5], a[4:7]],
    "blocks": lambda a, _: [a[i : i + 4, j : j + 3] for i in (0, 2, 20) for j in (1, 2, 13)],
    "takes": lambda a, i: [a[i[t] - k] for t in range(5) for k in range(4)],
    "mixed": lambda a, i: [a, a[::12], a[5], a[1, 2], a[i[0]], a[i[3, 0]], a[:, i[3]], a[:, 0]],
    "few": lambda a, i: [a[1], a[i[0]], a * 2],
}
for label, reads in READS.items():

    def weighted(a, i, reads=reads):
        return sum((part**3).sum() * (n + 1) / 100 for n, part in enumerate(reads(a, i)))

    torch_case(f"gradient-parts-{label}", weighted, weighted, table, ids, order=2)
