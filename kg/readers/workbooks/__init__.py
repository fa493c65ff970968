"""Workbooks, read as they are shown."""
