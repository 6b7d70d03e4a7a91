"""Trains a small CNN, with batch norm and dropout, on scikit-learn's handwritten digits.

With --checkpoint, it saves after each epoch and goes on from there when it is started again.
Needs `pip install scikit-learn`.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mpsgraph as mg

BATCH = 64


class Network:
    def __init__(self, graph: mg.Graph) -> None:
        self.graph = graph
        self.rng = np.random.default_rng(0)
        self.trained: list[mg.Variable] = []
        self.blocks = [self.block("block1", 1, 16), self.block("block2", 16, 32)]
        self.head = (
            self.weight("head.weight", 10, 32 * 4 * 4),
            self.parameter("head.bias", np.zeros(10)),
        )

    def parameter(self, name: str, value: np.ndarray) -> mg.Variable:
        self.trained.append(self.graph.variable(value, name=name))
        return self.trained[-1]

    def weight(self, name: str, *shape: int) -> mg.Variable:
        return self.parameter(name, self.rng.normal(0, math.prod(shape[1:]) ** -0.5, shape))

    def block(self, name: str, inputs: int, outputs: int) -> list[mg.Variable]:
        return [
            self.weight(f"{name}.kernel", outputs, inputs, 3, 3),
            self.graph.variable(np.zeros(outputs), name=f"{name}.running_mean"),
            self.graph.variable(np.ones(outputs), name=f"{name}.running_var"),
            self.parameter(f"{name}.scale", np.ones(outputs)),
            self.parameter(f"{name}.shift", np.zeros(outputs)),
        ]

    def __call__(self, x: mg.Tensor, training: bool) -> mg.Tensor:
        for kernel, *norm in self.blocks:
            x = mg.relu(mg.batch_norm(mg.conv2d(x, kernel, padding=1), *norm, training=training))
        x = mg.max_pool2d(x, 2)
        return mg.linear(mg.dropout(x.reshape(x.shape[0], -1), 0.25, training), *self.head)


def train(
    epochs: int, checkpoint: Path | None = None, device: str | None = None
) -> tuple[mg.Graph, float]:
    """Trains up to epoch `epochs`. Returns the graph, and the accuracy on unseen digits."""
    digits = load_digits()
    train_x, test_x, train_y, test_y = train_test_split(
        digits.images[:, None] / 16, digits.target, test_size=0.25, random_state=0
    )

    g = mg.Graph(seed=0)
    images, labels = g.placeholder((-1, 1, 8, 8)), g.placeholder((-1,), mg.int64)
    network = Network(g)
    done = g.variable(0, name="epochs_done")
    loss = mg.cross_entropy(network(images, training=True), labels)
    updates = mg.optim.Adam(3e-3).minimize(loss, network.trained)
    step = g.compile([images, labels], loss, operations=updates, device=device)
    hits = network(images, training=False).argmax(1) == labels
    evaluate = g.compile([images, labels], hits.mean(), device=device)

    if checkpoint and checkpoint.exists():
        g.load_variables(checkpoint)
        print(f"resuming after epoch {done.value}")
    for epoch in range(done.value, epochs):
        order = np.random.default_rng(epoch).permutation(len(train_x))
        batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
        losses = [step.run_async(train_x[batch], train_y[batch]) for batch in batches]
        mean_loss = np.mean([float(future.result()) for future in losses])
        accuracy = float(evaluate(test_x, test_y))
        print(
            f"epoch {epoch + 1}/{epochs}  loss {mean_loss:.4f}  accuracy {accuracy:.1%}", flush=True
        )
        done.value = epoch + 1
        if checkpoint:
            g.save_variables(checkpoint)
    return g, float(evaluate(test_x, test_y))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--device")
    print(f"accuracy on unseen digits: {train(**vars(parser.parse_args()))[1]:.1%}")
