"""One run of a graph."""

from collections import Counter
from typing import Any

import numpy as np

from .arguments import substitute
from .inference import call
from .nodes import Node, Region, Tensor, Type
from .ops.registry import require
from .surprises import check_runs, distort
from .wire import Reference

Values = dict[Reference, np.ndarray]
Arrays = list[np.ndarray]


class Evaluation:
    def __init__(self, tensors: dict[Reference, Tensor], variables: Values, level: int = 0) -> None:
        self.tensors = tensors
        self.variables = variables
        self.level = level
        self.assigned: Values = {}

    def run(self, region: Region, values: Values) -> Arrays:
        """A region's results, given its feeds or arguments and what it captures."""
        uses = Counter(region.results)
        uses.update(item for node in region.steps for item in node.inputs)
        for node in region.steps:
            values.update(zip(node.outputs, self._step(node, values), strict=True))
            for item in node.inputs:
                uses[item] -= 1
                if not uses[item]:
                    del values[item]
        return [values[item] for item in region.results]

    def _step(self, node: Node, values: Values) -> Arrays:
        arguments = substitute(node.arguments, values.__getitem__)
        match node.kind:
            case "placeholder" | "argument":
                require(node.outputs[0] in values, "B26", "a needed placeholder is not fed")
                return [values[item] for item in node.outputs]
            case "constant":
                return [np.asarray(self.tensors[node.outputs[0]].value)]
            case "variable":
                return [self.variables[node.outputs[0]]]
            case "read":
                return [arguments[0]]
            case "assign":
                self.assigned[node.arguments[0]] = arguments[1]
                return [arguments[1]]
            case "nonZero":  # as it arrives in an int64 result (B118)
                return [call("nonZeroIndicesOfTensor:name:", arguments)[0].astype(np.int64)]
            case "if":
                predicate, then, otherwise = arguments
                return self._enter(then if predicate.item() else otherwise, [], values)
            case "while":
                return self._while(values, *arguments)
            case "for":
                return self._for(values, *arguments)
        return self._operate(node, arguments)

    def _operate(self, node: Node, arguments: list[Any]) -> Arrays:
        check_runs(node, arguments)
        results = call(node.kind, arguments)
        expected = [self.tensors[item].type for item in node.outputs]
        found = [Type.of(result) for result in results]
        require(found == expected, "B25", f"{node.kind} gave {found}, but was built as {expected}")
        return [distort(result, node, arguments, self.tensors, self.level) for result in results]

    def _enter(self, region: Region, arguments: Arrays, outer: Values) -> Arrays:
        values = {item: outer[item] for item in region.captured}
        values.update(zip(region.arguments, arguments, strict=True))
        return self.run(region, values)

    def _while(self, outer: Values, carried: Arrays, before: Region, after: Region) -> Arrays:
        while True:
            predicate, *passed = self._enter(before, carried, outer)
            if not predicate.item():
                return passed
            carried = self._enter(after, passed, outer)

    def _for(self, outer: Values, bounds: Arrays, carried: Arrays, body: Region) -> Arrays:
        lower, upper, step = (bound.item() for bound in bounds)
        require(step > 0, "B1", f"a for loop's step is {step}, not positive")
        for index in range(lower, upper, step):
            carried = self._enter(body, [np.full_like(bounds[1], index), *carried], outer)
        return carried
