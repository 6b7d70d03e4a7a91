"""Runs the Python examples of the README and the manual, and checks their links."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, source in enumerate(examples(page)):
        # A real file, so that errors and tracing can show its lines.
        script = tmp_path / f"example_{number}.py"
        script.write_text(source)
        exec(compile(source, str(script), "exec"), namespace)
    namespace.clear()  # a kernel's CPU function holds it in a cycle that cannot be collected
    printed = "".join(capfd.readouterr())
    if page.name == "architecture.md":
        for listing in examples(page, "text"):
            assert listing.strip() in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
