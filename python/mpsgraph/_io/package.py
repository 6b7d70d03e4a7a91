"""What an export holds, from which its description and its Swift wrapper are both written."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._base.types import DTYPES


class Port(NamedTuple):
    """A feed, a target or a variable."""

    name: str
    dtype: str
    shape: list[int]

    @property
    def nbytes(self) -> int:
        """The size of its values."""
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    def described(self, **more: Any) -> dict[str, Any]:
        """As JSON's types. A scalar is one element (B69)."""
        return {"name": self.name, "shape": self.shape or [1], "dtype": self.dtype, **more}


class Package(NamedTuple):
    """The program for one set of shapes. Its parameters are the feeds and then the state."""

    file: str
    parameters: list[Port]
    inputs: list[int]  # the parameters that it reads, in MPSGraph's order
    outputs: list[Port]  # the targets, then the state, then a status if there are faults
    faults: list[str]


class Export(NamedTuple):
    """All the packages, and the state that they share: the variables that they assign."""

    packages: list[Package]
    used_feeds: list[int]
    feed_count: int
    target_count: int
    offsets: list[int | None]  # of each variable in the state's file, or None if it is all zeros
    state_file: str | None

    @property
    def state(self) -> list[Port]:
        """The variables."""
        return self.packages[0].parameters[self.feed_count :]

    def described(self) -> dict[str, Any]:
        """As JSON's types, with the first package's facts at the top."""

        def role(place: int, first: int) -> dict[str, int]:
            return {"state": place - first} if 0 <= place - first < len(self.offsets) else {}

        first, *others = (
            {
                "package": package.file,
                "inputs": [
                    package.parameters[i].described(
                        placeholder=f"input{i}", **role(i, self.feed_count)
                    )
                    for i in package.inputs
                ],
                "outputs": [
                    port.described(**role(i, self.target_count))
                    for i, port in enumerate(package.outputs)
                ],
                "faults": package.faults,
            }
            for package in self.packages
        )
        state = [p.described(offset=at) for p, at in zip(self.state, self.offsets, strict=True)]
        return first | {"other_shapes": others, "state": state, "state_file": self.state_file}
