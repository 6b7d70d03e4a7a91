"""Published ONNX models as they are served: a new session, and then inputs of many lengths."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import copyfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]

MEMORY_TARGET = 0.91  # our peak is within 1.1 times the peer's


def embed(session: Any) -> Arrays:
    """Sentences of 100 lengths, twice over. Gives each one's first token."""
    rng, found = np.random.default_rng(0), []
    for length in [*rng.permutation(np.arange(8, 108))] * 2:
        ids = rng.integers(1000, 30000, (1, length))
        masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        found.append(session.run(None, {"input_ids": ids, **masks})[0][0, 0].copy())
    return [np.stack(found)]


def speak(session: Any) -> Arrays:
    """20 sentences of 20 to 77 phonemes with Piper, without its noise. Gives some samples."""
    rng, found = np.random.default_rng(0), []
    for phonemes in rng.permutation(np.arange(20, 80, 3)):
        ids = np.zeros((1, 2 * phonemes + 1), np.int64)  # a gap lies between any two
        ids[0, 1::2] = rng.integers(14, 39, phonemes)
        feeds = {"input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        found.append(session.run(None, {"input": ids, **feeds})[0].ravel()[::101].copy())
    return [np.concatenate(found)]


def speak_briefly(session: Any) -> Arrays:
    """Phrases of 6 lengths with Kokoro. Gives each one's length and its count of finite samples.

    Its phases are sums over all the samples so far, so no two engines agree on the sound itself.
    """
    rng, found = np.random.default_rng(0), []
    for length in (12, 7, 10, 8, 11, 9):
        ids = np.pad(rng.integers(43, 69, (1, length)), [(0, 0), (1, 1)])
        feeds = {"style": np.zeros((1, 256), np.float32), "speed": np.float32([1])}
        (sound,) = session.run(None, {"input_ids": ids, **feeds})
        found.append([sound.size, np.isfinite(sound).sum()])
    return [np.array(found)]


def _fetch(repository: str, filename: str, path: Path) -> None:
    from examples.resnet18 import download

    copyfile(download(repository, filename), path)


@dataclass(frozen=True)
class Service:
    """`serve` makes the calls on a session, and `write` puts the model at a path."""

    title: str
    serve: Callable[[Any], Arrays]
    write: Callable[[Path], None]
    target: float | None
    tolerance: float = 1e-4


_MINILM = "Xenova/all-MiniLM-L6-v2"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SERVICES = {
    "serve-minilm": Service(
        "MiniLM at 100 lengths, twice over", embed, partial(_fetch, _MINILM, "onnx/model.onnx"), 1.0
    ),
    "serve-minilm-int8": Service(
        "MiniLM-int8 at 100 lengths, twice over",
        embed,
        partial(_fetch, _MINILM, "onnx/model_quantized.onnx"),
        0.8,
        0.2,  # one value that rounds to another step spreads through the layers
    ),
    "serve-piper": Service(
        "Piper, 20 sentences", speak, partial(_fetch, "rhasspy/piper-voices", _VOICE), 0.7, 5e-3
    ),
    "serve-kokoro": Service(
        "Kokoro at 6 lengths",
        speak_briefly,
        partial(_fetch, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        None,
    ),
}
