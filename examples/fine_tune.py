"""Fine-tunes Xenova/all-MiniLM-L6-v2, imported from ONNX, to tell praise from complaints.

Needs `pip install onnx huggingface_hub tokenizers`.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import mpsgraph as mg
import mpsgraph.onnx

MODEL = "Xenova/all-MiniLM-L6-v2"
LENGTH = 12
LABELS = ["complaint", "praise"]
EXAMPLES = {
    "The soup was cold and bland.": 0,
    "It broke after two days.": 0,
    "A dull and tiresome film.": 0,
    "The staff were rude to us.": 0,
    "The soup was rich and delicious.": 1,
    "It still works perfectly.": 1,
    "A moving and beautiful film.": 1,
    "The staff were kind to us.": 1,
}


def fine_tune(sentences: list[str], steps: int = 10, device: str | None = None) -> list[str]:
    """Trains on the examples, and returns the label of each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH)
    session = mpsgraph.onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"), device, trainable=True)

    g = session.graph
    encoder = g.variables
    ids = g.placeholder((-1, LENGTH), mg.int64)
    mask = ids != tokenizer.token_to_id("[PAD]")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": mg.zeros_like(ids)}
    states = session.apply(inputs)["last_hidden_state"]
    head = g.variable(np.zeros((states.shape[-1], len(LABELS)), np.float32), name="head")
    logits = (states * mask[..., None]).sum(1) / mask.sum(1, keepdims=True) @ head
    loss = mg.cross_entropy(logits, np.array(list(EXAMPLES.values())))

    # The new head learns quickly, and the encoder gently.
    updates = mg.optim.Adam(1e-2).minimize(loss, head)
    updates += mg.optim.SGD(1e-3).minimize(loss, encoder)

    def tokens(texts: list[str]) -> np.ndarray:
        return np.array([item.ids for item in tokenizer.encode_batch(texts)])

    for step in range(steps):
        value = g.run({ids: tokens(list(EXAMPLES))}, loss, operations=updates)
        print(f"step {step + 1}/{steps}: loss {float(value):.4f}")
    return [LABELS[i] for i in np.asarray(g.run({ids: tokens(sentences)}, logits.argmax(-1)))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=["What a lovely hotel.", "Awful coffee."])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    labels = fine_tune(arguments.sentences, arguments.steps, arguments.device)
    for sentence, label in zip(arguments.sentences, labels, strict=True):
        print(f"{label:>9}  {sentence}")
