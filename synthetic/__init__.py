"""Generated graphs. Nothing here loads torch."""
