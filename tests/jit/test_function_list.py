import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the page lists newer functions")
def test_page_is_up_to_date(capsys):
    runpy.run_path(str(ROOT / "scripts" / "numpy-functions"))
    assert capsys.readouterr().out == (ROOT / "docs" / "numpy-functions.md").read_text()
