"""MPSGraphExecutable."""

import random

import numpy as np

from .evaluation import Evaluation
from .graph import TOP_LEVEL, Graph, References
from .nodes import Node, Region
from .ops.registry import require
from .surprises import check_compiles, leaked_bytes


class Executable:
    def __init__(
        self,
        graph: Graph,
        feeds: References,
        targets: References,
        operations: References,
        level: int,
    ) -> None:
        self.graph = graph
        self.targets = targets
        self.level = level
        graph.types(feeds)
        self._region = graph.schedule(Region(TOP_LEVEL), targets + operations)
        self._check(feeds)
        nodes = self._nodes()
        for node in nodes:
            check_compiles(node, graph.tensors)
        self.leaked_bytes = sum(leaked_bytes(node, graph.tensors) for node in nodes)
        needed = [node.outputs[0] for node in self._region.steps if node.kind == "placeholder"]
        require(set(needed) <= set(feeds), "B26", "a needed placeholder is not fed")
        self.feeds = needed  # B71: an unused feed is dropped
        self.shuffle_feeds()

    def _check(self, feeds: References) -> None:
        kinds = {item: self.graph.tensors[item].node.kind for item in feeds + self.targets}
        require(self._region.results, "B1", "there is nothing to compute")
        for item in feeds:
            require(kinds[item] == "placeholder", "B26", "a feed's key is not a placeholder")
        for item in self.targets:
            require(
                kinds[item] not in ("placeholder", "constant"), "B72", f"a {kinds[item]} target"
            )
        require(len(set(self.targets)) == len(self.targets), "B72", "a repeated target")

    def _nodes(self) -> list[Node]:
        """Those of regions too."""
        nodes = list(self._region.steps)
        for node in nodes:
            regions = (item for item in node.arguments if isinstance(item, Region))
            nodes.extend(step for region in regions for step in region.steps)
        return nodes

    def shuffle_feeds(self) -> None:
        """B70. The order is the same in every run of the tests, and never the one before."""
        before, generator = list(self.feeds), random.Random(len(self.graph.tensors))
        while len(before) > 1 and self.feeds == before:
            generator.shuffle(self.feeds)

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        evaluation = Evaluation(self.graph.tensors, self.graph.variables, self.level)
        results = evaluation.run(self._region, dict(zip(self.feeds, inputs, strict=True)))
        self.graph.variables.update(evaluation.assigned)
        return results[: len(self.targets)]
