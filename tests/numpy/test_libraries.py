"""scikit-learn and SciPy compute with our arrays, through the array API standard."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def test_libraries_give_numpys_results_in_our_arrays(device):
    command = [sys.executable, "-m", "tests.numpy.library_calls"]
    settings = {"cwd": HERE.parents[1], "env": os.environ | {"MPSGRAPH_DEVICE": device}}
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    faults = json.loads(done.stdout)
    assert len(faults) > 20
    assert not any(faults.values()), "\n".join(f"{k}: {v}" for k, v in faults.items() if v)
