"""Errors, files and settings, for every package."""
