import numpy as np
import pytest

import mpsgraph as mg
from benchmarks.numpy_kernels import KERNELS
from compare import as_computed, precision_for
from mpsgraph._base.trees import flatten


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_equals_numpy(name, device):
    kernel = KERNELS[name]
    ours, theirs = kernel.inputs("test"), kernel.inputs("test")
    found = mg.jit(kernel.function, device=device, precision=precision_for(device), whole=True)(
        *ours
    )
    expected = kernel.function(*theirs)
    for a, b in zip(flatten((found, ours))[0], flatten((expected, theirs))[0], strict=True):
        b = as_computed(b, like=a, device=device)
        assert type(a) is type(b)
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5, strict=True)
