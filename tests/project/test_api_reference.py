"""docs/api.md, which a script writes from the code."""

import re
import subprocess
import sys
from pathlib import Path

import mpsgraph as mg

ROOT = Path(__file__).resolve().parents[2]


def test_it_is_up_to_date():
    command = [sys.executable, ROOT / "scripts" / "api-reference", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_it_has_every_public_name():
    listed = set(re.findall(r"`(?:mg|mpsgraph)\.(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert {name for name in dir(mg) if name[0] != "_"} - listed == {"ops"}
