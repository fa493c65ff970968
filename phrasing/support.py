"""Errors and file handling for `finetune`, which reads text and must never import a graph."""

from kg import files, outputs, settings
from kg.errors import InputError, first_line, log

__all__ = ["InputError", "files", "first_line", "log", "outputs", "settings"]
