"""Losses, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import EDGE_SHAPES, F, sample, torch, torch_case
from .torch_functional import ANY_RANK, SECOND, VALUES, like_torch, numbered, refuses

LOGITS, LABELS = sample((5, 4)), np.array([0, 3, 1, 1, 2])
IGNORED = np.array([0, -100, 1, 3, -100])
CLASS_WEIGHTS = sample((4,), low=0.5)
A, B = sample((2, 3, 4))
P, Q = sample((2, 3, 4), low=0.05, high=0.95)


def weighted(op, *inputs, **constants):
    """An op whose array arguments are constants, since PyTorch gives them no gradient."""

    def theirs(value):
        return torch.tensor(value).double() if isinstance(value, np.ndarray) else value

    torch_case(
        numbered(f"{op}-weighted"),
        lambda *xs: getattr(mg, op)(*xs, **constants),
        lambda *xs: getattr(F, op)(*xs, **{k: theirs(v) for k, v in constants.items()}),
        *inputs,
    )


for reduction in ("none", "mean", "sum"):
    like_torch("cross_entropy", LOGITS, LABELS, reduction=reduction, check=SECOND)
    for target in (IGNORED, sample((5, 4), low=0, high=1)):
        weighted(
            "cross_entropy",
            LOGITS,
            target,
            weight=CLASS_WEIGHTS,
            label_smoothing=0.2,
            reduction=reduction,
        )
    weighted("nll_loss", LOGITS, LABELS, weight=CLASS_WEIGHTS, ignore_index=1, reduction=reduction)
    like_torch("mse_loss", A, B, reduction=reduction, check=ANY_RANK)
like_torch(
    "cross_entropy", sample((2, 3, 2, 1, 4)), sample((2, 2, 1, 4), "int64", 0, 3), reduction="none"
)
like_torch("cross_entropy", sample((2, 3, 4)), sample((2, 3, 4), low=0, high=1), check=SECOND)
like_torch("cross_entropy", sample((4,)), np.array(2))
like_torch("cross_entropy", LOGITS, np.full(5, -100))
like_torch("cross_entropy", sample((0, 4)), np.zeros(0, np.int64))
like_torch("cross_entropy", np.array([[0, -np.inf, 1000], [1, 2, 3]], np.float32), np.array([0, 1]))
like_torch("cross_entropy", LOGITS.astype("float16"), LABELS.astype("uint8"))

for shape in EDGE_SHAPES:
    like_torch("l1_loss", sample(shape), sample(shape, seed=1))
like_torch(
    "mse_loss", sample((300,), "float16", -200, 200), np.zeros(300, np.float16), check=VALUES
)
like_torch("smooth_l1_loss", A, B, beta=1.5, check=ANY_RANK)
like_torch("smooth_l1_loss", A, B, beta=0.0)
like_torch("huber_loss", A, B, delta=2.0, reduction="none", check=ANY_RANK)
like_torch("binary_cross_entropy", P, Q, check={"any_rank": True})
SATURATED = np.array([0, 1, 0, 1], np.float32)
torch_case(
    "binary_cross_entropy-saturated",
    lambda p: mg.binary_cross_entropy(p, [0.0, 0.0, 1.0, 1.0], reduction="none"),
    lambda p: torch.nn.functional.binary_cross_entropy(
        p, torch.tensor([0, 0, 1, 1]).double(), reduction="none"
    ),
    SATURATED,
)
weighted("binary_cross_entropy", P, Q, weight=CLASS_WEIGHTS, reduction="sum")
like_torch("binary_cross_entropy_with_logits", A, Q, check=ANY_RANK)
like_torch(
    "binary_cross_entropy_with_logits",
    np.array([-200, 0, 200, 200], np.float32),
    SATURATED,
    reduction="none",
)
weighted("binary_cross_entropy_with_logits", A, Q, weight=P, pos_weight=CLASS_WEIGHTS)
like_torch("kl_div", A, Q, reduction="batchmean", check=ANY_RANK)
like_torch("kl_div", A, B, reduction="sum", log_target=True)
like_torch("kl_div", A[0], SATURATED, reduction="none", check=VALUES)
like_torch("cosine_similarity", A, B, check=ANY_RANK)
like_torch("cosine_similarity", A, B[:1], axis=0)
like_torch("cosine_similarity", A, np.zeros_like(A), check=VALUES)

for labels in ([0, 4, 1, 1, 2], [0, -1, 1, 1, 2]):
    refuses(
        "cross_entropy", "out of range", LOGITS, np.array(labels), error=IndexError, at_run=True
    )
refuses("cross_entropy", "target", LOGITS, LABELS[:4])
refuses("cross_entropy", "target", LOGITS, LABELS.astype("float32"))
refuses("cross_entropy", "weight", LOGITS, LABELS, sample((5,)))
refuses("cross_entropy", "label_smoothing", LOGITS, LABELS, label_smoothing=2)
refuses("nll_loss", "integer", LOGITS, sample((5,)), error=TypeError)
refuses("mse_loss", "reduction", A, B, reduction="avg")
refuses("binary_cross_entropy", "target", P, Q[0])
refuses("huber_loss", "delta", A, B, delta=0)
