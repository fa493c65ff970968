"""Paths, names, templates and token ids: everything between a split and a model's input."""
