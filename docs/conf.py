"""Sphinx's settings. The build runs the tutorials, and fails if one of them warns."""

import os
from importlib import metadata

from sphinx.application import Sphinx

project = "distreg"
release = metadata.version(project)

CONTENTS = {
    "Start": ["Overview <overview>", "migrating"],
    "Tutorials": [
        "tutorials/first-lab",
        "tutorials/experiment",
        "tutorials/centile-chart",
        "tutorials/counts",
        "tutorials/repeated-measures",
        "tutorials/time-to-event",
        "tutorials/disease-map",
        "tutorials/many-predictors",
        "tutorials/hidden-states",
    ],
    "Models": [
        "formulas",
        "structured",
        "correlated",
        "responses",
        "missing",
        "imputed",
        "nonlinear",
        "data",
        "families",
        "priors",
        "survival",
        "categories",
        "mixtures",
        "hidden-markov",
        "engines",
    ],
    "After the fit": [
        "results",
        "checks",
        "plots",
        "effects",
        "reporting",
        "comparing",
        "saving",
        "sklearn",
    ],
    "Reference": ["api/index", "extras", "datasets", "large-data", "limits", "changelog"],
    "Evidence and design": ["calibration", "benchmarks", "architecture"],
}

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["**/.ipynb_checkpoints"]
myst_heading_anchors = 3

default_role = "py:obj"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_show_tb = True
nb_execution_timeout = 600
# Only progress bars are lost with stderr, since the kernels turn warnings into errors.
nb_output_stderr = "remove"
os.environ["PYTHONWARNINGS"] = (
    "error::UserWarning,error::RuntimeWarning,ignore:PyTensor could not link to a BLAS"
)

html_theme = "furo"
html_title = f"distreg {release}"
html_static_path = html_css_files = ["style.css"]
html_show_copyright = False
# So that a tutorial's source link gives a file that Jupyter opens.
html_sourcelink_suffix = ""


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """Give the front page the sidebar's contents, which would be noise in plain Markdown."""
    if page == "index":
        for caption, pages in CONTENTS.items():
            lines = ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```", ""]
            source[0] += "\n".join(lines)


def setup(app: Sphinx) -> None:
    """Connect `add_contents`."""
    app.connect("source-read", add_contents)
