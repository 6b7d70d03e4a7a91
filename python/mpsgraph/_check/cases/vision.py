"""Resizing, grid sampling, pixel shuffles and non-maximum suppression."""

import numpy as np

import mpsgraph as mg

from . import case, sample, torch
from .torch_functional import ANY_RANK, SECOND, SUMS, VALUES, like_torch, numbered, refuses

LINE, IMAGES, VOLUME = sample((2, 2, 7)), sample((2, 2, 5, 7)), sample((1, 2, 3, 4, 5))

for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic"):
    like_torch("interpolate", IMAGES, size=(8, 3), mode=mode, check=SECOND)
    like_torch("interpolate", IMAGES, scale_factor=2, mode=mode)
    like_torch("interpolate", IMAGES, scale_factor=(1.7, 0.6), mode=mode)
for mode in ("bilinear", "bicubic"):
    like_torch("interpolate", IMAGES, size=(9, 1), mode=mode, align_corners=True, check=ANY_RANK)
    like_torch("interpolate", IMAGES, scale_factor=1.5, mode=mode, recompute_scale_factor=True)
    like_torch("interpolate", sample((1, 2, 23, 9)), size=(4, 12), mode=mode, antialias=True)
    like_torch("interpolate", IMAGES.astype("float16"), size=(4, 9), mode=mode, check=VALUES)
like_torch("interpolate", LINE, size=12, mode="linear")
like_torch("interpolate", LINE, size=3)
like_torch("interpolate", VOLUME, size=(5, 2, 5), mode="trilinear", align_corners=True)
like_torch("interpolate", VOLUME, scale_factor=2)
like_torch("interpolate", sample((0, 2, 3, 3)), size=4, mode="bilinear")
like_torch("interpolate", sample((1, 1, 3, 3), "uint8", 0, 256), size=5)
PIXELS = np.array([[[[0, 0, 255, 255, 7]]]], np.uint8)
case(
    "interpolate-uint8-saturates",
    lambda x: mg.interpolate(x, (1, 11), mode="bicubic"),
    lambda x: (
        torch.nn.functional.interpolate(torch.tensor(x).float(), (1, 11), mode="bicubic")
        .round()
        .clip(0, 255)
        .byte()
    ),
    PIXELS,
)
refuses("interpolate", "size or scale_factor", IMAGES)
refuses("interpolate", "mode", IMAGES, size=2, mode="lanczos")
refuses("interpolate", "rank", LINE, size=2, mode="bilinear")
refuses("interpolate", "align_corners", IMAGES, size=2, align_corners=True)
refuses("interpolate", "empty", IMAGES, scale_factor=0.1)
refuses("interpolate", "scale factor", IMAGES, scale_factor=np.nan)

GRID = sample((2, 3, 4, 2), low=-2.5, high=2.5)
for mode in ("bilinear", "nearest", "bicubic"):
    for padding in ("zeros", "border", "reflection"):
        for aligns in (False, True):
            like_torch(
                "grid_sample",
                IMAGES,
                GRID / (2 if padding == "zeros" else 1),
                mode=mode,
                padding_mode=padding,
                align_corners=aligns,
                check=SUMS | {"order": int(aligns), "dynamic": aligns},
            )
like_torch(
    "grid_sample",
    VOLUME,
    sample((1, 2, 2, 3, 3), low=-1.2, high=1.2),
    check=SUMS | {"any_rank": True},
)
like_torch(
    "grid_sample",
    IMAGES[:, :, :1],
    GRID,
    padding_mode="reflection",
    align_corners=True,
    check=VALUES,
)
like_torch("grid_sample", IMAGES, GRID * 1e30, check=VALUES)
like_torch("grid_sample", IMAGES.astype("float16"), (GRID / 2).astype("float16"), check=VALUES)
for aligns in (False, True):
    like_torch("affine_grid", sample((2, 2, 3)), size=(2, 1, 3, 4), align_corners=aligns)
    like_torch("affine_grid", sample((1, 3, 4)), size=(1, 1, 2, 1, 3), align_corners=aligns)
refuses("grid_sample", "batch", IMAGES, GRID[:1])
refuses("grid_sample", "last extent", IMAGES, sample((2, 3, 4, 3)))
refuses("grid_sample", "padding_mode", IMAGES, GRID, padding_mode="wrap")
refuses("affine_grid", "theta", sample((2, 3, 3)), size=(2, 1, 3, 4))

for shape in [(8, 2, 3), (2, 4, 1, 2), (2, 1, 8, 2, 2)]:
    like_torch("pixel_shuffle", sample(shape), upscale_factor=2, check=ANY_RANK)
like_torch("pixel_shuffle", sample((0, 4, 2, 2)), upscale_factor=2, check=VALUES)
like_torch("pixel_unshuffle", sample((2, 2, 6, 3)), downscale_factor=3, check=ANY_RANK)
like_torch("pixel_unshuffle", sample((1, 4, 2), "int8"), downscale_factor=2)
refuses("pixel_shuffle", "multiple of 4", IMAGES, upscale_factor=2)
refuses("pixel_unshuffle", "factor", IMAGES, downscale_factor=0)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppressed(boxes, scores, iou_threshold, size, score_threshold=-np.inf):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        is_covered = any(overlap(boxes[i], boxes[k]) > iou_threshold for k in kept)
        if scores[i] > score_threshold and not is_covered:
            kept.append(i)
    return np.array((kept + [-1] * size)[:size], np.int64)


CORNERS = sample((40, 2), low=0, high=6)
BOXES = np.hstack([CORNERS, CORNERS + sample((40, 2), low=1, high=5)])
SCORES = np.append(sample((39,)).round(), np.float32("nan"))
for count, arguments in [
    (40, {"iou_threshold": 0.3, "size": 50}),
    (40, {"iou_threshold": 0.5, "size": 5}),
    (40, {"iou_threshold": 0.4, "size": 30, "score_threshold": 0.0}),
    (40, {"iou_threshold": 0.4, "size": 3, "score_threshold": 9.0}),
    (1, {"iou_threshold": 0.4, "size": 2}),
    (0, {"iou_threshold": 0.4, "size": 2}),
]:
    case(
        numbered("non_max_suppression"),
        lambda *xs, arguments=arguments: mg.non_max_suppression(*xs, **arguments),
        lambda *xs, arguments=arguments: suppressed(*xs, **arguments),
        BOXES[:count],
        SCORES[:count],
    )
refuses("non_max_suppression", "scores", BOXES, SCORES[:3], iou_threshold=0.5, size=2)

case(
    "interpolate-large-integers",
    lambda t: [mg.interpolate(t, 6, mode="linear"), mg.interpolate(t, 1, mode="area")],
    lambda t: [t[..., :1] + [0, 1, 3, 5, 7, 8], t[..., 1:2]],
    np.array([[[0, 4, 8]]]) + np.array([[[2**60 + 1]], [[-(2**63)]]]),
)
case(
    "interpolate-saturates-int32",
    lambda t: mg.interpolate(t, (1, 8), mode="bicubic")[..., [1, 6]],
    lambda t: t[..., [0, 3]],
    np.int32([[[[-(2**31), -(2**31), 2**31 - 1, 2**31 - 1]]]]),
)
