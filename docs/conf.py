"""Sphinx settings. Every ```python block is executed, and its output shown."""

import re
from importlib.metadata import version as installed_version

project = "xvarscale"
release = installed_version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 600
autodoc_member_order = "bysource"
autodoc_typehints = "none"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

NOTEBOOK_HEADER = "---\nfile_format: mystnb\nkernelspec:\n  name: python3\n---\n"


def as_notebook(app, page, source):
    """Pages stay plain Markdown, which also reads well outside the built site."""
    text, blocks = re.subn(r"^```python$", "```{code-cell} python", source[0], flags=re.MULTILINE)
    if blocks:
        source[0] = NOTEBOOK_HEADER + text


def setup(app):
    app.connect("source-read", as_notebook)
