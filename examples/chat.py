"""Chats with HuggingFaceTB/SmolLM2-135M-Instruct, or another model of the Llama family.

The keys and values of the conversation are kept in variables, and each token writes just its own
row of them. Needs `pip install -r examples/requirements.txt`.
"""

import argparse
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it lets NumPy hold the weights, which are bfloat16)
import numpy as np

import mpsgraph as mg

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rotary_frequencies(config: Mapping[str, Any], head_width: int) -> np.ndarray:
    """How far each pair of a head's elements turns from one position to the next."""
    rope = {**config, **(config.get("rope_parameters") or config.get("rope_scaling") or {})}
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / head_width
    frequencies = 1 / rope.get("rope_theta", 10000.0) ** exponents
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":  # slows the pairs that turn only a few times in the original context
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        limits = rope["low_freq_factor"], rope["high_freq_factor"]
        return frequencies * np.interp(turns, limits, (1 / rope["factor"], 1)).astype(np.float32)
    if kind != "default":
        raise ValueError(f"this example has no rotary embedding of type {kind!r}")
    return frequencies


class Llama:
    """A model that remembers up to `capacity` tokens. `config` and `weights` are Hugging Face's."""

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, np.ndarray],
        capacity: int,
        dtype: str = "float32",
        bits: int | None = None,
        device: str | None = None,
    ) -> None:
        heads, width = config["num_attention_heads"], config["hidden_size"]
        shared = config.get("num_key_value_heads") or heads
        head_width = config.get("head_dim") or width // heads
        g = mg.Graph()
        tokens, start = g.placeholder((-1,), mg.int64), g.placeholder((), mg.int64)
        positions = start + mg.arange(tokens.shape[0])
        visible = mg.arange(capacity) <= positions[:, None]
        angles = positions.astype(mg.float32)[:, None] * rotary_frequencies(config, head_width)
        cos, sin = mg.cos(angles).astype(dtype), mg.sin(angles).astype(dtype)
        updates = []

        def dense(x: mg.Tensor, *names: str) -> mg.Tensor:
            """The results of several layers side by side, from one product."""
            matrix = np.concatenate([weights[f"{name}.weight"] for name in names]).T
            y = x @ (mg.QuantizedMatrix(matrix, bits) if bits else matrix.astype(dtype))
            if f"{names[0]}.bias" not in weights:
                return y
            return y + np.concatenate([weights[f"{name}.bias"] for name in names]).astype(dtype)

        def norm(x: mg.Tensor, name: str) -> mg.Tensor:
            scale = weights[f"{name}.weight"].astype(dtype)
            return mg.rms_norm(x, (width,), scale, config["rms_norm_eps"])

        def rotated(x: mg.Tensor) -> mg.Tensor:
            a, b = mg.split(x, 2, axis=-1)
            return mg.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

        def cached(new: mg.Tensor, name: str) -> mg.Tensor:
            cache = g.variable(0.0, dtype, shape=(shared, capacity, head_width), name=name)
            updates.append(cache.assign(mg.dynamic_update_slice(cache, new, (0, start, 0))))
            return cache.read(after=updates[-1])

        def attention(x: mg.Tensor, name: str) -> mg.Tensor:
            mixed = dense(x, f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj")
            mixed = mixed.reshape(-1, heads + 2 * shared, head_width).swapaxes(0, 1)
            q, k, v = mg.split(mixed, [heads, heads + shared])
            k, v = cached(rotated(k), f"{name}.keys"), cached(v, f"{name}.values")
            seen = mg.scaled_dot_product_attention(rotated(q), k, v, visible, enable_gqa=True)
            return dense(seen.swapaxes(0, 1).reshape(-1, heads * head_width), f"{name}.o_proj")

        def feed_forward(x: mg.Tensor, name: str) -> mg.Tensor:
            gate, up = mg.split(dense(x, f"{name}.gate_proj", f"{name}.up_proj"), 2, axis=-1)
            return dense(mg.silu(gate) * up, f"{name}.down_proj")

        table = weights["model.embed_tokens.weight"]
        x = g.constant(table, table.dtype)[tokens].astype(dtype)
        for block in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
            x = x + attention(norm(x, f"{block}.input_layernorm"), f"{block}.self_attn")
            x = x + feed_forward(norm(x, f"{block}.post_attention_layernorm"), f"{block}.mlp")
        head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
        logits = dense(norm(x[-1], "model.norm"), head).astype(mg.float32)

        # step(tokens, start) adds tokens at that position. It gives the best next one, and logits.
        targets = [logits.argmax(), logits]
        self.step = g.compile([tokens, start], targets, operations=updates, device=device)
        self.capacity = capacity
        self.remembered: list[int] = []

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest tokens, until the cache is full. A start that it has read is not reread."""
        start, known = 0, min(len(self.remembered), len(prompt) - 1)
        while start < known and self.remembered[start] == prompt[start]:
            start += 1
        del self.remembered[start:]
        tokens = list(prompt[start:])
        while len(self.remembered) + len(tokens) <= self.capacity:
            best, _ = self.step(tokens, len(self.remembered))
            self.remembered += tokens
            tokens = [int(best)]
            yield tokens[0]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from jinja2.sandbox import SandboxedEnvironment
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*", help="by default, they are read from the terminal")
    parser.add_argument("--model", default=MODEL, help="one whose weights are a single file")
    parser.add_argument("--bits", type=int, choices=(4, 8), help="quantise the weights")
    parser.add_argument("--dtype", default="float32", choices=("float32", "float16", "bfloat16"))
    parser.add_argument("--tokens", type=int, default=256, help="the most in a reply")
    parser.add_argument("--capacity", type=int, default=4096, help="the most in the conversation")
    parser.add_argument("--device")
    given = parser.parse_args()

    def fetch_json(name: str) -> Any:
        return json.loads(Path(hf_hub_download(given.model, name)).read_text("utf-8"))

    config, settings = fetch_json("config.json"), fetch_json("tokenizer_config.json")
    tokenizer = Tokenizer.from_file(hf_hub_download(given.model, "tokenizer.json"))
    jinja = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    template = jinja.from_string(settings["chat_template"], settings)
    weights = load_file(hf_hub_download(given.model, "model.safetensors"))
    model = Llama(config, weights, given.capacity, given.dtype, given.bits, given.device)
    del weights

    chat = []
    for message in given.messages or iter(lambda: input("> "), ""):
        chat.append({"role": "user", "content": message})
        text = template.render(messages=chat, add_generation_prompt=True)
        prompt = tokenizer.encode(text, add_special_tokens=False).ids
        reply, stream, times = "", DecodeStream(skip_special_tokens=True), []
        for token in model.generate(prompt):
            times.append(time.perf_counter())
            if token in np.ravel(config["eos_token_id"]) or len(times) > given.tokens:
                break
            piece = stream.step(tokenizer, token) or ""  # a character may span several tokens
            print(piece, end="", flush=True)
            reply += piece
        else:
            raise SystemExit("\nThe conversation has filled the cache. Give a larger --capacity.")
        chat.append({"role": "assistant", "content": reply})
        rate = 1 / np.median(np.diff(times)) if len(times) > 1 else 0
        print(f"\n[{len(times) - 1} tokens, {rate:.0f} a second on {model.step.device}]")


if __name__ == "__main__":
    try:
        main()
    except (EOFError, KeyboardInterrupt):
        print()
