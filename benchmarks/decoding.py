"""Language models that make one token at a time, with random weights.

Some are the model of examples/chat.py, whose cache is in variables. The others are exported by
PyTorch, and their caller feeds each `present` back as the next `past`.
"""

from __future__ import annotations

import logging
import math
import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .serving import Service

_DISTINCT_WEIGHTS = 1_000_003  # a prime, so that repeating them gives no two rows alike


def _llama(width: int, hidden: int, heads: int, shared: int, depth: int, words: int) -> Any:
    return {
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": shared,
        "num_hidden_layers": depth,
        "vocab_size": words,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100_000.0,
        "tie_word_embeddings": True,
    }


SMALL_LLAMA = _llama(576, 1536, 9, 3, 8, 8192)  # 8 of SmolLM2-135M's 30 layers
BILLION_LLAMA = _llama(2048, 8192, 32, 8, 16, 128_256)  # the shapes of Llama 3.2 1B
SMALL_GPT2 = {"n_embd": 512, "n_head": 8, "n_layer": 6, "vocab_size": 8192}


def _shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, hidden = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    block = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{i}.{name}": shape for name, shape in block.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


@dataclass(frozen=True)
class Chat:
    """The model of examples/chat.py, when it holds `HELD` tokens and makes one more."""

    HELD = 100

    config: Mapping[str, Any]
    capacity: int
    dtype: str = "float32"
    bits: int | None = None

    @property
    def weight_bytes(self) -> int:
        count = sum(map(math.prod, _shapes(self.config).values()))
        return count * (4 if self.dtype == "float32" else 2)

    def weights(self) -> dict[str, NDArray[Any]]:
        import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)

        def made(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
            if len(shape) == 1:
                return np.ones(shape, self.dtype)
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            values = rng.standard_normal(min(math.prod(shape), _DISTINCT_WEIGHTS), np.float32)
            return np.resize((values * shape[1] ** -0.5).astype(self.dtype), shape)

        return {name: made(name, shape) for name, shape in _shapes(self.config).items()}

    def tokens(self) -> list[int]:
        return np.random.default_rng(0).integers(0, 1000, self.HELD + 1).tolist()

    def our_step(self, device: str) -> Callable[[], Any]:
        """A call that waits for the next token, and gives its logits."""
        from examples.chat import Llama

        model = Llama(self.config, self.weights(), self.capacity, self.dtype, self.bits, device)
        *held, last = self.tokens()
        model.step(held, 0)

        def call() -> Any:
            best, logits = model.step([last], self.HELD)
            int(best)
            return logits

        return call

    def expected_logits(self) -> NDArray[Any]:
        """From NumPy in float32, with no cache."""
        import mpsgraph as mg

        weights, tokens = self.weights(), self.tokens()
        count, heads = len(tokens), self.config["num_attention_heads"]
        half = self.config["hidden_size"] // heads // 2
        angles = np.arange(count)[:, None] / self.config["rope_theta"] ** (np.arange(half) / half)
        turns = np.exp(1j * angles).astype(np.complex64)
        causal = np.triu(np.full((count, count), -np.inf, np.float32), 1)

        def dense(x: Any, name: str) -> Any:
            matrix = weights[f"model.{name}.weight"].astype(np.float32).T
            return x @ (mg.QuantizedMatrix(matrix, self.bits).dequantize() if self.bits else matrix)

        def norm(x: Any) -> Any:
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"])

        def by_heads(x: Any) -> Any:
            x = x.reshape(count, -1, 2 * half).swapaxes(0, 1)
            return x.repeat(heads // len(x), axis=0)

        x = weights["model.embed_tokens.weight"][tokens].astype(np.float32)
        for block in (f"layers.{i}" for i in range(self.config["num_hidden_layers"])):
            q, k, v = (by_heads(dense(norm(x), f"{block}.self_attn.{n}_proj")) for n in "qkv")
            q, k = ((y[..., :half] + 1j * y[..., half:]) * turns for y in (q, k))
            powers = np.exp((q @ k.conj().mT).real / math.sqrt(2 * half) + causal)
            seen = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1)
            x = x + dense(seen, f"{block}.self_attn.o_proj")
            gate, up = (dense(norm(x), f"{block}.mlp.{n}_proj") for n in ("gate", "up"))
            x = x + dense(gate / (1 + np.exp(-gate)) * up, f"{block}.mlp.down_proj")
        return dense(norm(x[-1]), "embed_tokens")


def export(path: Path, family: str) -> None:
    """Write a "llama" or a "gpt2" of transformers, with the inputs that Optimum gives it."""
    import torch
    import transformers

    torch.manual_seed(0)
    settings = {"llama": SMALL_LLAMA, "gpt2": SMALL_GPT2}[family]
    config = transformers.AutoConfig.for_model(family, bos_token_id=0, eos_token_id=0, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    heads, depth = config.num_attention_heads, config.num_hidden_layers
    shape = 1, getattr(config, "num_key_value_heads", heads), 3, config.hidden_size // heads

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            found = self.model(
                ids, attention_mask=mask, position_ids=positions, past_key_values=cache
            )
            return found.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    parts = [f"{i}.{part}" for i in range(depth) for part in ("key", "value")]
    inputs = {"input_ids": "sequence", "attention_mask": "total", "position_ids": "sequence"}
    axes = {name: {0: "batch", 1: length} for name, length in inputs.items()}
    axes |= {f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts}
    outputs = {"logits": {0: "batch", 1: "sequence"}}
    outputs |= {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    example = [torch.tensor([x]) for x in ([1, 2], [1] * 5, [3, 4])]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            Flat().eval(),
            (*example, *(torch.zeros(shape) for _ in parts)),
            path,
            input_names=list(axes),
            output_names=list(outputs),
            dynamic_axes=axes | outputs,
            dynamo=False,
        )


def export_in_four_bits(path: Path, family: str) -> None:
    """Write the same, as ONNX Runtime's quantiser leaves it by default."""
    from onnxruntime.quantization import matmul_nbits_quantizer as module

    module.logger.setLevel(logging.WARNING)
    export(path, family)
    quantizer = module.MatMulNBitsQuantizer(str(path), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def decode(session: Any, count: int = 256) -> list[NDArray[Any]]:
    """Reads a prompt of 16 tokens and then `count` more, one at a time. Gives the last logits.

    The tokens are fixed, so that a near tie cannot send two engines different ways.
    """
    tokens = np.random.default_rng(0).integers(0, 1000, (1, 16 + count))
    past = [x for x in session.get_inputs() if x.name.startswith("past")]
    cache = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in past]
    names, start = [x.name for x in past], 0
    for end in range(16, 17 + count):
        feeds = {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits, *cache = session.run(None, feeds | dict(zip(names, cache, strict=True)))
        start = end
    return [logits]


_TITLE = "256 tokens from a {} exported by PyTorch, its cache fed back"
SERVICES = {
    "decode-llama": Service(_TITLE.format("Llama"), decode, partial(export, family="llama"), 1.0),
    "decode-llama-4-bits": Service(
        "256 tokens from that Llama in 4 bits (`MatMulNBits`)",
        decode,
        partial(export_in_four_bits, family="llama"),
        1.0,
    ),
    "decode-gpt2": Service(_TITLE.format("GPT-2"), decode, partial(export, family="gpt2"), 1.0),
}
