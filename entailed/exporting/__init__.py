"""Writing a split for other tools."""
