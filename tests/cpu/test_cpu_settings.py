"""The CPU's instruction sets and threads. Settings are read once, so each gets a new process."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg

TESTS = Path(__file__).parent
NAME = "import mpsgraph as mg; print(mg.Device('cpu').name)"
FORK = """
import os, numpy as np, mpsgraph as mg
g = mg.Graph()
x = g.placeholder((1_000_000,))
total = g.compile([x], x.sum(), device="cpu")
ones = np.ones(1_000_000, np.float32)
assert float(total(ones)) == 1e6
if os.fork() == 0:
    os._exit(0 if float(total(ones * 2)) == 2e6 else 1)
print(os.wait()[1], float(total(ones * 3)))
"""
DIGEST = """
import hashlib, numpy as np, mpsgraph as mg
g = mg.Graph()
x = g.placeholder((700, 900))
values = np.random.default_rng(0).normal(size=(700, 900)).astype(np.float32)
results = g.run({x: values}, [x.sum(), x.sum(0), mg.exp(x).sum(1), x.var()], device="cpu")
print([hashlib.sha256(np.asarray(result).tobytes()).hexdigest() for result in results])
"""


def python(*arguments, **settings):
    environment = os.environ | {f"MPSGRAPH_{name}": value for name, value in settings.items()}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def lower_instruction_sets():
    name = mg.Device("cpu").name
    return ["baseline", "avx2"][: 2 if "avx512" in name else 1 if "avx2" in name else 0]


@pytest.mark.parametrize("isa", lower_instruction_sets())
def test_lower_instruction_set_with_more_threads_than_processors(isa):
    settings = {"CPU_ISA": isa, "NUM_THREADS": "7"}
    assert f"({isa}), 7 threads" in python("-c", NAME, **settings).stdout
    names = ("math", "math_float64", "loops", "quantized", "normalization", "gradients", "sorting")
    files = [str(TESTS / f"test_cpu_{name}.py") for name in names]
    result = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *files, **settings)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("name", "value"), [("CPU_ISA", "sse9"), ("NUM_THREADS", "0")])
def test_bad_setting_is_named(name, value):
    assert f"MPSGRAPH_{name} must be" in python("-c", NAME, **{name: value}).stderr


def test_results_do_not_depend_on_the_number_of_threads():
    alone, shared = (python("-c", DIGEST, NUM_THREADS=count).stdout for count in "15")
    assert alone == shared != ""


def test_threads_work_on_both_sides_of_a_fork():
    assert python("-c", FORK, NUM_THREADS="3").stdout == "0 3000000.0\n"


def test_many_callers_share_one_executable(g):
    x = g.placeholder((300, 1000))
    centred = g.compile([x], (x - x.min(0)).sum(1), device="cpu")

    def call(seed):
        values = np.random.default_rng(seed).integers(0, 99, (300, 1000)).astype(np.float32)
        wanted = (values - values.min(0)).sum(1)
        queue = mg.Queue("cpu")
        return all(np.array_equal(centred(values, queue=queue), wanted) for _ in range(20))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(call, range(6)))
