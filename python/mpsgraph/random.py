"""Random tensors. Each is drawn afresh in every run, from a variable seeded by `Graph(seed=)`.

A seed gives the same numbers on the CPU and on CUDA; Metal uses MPSGraph's generator.
"""

from .ops.random import *  # noqa: F403
from .ops.random import __all__ as __all__
