import os
import signal

import pytest

import mpsgraph as mg
from mpsgraph._base import cache

pytest_plugins = ["standin.plugin"] if "STANDIN_LIBRARY" in os.environ else []


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run only the tests that take a device, on this one (may be repeated)",
    )


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored, and the tests of it would hang.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.fuzz_scale = int(os.environ.get("MPSGRAPH_FUZZ", "1"))


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        present = list(dict.fromkeys(device.kind for device in mg.devices()))
        metafunc.parametrize("device", metafunc.config.getoption("device") or present)


def pytest_collection_modifyitems(config, items):
    """With --device, keeps the tests that take one and the files named after it."""
    chosen = config.getoption("device")
    if not chosen:
        return

    def is_wanted(item):
        return (
            "device" in item.fixturenames
            or any(kind in item.path.name for kind in chosen)
            or ("metal" in chosen and item.path.name == "test_standin.py")
        )

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = [item for item in items if is_wanted(item)]


@pytest.fixture(scope="session", autouse=True)
def forget_what_was_unpickled():
    """The package remembers the last few, which the stand-in would count as leaks."""
    yield
    cache.clear_shared()


@pytest.fixture
def g():
    return mg.Graph()
