"""The manual's examples run, it leaves nothing out, and its notebooks are clean."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import distreg
from distreg.families import registry

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
NOTEBOOKS = sorted(DOCS.glob("tutorials/*.ipynb"))
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SLOW = {
    "extras.md": "compiles PyMC models and runs NUTS",
    "priors.md": "samples shrinkage priors",
    "categories.md": "samples many ordinal models",
    "structured.md": "samples maps and Gaussian processes",
    "responses.md": "samples linked group effects",
    "imputed.md": "fits ten tables",
}


def blocks(page):
    """Compile each example so that a traceback points at its line in the page."""
    text = page.read_text("utf-8")
    return [
        compile("\n" * text.count("\n", 0, found.start(1)) + found[1], str(page), "exec")
        for found in BLOCK.finditer(text)
    ]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in PAGES
        if BLOCK.search(page.read_text("utf-8"))
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A page may register a family, which other tests must not see.
    monkeypatch.setattr(registry, "_OWN", {})
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(block, namespace)
        # Some faults of a plot show only when it is drawn.
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
        plt.close("all")


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_hold_no_outputs(notebook):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert code
    assert not any(cell["outputs"] or cell["execution_count"] for cell in code)


def test_the_front_page_links_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (DOCS / "index.md").read_text("utf-8")))
    pages = {path.relative_to(DOCS).as_posix() for path in [*PAGES[1:], *NOTEBOOKS]}
    assert pages - linked == {"index.md"}


def test_the_reference_has_every_public_name():
    text = "".join(path.read_text("utf-8") for path in DOCS.glob("api/*.rst"))
    assert set(distreg.__all__) <= set(re.findall(r"\.\. auto\w+:: (?:distreg\.)?(\w+)", text))
