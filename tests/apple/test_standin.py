"""The stand-in itself, through the scenarios in probe/."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

if "STANDIN_LIBRARY" not in os.environ:
    pytest.skip("runs under tests/apple/run", allow_module_level=True)

from standin import package

PROBE = Path(os.environ["STANDIN_LIBRARY"]).with_name("standin-probe")
ABORTED = 128 + signal.SIGABRT


def run(*command, cwd=None, **variables):
    """Away from the plugin's log, since the aborts are on purpose."""
    env = {key: value for key, value in os.environ.items() if key != "STANDIN_ABORT_LOG"}
    if command[0] == PROBE:
        env.pop("LD_PRELOAD", None)  # a sanitized program brings its own runtime
    return subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)


SCENARIOS = run(PROBE).stdout.split()
MISUSES = [name for name in SCENARIOS if re.match(r"B\d+_|unsupported_", name)]
OTHERS = sorted(set(SCENARIOS) - {*MISUSES, "leak", "packages", "unguarded_macos_15"})


@pytest.mark.parametrize("scenario", OTHERS)
def test_correct_use_passes_and_leaks_nothing(scenario):
    done = run(PROBE, scenario)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("scenario", MISUSES)
def test_misuse_fails_the_process_even_if_the_exception_is_caught(scenario):
    done = run(PROBE, scenario)
    assert done.returncode == ABORTED
    assert done.stderr.startswith(f"stand-in abort, {scenario.split('_')[0]}: ")


def test_a_leak_is_seen():
    assert run(PROBE, "leak").stdout == "1 MTLBuffer\n"


def test_macos_14_lacks_newer_selectors():
    assert run(PROBE, "unguarded_macos_15", STANDIN_MACOS="15").returncode == 0
    assert run(PROBE, "rows_are_padded_on_macos_15", STANDIN_MACOS="14").returncode == 0
    assert "abort, B17: " in run(PROBE, "unguarded_macos_15", STANDIN_MACOS="14.6").stderr


def test_a_saved_package_runs(tmp_path):
    assert run(PROBE, "packages", cwd=tmp_path).returncode == 0
    folder = tmp_path / "difference.mpsgraphpackage"
    (result,) = package.run(folder, {"x": np.float32([5, 7]), "y": np.float32([1, 2])})
    assert result.tolist() == [4, 5]
    assert package.manifest(folder)["platform"] == "MacOS"


def run_pytest_on(folder, body, *options):
    header = "import ctypes, os\nlibrary = ctypes.CDLL(os.environ['STANDIN_LIBRARY'])\n"
    (folder / "test_it.py").write_text(f"{header}def test_it():\n    {body}\n")
    command = [sys.executable, "-m", "pytest", "-p", "standin.plugin", *options]
    return run(*command, cwd=folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("library.objc_enumerationMutation(None)", "A Mac would have aborted:\nB1: "),
        (f"os.system('LD_PRELOAD= {PROBE} B78_second_commit')", ", B78: commit"),
        ("library.MTLCopyAllDevices()", "outlived the session: {'NSMutableArray': 1}"),
    ],
    ids=["abort", "abort in a child", "leak"],
)
def test_the_plugin_fails_a_passing_test(tmp_path, body, complaint):
    done = run_pytest_on(tmp_path, body)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert complaint in done.stdout


def test_a_leak_in_a_parallel_worker_fails_the_session(tmp_path):
    done = run_pytest_on(tmp_path, "library.MTLCopyAllDevices()", "-p", "xdist", "-n", "1")
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "outlived the session: {'NSMutableArray': 1}" in done.stdout
