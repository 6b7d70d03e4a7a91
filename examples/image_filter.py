"""Blurs a stream of frames with a custom kernel on textures, double-buffered with events.

While one queue blurs a frame, another moves the next into the other texture, and the host takes
the one before.
"""

from __future__ import annotations

import argparse
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

Image = NDArray[np.float32]

# Metal and CUDA take the same text. There is one thread for each texel, and the edges repeat.
BOX_BLUR = """
const int last_row = int(image_shape[1]) - 1, last_column = int(image_shape[2]) - 1;
float4 sum = {0.0f, 0.0f, 0.0f, 0.0f};
for (int row = int(gid.y) - radius; row <= int(gid.y) + radius; ++row) {
  for (int column = int(gid.x) - radius; column <= int(gid.x) + radius; ++column) {
    sum += image_read(0, min(max(row, 0), last_row), min(max(column, 0), last_column), 0, gid.z);
  }
}
blurred_write(sum / float((2 * radius + 1) * (2 * radius + 1)), 0, gid.y, gid.x, 0, gid.z);
"""


def box_blur_in_numpy(image: Image, radius: int) -> Image:
    """The same filter for the CPU, on a (B, H, W, D, C) array."""
    edges = [(0, 0), (radius, radius), (radius, radius), (0, 0), (0, 0)]
    side = 2 * radius + 1
    padded = np.pad(image, edges, mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2)).mean((-2, -1))


box_blur = mg.Kernel(
    "box_blur", ["image"], ["blurred"], metal=BOX_BLUR, cuda=BOX_BLUR, cpu=box_blur_in_numpy
)


def blur_frames(frames: Iterable[Image], radius: int, device: str | None = None) -> Iterator[Image]:
    """Blurs (H, W, C) frames of one size. A frame must stay unchanged until its result is given."""
    g = mg.Graph()
    pixels = g.placeholder((-1, -1, -1))
    load = g.compile([pixels], pixels[None, :, :, None], device=device)
    loader, blurrer = mg.Queue(device), mg.Queue(device)
    loaded, finished = mg.Event(device), mg.Event(device)  # each counts frames
    slots: list[list[mg.SpatialTensor]] = []
    pending: deque[mg.Future] = deque()

    for index, frame in enumerate(frames):
        if index < 2:
            shape = mg.BHWDC(1, *frame.shape[:2], 1, frame.shape[2])
            slots.append([mg.SpatialTensor(shape, mg.float32, "texture_2d", device) for _ in "io"])
        source, target = slots[index % 2]
        slot_is_free = (finished, max(index - 1, 0))
        load.run_async(
            frame, out=source, queue=loader, wait_for=slot_is_free, signal=(loaded, index + 1)
        )
        if len(pending) == 2:
            yield pending.popleft().result().download()[0, :, :, 0]
        events = {"wait_for": (loaded, index + 1), "signal": (finished, index + 1)}
        pending.append(
            box_blur.run_async(source, radius=radius, out=target, queue=blurrer, **events)
        )
    for future in pending:
        yield future.result().download()[0, :, :, 0]


def main() -> None:
    """Blurs a few frames of noise."""
    noise = np.random.default_rng(0).random((8, 120, 160, 3), np.float32)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    device = parser.parse_args().device
    for index, blurred in enumerate(blur_frames(noise, radius=2, device=device)):
        print(f"frame {index}: deviation {noise[index].std():.3f} -> {blurred.std():.3f}")


if __name__ == "__main__":
    main()
