"""Builds the manual as a site: `sphinx-build -W docs build/site`."""

project = html_title = "entailed"
extensions = ["myst_parser"]
myst_heading_anchors = 3
root_doc = "contents"
html_theme = "furo"
